//! Recognises the connections that hold Git credentials, and finds the host that they are bound to.

use std::collections::BTreeMap;

use zeroshot_protocol::commit_identity::CommitIdentity;
use zeroshot_protocol::credentials::GitCredentials;
use zeroshot_protocol::error::Error;
use zeroshot_protocol::location::Location;
use zeroshot_protocol::plan::Variable;
use zeroshot_protocol::submission::Secret;
use zeroshot_store::StoredConnection;

use super::errors::invalid;

/// One connection's fields.
pub type Values = BTreeMap<Variable, Secret>;

const HOST: &str = "GIT_HOST";
pub const GITHUB_TOKEN: &str = "GH_TOKEN";
const SECRET_FIELDS: [&str; 6] = [
    GitCredentials::HTTPS_FIELDS[1],
    GitCredentials::SSH_FIELDS[0],
    GitCredentials::APP_FIELDS[1],
    GitCredentials::FORGE_FIELDS[0],
    GITHUB_TOKEN,
    CommitIdentity::KEY_FIELD,
];

pub fn holds_credentials(stored: &StoredConnection) -> bool {
    stored
        .fields
        .iter()
        .any(|field| SECRET_FIELDS.contains(&field.as_str()))
}

/// Checks the Git credentials of a connection that is about to be stored, if it has any.
pub fn check(values: &Values) -> Result<(), Error> {
    if bound_location(values)?.is_some() {
        CommitIdentity::from_values(values).map_err(invalid)?;
    }
    Ok(())
}

/// Returns where a connection's Git credentials may be sent, or `None` if it has none.
pub fn bound_location(values: &Values) -> Result<Option<Location>, Error> {
    if !SECRET_FIELDS
        .iter()
        .any(|field| values.contains_key(*field))
    {
        return Ok(None);
    }
    let https = GitCredentials::https_in(values);
    let ssh = GitCredentials::ssh_in(values);
    let has_pair = https.or(ssh).is_some();
    if !has_pair && !values.contains_key(GITHUB_TOKEN) {
        let pairs = [
            GitCredentials::HTTPS_FIELDS,
            GitCredentials::SSH_FIELDS,
            GitCredentials::APP_FIELDS,
        ];
        let pairs = pairs.map(|pair| pair.join(" and ")).join(", or ");
        return Err(invalid(format!(
            "Git credentials are {pairs}; give both of a pair"
        )));
    }
    let host = values
        .get(HOST)
        .map(|host| host.expose())
        .or((!has_pair).then_some("github.com"));
    host.and_then(Location::of_host).map(Some).ok_or_else(|| {
        invalid(format!(
            "stored Git credentials are bound to their host; give the field {HOST}, as in \
             `git.example`, `git.example:8443` or `github.com/acme`"
        ))
    })
}
