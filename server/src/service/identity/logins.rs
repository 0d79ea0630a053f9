//! Signs people in to the web UI through the identity provider, and out again.

use std::net::IpAddr;
use std::time::Duration;

use serde::Deserialize;
use url::Url;
use zeroshot_protocol::audit::AuditEvent;
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::groups::Rights;
use zeroshot_protocol::keys::{KeyId, KeyInfo, KeyKind};
use zeroshot_protocol::text::Name;
use zeroshot_protocol::time::Timestamp;
use zeroshot_store::{NewLogin, Person, StoredAccount};

use crate::audit;
use crate::auth::{Caller, PlaintextKey};
use crate::oidc::{Attempt, Provider, refused};
use crate::service::errors::forbidden;
use crate::service::state::Service;
use crate::ui::session;

const ATTEMPT_PURPOSE: &str = "sign-in attempt";
const ATTEMPT_LIFETIME: Duration = Duration::from_secs(15 * 60);
const AUTOMATION_LIFETIME: Duration = Duration::from_secs(3660 * 24 * 3600);

/// What the page sends once the person has come back from the provider.
#[derive(Deserialize)]
pub struct FinishSignIn {
    attempt: String,
    state: String,
    code: String,
    /// The team that the person would like, if they are in several.
    team: Option<String>,
}

impl Service {
    /// Returns the provider's page, and the encrypted attempt. The browser keeps that, so that any
    /// server can finish the sign-in, and only for the browser that began it.
    pub async fn begin_sign_in(&self) -> Result<(Url, String), Error> {
        let (url, attempt) = self.provider()?.begin_sign_in().await?;
        let deadline = Timestamp::now().plus(ATTEMPT_LIFETIME);
        Ok((
            url,
            hex::encode(self.cipher.encrypt(ATTEMPT_PURPOSE, &(attempt, deadline))),
        ))
    }

    /// Logs whether the identity provider answers, so that the operator learns of a mistake before
    /// the first person tries to sign in.
    pub async fn check_provider(&self) {
        let Ok(provider) = self.provider() else {
            return;
        };
        match provider.begin_sign_in().await {
            Ok(_) => tracing::info!("people sign in at {}", provider.config.issuer),
            Err(error) => tracing::warn!("nobody can sign in yet: {}", error.message),
        }
    }

    pub async fn finish_sign_in(
        &self,
        params: FinishSignIn,
        address: IpAddr,
    ) -> Result<KeyInfo, Error> {
        let provider = self.provider()?;
        let ciphertext = hex::decode(params.attempt).unwrap_or_default();
        let (attempt, _) = self
            .cipher
            .decrypt::<(Attempt, Timestamp)>(ATTEMPT_PURPOSE, &ciphertext)
            .filter(|(attempt, deadline)| {
                attempt.state == params.state && Timestamp::now() < *deadline
            })
            .ok_or_else(|| {
                refused("this sign-in began in another tab, or too long ago; sign in again")
            })?;
        let (person, renewal) = provider.finish_sign_in(attempt, params.code).await?;
        if renewal.is_none() {
            tracing::warn!(
                "the identity provider gives no refresh token, so logins cannot be renewed; allow the \
                 client to refresh, or add `offline_access` to `--oidc-scope`"
            );
        }
        let teams = self.store.teams_of(&person).await?;
        let preferred = teams
            .iter()
            .find(|team| Some(team.as_str()) == params.team.as_deref());
        let team = preferred.or(teams.first());
        // No token is kept for someone who gets nothing.
        self.save_account(person.clone(), renewal.filter(|_| team.is_some()), None)
            .await?;
        let Some(team) = team else {
            return Err(self.explain_no_team(&person).await?);
        };
        let login = secretless_login(
            &person,
            team,
            KeyKind::Browser,
            Timestamp::now().plus(session::LIFETIME),
        );
        self.insert_login(login, Some(address)).await
    }

    /// Replaces a browser's login with one for another team, which ends no later.
    pub async fn switch_team(&self, caller: &Caller, team: &Name) -> Result<KeyInfo, Error> {
        let person = self.person_in_browser(caller).await?;
        let login = secretless_login(&person, team, KeyKind::Browser, caller.ends_at());
        let login = self.insert_login(login, caller.address()).await?;
        self.sign_out(caller).await?;
        Ok(login)
    }

