//! Writes the server's certificate authorities in the forms that a container's programs read.

use std::path::Path;
use std::{fs, io};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::forwarder::{ALL_AUTHORITIES, SERVER_AUTHORITIES};

pub const JAVA_AUTHORITIES: &str = "authorities.jks";
pub const APT_SETTINGS: &str = "apt.conf";

/// Writes the certificates, which are in DER, to `directory`.
pub fn write(directory: &Path, certificates: &[Vec<u8>]) -> io::Result<()> {
    let pem = String::from_iter(certificates.iter().map(|der| to_pem(der)));
    fs::write(directory.join(SERVER_AUTHORITIES), pem)?;
    fs::write(
        directory.join(JAVA_AUTHORITIES),
        to_java_keystore(certificates),
    )?;
    let setting = format!("Acquire::https::CAInfo \"{ALL_AUTHORITIES}\";\n");
    fs::write(directory.join(APT_SETTINGS), setting)
}

fn to_pem(der: &[u8]) -> String {
    let lines = Vec::from_iter(der.chunks(48).map(|line| STANDARD.encode(line))).join("\n");
    format!("-----BEGIN CERTIFICATE-----\n{lines}\n-----END CERTIFICATE-----\n")
}

/// Writes a JKS file, since Java reads no PEM. It has no checksum, which Java verifies only if it
/// is given a password.
fn to_java_keystore(certificates: &[Vec<u8>]) -> Vec<u8> {
    const MAGIC_AND_VERSION: [u8; 8] = [0xfe, 0xed, 0xfe, 0xed, 0, 0, 0, 2];
    const TRUSTED_ENTRY: [u8; 4] = [0, 0, 0, 2];
    const CREATED_AT: [u8; 8] = [0; 8];
    let length = |length: usize| (length as u32).to_be_bytes();
    let text = |text: &str| [&length(text.len())[2..], text.as_bytes()].concat();
    let mut store = [&MAGIC_AND_VERSION[..], &length(certificates.len())].concat();
    for (index, der) in certificates.iter().enumerate() {
        let alias = text(&index.to_string());
        let kind = text("X.509");
        let entry = [
            &TRUSTED_ENTRY[..],
            &alias,
            &CREATED_AT,
            &kind,
            &length(der.len()),
            der,
        ];
        store.extend(entry.concat());
    }
    store
}
