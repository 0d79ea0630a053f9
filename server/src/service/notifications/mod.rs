//! Manages the receivers of notifications. The store queues each notification, and `send` posts it.

mod message;
mod secrets;
mod send;

use std::sync::Arc;

use url::Url;
use zeroshot_protocol::api::{EmptyParams, NotifyList, NotifyRemove, NotifySet, NotifyTest};
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::notifications::{
    NotificationFormat, Receiver, ReceiverRef, Receivers, RunEvent, SavedReceiver, SetReceiver,
};
use zeroshot_protocol::submission::Secret;
use zeroshot_protocol::teams::{Deleted, Owner};
use zeroshot_protocol::text::ShortName;
use zeroshot_store::{OwnerScope, ReceiverSettings, SendOutcome, StoredReceiver};

use self::secrets::ReceiverSecrets;
use super::errors::{forbidden, invalid};
use super::state::Service;
use crate::audit;
use crate::auth::{Authorized, Caller};
use crate::random::random_hex;

const MAX_URL_BYTES: usize = 2048;

impl Service {
    pub async fn set_receiver(
        self: Arc<Self>,
        caller: Authorized<NotifySet>,
        params: SetReceiver,
    ) -> Result<SavedReceiver, Error> {
        self.require_target("a notification")?;
        let scope = scope_to_change(&caller, params.scope)?;
        let url = parse_url(&params.url)?;
        let is_from_admin = caller.is_admin();
        let checked = self.webhook_client.check(&url, is_from_admin).await;
        checked.map_err(invalid)?;
        let default_format = match url.host_str() {
            Some("hooks.slack.com") => NotificationFormat::Slack,
            _ => NotificationFormat::Json,
        };
        let settings = ReceiverSettings {
            origin: url.origin().ascii_serialization(),
            on: params.on.map_or(RunEvent::DEFAULT.into(), |on| on.to_vec()),
            format: params.format.unwrap_or(default_format),
            is_from_admin,
            key_id: if scope.user.is_some() {
                self.lasting_key(&caller).await?
            } else {
                None
            },
        };
        let earlier = self.stored_receiver(&scope, &params.name).await?;
        let earlier_secrets = earlier
            .as_ref()
            .and_then(|one| self.secrets_of_receiver(one).ok());
        let (secrets, secret) =
            ReceiverSecrets::replace(earlier_secrets, url, params.rotate_secret);
        let id = earlier.map_or_else(random_hex::<16>, |earlier| earlier.id);
        let ciphertext = self.cipher.encrypt(&id, &secrets);
        let detail = format!(
            "{}, to {}",
            audit_detail(&scope, &params.name),
            settings.origin
        );
        let event = audit::change(&caller, detail);
        self.store
            .set_receiver(&scope, &params.name, &id, &settings, &ciphertext, event)
            .await?;
        let receiver = self.find_receiver(&scope, &params.name).await?.info;
        Ok(SavedReceiver { receiver, secret })
    }

    pub async fn list_receivers(
        self: Arc<Self>,
        caller: Authorized<NotifyList>,
        _: EmptyParams,
    ) -> Result<Receivers, Error> {
        let stored = self
            .store
            .receivers(&caller.owner_scope(Owner::User))
            .await?;
        let receivers = stored.into_iter().map(|stored| stored.info).collect();
        Ok(Receivers { receivers })
    }

    pub async fn test_receiver(
        self: Arc<Self>,
        caller: Authorized<NotifyTest>,
        ReceiverRef { name, scope }: ReceiverRef,
    ) -> Result<Receiver, Error> {
        let scope = self.scope_of_named(&caller, &name, scope).await?;
        let receiver = self.find_receiver(&scope, &name).await?;
        let id = format!("msg_{}", random_hex::<16>());
        let body = message::test(receiver.info.format, &name);
        let result = self.post_notification(&receiver, &id, body).await;
        let outcome = match &result {
            Ok(()) => SendOutcome::Arrived,
            Err(error) if error.is_gone() => SendOutcome::Gone(error.failure.clone()),
            Err(error) => SendOutcome::GivenUp(error.failure.clone()),
        };
        self.store.record_attempt(&receiver, &id, &outcome).await?;
        result.map_err(|error| Error::new(Code::NotificationFailed, error.failure.message))?;
        Ok(self.find_receiver(&scope, &name).await?.info)
    }

