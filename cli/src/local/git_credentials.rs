//! Lets a local run reach remotes and forges with the user's own Git settings and tokens.

use std::io::{Seek, Write};
use std::path::Path;

use zeroshot_protocol::credentials::GitCredentials;
use zeroshot_protocol::source::Address;
use zeroshot_protocol::submission::Secret;

use crate::{git, secrets};

/// Matches the Git settings that say how to reach a remote.
const REMOTE_SETTINGS_PATTERN: &str = r"^(credential|http|lfs|url|ssh)\.|^core\.sshcommand$";

/// Returns the user's Git settings and, if the run calls the forge's API, their token for it.
pub fn of_user(directory: Option<&Path>, address: &Address, needs_forge: bool) -> GitCredentials {
    let [token_variable, url_variable] = GitCredentials::FORGE_FIELDS;
    let mut credentials = GitCredentials::User {
        settings: remote_settings(directory),
        forge_token: None,
        forge_url: secrets::from_variable(url_variable),
    };
    if needs_forge
        && let Ok(origin) = zeroshot_forge::forge_origin(address, &credentials)
        && let GitCredentials::User { forge_token, .. } = &mut credentials
    {
        let github_token =
            secrets::from_variable("GH_TOKEN").filter(|_| origin == "https://github.com");
        let url = match address {
            Address::Https(url) => url.to_string(),
            _ => origin,
        };
        *forge_token = secrets::from_variable(token_variable)
            .or(github_token)
            .or_else(|| password_from_credential_helper(directory, &url));
    }
    credentials
}

fn remote_settings(directory: Option<&Path>) -> Vec<(String, Secret)> {
    git::settings(directory, &["--get-regexp", REMOTE_SETTINGS_PATTERN])
        .into_iter()
        // A run has an LFS store of its own.
        .filter(|(name, _)| name != "lfs.storage")
        .map(|(name, value)| (name, Secret::new(value)))
        .collect()
}

/// Asks the user's Git credential helpers for the password of a URL, without prompting.
fn password_from_credential_helper(directory: Option<&Path>, url: &str) -> Option<Secret> {
    let mut request = tempfile::tempfile().ok()?;
    writeln!(request, "url={url}").ok()?;
    request.rewind().ok()?;
    let mut fill = git::command(directory, &["credential", "fill"]);
    fill.env("GIT_TERMINAL_PROMPT", "0")
        .env("GIT_ASKPASS", "")
        .stdin(request);
    let response = git::stdout(fill.output()).ok()?;
    let password = response
        .lines()
        .find_map(|line| line.strip_prefix("password="))?;
    Some(Secret::new(password))
}
