//! Decides whether an API key may use or change a stored connection.
//!
//! A user's own connections are always theirs to use. The rules here are for the team's. Whoever
//! wrote a graph can print any secret that the graph is given, so a connection goes to a run only
//! if both the caller and the profile's author may use it.

use zeroshot_protocol::error::Error;
use zeroshot_protocol::plan::ConnectionKey;
use zeroshot_protocol::submission::ConnectionValues;
use zeroshot_protocol::teams::Owner;
use zeroshot_store::{AccessLevel, ProfileUse, StoredConnection, UsedConnections};

use super::errors::forbidden;
use super::git_connections;
use super::state::Service;
use crate::auth::Caller;

/// The basic rule: an admin may use every connection, and any other key may use those that it was
/// granted or that its user stored.
fn key_may_use_connection(api_key: &AccessLevel, connection: &StoredConnection) -> bool {
    let is_users_own = connection.owner_scope.user.is_some();
    match api_key {
        AccessLevel::Admin => true,
        AccessLevel::Member { user, granted } => {
            is_users_own
                || granted.contains(&connection.key)
                || connection.author.as_ref() == Some(user)
        }
    }
}

pub fn check_caller_may_use(caller: &Caller, connection: &StoredConnection) -> Result<(), Error> {
    if key_may_use_connection(&caller.access_level(), connection) {
        return Ok(());
    }
    let key = &connection.key;
    Err(forbidden(format!(
        "the team's connection `{key}` is not granted to this key; ask an admin for a key with \
         `--connection {key}`, or start a run with secrets of your own"
    )))
}

pub fn check_profile_author_may_use(
    profile: Option<&ProfileUse>,
    connection: &StoredConnection,
) -> Result<(), Error> {
    if profile.is_none_or(|profile| key_may_use_connection(&profile.author, connection)) {
        return Ok(());
    }
    Err(forbidden(format!(
        "the profile was written with a key that may not use the team's connection `{}`; have an \
         admin read the profile, and set it again",
        connection.key
    )))
}

/// Checks that the nodes and hooks of the caller's run may be given the connection's values.
pub fn check_nodes_may_use(
    caller: &Caller,
    profile: Option<&ProfileUse>,
    connection: &StoredConnection,
) -> Result<(), Error> {
    if git_connections::holds_credentials(connection) {
        return Err(forbidden(format!(
            "the stored connection `{}` holds Git credentials, which go to their host and to no \
             node or hook; take it out of the plan, and use `--source-connection`",
            connection.key
        )));
    }
    // A key that is limited to profiles gets here only with a profile that it was granted, and then
    // uses the connections of that profile's author.
    if !caller.is_limited_to_profiles() {
        check_caller_may_use(caller, connection)?;
    }
    check_profile_author_may_use(profile, connection)
}

/// Checks a run in which a key that is limited to profiles uses the team's connections. Such a key
/// must not choose where the team's secrets are sent, nor the code or model that works with them.
pub fn check_profile_limited_key(
    caller: &Caller,
    connections: &ConnectionValues,
    used: &UsedConnections,
    has_source: bool,
) -> Result<(), Error> {
    // A connection that belongs to no user is the team's.
    let uses_team_connections = used.connections.values().any(Option::is_none);
    if !caller.is_limited_to_profiles() || !uses_team_connections {
        return Ok(());
    }
    if let Some(own) = connections
        .keys()
        .find(|key| !used.is_team_connection_for_nodes(key))
    {
        return Err(forbidden(format!(
            "this key cannot mix the team's connections with its own `{own}`; have an admin store \
             that for the team, or send all of them with `--prefer-env-secrets`"
        )));
    }
    let is_source_approved =
        !caller.grants().repositories.is_empty() || used.uses_team_git_credentials();
    if has_source && !is_source_approved {
        return Err(forbidden(
            "this key may use the team's secrets only on repositories that an admin has named; \
             ask for a key with `--repository`, or with `--connection` for the team's Git \
             credentials",
        ));
    }
    Ok(())
}

impl Service {
    /// A key may replace or delete only a connection that it may use. Otherwise it could swap a
    /// base URL, and have the secret that goes with the URL sent anywhere.
    pub(super) async fn check_caller_may_change_connection(
        &self,
        caller: &Caller,
        scope: Owner,
        key: &ConnectionKey,
    ) -> Result<(), Error> {
        if scope != Owner::Org {
            return Ok(());
        }
        let owner_scope = caller.owner_scope(scope);
        let stored = self.config_store.connections(&owner_scope).await?;
        let existing = stored.iter().find(|connection| connection.key == *key);
        if existing.is_none_or(|existing| key_may_use_connection(&caller.access_level(), existing))
        {
            return Ok(());
        }
        Err(forbidden(format!(
            "the team's connection `{key}` is not granted to this key; ask an admin, or keep your \
             own with `--scope user`"
        )))
    }
}