    pub async fn remove_receiver(
        self: Arc<Self>,
        caller: Authorized<NotifyRemove>,
        ReceiverRef { name, scope }: ReceiverRef,
    ) -> Result<Deleted, Error> {
        let scope = self.scope_of_named(&caller, &name, scope).await?;
        let event = audit::change(&caller, audit_detail(&scope, &name));
        let deleted = self.store.delete_receiver(&scope, &name, event).await?;
        Ok(Deleted { deleted })
    }

    /// Returns the scope of the receiver that the caller means. A name that is only in one needs none.
    async fn scope_of_named(
        &self,
        caller: &Caller,
        name: &ShortName,
        requested: Option<Owner>,
    ) -> Result<OwnerScope, Error> {
        let mut named = self
            .store
            .receivers(&caller.owner_scope(Owner::User))
            .await?;
        named.retain(|one| one.info.name == *name);
        let only = match &named[..] {
            [only] => Some(only.info.scope),
            _ => None,
        };
        scope_to_change(caller, requested.or(only))
    }

    async fn stored_receiver(
        &self,
        scope: &OwnerScope,
        name: &ShortName,
    ) -> Result<Option<StoredReceiver>, Error> {
        let mut stored = self.store.receivers(scope).await?.into_iter();
        Ok(stored.find(|one| one.info.name == *name && one.info.scope == scope.owner()))
    }

    async fn find_receiver(
        &self,
        scope: &OwnerScope,
        name: &ShortName,
    ) -> Result<StoredReceiver, Error> {
        self.stored_receiver(scope, name).await?.ok_or_else(|| {
            let message = format!(
                "the scope `{}` has no receiver `{name}`; `zeroshot notify list` shows those that exist",
                scope.owner().name()
            );
            Error::new(Code::NotFound, message)
        })
    }
}

/// A team's receiver hears of every run for as long as it exists, so only an admin may have one.
fn scope_to_change(caller: &Caller, requested: Option<Owner>) -> Result<OwnerScope, Error> {
    let owner = match (requested, caller.is_admin()) {
        (Some(Owner::Org), false) => {
            return Err(forbidden(
                "only an admin manages the team's receivers; use `--scope user` to hear of your own runs",
            ));
        }
        (Some(owner), _) => owner,
        (None, true) => Owner::Org,
        (None, false) => Owner::User,
    };
    Ok(caller.owner_scope(owner))
}

/// No error quotes the URL, which is a secret.
fn parse_url(text: &Secret) -> Result<Url, Error> {
    let refusal = |problem: &str| {
        invalid(format!(
            "the URL {problem}; give one such as `https://example.com/hook`"
        ))
    };
    let text = text.expose().trim();
    let mut url = Url::parse(text).map_err(|cause| refusal(&format!("is not valid ({cause})")))?;
    url.set_fragment(None);
    if url.as_str().len() > MAX_URL_BYTES {
        Err(refusal("is over 2,048 bytes long"))
    } else if !matches!(url.scheme(), "http" | "https") {
        Err(refusal("does not start with `https://`"))
    } else if url.authority().contains('@') {
        Err(refusal(
            "has a user name or password, which would not be sent",
        ))
    } else if text.contains(char::is_whitespace) || url.as_str().parse::<hyper::Uri>().is_err() {
        Err(refusal("has a character that must be percent-encoded"))
    } else {
        Ok(url)
    }
}

fn audit_detail(scope: &OwnerScope, name: &ShortName) -> String {
    format!("{}:{name}", scope.owner().name())
}
