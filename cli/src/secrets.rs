//! Reads secrets from the command's environment. They never come from an argument, which other
//! users could see, or from a configuration file.

use zeroshot_protocol::plan::RuntimePlan;
use zeroshot_protocol::submission::{
    ConnectionValues, Environment, Requirements, Secret, requirements,
};

/// The CLI's own credentials. Someone else's profile or run may declare any variable, and must not
/// be sent these.
const NEVER_SENT: [&str; 2] = ["ZEROSHOT_API_KEY", "ZEROSHOT_DATABASE"];

/// Returns the value of a variable that may be sent with a run. An empty value counts as unset,
/// because CI systems give an empty string for a secret that does not exist.
pub fn from_variable(name: &str) -> Option<Secret> {
    let value = std::env::var(name).ok()?;
    (!value.is_empty() && !NEVER_SENT.contains(&name)).then(|| Secret::new(value))
}

/// Returns the API key for targets. A blank value counts as unset, as in `from_variable`.
pub fn api_key() -> Option<Secret> {
    let value = std::env::var_os("ZEROSHOT_API_KEY")?;
    let key = Secret::new(value.to_string_lossy().trim());
    (!key.expose().is_empty()).then_some(key)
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
/// the base URLs that go with those keys.
pub fn for_run(
    mut plan: RuntimePlan,
    environment: Option<&Environment>,
    is_local: bool,
) -> ConnectionValues {
    if is_local {
        plan.complete_local_connections(|_, name| from_variable(name).is_some());
    } else {
        plan.complete_connections();
    }
    // One variable cannot hold the keys of two accounts, so a second account must be stored.
    let second_accounts = plan.second_account_connections();
    let read_secrets = |plan: &RuntimePlan| {
        let mut required = requirements(plan, environment, None);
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