    /// Revokes the caller's login. An API key is left alone, since it has other uses.
    pub async fn sign_out(&self, caller: &Caller) -> Result<(), Error> {
        if let Some(id) = caller.key_id().filter(|_| caller.kind() != KeyKind::Api) {
            let event = audit::event(Some(caller), "logout");
            self.store.revoke_key(id, Timestamp::now(), event).await?;
            self.authenticator.apply_changes().await;
        }
        Ok(())
    }

    /// Returns the key with which the caller's triggers and notifications are to act. They outlast a
    /// login, and work for as long as the provider vouches for the person.
    pub(in crate::service) async fn lasting_key(
        &self,
        caller: &Caller,
    ) -> Result<Option<KeyId>, Error> {
        if caller.kind() == KeyKind::Ci {
            return Err(forbidden(
                "a CI job's key ends within a day, and this would end with it; use an API key or a login",
            ));
        }
        let Some(account) = self.account_of(caller).await? else {
            return Ok(caller.key_id().cloned());
        };
        let keys = self
            .store
            .logins_of(&account.person.account_id())
            .await?
            .into_iter();
        let mut keys = keys.map(|key| key.info);
        if let Some(key) =
            keys.find(|key| key.kind == KeyKind::Automation && key.team == *caller.team())
        {
            return Ok(Some(key.id));
        }
        let until = Timestamp::now().plus(AUTOMATION_LIFETIME);
        let login = secretless_login(&account.person, caller.team(), KeyKind::Automation, until);
        Ok(Some(self.insert_login(login, caller.address()).await?.id))
    }

    pub(super) fn provider(&self) -> Result<Provider<'_>, Error> {
        let config = self.sign_in.oidc.as_ref().ok_or_else(|| {
            Error::new(
                Code::KeyMissing,
                "this target has no identity provider; set ZEROSHOT_API_KEY to an API key",
            )
        })?;
        Ok(Provider {
            config,
            issuers: &self.sign_in.issuers,
            origin: &self.origin,
        })
    }

    /// Returns the account of a caller who has signed in through the provider.
    pub(super) async fn account_of(&self, caller: &Caller) -> Result<Option<StoredAccount>, Error> {
        if !caller.kind().is_from_provider() {
            return Ok(None);
        }
        match self
            .store
            .account_id_of(caller.team(), caller.user())
            .await?
        {
            Some(id) => Ok(self.store.account(&id).await?),
            None => Ok(None),
        }
    }

    /// Only a browser's login may bring about others. A stolen key could otherwise renew itself for ever.
    pub(super) async fn person_in_browser(&self, caller: &Caller) -> Result<Person, Error> {
        caller.check_key()?;
        let account = self
            .account_of(caller)
            .await?
            .filter(|_| caller.kind() == KeyKind::Browser);
        let account = account.ok_or_else(|| {
            forbidden("sign in to the web UI through the identity provider first")
        })?;
        Ok(account.person)
    }

    pub(super) async fn insert_login(
        &self,
        login: NewLogin,
        address: Option<IpAddr>,
    ) -> Result<KeyInfo, Error> {
        let no_rights = no_rights_in(&login.team);
        let event = AuditEvent {
            address,
            action: "login".into(),
            detail: login.kind.name().into(),
            ..AuditEvent::default()
        };
        self.store
            .insert_login(login, event)
            .await?
            .ok_or(no_rights)
    }

    async fn explain_no_team(&self, person: &Person) -> Result<Error, Error> {
        let Person { name, groups, .. } = person;
        let message = if !Rights::by_team(&self.store.group_rules().await?, groups).is_empty() {
            format!(
                "`{name}` was removed from this target; an admin can undo that with `zeroshot user allow`"
            )
        } else if groups.is_empty() {
            format!(
                "the identity provider lists no groups for `{name}`; ask to be added to one, or have an \
                 operator check `--oidc-scope` and `--oidc-groups-claim`"
            )
        } else {
            format!(
                "`{name}` is in no group that has rights here; an admin gives them with `zeroshot group set`. \
                 The groups are: {}",
                groups.join(", ")
            )
        };
        Ok(refused(message))
    }
}

pub(super) fn no_rights_in(team: &Name) -> Error {
    forbidden(format!(
        "your groups have no rights in the team `{team}`; choose another, or ask an admin"
    ))
}

/// Returns a login that only the server uses, and that therefore needs no secret.
fn secretless_login(person: &Person, team: &Name, kind: KeyKind, until: Timestamp) -> NewLogin {
    NewLogin {
        account_id: person.account_id(),
        team: team.clone(),
        kind,
        id: PlaintextKey::generate().id,
        hash: String::new(),
        renewable_until: until,
    }
}
