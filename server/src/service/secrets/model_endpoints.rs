//! Checks the connection values that say where and how an agent reaches its model.

use url::Url;
use zeroshot_protocol::error::Error;
use zeroshot_protocol::plan::{
    Binding, GATEWAY_API, GATEWAY_APIS, Harness, Provider, RuntimePlan, Variable,
};
use zeroshot_protocol::submission::ConnectionValues;

use crate::service::errors::invalid;

/// Returns true if the variable is an API key for a provider's own endpoint. Such a key decides who
/// pays, but cannot change what a reviewer says.
pub fn is_model_key(name: &Variable) -> bool {
    let providers = [
        Provider::Anthropic,
        Provider::Openai,
        Provider::Openrouter,
        Provider::Github,
    ];
    providers
        .iter()
        .any(|provider| provider.credential_variables().contains(&name.as_str()))
}

pub fn check_endpoints(plan: &RuntimePlan, values: &ConnectionValues) -> Result<(), Error> {
    let agents = plan.nodes.values().filter_map(Binding::agent);
    for choice in agents.flat_map(|agent| plan.choices(agent)) {
        let value_of = |wanted: &str| {
            let (key, name) = choice
                .connections
                .variables()
                .find(|(_, name)| name.as_str() == wanted)?;
            Some((key, name, values.get(key)?.get(name)?.expose().trim()))
        };
        if value_of(GATEWAY_API).is_some_and(|(.., api)| !GATEWAY_APIS.contains(&api)) {
            return Err(invalid(format!(
                "set {GATEWAY_API} to one of {}",
                GATEWAY_APIS.join(", ")
            )));
        }
        let Some((key, name, url)) = choice.provider.base_url().and_then(value_of) else {
            continue;
        };
        if !Url::parse(url).is_ok_and(|url| ["http", "https"].contains(&url.scheme())) {
            return Err(invalid(format!(
                "{name} (connection `{key}`) is not a URL; give one that begins with https://"
            )));
        }
        // Codex takes the URL on its command line, which every user of the machine can read.
        if choice.harness == Harness::Codex && url.contains(['@', '?']) {
            return Err(invalid(format!(
                "{name} holds a login or a query, which Codex would show; pass the key on its own"
            )));
        }
    }
    Ok(())
}
