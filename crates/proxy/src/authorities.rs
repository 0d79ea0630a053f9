//! The certificate authorities that the server trusts.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use rustls::{ClientConfig, RootCertStore};
use rustls_native_certs::{load_certs_from_paths, load_native_certs};

/// Where an administrator adds authorities, on Debian and on Fedora.
const ADDED_AUTHORITIES: [&str; 2] = [
    "/usr/local/share/ca-certificates",
    "/etc/pki/ca-trust/source/anchors",
];

/// Returns the authorities for containers, in DER. The list is empty unless the server has private
/// ones. It then has the public ones too, since a program that is given it trusts no other.
pub fn container_authorities(file: Option<&Path>) -> Vec<Vec<u8>> {
    let mut all = BTreeSet::from_iter(private_authorities(file));
    if !all.is_empty() {
        all.extend(load_native_certs().certs.iter().map(|one| one.to_vec()));
    }
    all.into_iter().collect()
}

/// Returns the authorities that a public image would not know: those in `file`, those in
/// `SSL_CERT_FILE`, and those that were added to this machine.
fn private_authorities(file: Option<&Path>) -> Vec<Vec<u8>> {
    let named = std::env::var_os("SSL_CERT_FILE").map(PathBuf::from);
    let files = file.into_iter().chain(named.as_deref());
    let in_files = files.flat_map(|file| load_certs_from_paths(Some(file), None).certs);
    let in_directories = ADDED_AUTHORITIES
        .into_iter()
        .flat_map(|directory| load_certs_from_paths(None, Some(directory.as_ref())).certs);
    let all = in_files.chain(in_directories);
    all.map(|certificate| certificate.to_vec()).collect()
}

/// Returns a TLS configuration that trusts this machine's authorities, and those in `file`.
pub fn client_config(file: Option<&Path>) -> Arc<ClientConfig> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(load_native_certs().certs);
    let private = private_authorities(file).into_iter();
    roots.add_parsable_certificates(private.map(CertificateDer::from));
    #[expect(deprecated, reason = "the other provider takes minutes to compile")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .expect("ring supports the default versions of TLS")
        .with_root_certificates(roots)
        .with_no_client_auth();
    Arc::new(config)
}
