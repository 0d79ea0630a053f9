//! Loads the server's TLS certificate, and loads it again when it has been renewed.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, RootCertStore, ServerConfig};
use tokio_rustls::TlsAcceptor;
use zeroshot_protocol::time::Timestamp;

const EXPIRY_WARNING: Duration = Duration::from_secs(14 * 24 * 3600);
const WARNING_INTERVAL: Duration = Duration::from_secs(24 * 3600);

pub struct TlsFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

pub struct Tls {
    files: TlsFiles,
    version: Version,
    acceptor: TlsAcceptor,
    checked_at: Option<Instant>,
}

/// The inode and change time of both files, which differ once either is changed or replaced.
type Version = [Option<(u64, i64, i64)>; 2];

impl Tls {
    pub fn new(files: TlsFiles) -> anyhow::Result<Self> {
        let mut tls = Self {
            version: files.version(),
            acceptor: files.load()?,
            checked_at: None,
            files,
        };
        tls.warn_daily();
        Ok(tls)
    }

    /// Returns the acceptor for a new connection, after reloading the files if they have changed.
    pub fn acceptor(&mut self) -> TlsAcceptor {
        let version = self.files.version();
        if std::mem::replace(&mut self.version, version) != version {
            match self.files.load() {
                Ok(acceptor) => {
                    self.acceptor = acceptor;
                    self.checked_at = None;
                }
                Err(error) => tracing::warn!("keeping the earlier certificate: {error:#}"),
            }
        }
        self.warn_daily();
        self.acceptor.clone()
    }

    fn warn_daily(&mut self) {
        if self
            .checked_at
            .is_some_and(|at| at.elapsed() <= WARNING_INTERVAL)
        {
            return;
        }
        self.checked_at = Some(Instant::now());
        match self.files.check_certificate() {
            Ok(None) => {}
            Ok(Some(warning)) => tracing::warn!("{warning}"),
            Err(error) => tracing::warn!("{error:#}"),
        }
    }
}

impl TlsFiles {
    fn version(&self) -> Version {
        [&self.certificate, &self.key].map(|file| {
            file.metadata()
                .ok()
                .map(|file| (file.ino(), file.ctime(), file.ctime_nsec()))
        })
    }

    /// Fails if clients would refuse the certificate. Returns a warning if it expires soon.
    pub fn check_certificate(&self) -> anyhow::Result<Option<String>> {
        self.load()?;
        let file = self.certificate.display();
        let chain = self.chain()?;
        let first = chain
            .first()
            .with_context(|| format!("{file} holds no certificate"))?;
        let own = ParsedCertificate::try_from(first)?;
        // With no trust anchor, verification finds only what is wrong with the certificate itself.
        let error_after = |time: Duration| {
            let at =
                UnixTime::since_unix_epoch(Duration::from_secs(UnixTime::now().as_secs()) + time);
            let algorithms = provider().signature_verification_algorithms.all;
            match verify_server_cert_signed_by_trust_anchor(
                &own,
                &RootCertStore::empty(),
                &[],
                at,
                algorithms,
            ) {
                Err(rustls::Error::InvalidCertificate(error)) => error,
                _ => CertificateError::UnknownIssuer,
            }
        };
        let time = |at: UnixTime| Timestamp(0).plus(Duration::from_secs(at.as_secs()));
        match (error_after(Duration::ZERO), error_after(EXPIRY_WARNING)) {
            (CertificateError::ExpiredContext { not_after, .. }, _) => {
                bail!("{file} expired at {}; renew it", time(not_after))
            }
            (
                CertificateError::UnknownIssuer,
                CertificateError::ExpiredContext { not_after, .. },
            ) => Ok(Some(format!(
                "{file} expires at {}; renew it",
                time(not_after)
            ))),
            (CertificateError::UnknownIssuer, _) => Ok(None),
            (error, _) => bail!(
                "clients will refuse {file} ({error}); a self-signed certificate needs \
                 `basicConstraints=CA:FALSE`"
            ),
        }
    }

    fn chain(&self) -> anyhow::Result<Vec<CertificateDer<'static>>> {
        CertificateDer::pem_file_iter(&self.certificate)
            .and_then(Iterator::collect)
            .with_context(|| {
                format!(
                    "cannot read {}; `--tls-cert` takes a PEM file",
                    self.certificate.display()
                )
            })
    }

    fn load(&self) -> anyhow::Result<TlsAcceptor> {
        let certificate = self.certificate.display();
        let key = self.key.display();
        let chain = self.chain()?;
        let private = PrivateKeyDer::from_pem_file(&self.key).with_context(|| {
            format!("cannot read {key}; `--tls-key` takes a PEM file with no passphrase")
        })?;
        let config = ServerConfig::builder_with_provider(provider().into());
        let config = config
            .with_safe_default_protocol_versions()?
            .with_no_client_auth();
        let config = config.with_single_cert(chain, private).with_context(|| {
            format!("{certificate} must begin with the certificate of the key in {key}")
        })?;
        Ok(Arc::new(config).into())
    }
}

#[expect(
    deprecated,
    reason = "it lacks post-quantum key exchange, but sqlx needs ring anyway"
)]
fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}
