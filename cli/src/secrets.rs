//! Reads secrets from the command's environment. They never come from an argument, which other
//! users could see, or from a configuration file.

use anyhow::bail;
use zeroshot_protocol::credentials::GitCredentials;
use zeroshot_protocol::environment::Environment;
use zeroshot_protocol::keys::SIGN_IN_VARIABLES;
use zeroshot_protocol::plan::{ConnectionKey, RuntimePlan, Variable};
use zeroshot_protocol::source::Address;
use zeroshot_protocol::submission::{ConnectionValues, Requirements, Secret, requirements};

use crate::{format, output};

/// Someone else's profile or run may declare any variable. It is never sent these, nor those with
/// which the CLI signs in.
const SERVER_SECRETS: [&str; 3] = [
    "ZEROSHOT_DATABASE",
    "ZEROSHOT_OIDC_CLIENT_SECRET",
    "ZEROSHOT_OTLP_HEADER",
];

/// Returns the value of a variable that may be sent with a run. An empty value counts as unset,
/// because CI systems give an empty string for a secret that does not exist.
pub fn from_variable(name: &str) -> Option<Secret> {
    let value = std::env::var(name).ok()?;
    let is_own = SERVER_SECRETS.contains(&name) || SIGN_IN_VARIABLES.contains(&name);
    (!value.is_empty() && !is_own).then(|| Secret::new(value))
}

/// Returns the value of a variable that the CLI itself uses. A blank value counts as unset.
pub fn own_variable(name: &str) -> Option<Secret> {
    let value = Secret::new(std::env::var_os(name)?.to_string_lossy().trim());
    (!value.expose().is_empty()).then_some(value)
}

pub fn api_key() -> Option<Secret> {
    own_variable("ZEROSHOT_API_KEY")
}

pub fn id_token() -> Option<Secret> {
    own_variable("ZEROSHOT_ID_TOKEN")
}

/// Returns the required secrets that are set. The target reports any that it cannot supply either.
pub fn from_environment(required: &Requirements) -> ConnectionValues {
    let mut connections = ConnectionValues::new();
    for (key, names) in required {
        let values = names
            .iter()
            .filter_map(|name| Some((name.clone(), from_variable(name.as_str())?)));
        connections.insert(key.clone(), values.collect());
    }
    connections
}

/// Returns the secrets to send with a run: those that it declares, its providers' API keys, and
/// the base URLs that go with those keys. A run that `uses_users_tools` has their logins too,
/// and runs no hooks.
pub fn for_run(
    mut plan: RuntimePlan,
    environment: Option<&Environment>,
    uses_users_tools: bool,
) -> ConnectionValues {
    let is_set = |_: &ConnectionKey, name: &str| from_variable(name).is_some();
    if uses_users_tools {
        plan.complete_local_connections(is_set);
    } else {
        plan.complete_connections(is_set);
    }
    // One variable cannot hold the keys of two accounts, so a second account must be stored.
    let second_accounts = plan.second_account_connections();
    let read_secrets = |plan: &RuntimePlan| {
        let mut required = requirements(plan, environment.filter(|_| !uses_users_tools), None);
        required.retain(|key, _| !second_accounts.contains(key));
        from_environment(&required)
    };
    let declared = read_secrets(&plan);
    plan.declare_base_urls(|key, name| {
        let is_key_sent = declared.get(key).is_some_and(|values| !values.is_empty());
        let is_public =
            environment.is_some_and(|environment| environment.variables.contains_key(name));
        is_key_sent && !is_public
    });
    read_secrets(&plan)
}

/// Tells the user which of their secrets a run is about to receive.
pub fn announce(connections: &ConnectionValues, prefers_sent: bool) -> anyhow::Result<()> {
    let names = format::join(connections.values().flat_map(|values| values.keys()), ", ");
    if names.is_empty() {
        return Ok(());
    }
    let mut text = format!("Sending {names} from your environment.");
    if !prefers_sent {
        text += " A stored connection that you may use comes first.";
    }
    output::print_line(text)
}

/// Reads the Git credentials to send from this command's environment. If it has none, the
/// target uses a connection that it stores.
pub fn git_credentials(
    connection: Option<&ConnectionKey>,
    address: &Address,
) -> anyhow::Result<Option<GitCredentials>> {
    if connection.is_none() {
        let token = from_variable("GH_TOKEN").filter(|_| address.is_github());
        return Ok(token.map(GitCredentials::for_github));
    }
    let pairs = match address {
        Address::Https(_) => vec![GitCredentials::HTTPS_FIELDS, GitCredentials::APP_FIELDS],
        Address::Ssh(_) => vec![GitCredentials::SSH_FIELDS],
        Address::Directory(_) => Vec::new(),
    };
    let names = pairs.iter().flatten().chain(&GitCredentials::FORGE_FIELDS);
    let values = names
        .filter_map(|name| Some((Variable::known(name), from_variable(name)?)))
        .collect();
    if let Some(credentials) = GitCredentials::from_values(&values, address) {
        return Ok(Some(credentials));
    }
    for [first, second] in pairs {
        if values.contains_key(first) || values.contains_key(second) {
            bail!("`--source-connection` needs both {first} and {second}");
        }
    }
    Ok(None)
}
