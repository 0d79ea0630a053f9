//! Creates, lists, rotates and revokes API keys.

use std::sync::Arc;
use std::time::Duration;

use zeroshot_protocol::api::{
    EmptyParams, KeyCreate, KeyCurrent, KeyList, KeyRevoke, KeyRotate, Keys,
};
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::keys::{
    CreatedKey, Grants, KeyId, KeyInfo, NewKey, RevokeKey, RotateKey, Scope,
};
use zeroshot_protocol::text::Name;
use zeroshot_protocol::time::Timestamp;

use super::errors::{forbidden, invalid};
use super::state::Service;
use crate::audit;
use crate::auth::{self, Authorized, Caller, DEFAULT_LIFETIME, KeySpec, OPERATOR_TEAM};

const MAX_LIFETIME: Duration = Duration::from_secs(3660 * 24 * 3600);
const DEFAULT_OVERLAP: Duration = Duration::from_secs(24 * 3600);
const MAX_GRANTS: usize = 100;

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
        let team = new.team.unwrap_or_else(|| caller.team().clone());
        if managed_team(&caller)?.is_some_and(|own| *own != team) {
            return Err(forbidden(format!(
                "only an admin of the team `{OPERATOR_TEAM}` may create keys for other teams"
            )));
        }
        let scopes = Scope::ALL
            .into_iter()
            .filter(|scope| new.scopes.contains(scope))
            .collect();
        let spec = KeySpec {
            name: new.name,
            team,
            scopes,
            grants: new.grants,
        };
        check_key_spec(&spec)?;
        let lifetime = lifetime(new.expires_in_seconds, DEFAULT_LIFETIME)?;
        let (created, stored) = auth::generate_key(spec, lifetime).await;
        let KeyInfo { id, name, team, .. } = &created.info;
        let scopes = created.info.scopes.iter().map(|scope| scope.name().into());
        let granted: Vec<String> = scopes.chain(created.info.grants.descriptions()).collect();
        let detail = format!("{id} ({name}): {}", granted.join(", "));
        let event = audit::change_in(team, &caller, detail);
        self.store.insert_key(&stored, event).await?;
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
        let KeyInfo { team, name, .. } = self.managed_key(&caller, &id).await?;
        let event = audit::change_in(&team, &caller, format!("{id} ({name})"));
        if purge {
            self.store.purge_user(&team, &name, event).await?;
            self.scheduler.wake_for_command();
        } else {
            self.store.revoke_key(&id, Timestamp::now(), event).await?;
        }
        for key in self.store.keys(Some(&team)).await? {
            self.authenticator.update(&key);
        }
        self.managed_key(&caller, &id).await
    }

    pub async fn rotate_key(
        self: Arc<Self>,
        caller: Authorized<KeyRotate>,
        params: RotateKey,
    ) -> Result<CreatedKey, Error> {
        let id = params.id;
        let old = self.managed_key(&caller, &id).await?;
        let lifetime = lifetime(
            params.expires_in_seconds,
            old.expires_at.since(old.created_at),
        )?;
        let spec = KeySpec {
            name: old.name,
            team: old.team,
            scopes: old.scopes,
            grants: old.grants,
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
        self.authenticator
            .update(&self.managed_key(&caller, &id).await?);
        Ok(created)
    }

    /// Returns a key that the caller manages. Another team's key is reported as not found.
    async fn managed_key(&self, caller: &Caller, id: &KeyId) -> Result<KeyInfo, Error> {
        let team = managed_team(caller)?;
        let key = self.store.key(id).await?.map(|stored| stored.info);
        key.filter(|key| team.is_none_or(|team| *team == key.team))
            .ok_or_else(|| {
                Error::new(
                    Code::NotFound,
                    format!("there is no key {id}; `zeroshot key list` shows the ids"),
                )
            })
    }
}

/// Returns the only team whose keys an admin manages, or `None` for all teams.
fn managed_team(caller: &Caller) -> Result<Option<&Name>, Error> {
    if caller.key_id().is_none() {
        // A key that is created now would still be valid once the target requires keys.
        return Err(forbidden(
            "this target takes no keys; serve it without `--no-auth` to manage them",
        ));
    }
    Ok(caller.visible_team())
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

/// Refuses a key whose scopes would let it escape its grants, or that has too many grants.
fn check_key_spec(spec: &KeySpec) -> Result<(), Error> {
    let has_scope = |scope| spec.scopes.contains(&scope);
    let grants = &spec.grants;
    let limits = Grants {
        forge_users: Vec::new(),
        ..grants.clone()
    };
    if has_scope(Scope::Admin) && limits != Grants::default() {
        return Err(invalid(
            "an admin can create any key, so an admin key cannot be limited; give other scopes",
        ));
    }
    let may_write = has_scope(Scope::ConnectionsWrite) || has_scope(Scope::ProfilesWrite);
    if grants.is_restricted() && may_write {
        return Err(invalid(
            "profiles and connections serve all of a team's runs, so a limited key may not write \
             them; leave those scopes out",
        ));
    }
    if has_scope(Scope::MetricsRead) && spec.team.as_str() != OPERATOR_TEAM {
        return Err(invalid(format!(
            "metrics cover all teams, so `metrics:read` is for keys of the team `{OPERATOR_TEAM}`"
        )));
    }
    let grant_count = grants.repositories.len()
        + grants.profiles.len()
        + grants.connections.len()
        + grants.forge_users.len();
    if grant_count > MAX_GRANTS {
        return Err(invalid(format!(
            "a key may name at most {MAX_GRANTS} repositories, profiles, connections and forge \
             users; name groups of repositories instead"
        )));
    }
    Ok(())
}
