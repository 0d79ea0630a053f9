//! Secrets come from the command's environment, and never from an argument or a file of ours.

use zeroshot_protocol::submission::{ConnectionValues, Requirements, Secret};

/// CI systems give an empty string for a secret that is not set.
pub fn named(variable: &str) -> Option<Secret> {
    std::env::var(variable).ok().filter(|value| !value.is_empty()).map(Secret::new)
}

/// What the environment has of them. The target says if any is missing.
pub fn from_environment(required: &Requirements) -> ConnectionValues {
    let connections = required.iter().map(|(key, names)| {
        (
            key.clone(),
            names.iter().filter_map(|name| Some((name.clone(), named(name.as_str())?))).collect(),
        )
    });
    connections.collect()
}
