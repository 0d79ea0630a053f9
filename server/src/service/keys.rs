//! Making, listing and revoking keys.

use std::sync::Arc;
use std::time::Duration;

use zeroshot_protocol::api::{KeyCreate, KeyList, KeyRef, KeyRevoke, Keys, Nothing};
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::keys::{CreatedKey, KeyId, KeyInfo, NewKey, Scope};
use zeroshot_protocol::text::Name;

use super::Service;
use crate::auth::{Allowed, Caller, DEFAULT_LIFETIME, OPERATORS};

const LONGEST_LIFETIME: Duration = Duration::from_secs(3660 * 24 * 3600);

impl Service {
    pub async fn create_key(
        self: Arc<Self>,
        caller: Allowed<KeyCreate>,
        new: NewKey,
    ) -> Result<CreatedKey, Error> {
        let team = new.team.unwrap_or_else(|| caller.team().clone());
        if managed_team(&caller)?.is_some_and(|own| *own != team) {
            let message =
                format!("only an admin of the team `{OPERATORS}` makes keys for other teams");
            return Err(Error::new(Code::Forbidden, message));
        }
        let lifetime = new.expires_in_seconds.map_or(DEFAULT_LIFETIME, Duration::from_secs);
        if lifetime.is_zero() || lifetime > LONGEST_LIFETIME {
            return Err(Error::new(
                Code::RequestInvalid,
                "a key lasts from one second to ten years",
            ));
        }
        let scopes = Scope::ALL.into_iter().filter(|scope| new.scopes.contains(scope)).collect();
        self.authority.create_key(new.name, team, scopes, lifetime).await
    }

    pub async fn list_keys(
        self: Arc<Self>,
        caller: Allowed<KeyList>,
        _: Nothing,
    ) -> Result<Keys, Error> {
        Ok(Keys { keys: self.store.keys(managed_team(&caller)?).await? })
    }

    pub async fn revoke_key(
        self: Arc<Self>,
        caller: Allowed<KeyRevoke>,
        key: KeyRef,
    ) -> Result<KeyInfo, Error> {
        self.managed_key(&caller, &key.id).await?;
        self.authority.revoke_key(&key.id).await?;
        self.managed_key(&caller, &key.id).await
    }

    async fn managed_key(&self, caller: &Caller, id: &KeyId) -> Result<KeyInfo, Error> {
        let team = managed_team(caller)?;
        let key = self.store.key(id).await?.map(|stored| stored.info);
        key.filter(|key| team.is_none_or(|team| *team == key.team)).ok_or_else(|| {
            Error::new(
                Code::NotFound,
                format!("there is no key {id}; `zeroshot key list` shows the ids"),
            )
        })
    }
}

/// The one team whose keys an admin manages, or `None` for all teams.
fn managed_team(caller: &Caller) -> Result<Option<&Name>, Error> {
    if caller.key_id().is_none() {
        // A key made now would still open the target once it asks for keys.
        let message = "this target takes no keys; serve it without `--no-auth` to manage them";
        return Err(Error::new(Code::Forbidden, message));
    }
    Ok(Some(caller.team()).filter(|team| team.as_str() != OPERATORS))
}
