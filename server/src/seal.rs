//! Encryption under the storage's master key, for queued runs' secrets and for session tickets.

use chacha20poly1305::aead::{Aead, Payload};
use chacha20poly1305::{KeyInit, XChaCha20Poly1305, XNonce};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};
use zeroshot_protocol::json;

const NONCE_BYTES: usize = 24;

#[derive(Clone)]
pub struct SecretCipher {
    cipher: XChaCha20Poly1305,
    /// Shows whether two servers have the same key, and nothing of the key.
    pub digest: String,
}

impl SecretCipher {
    pub fn new(hex_key: &str) -> Option<Self> {
        let key = hex::decode(hex_key).ok()?;
        Some(Self {
            cipher: XChaCha20Poly1305::new_from_slice(&key).ok()?,
            digest: hex::encode(Sha256::digest(&key)),
        })
    }

    /// What is sealed for one `purpose` opens for no other.
    pub fn seal(&self, purpose: &str, value: &impl Serialize) -> Vec<u8> {
        let (nonce, text) = (random::<NONCE_BYTES>(), json::to_string(value));
        let payload = Payload {
            msg: text.as_bytes(),
            aad: purpose.as_bytes(),
        };
        let sealed = self.cipher.encrypt(&XNonce::from(nonce), payload);
        [
            &nonce[..],
            &sealed.expect("only hundreds of gigabytes are too long to encrypt"),
        ]
        .concat()
    }

    pub fn open<T: DeserializeOwned>(&self, purpose: &str, sealed: &[u8]) -> Option<T> {
        let (nonce, msg) = sealed.split_first_chunk::<NONCE_BYTES>()?;
        let payload = Payload {
            msg,
            aad: purpose.as_bytes(),
        };
        serde_json::from_slice(&self.cipher.decrypt(&XNonce::from(*nonce), payload).ok()?).ok()
    }
}

pub fn random<const BYTES: usize>() -> [u8; BYTES] {
    let mut bytes = [0; BYTES];
    getrandom::fill(&mut bytes).expect("the kernel gives random bytes");
    bytes
}

pub fn random_hex<const BYTES: usize>() -> String {
    hex::encode(random::<BYTES>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sealed_value_opens_only_whole_under_its_key_and_purpose() {
        let cipher = SecretCipher::new(&random_hex::<32>()).unwrap();
        let mut sealed = cipher.seal("run-a", &"secret");
        assert_eq!(cipher.open("run-a", &sealed), Some("secret".to_owned()));
        assert_eq!(cipher.open::<String>("run-b", &sealed), None);
        assert_eq!(
            SecretCipher::new(&random_hex::<32>())
                .unwrap()
                .open::<String>("run-a", &sealed),
            None
        );
        sealed[30] ^= 1;
        assert_eq!(cipher.open::<String>("run-a", &sealed), None);
    }
}
