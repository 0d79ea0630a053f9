//! What a local run takes from the user's shell: the variables that hold no secrets, and the agent
//! CLIs on the `PATH`.

use std::collections::BTreeMap;
use std::env;
use std::path::Path;

use anyhow::ensure;
use zeroshot_protocol::plan::{Binding, Harness, RuntimePlan};

/// The variable that names the file of certificate authorities for Git and forges.
pub const GIT_CA_VARIABLE: &str = "ZEROSHOT_GIT_CA";
/// The variables that are passed on unchanged. This is an allowlist, because any other variable
/// may hold a secret.
const PASSED_NAMES: &[&str] = &[
    "HOME",
    "PATH",
    "USER",
    "LOGNAME",
    "SHELL",
    "LANG",
    "TZ",
    "TMPDIR",
    "DBUS_SESSION_BUS_ADDRESS",
    "DOCKER_HOST",
    "CLAUDE_CONFIG_DIR",
    "CODEX_HOME",
    "COPILOT_HOME",
    "PI_CODING_AGENT_DIR",
    "no_proxy",
    "NO_PROXY",
    "NODE_EXTRA_CA_CERTS",
    "SSH_AUTH_SOCK",
    "GIT_SSH_COMMAND",
    "GIT_SSL_CAINFO",
    "CARGO_HOME",
    "RUSTUP_HOME",
    "RUSTUP_TOOLCHAIN",
    "GOPATH",
    "GOROOT",
    "JAVA_HOME",
    "ANDROID_HOME",
    "DOTNET_ROOT",
    "GEM_HOME",
    "GEM_PATH",
    "VIRTUAL_ENV",
    "CONDA_PREFIX",
    "PYENV_ROOT",
    "PYENV_VERSION",
    "NVM_DIR",
    "PNPM_HOME",
    "VOLTA_HOME",
    "ASDF_DATA_DIR",
    "LD_LIBRARY_PATH",
    "PKG_CONFIG_PATH",
    "ZEROSHOT_IDLE_TIMEOUT",
    "ZEROSHOT_PARK_LIMIT",
    "ZEROSHOT_DELIVERY_TIMEOUT",
    "ZEROSHOT_CHECK_GRACE",
    "ZEROSHOT_MAX_LOG_MIB",
];
const PASSED_PREFIXES: [&str; 3] = ["LC_", "XDG_", "SSL_CERT_"];
/// The variables that are passed on as absolute paths, because a controller runs in `/`.
const PASSED_PATHS: [&str; 5] = [
    "ZEROSHOT_CONFIG",
    "ZEROSHOT_CONFIG_DIR",
    "ZEROSHOT_ADAPTERS",
    "ZEROSHOT_PRICES",
    GIT_CA_VARIABLE,
];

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
    if PASSED_PATHS.contains(&name) {
        return Some(std::path::absolute(value).ok()?.display().to_string());
    }
    let has_passed_prefix = PASSED_PREFIXES
        .iter()
        .any(|prefix| name.starts_with(prefix));
    (PASSED_NAMES.contains(&name) || has_passed_prefix).then(|| value.into())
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
        for name in ["PATH", "LC_ALL"] {
            assert_eq!(value_to_pass(name, "value").as_deref(), Some("value"));
        }
        for name in ["ANTHROPIC_API_KEY", "GH_TOKEN", "ZEROSHOT_API_KEY"] {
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
