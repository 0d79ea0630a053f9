//! Lets a forge's webhook ask for a poll.
//!
//! The body is never parsed. The poll reads what has happened from the forge's API, so a webhook that
//! is repeated, late or lost changes only how soon a run starts.

use ring::hmac;
use subtle::ConstantTimeEq;
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::submission::Secret;
use zeroshot_store::{StoredTrigger, TaskKind};

use crate::service::state::Service;

/// How a request proves that its sender knows the trigger's secret.
pub enum WebhookSignature<'a> {
    /// The HMAC-SHA256 of the body, in hex, which GitHub and Gitea send.
    Hmac(&'a str),
    /// The secret itself, which GitLab sends.
    Token(&'a str),
    Missing,
}

impl Service {
    pub async fn receive_webhook(
        &self,
        trigger_id: &str,
        signature: WebhookSignature<'_>,
        body: &[u8],
    ) -> Result<(), Error> {
        let is_id = trigger_id.bytes().all(|byte| byte.is_ascii_hexdigit());
        let trigger = if is_id {
            self.store.trigger(trigger_id).await?
        } else {
            None
        };
        let secret = trigger.and_then(|trigger| self.webhook_secret(&trigger));
        if !secret.is_some_and(|secret| signature.is_valid(&secret, body)) {
            let message = "the webhook's URL or secret is wrong; `zeroshot trigger set` with \
                           `--rotate-secret` shows the URL and a new secret";
            return Err(Error::new(Code::WebhookInvalid, message));
        }
        Ok(self.store.wake_task(TaskKind::Poll, trigger_id).await?)
    }

    /// Returns `None` if the secret was stored under a master key that is lost.
    pub(super) fn webhook_secret(&self, trigger: &StoredTrigger) -> Option<Secret> {
        self.cipher.decrypt(&trigger.id, &trigger.ciphertext)
    }
}

impl WebhookSignature<'_> {
    fn is_valid(&self, secret: &Secret, body: &[u8]) -> bool {
        let secret = secret.expose().as_bytes();
        match self {
            Self::Hmac(digest) => hex::decode(digest).is_ok_and(|tag| {
                hmac::verify(&hmac::Key::new(hmac::HMAC_SHA256, secret), body, &tag).is_ok()
            }),
            Self::Token(token) => token.as_bytes().ct_eq(secret).into(),
            Self::Missing => false,
        }
    }
}
