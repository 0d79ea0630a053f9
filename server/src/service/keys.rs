//! Making, listing, rotating and revoking keys.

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

use super::{Service, forbidden, invalid};
use crate::audit;
use crate::auth::{self, Authorized, Caller, DEFAULT_LIFETIME, OPERATORS, Rights};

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
                "only an admin of the team `{OPERATORS}` makes keys for other teams"
            )));
        }
        let scopes = Scope::ALL
            .into_iter()
            .filter(|scope| new.scopes.contains(scope))
            .collect();
        let rights = Rights {
            name: new.name,
            team,
            scopes,
            grants: new.grants,
        };
        check(&rights)?;
        let lifetime = lifetime(new.expires_in_seconds, DEFAULT_LIFETIME)?;
        let (created, stored) = auth::mint(rights, lifetime).await;
        let KeyInfo {
            id,
            name,
            team,
            scopes,
            grants,
            ..
        } = &created.info;
        let rights = scopes
            .iter()
            .map(|scope| scope.name().into())
            .chain(grants.descriptions());
        let rights = rights.collect::<Vec<String>>().join(", ");
        let event = audit::change_in(team, &caller, format!("{id} ({name}): {rights}"));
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
            self.authority.update(&key);
        }
        self.managed_key(&caller, &id).await
    }

    pub async fn rotate_key(
        self: Arc<Self>,
        caller: Authorized<KeyRotate>,
        RotateKey {
            id,
            overlap_seconds,
            expires_in_seconds,
        }: RotateKey,
    ) -> Result<CreatedKey, Error> {
        let KeyInfo {
            name,
            team,
            scopes,
            grants,
            created_at,
            expires_at,
            ..
        } = self.managed_key(&caller, &id).await?;
        let lifetime = lifetime(expires_in_seconds, expires_at.since(created_at))?;
        let (created, stored) = auth::mint(
            Rights {
                name,
                team,
                scopes,
                grants,
            },
            lifetime,
        )
        .await;
        let new = &created.info;
        let until = new
            .created_at
            .plus(overlap_seconds.map_or(DEFAULT_OVERLAP, Duration::from_secs));
        let detail = format!("{id} ({}) to {}", new.name, new.id);
        let event = audit::change_in(&new.team, &caller, detail);
        if !self.store.replace_key(&id, &stored, until, event).await? {
            return Err(invalid(format!(
                "the key {id} was revoked or rotated already; `zeroshot key list` shows which is current"
            )));
        }
        self.authority
            .update(&self.managed_key(&caller, &id).await?);
        Ok(created)
    }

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

/// The one team whose keys an admin manages, or `None` for all teams.
fn managed_team(caller: &Caller) -> Result<Option<&Name>, Error> {
    if caller.key_id().is_none() {
        // A key made now would still open the target once it asks for keys.
        return Err(forbidden(
            "this target takes no keys; serve it without `--no-auth` to manage them",
        ));
    }
    Ok(caller.sole_team())
}

fn lifetime(seconds: Option<u64>, usual: Duration) -> Result<Duration, Error> {
    let lifetime = Some(seconds.map_or(usual, Duration::from_secs));
    lifetime
        .filter(|lifetime| !lifetime.is_zero() && *lifetime <= MAX_LIFETIME)
        .ok_or_else(|| invalid("a key lasts from one second to ten years"))
}

/// Refuses a key whose scopes would undo its limits.
fn check(
    Rights {
        team,
        scopes,
        grants,
        ..
    }: &Rights,
) -> Result<(), Error> {
    let Grants {
        repositories,
        profiles,
        connections,
        forge_users,
        ..
    } = grants;
    let limits = Grants {
        forge_users: Vec::new(),
        ..grants.clone()
    };
    let writes = [Scope::ConnectionsWrite, Scope::ProfilesWrite];
    Err(invalid(
        if scopes.contains(&Scope::Admin) && limits != Grants::default() {
            "an admin can make itself any key, so it cannot be limited; give other scopes".into()
        } else if grants.is_restricted() && writes.iter().any(|scope| scopes.contains(scope)) {
            "profiles and connections serve all of a team's runs, so a limited key may not write them; leave those scopes out".into()
        } else if scopes.contains(&Scope::MetricsRead) && team.as_str() != OPERATORS {
            format!(
                "metrics cover all teams, so `metrics:read` is for keys of the team `{OPERATORS}`"
            )
        } else if repositories.len() + profiles.len() + connections.len() + forge_users.len()
            > MAX_GRANTS
        {
            format!(
                "a key names {MAX_GRANTS} repositories, profiles, connections and forge users at most; name groups of repositories"
            )
        } else {
            return Ok(());
        },
    ))
}
