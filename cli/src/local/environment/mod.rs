//! What a local run takes from the user's shell: the variables that hold no secrets, and the agent
//! CLIs on the `PATH`.

mod allowlist;
mod credentials;

use std::collections::BTreeMap;
use std::env;
use std::path::Path;

use anyhow::ensure;
use zeroshot_protocol::plan::{Binding, Harness, RuntimePlan};

pub use self::allowlist::GIT_CA_VARIABLE;
use crate::output;

/// Returns the environment for a controller. `git_ca` applies unless its variable is already set.
pub fn for_controller(git_ca: Option<&Path>) -> BTreeMap<String, String> {
    let mut variables = BTreeMap::new();
    if let Some(file) = git_ca {
        variables.insert(GIT_CA_VARIABLE.into(), file.display().to_string());
    }
    for (name, value) in env::vars_os() {
        if let Some(name) = name.to_str()
            && let Some(value) = value.to_str()
            && let Some(value) = value_to_pass(name, value)
        {
            variables.insert(name.into(), value);
        }
    }
    variables
}

/// Returns the value that a controller gets for a variable, or `None` if it must not get it.
fn value_to_pass(name: &str, value: &str) -> Option<String> {
    if !allowlist::contains(name) {
        return None;
    }
    if credentials::may_be_in(name, value) {
        output::warn(format!(
            "zeroshot: the run does not get {name}, which seems to hold a credential; {}",
            credentials::advice(name)
        ));
        return None;
    }
    // A controller runs in `/`, and a check in a copy of the project.
    if allowlist::is_path(name) {
        return Some(std::path::absolute(value).ok()?.display().to_string());
    }
    Some(value.into())
}

pub fn is_installed(harness: &Harness) -> bool {
    which::which(harness.to_string()).is_ok()
}

/// Checks that every agent CLI of the plan is installed, so that a missing reviewer is not
/// discovered only after the work is done.
pub fn check_agents_are_installed(plan: &RuntimePlan) -> anyhow::Result<()> {
    let agents = plan.nodes.values().filter_map(Binding::agent);
    for choice in agents.flat_map(|agent| plan.choices(agent)) {
        let harness = &choice.harness;
        ensure!(
            matches!(harness, Harness::Adapter(_)) || is_installed(harness),
            "the run needs `{harness}`, which is not on the PATH; \
             install it, or choose another agent"
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_allowlisted_variables_reach_a_controller() {
        for name in ["PATH", "LC_ALL", "ASDF_NODEJS_VERSION"] {
            assert_eq!(value_to_pass(name, "value").as_deref(), Some("value"));
        }
        for name in [
            "ANTHROPIC_API_KEY",
            "GH_TOKEN",
            "ZEROSHOT_API_KEY",
            "MISE_GITHUB_TOKEN",
        ] {
            assert_eq!(value_to_pass(name, "value"), None, "{name}");
        }
    }

    #[test]
    fn a_relative_path_is_made_absolute() {
        let expected = env::current_dir().unwrap().join("prices.yaml");
        let passed = value_to_pass("ZEROSHOT_PRICES", "prices.yaml").unwrap();
        assert_eq!(Path::new(&passed), expected);
    }
}
