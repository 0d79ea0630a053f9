//! The server's certificate, which is read again when it has been renewed.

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
    examined: Option<Instant>,
}

/// Differs once either file has been changed or replaced.
type Version = [Option<(u64, i64, i64)>; 2];

impl Tls {
    pub fn new(files: TlsFiles) -> anyhow::Result<Self> {
        let mut tls = Self {
            version: files.version(),
            acceptor: files.load()?,
            examined: None,
            files,
        };
        tls.warn_daily();
        Ok(tls)
    }

    pub fn acceptor(&mut self) -> TlsAcceptor {
        let version = self.files.version();
        if std::mem::replace(&mut self.version, version) != version {
            match self.files.load() {
                Ok(acceptor) => (self.acceptor, self.examined) = (acceptor, None),
                Err(error) => tracing::warn!("keeping the earlier certificate: {error:#}"),
            }
        }
        self.warn_daily();
        self.acceptor.clone()
    }

    fn warn_daily(&mut self) {
        if self
            .examined
            .is_none_or(|at| at.elapsed() > WARNING_INTERVAL)
        {
            self.examined = Some(Instant::now());
            if let Some(doubt) = self
                .files
                .examine()
                .unwrap_or_else(|fault| Some(format!("{fault:#}")))
            {
                tracing::warn!("{doubt}");
            }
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

    /// Fails if no client would take the certificate, and says so if that will soon be the case.
    pub fn examine(&self) -> anyhow::Result<Option<String>> {
        self.load()?;
        let (file, chain) = (self.certificate.display(), self.chain()?);
        let own = ParsedCertificate::try_from(chain.first().context("it holds no certificate")?)?;
        // With no authority to trust, this finds only what is wrong with the certificate itself.
        let fault_in = |time: Duration| {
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
                Err(rustls::Error::InvalidCertificate(fault)) => fault,
                _ => CertificateError::UnknownIssuer,
            }
        };
        let time = |at: UnixTime| Timestamp(0).plus(Duration::from_secs(at.as_secs()));
        match (fault_in(Duration::ZERO), fault_in(EXPIRY_WARNING)) {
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
            (fault, _) => bail!(
                "clients will refuse {file} ({fault}); a self-signed one needs `basicConstraints=CA:FALSE`"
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
        let (certificate, key, chain) = (
            self.certificate.display(),
            self.key.display(),
            self.chain()?,
        );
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
