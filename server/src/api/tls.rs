//! The server's certificate, which is read again when it has been renewed.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

pub struct TlsFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

pub struct Tls {
    files: TlsFiles,
    version: Version,
    acceptor: TlsAcceptor,
}

/// Differs once either file has been changed or replaced.
type Version = [Option<(u64, i64, i64)>; 2];

impl Tls {
    pub fn new(files: TlsFiles) -> anyhow::Result<Self> {
        Ok(Self { version: files.version(), acceptor: files.load()?, files })
    }

    pub fn acceptor(&mut self) -> TlsAcceptor {
        let version = self.files.version();
        if std::mem::replace(&mut self.version, version) != version {
            match self.files.load() {
                Ok(acceptor) => self.acceptor = acceptor,
                Err(error) => tracing::warn!("keeping the earlier certificate: {error:#}"),
            }
        }
        self.acceptor.clone()
    }
}

impl TlsFiles {
    fn version(&self) -> Version {
        [&self.certificate, &self.key].map(|file| {
            file.metadata().ok().map(|file| (file.ino(), file.ctime(), file.ctime_nsec()))
        })
    }

    fn load(&self) -> anyhow::Result<TlsAcceptor> {
        let (certificate, key) = (self.certificate.display(), self.key.display());
        let chain = CertificateDer::pem_file_iter(&self.certificate)
            .and_then(Iterator::collect)
            .with_context(|| format!("cannot read {certificate}; `--tls-cert` takes a PEM file"))?;
        let private = PrivateKeyDer::from_pem_file(&self.key).with_context(|| {
            format!("cannot read {key}; `--tls-key` takes a PEM file with no passphrase")
        })?;
        #[expect(
            deprecated,
            reason = "it lacks post-quantum key exchange, but sqlx needs ring too"
        )]
        let config =
            ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
        let config = config
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, private);
        let config = config.with_context(|| {
            format!("{certificate} must begin with the certificate of the key in {key}")
        })?;
        Ok(Arc::new(config).into())
    }
}
