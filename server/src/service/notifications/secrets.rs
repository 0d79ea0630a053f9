//! A receiver's secrets, and the signatures of Standard Webhooks that are made with them.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ring::hmac;
use serde::{Deserialize, Serialize};
use url::Url;
use zeroshot_protocol::submission::Secret;
use zeroshot_protocol::time::Timestamp;

use crate::random::random;

/// How long requests are also signed with a key that has been replaced.
const ROTATION_OVERLAP: Duration = Duration::from_secs(24 * 3600);

type SigningKey = [u8; 32];

#[derive(Serialize, Deserialize)]
pub(super) struct ReceiverSecrets {
    pub url: String,
    key: SigningKey,
    /// The key before this one, and until when it is used.
    previous: Option<(SigningKey, Timestamp)>,
}

impl ReceiverSecrets {
    /// Returns the secrets for `url`, and the signing secret if that is new.
    pub fn replace(earlier: Option<Self>, url: Url, rotates: bool) -> (Self, Option<Secret>) {
        let url = url.into();
        match earlier {
            Some(earlier) if !rotates => (Self { url, ..earlier }, None),
            _ => {
                let key = random();
                let until = Timestamp::now().plus(ROTATION_OVERLAP);
                let previous = earlier.map(|earlier| (earlier.key, until));
                let secret = Secret::new(format!("whsec_{}", STANDARD.encode(key)));
                (Self { url, key, previous }, Some(secret))
            }
        }
    }

    /// Returns the headers that identify and sign one attempt to send `body`.
    pub fn headers(&self, id: &str, body: &str, now: Timestamp) -> [(&'static str, String); 3] {
        let seconds = (now.0 / 1000).to_string();
        let content = format!("{id}.{seconds}.{body}");
        let previous = self.previous.filter(|(_, until)| now < *until);
        let keys = [self.key].into_iter().chain(previous.map(|(key, _)| key));
        let signatures = keys.map(|key| {
            let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), content.as_bytes());
            format!("v1,{}", STANDARD.encode(tag))
        });
        [
            ("webhook-id", id.into()),
            ("webhook-timestamp", seconds),
            ("webhook-signature", Vec::from_iter(signatures).join(" ")),
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replaced_key_signs_for_one_more_day() {
        let url: Url = "https://example.test/hook".parse().unwrap();
        let (first, _) = ReceiverSecrets::replace(None, url.clone(), false);
        let (rotated, _) = ReceiverSecrets::replace(Some(first), url, true);
        let signatures = |now| rotated.headers("id", "{}", now)[2].1.split(' ').count();
        assert_eq!(signatures(Timestamp::now()), 2);
        assert_eq!(signatures(Timestamp::now().plus(ROTATION_OVERLAP)), 1);
    }
}
