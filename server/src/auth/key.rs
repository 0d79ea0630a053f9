//! The format of an API key: `zsk_`, a public id, `_`, and a secret of 256 random bits.
//!
//! The id is derived from the secret. A guess at a known key's secret therefore does not parse, and
//! only someone who holds a key can make the target compute an argon2 hash.

use argon2::password_hash::SaltString;
use argon2::{Argon2, PasswordHash, PasswordHasher, PasswordVerifier};
use sha2::{Digest, Sha256};
use zeroshot_protocol::keys::KeyId;
use zeroshot_protocol::submission::Secret;

use crate::random::random;

/// Lets secret scanners recognise a leaked key.
const PREFIX: &str = "zsk_";

pub struct PlaintextKey {
    pub id: KeyId,
    secret: [u8; 32],
}

impl PlaintextKey {
    pub fn generate() -> Self {
        Self::from_secret(random())
    }

    pub fn parse(text: &str) -> Option<Self> {
        let (id, secret) = text.strip_prefix(PREFIX)?.split_once('_')?;
        let key = Self::from_secret(hex::FromHex::from_hex(secret).ok()?);
        (key.id.as_str() == id).then_some(key)
    }

    fn from_secret(secret: [u8; 32]) -> Self {
        let digest = Sha256::new_with_prefix(PREFIX)
            .chain_update(secret)
            .finalize();
        let id = hex::encode(&digest[..8]);
        Self {
            id: id.parse().expect("8 bytes are 16 hex digits"),
            secret,
        }
    }

    pub fn text(&self) -> Secret {
        Secret::new(format!("{PREFIX}{}_{}", self.id, hex::encode(self.secret)))
    }

    /// Returns a fast digest for comparisons in memory. It is never stored.
    pub fn digest(&self) -> [u8; 32] {
        Sha256::digest(self.secret).into()
    }

    /// Returns the argon2id hash that is stored.
    pub fn hash(&self) -> String {
        let salt = SaltString::encode_b64(&random::<16>()).expect("16 bytes are a valid salt");
        let hash = Argon2::default().hash_password(&self.secret, &salt);
        hash.expect("the default parameters are valid").to_string()
    }

    pub fn matches(&self, hash: &str) -> bool {
        PasswordHash::new(hash)
            .and_then(|hash| Argon2::default().verify_password(&self.secret, &hash))
            .is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_matches_its_own_argon2id_hash_only() {
        let key = PlaintextKey::generate();
        let hash = key.hash();
        assert!(hash.starts_with("$argon2id$"));
        assert!(
            PlaintextKey::parse(key.text().expose())
                .unwrap()
                .matches(&hash)
        );
        let forged = PlaintextKey {
            secret: random(),
            ..key
        };
        assert!(!forged.matches(&hash) && PlaintextKey::parse(forged.text().expose()).is_none());
    }
}
