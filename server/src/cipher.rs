//! Encrypts secrets, tickets and browser sessions with the master key.

use chacha20poly1305::aead::{Aead, Payload};
use chacha20poly1305::{KeyInit, XChaCha20Poly1305, XNonce};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};
use zeroshot_protocol::json;

use crate::random::random;

const NONCE_BYTES: usize = 24;

#[derive(Clone)]
pub struct SecretCipher {
    cipher: XChaCha20Poly1305,
    /// A hash of the key, which shows whether two servers have the same key without revealing it.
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

    /// Encrypts a value as JSON. It can be decrypted only with the same `purpose`.
    pub fn encrypt(&self, purpose: &str, value: &impl Serialize) -> Vec<u8> {
        let nonce = random::<NONCE_BYTES>();
        let text = json::to_string(value);
        let payload = Payload {
            msg: text.as_bytes(),
            aad: purpose.as_bytes(),
        };
        let ciphertext = self.cipher.encrypt(&XNonce::from(nonce), payload);
        let ciphertext = ciphertext.expect("only hundreds of gigabytes are too long to encrypt");
        [&nonce[..], &ciphertext].concat()
    }

    /// Returns `None` if the ciphertext was changed, or has another key or purpose.
    pub fn decrypt<T: DeserializeOwned>(&self, purpose: &str, ciphertext: &[u8]) -> Option<T> {
        let (nonce, msg) = ciphertext.split_first_chunk::<NONCE_BYTES>()?;
        let payload = Payload {
            msg,
            aad: purpose.as_bytes(),
        };
        let text = self.cipher.decrypt(&XNonce::from(*nonce), payload).ok()?;
        serde_json::from_slice(&text).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::random_hex;

    #[test]
    fn decryption_needs_the_same_key_purpose_and_bytes() {
        let cipher = SecretCipher::new(&random_hex::<32>()).unwrap();
        let mut ciphertext = cipher.encrypt("run-a", &"secret");
        assert_eq!(
            cipher.decrypt("run-a", &ciphertext),
            Some("secret".to_owned())
        );
        assert_eq!(cipher.decrypt::<String>("run-b", &ciphertext), None);
        let other_cipher = SecretCipher::new(&random_hex::<32>()).unwrap();
        assert_eq!(other_cipher.decrypt::<String>("run-a", &ciphertext), None);
        ciphertext[30] ^= 1;
        assert_eq!(cipher.decrypt::<String>("run-a", &ciphertext), None);
    }
}
