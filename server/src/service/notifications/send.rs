//! Sends one receiver its notifications, one at a time, and retries each until it arrives.

use std::time::Duration;

use hyper::StatusCode;
use url::Url;
use zeroshot_error::{Context, Result};
use zeroshot_protocol::error::Code;
use zeroshot_protocol::notifications::SendFailure;
use zeroshot_protocol::teams::Owner;
use zeroshot_protocol::time::{DateTime, Timestamp};
use zeroshot_proxy::WebhookReply;
use zeroshot_store::{ClaimedTask, PendingNotification, SendOutcome, StoredReceiver};

use super::message;
use super::secrets::ReceiverSecrets;
use crate::service::background::Next;
use crate::service::errors::classify;
use crate::service::state::Service;

const FIRST_RETRY_DELAY: Duration = Duration::from_secs(2);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(3600);
const GIVE_UP_AFTER: Duration = Duration::from_secs(3 * 24 * 3600);
/// The least time between a failure and the next request, however many notifications are due.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);
/// After this many notifications, the receiver's settings are read again.
const BATCH_SIZE: usize = 20;

/// Why a notification did not arrive.
pub(super) struct SendError {
    pub failure: SendFailure,
    /// The receiver's answer, if it gave one.
    reply: Option<WebhookReply>,
}

impl SendError {
    /// Returns true if the receiver wants no more notifications.
    pub fn is_gone(&self) -> bool {
        let status = self.reply.as_ref().map(|reply| reply.status);
        status == Some(StatusCode::GONE)
    }
}

impl Service {
    pub(in crate::service) async fn send_notifications(
        &self,
        claimed: &ClaimedTask,
    ) -> Result<Next> {
        let id = &claimed.task.subject;
        let receiver = self.store.receiver(id).await?;
        let Some(receiver) = receiver.filter(|receiver| !receiver.info.is_disabled) else {
            self.store.delete_notifications(id).await?;
            return Ok(Next::WHEN_WOKEN);
        };
        // A user's receiver gets only what the key that set it could read.
        let reader = match receiver.info.scope {
            Owner::Org => None,
            Owner::User => match self
                .authenticator
                .by_stored_id(receiver.key_id.as_ref())
                .await
            {
                Ok(caller) => Some(caller),
                Err(error) if error.code == Code::Internal => return Err(classify(error)),
                Err(_) => return self.disable_for_ended_key(&receiver).await,
            },
        };
        for _ in 0..BATCH_SIZE {
            let Some(pending) = self.store.next_notification(id).await? else {
                return Ok(Next::WHEN_WOKEN);
            };
            if pending.due_at > Timestamp::now() {
                return Ok(Next::at(pending.due_at));
            }
            if let Some(reader) = &reader
                && self
                    .store
                    .run(reader.viewer(), &pending.notification.run.run_id)
                    .await?
                    .is_none()
            {
                self.store.delete_notification(&pending.id).await?;
                continue;
            }
            let body = message::of_run(receiver.info.format, &pending.notification, &self.origin);
            let Err(error) = self.post_notification(&receiver, &pending.id, body).await else {
                self.store
                    .record_attempt(&receiver, &pending.id, &SendOutcome::Arrived)
                    .await?;
                continue;
            };
            let asked = error.reply.as_ref().and_then(|reply| reply.retry_after);
            let outcome = outcome_of(error, &pending, Timestamp::now());
            self.store
                .record_attempt(&receiver, &pending.id, &outcome)
                .await?;
            return Ok(Next {
                pause: asked
                    .unwrap_or_default()
                    .clamp(PAUSE_AFTER_FAILURE, MAX_RETRY_DELAY),
                ..Next::at(Timestamp::now())
            });
        }
        Ok(Next::at(Timestamp::now()))
    }

    async fn disable_for_ended_key(&self, receiver: &StoredReceiver) -> Result<Next> {
        let outcome = SendOutcome::Gone(SendFailure {
            at: DateTime(Timestamp::now()),
            message: "the API key that set the receiver has expired or was revoked; set it again"
                .into(),
        });
        self.store.record_attempt(receiver, "", &outcome).await?;
        Ok(Next::WHEN_WOKEN)
    }

    /// Signs a notification and posts it, once.
    pub(super) async fn post_notification(
        &self,
        receiver: &StoredReceiver,
        id: &str,
        body: String,
    ) -> Result<(), SendError> {
        let post = async {
            let secrets = self.secrets_of_receiver(receiver)?;
            let url = Url::parse(&secrets.url)
                .ok()
                .context("the stored URL is not valid")?;
            let headers = secrets.headers(id, &body, Timestamp::now());
            self.webhook_client
                .post(&url, receiver.is_from_admin, &headers, body)
                .await
        };
        let (message, reply) = match post.await {
            Ok(reply) if reply.status.is_success() => return Ok(()),
            Ok(reply) => (describe(reply.status), Some(reply)),
            Err(error) => (format!("{error:#}"), None),
        };
        let at = DateTime(Timestamp::now());
        let failure = SendFailure { at, message };
        Err(SendError { failure, reply })
    }

    pub(super) fn secrets_of_receiver(&self, receiver: &StoredReceiver) -> Result<ReceiverSecrets> {
        let secrets = self.cipher.decrypt(&receiver.id, &receiver.ciphertext);
        secrets
            .context("the URL was stored under a master key that is lost; set the receiver again")
    }
}

fn outcome_of(error: SendError, pending: &PendingNotification, now: Timestamp) -> SendOutcome {
    let is_gone = error.is_gone();
    let failure = error.failure;
    if is_gone {
        SendOutcome::Gone(failure)
    } else if now.since(pending.notification.at.0) >= GIVE_UP_AFTER {
        SendOutcome::GivenUp(failure)
    } else {
        let delay = FIRST_RETRY_DELAY.saturating_mul(3_u32.saturating_pow(pending.attempts));
        SendOutcome::RetryAt(now.plus(delay.min(MAX_RETRY_DELAY)), failure)
    }
}

fn describe(status: StatusCode) -> String {
    let advice = match status {
        StatusCode::GONE => "; set it again to send it more",
        _ if status.is_redirection() => ", and redirects are not followed; set its final URL",
        _ => "",
    };
    format!("the receiver answered HTTP {}{advice}", status.as_u16())
}
