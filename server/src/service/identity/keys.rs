//! Creates, lists, rotates and revokes API keys.

use std::sync::Arc;
use std::time::Duration;

use zeroshot_protocol::api::{
    EmptyParams, KeyCreate, KeyCurrent, KeyList, KeyRevoke, KeyRotate, Keys,
};
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::groups::Rights;
use zeroshot_protocol::keys::{CreatedKey, KeyId, KeyInfo, KeyKind, NewKey, RevokeKey, RotateKey};
use zeroshot_protocol::time::Timestamp;
use zeroshot_store::{StoredKey, UserRemoval};

use super::rights::{admins_key, describe, managed_team};
use super::users::NewAccess;
use crate::audit;
use crate::auth::{self, Authorized, Caller, DEFAULT_LIFETIME, KeySpec};
use crate::service::errors::invalid;
use crate::service::state::Service;

const MAX_LIFETIME: Duration = Duration::from_secs(3660 * 24 * 3600);
const DEFAULT_OVERLAP: Duration = Duration::from_secs(24 * 3600);

impl Service {
    pub async fn current_key(
        self: Arc<Self>,
        caller: Authorized<KeyCurrent>,
        _: EmptyParams,
    ) -> Result<Option<KeyInfo>, Error> {
        match caller.key_id() {
            Some(id) => Ok(self.store.key(id).await?.map(|stored| stored.info)),
            None => Ok(None),
        }
    }

    pub async fn create_key(
        self: Arc<Self>,
        caller: Authorized<KeyCreate>,
        new: NewKey,
    ) -> Result<CreatedKey, Error> {
        let team = self.team_to_manage(&caller, new.team).await?;
        let rights = self.checked_rights(&team, &new.scopes, new.grants).await?;
        if !new.same_user {
            self.check_name_is_not_reused(&team, &new.name, NewAccess::Key)
                .await?;
        }
        let lifetime = lifetime(new.expires_in_seconds, DEFAULT_LIFETIME)?;
        let granted = describe(&rights);
        let spec = KeySpec {
            name: new.name,
            team,
            rights,
            created_by: caller.key_id().cloned(),
        };
        let (created, stored) = auth::generate_key(spec, lifetime).await;
        let KeyInfo { id, name, team, .. } = &created.info;
        let detail = format!("{id} ({name}): {granted}");
        let event = audit::change_in(team, &caller, detail);
        self.store.insert_key(&stored, None, event).await?;
        Ok(created)
    }

    pub async fn list_keys(
        self: Arc<Self>,
        caller: Authorized<KeyList>,
        _: EmptyParams,
    ) -> Result<Keys, Error> {
        Ok(Keys {
            keys: self.store.keys(managed_team(&caller)?).await?,
        })
    }

    pub async fn revoke_key(
        self: Arc<Self>,
        caller: Authorized<KeyRevoke>,
        RevokeKey { id, purge }: RevokeKey,
    ) -> Result<KeyInfo, Error> {
        let StoredKey { info, user, .. } = self.managed_key(&caller, &id).await?;
        let mut event = audit::change_in(&info.team, &caller, format!("{id} ({})", info.name));
        if purge {
            event.detail += ", purged";
            let removal = UserRemoval {
                team: &info.team,
                user: &user,
                remover: admins_key(&caller)?,
                hand_over: true,
                blocks_account: false,
                is_dry_run: false,
            };
            self.end_user(removal, event).await?;
        } else {
            self.store.revoke_key(&id, Timestamp::now(), event).await?;
        }
        self.authenticator.apply_changes().await;
        Ok(self.managed_key(&caller, &id).await?.info)
    }

    pub async fn rotate_key(
        self: Arc<Self>,
        caller: Authorized<KeyRotate>,
        params: RotateKey,
    ) -> Result<CreatedKey, Error> {
        let id = params.id;
        let old = self.managed_key(&caller, &id).await?.info;
        if old.kind != KeyKind::Api {
            return Err(invalid(format!(
                "{id} renews itself; only API keys are rotated"
            )));
        }
        let lifetime = lifetime(
            params.expires_in_seconds,
            old.expires_at.since(old.created_at),
        )?;
        let spec = KeySpec {
            name: old.name,
            team: old.team,
            rights: Rights {
                scopes: old.scopes,
                grants: old.grants,
            },
            created_by: caller.key_id().cloned(),
        };
        let (created, stored) = auth::generate_key(spec, lifetime).await;
        let new = &created.info;
        let overlap = params
            .overlap_seconds
            .map_or(DEFAULT_OVERLAP, Duration::from_secs);
        let until = new.created_at.plus(overlap);
        let detail = format!("{id} ({}) to {}", new.name, new.id);
        let event = audit::change_in(&new.team, &caller, detail);
        if !self.store.replace_key(&id, &stored, until, event).await? {
            return Err(invalid(format!(
                "the key {id} was revoked or rotated already; `zeroshot key list` shows which is \
                 current"
            )));
        }
        self.authenticator.apply_changes().await;
        Ok(created)
    }

    /// Returns a key that the caller manages. Another team's key is reported as not found.
    async fn managed_key(&self, caller: &Caller, id: &KeyId) -> Result<StoredKey, Error> {
        let team = managed_team(caller)?;
        let key = self.store.key(id).await?;
        key.filter(|key| team.is_none_or(|team| *team == key.info.team))
            .ok_or_else(|| {
                Error::new(
                    Code::NotFound,
                    format!("there is no key {id}; `zeroshot key list` shows the ids"),
                )
            })
    }
}

fn lifetime(seconds: Option<u64>, default: Duration) -> Result<Duration, Error> {
    let lifetime = seconds.map_or(default, Duration::from_secs);
    if lifetime.is_zero() || lifetime > MAX_LIFETIME {
        return Err(invalid(
            "a key's lifetime must be from one second to ten years",
        ));
    }
    Ok(lifetime)
}
