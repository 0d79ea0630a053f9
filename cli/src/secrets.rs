//! Secrets come from the command's environment, and never from an argument or a file of ours.

use zeroshot_protocol::plan::RuntimePlan;
use zeroshot_protocol::submission::{
    ConnectionValues, Environment, Requirements, Secret, requirements,
};

/// CI systems give an empty string for a secret that is not set. Someone else's profile or run may
/// ask for any name, and must not get this command's own key or database.
pub fn named(variable: &str) -> Option<Secret> {
    let is_own = ["ZEROSHOT_API_KEY", "ZEROSHOT_DATABASE"].contains(&variable);
    std::env::var(variable)
        .ok()
        .filter(|value| !value.is_empty() && !is_own)
        .map(Secret::new)
}

/// What the environment has of them. The target says if any is missing.
pub fn from_environment(required: &Requirements) -> ConnectionValues {
    let connections = required.iter().map(|(key, names)| {
        (
            key.clone(),
            names
                .iter()
                .filter_map(|name| Some((name.clone(), named(name.as_str())?)))
                .collect(),
        )
    });
    connections.collect()
}

/// All that a run declares, and the base URLs that go with its agents' keys.
pub fn for_run(
    mut plan: RuntimePlan,
    hooks: Option<&Environment>,
    is_local: bool,
) -> ConnectionValues {
    match is_local {
        true => plan.complete_local_connections(|_, name| named(name).is_some()),
        false => plan.complete_connections(),
    }
    // One variable cannot hold two accounts' keys, so the second is the target's stored one.
    let spare = plan.spare_connections();
    let read = |plan: &RuntimePlan| {
        let mut required = requirements(plan, hooks, None);
        required.retain(|key, _| !spare.contains(key));
        from_environment(&required)
    };
    let declared = read(&plan);
    plan.declare_base_urls(|key, name| {
        let is_public = hooks.is_some_and(|hooks| hooks.variables.contains_key(name));
        declared.get(key).is_some_and(|values| !values.is_empty()) && !is_public
    });
    read(&plan)
}
