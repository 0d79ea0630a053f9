//! Checks the rights that an admin gives to a key, a group or a CI job.

use zeroshot_engine::spelling;
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::groups::Rights;
use zeroshot_protocol::keys::{Grants, KeyId, Scope};
use zeroshot_protocol::text::Name;
use zeroshot_store::OwnerScope;

use crate::auth::{Caller, OPERATOR_TEAM};
use crate::service::errors::{forbidden, invalid};
use crate::service::state::Service;

const MAX_GRANTS: usize = 100;

impl Service {
    /// Returns the team in which an admin's request takes effect: the one named, or their own.
    pub(super) async fn team_to_manage(
        &self,
        caller: &Caller,
        named: Option<Name>,
    ) -> Result<Name, Error> {
        admins_key(caller)?;
        let team = named.unwrap_or_else(|| caller.team().clone());
        self.check_team(caller, &team).await?;
        Ok(team)
    }

    /// Refuses a grant of something that does not exist. It would go to whatever is later stored under
    /// that name.
    pub(super) async fn checked_rights(
        &self,
        team: &Name,
        scopes: &[Scope],
        grants: Grants,
    ) -> Result<Rights, Error> {
        let rights = Rights {
            scopes: Scope::sorted(scopes),
            grants,
        };
        check_combination(team, &rights)?;
        let scope = OwnerScope {
            team: team.clone(),
            user: None,
        };
        let connections = self.store.connections(&scope).await?;
        let connections = Vec::from_iter(connections.iter().map(|one| one.key.as_str()));
        let granted = rights.grants.connections.iter().map(|key| key.as_str());
        check_exist(team, "connection", granted, &connections)
            .map_err(|text| Error::new(Code::NotFound, text))?;
        let profiles = self.store.profiles(&scope).await?;
        let profiles = Vec::from_iter(profiles.iter().map(|one| one.name.as_str()));
        let granted = rights.grants.profiles.iter().map(|name| name.as_str());
        check_exist(team, "profile", granted, &profiles)
            .map_err(|text| Error::new(Code::ProfileNotFound, text))?;
        Ok(rights)
    }
}

/// Returns the key of an admin who manages access.
pub(super) fn admins_key(caller: &Caller) -> Result<&KeyId, Error> {
    // A key or a rule that is created now would still be valid once the target requires keys.
    caller.key_id().ok_or_else(|| {
        forbidden("this target takes no keys; serve it without `--no-auth` to manage them")
    })
}

/// Returns the only team whose users and keys an admin manages, or `None` for all teams.
pub(super) fn managed_team(caller: &Caller) -> Result<Option<&Name>, Error> {
    admins_key(caller)?;
    Ok(caller.visible_team())
}

/// Lists the rights for the audit log.
pub(super) fn describe(rights: &Rights) -> String {
    let scopes = rights.scopes.iter().map(|scope| scope.name().into());
    Vec::from_iter(scopes.chain(rights.grants.descriptions())).join(", ")
}

fn check_exist<'a>(
    team: &Name,
    kind: &str,
    mut names: impl Iterator<Item = &'a str>,
    known: &[&str],
) -> Result<(), String> {
    match names.find(|name| !known.contains(name)) {
        Some(name) => Err(format!(
            "the team `{team}` has no {kind} `{name}` (`zeroshot {kind} set` stores one){}",
            spelling::hint(name, known.iter().copied())
        )),
        None => Ok(()),
    }
}

/// Refuses scopes that would let their holder escape the grants, and too many grants.
fn check_combination(team: &Name, Rights { scopes, grants }: &Rights) -> Result<(), Error> {
    let has_scope = |scope| scopes.contains(&scope);
    let limits = Grants {
        forge_users: Vec::new(),
        groups: Vec::new(),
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
    if has_scope(Scope::MetricsRead) && team.as_str() != OPERATOR_TEAM {
        return Err(invalid(format!(
            "metrics cover all teams, so `metrics:read` is for keys of the team `{OPERATOR_TEAM}`"
        )));
    }
    let grant_count = grants.repositories.len()
        + grants.profiles.len()
        + grants.connections.len()
        + grants.forge_users.len()
        + grants.groups.len();
    if grant_count > MAX_GRANTS {
        return Err(invalid(format!(
            "a key may name at most {MAX_GRANTS} repositories, profiles, connections, groups and \
             forge users; name groups of repositories instead"
        )));
    }
    Ok(())
}
