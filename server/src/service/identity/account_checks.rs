//! Keeps asking the identity provider about everyone who is signed in.
//!
//! Each answer renews the person's logins for a short time, and updates their rights. The logins end
//! if the provider refuses, and lapse if it stays silent.

use zeroshot_protocol::audit::AuditEvent;
use zeroshot_protocol::error::Error;
use zeroshot_protocol::time::Timestamp;
use zeroshot_store::{ClaimedTask, Person, StoredAccount};

use crate::oidc::Renewal;
use crate::service::background::Next;
use crate::service::errors::classify;
use crate::service::state::Service;

/// A login lapses after this many intervals without an answer.
const INTERVALS_OF_VALIDITY: u32 = 3;

impl Service {
    pub(in crate::service) async fn recheck_account(
        &self,
        claimed: &ClaimedTask,
    ) -> zeroshot_error::Result<Next> {
        let id = &claimed.task.subject;
        let account = self.store.account(id).await?;
        let (Some(account), false) = (account, self.store.logins_of(id).await?.is_empty()) else {
            return Ok(Next::WHEN_WOKEN);
        };
        let provider = self.provider().map_err(classify)?;
        // The token of an earlier provider must not be sent to the present one.
        let is_same_provider = account.person.account.issuer == provider.config.issuer.as_str();
        let Some(mut renewal) = self
            .cipher
            .decrypt(id, &account.ciphertext)
            .filter(|_| is_same_provider)
        else {
            return Ok(Next::WHEN_WOKEN);
        };
        let interval = provider.config.recheck_interval;
        let due_at = account.checked_at.plus(interval);
        if Timestamp::now() < due_at {
            return Ok(Next::at(due_at));
        }
        let (person, renewal) = match provider.recheck(&account.person, &mut renewal).await {
            Ok(Some(person)) => (person, Some(renewal)),
            Ok(None) => (
                Person {
                    groups: Vec::new(),
                    ..account.person
                },
                None,
            ),
            Err(error) => {
                // The provider may have replaced the token before the failure.
                let ciphertext = self.cipher.encrypt(id, &renewal);
                self.store.save_refresh_token(&account, ciphertext).await?;
                return Err(classify(error));
            }
        };
        self.save_account(person, renewal, Some(account.checked_at))
            .await
            .map_err(classify)?;
        Ok(Next::after(interval))
    }

    /// Stores what the provider has just said. See `Store::save_account` for `last_checked_at`.
    pub(super) async fn save_account(
        &self,
        person: Person,
        renewal: Option<Renewal>,
        last_checked_at: Option<Timestamp>,
    ) -> Result<(), Error> {
        let validity = self.provider()?.config.recheck_interval * INTERVALS_OF_VALIDITY;
        let on_loss = AuditEvent {
            actor: Some(person.name.clone()),
            action: "logout".into(),
            detail: "the identity provider has ended the person's session, or their membership of a group".into(),
            ..AuditEvent::default()
        };
        let encrypt = |renewal| self.cipher.encrypt(&person.account_id(), &renewal);
        let account = StoredAccount {
            ciphertext: renewal.map(encrypt).unwrap_or_default(),
            checked_at: Timestamp::now(),
            valid_until: Timestamp::now().plus(validity),
            person,
        };
        Ok(self
            .store
            .save_account(&account, last_checked_at, on_loss)
            .await?)
    }
}
