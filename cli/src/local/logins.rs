//! What a local run takes of the user's: their agents, their Git, and those of their variables that hold no secret.

use std::collections::BTreeMap;
use std::env;
use std::io::{Seek, Write};
use std::path::Path;

use anyhow::ensure;
use zeroshot_protocol::credentials::GitCredentials;
use zeroshot_protocol::plan::{Binding, Harness, RuntimePlan};
use zeroshot_protocol::source::Address;
use zeroshot_protocol::submission::Secret;

use crate::git;
use crate::secrets;

pub const GIT_CA: &str = "ZEROSHOT_GIT_CA";
const NAMES: &str = "HOME PATH USER LOGNAME SHELL LANG TZ TMPDIR DBUS_SESSION_BUS_ADDRESS DOCKER_HOST \
    CLAUDE_CONFIG_DIR CODEX_HOME COPILOT_HOME PI_CODING_AGENT_DIR \
    no_proxy NO_PROXY NODE_EXTRA_CA_CERTS \
    SSH_AUTH_SOCK GIT_SSH_COMMAND GIT_SSL_CAINFO \
    CARGO_HOME RUSTUP_HOME RUSTUP_TOOLCHAIN GOPATH GOROOT JAVA_HOME ANDROID_HOME DOTNET_ROOT GEM_HOME GEM_PATH \
    VIRTUAL_ENV CONDA_PREFIX PYENV_ROOT PYENV_VERSION NVM_DIR PNPM_HOME VOLTA_HOME ASDF_DATA_DIR \
    LD_LIBRARY_PATH PKG_CONFIG_PATH ZEROSHOT_IDLE_TIMEOUT ZEROSHOT_PARK_LIMIT ZEROSHOT_DELIVERY_TIMEOUT \
    ZEROSHOT_CHECK_GRACE ZEROSHOT_MAX_LOG_MIB";
const PREFIXES: [&str; 3] = ["LC_", "XDG_", "SSL_CERT_"];
/// A controller has no working folder that they could be relative to.
const PATHS: [&str; 5] = [
    "ZEROSHOT_CONFIG",
    "ZEROSHOT_CONFIG_DIR",
    "ZEROSHOT_ADAPTERS",
    "ZEROSHOT_PRICES",
    GIT_CA,
];

/// A controller's environment.
pub fn surroundings(git_ca: Option<&Path>) -> BTreeMap<String, String> {
    let all = env::vars_os()
        .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    let kept = all.filter_map(|(name, value)| {
        match NAMES.split(' ').any(|known| known == name)
            || PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        {
            true => Some((name, value)),
            false => PATHS
                .contains(&&*name)
                .then_some(name)
                .zip(Some(std::path::absolute(value).ok()?.display().to_string())),
        }
    });
    let git_ca = git_ca.map(|file| (GIT_CA.into(), file.display().to_string()));
    git_ca.into_iter().chain(kept).collect()
}

pub fn is_installed(harness: &Harness) -> bool {
    which::which(harness.to_string()).is_ok()
}

/// So that a missing reviewer is not found only after the work.
pub fn check_agents(plan: &RuntimePlan) -> anyhow::Result<()> {
    for choice in plan
        .nodes
        .values()
        .filter_map(Binding::agent)
        .flat_map(|agent| plan.choices(agent))
    {
        let harness = &choice.harness;
        ensure!(
            matches!(harness, Harness::Adapter(_)) || is_installed(harness),
            "the run needs `{harness}`, which is not on the PATH; install it, or choose another agent"
        );
    }
    Ok(())
}

/// The user's own Git, and if the run needs the forge, the token that they have for it.
pub fn git(folder: Option<&Path>, address: &Address, needs_forge: bool) -> GitCredentials {
    let listing = git::run(
        folder,
        &[
            "config",
            "-z",
            "--get-regexp",
            r"^(credential|http|url|ssh)\.|^core\.sshcommand$",
        ],
    )
    .unwrap_or_default();
    let settings = listing
        .split_terminator('\0')
        .map(|entry| entry.split_once('\n').unwrap_or((entry, "true")));
    let settings = settings
        .map(|(name, value)| (name.into(), Secret::new(value)))
        .collect();
    let [token, forge_url] = GitCredentials::FORGE_FIELDS.map(secrets::named);
    let mut credentials = GitCredentials::User {
        settings,
        forge_token: None,
        forge_url,
    };
    let origin = zeroshot_forge::forge_origin(address, &credentials)
        .ok()
        .filter(|_| needs_forge);
    if let (Some(origin), GitCredentials::User { forge_token, .. }) = (origin, &mut credentials) {
        let for_github = secrets::named("GH_TOKEN").filter(|_| origin == "https://github.com");
        let url = if let Address::Https(url) = address {
            url.to_string()
        } else {
            origin
        };
        *forge_token = token
            .or(for_github)
            .or_else(|| helpers_password(folder, &url));
    }
    credentials
}

fn helpers_password(folder: Option<&Path>, url: &str) -> Option<Secret> {
    let mut question = tempfile::tempfile().ok()?;
    writeln!(question, "url={url}")
        .and_then(|()| question.rewind())
        .ok()?;
    let mut fill = git::command(folder, &["credential", "fill"]);
    fill.env("GIT_TERMINAL_PROMPT", "0")
        .env("GIT_ASKPASS", "")
        .stdin(question);
    git::stdout(fill.output())
        .ok()?
        .lines()
        .find_map(|line| line.strip_prefix("password="))
        .map(Secret::new)
}
