//! Decides which of a run's values are secrets.

use zeroshot_protocol::commit_identity::Signing;
use zeroshot_protocol::credentials::GitCredentials;
use zeroshot_protocol::submission::Secrets;

use crate::encodings::MIN_DERIVED_BYTES;

/// The proxy variables that reach a local run's nodes and an image's build. Their URLs may hold a
/// password.
pub const PROXY_VARIABLES: [&str; 6] = [
    "http_proxy",
    "https_proxy",
    "all_proxy",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ALL_PROXY",
];
/// Shorter values are not masked, because they would match ordinary text all over the log.
pub const MIN_SECRET_BYTES: usize = 4;
/// The suffixes of settings that are stored with credentials, but that error messages need to show.
const PUBLIC_SUFFIXES: [&str; 7] = [
    "_REGION",
    "_BASE_URL",
    "COPILOT_API_URL",
    "_HOST",
    "_PORT",
    "_MODEL",
    "_API_VERSION",
];

#[derive(Clone)]
pub struct Secret {
    /// The name by which messages refer to the secret.
    pub name: String,
    pub value: String,
}

impl Secret {
    /// Returns the secret in a connection's field, or `None` if the field is a public setting or is
    /// too short to mask.
    pub fn from_field(name: &str, value: &str) -> Option<Self> {
        (!is_public(name, value) && value.len() >= MIN_SECRET_BYTES).then(|| Self {
            name: name.into(),
            value: value.into(),
        })
    }
}

/// Returns the secrets in a run's connections and Git credentials.
pub fn secrets_of(secrets: &Secrets) -> Vec<Secret> {
    let mut found = Vec::new();
    let mut add = |name: &str, value: &str| {
        found.extend(Secret::from_field(name, value.trim()));
        found.extend(url_password(name, value.trim()));
    };
    for (name, value) in secrets.connections.values().flatten() {
        add(name.as_str(), value.expose());
    }
    let forge_token = match &secrets.git {
        None => None,
        Some(GitCredentials::Https { password, .. }) => {
            add("the Git password", password.expose());
            None
        }
        Some(GitCredentials::GithubApp { private_key, .. }) => {
            add("the GitHub App's key", private_key.expose());
            None
        }
        Some(GitCredentials::Ssh {
            private_key,
            forge_token,
            ..
        }) => {
            add("the SSH key", private_key.expose());
            forge_token.as_ref()
        }
        Some(GitCredentials::User { forge_token, .. }) => forge_token.as_ref(),
    };
    if let Some(token) = forge_token {
        add("the forge's token", token.expose());
    }
    if let Some(identity) = &secrets.commit_identity
        && let Some(Signing::Key { private_key }) = &identity.signing
    {
        add("the signing key", private_key.expose());
    }
    found
}

/// Returns the passwords in this process's proxy variables.
pub fn proxy_passwords() -> impl Iterator<Item = Secret> {
    PROXY_VARIABLES.into_iter().filter_map(|name| {
        let address = std::env::var(name).ok()?;
        // A proxy's address may lack its scheme.
        url_password(name, &address).or_else(|| url_password(name, &format!("http://{address}")))
    })
}

/// Returns the password in a URL as a secret of its own, because programs may print it alone.
fn url_password(name: &str, url: &str) -> Option<Secret> {
    let url = url::Url::parse(url).ok()?;
    let password = url
        .password()
        .filter(|password| password.len() >= MIN_DERIVED_BYTES)?;
    Some(Secret {
        name: name.into(),
        value: password.into(),
    })
}

fn is_public(name: &str, value: &str) -> bool {
    if matches!(name, "GATEWAY_API" | "GIT_USERNAME" | "GIT_SSH_KNOWN_HOSTS") {
        return true;
    }
    let has_public_suffix = PUBLIC_SUFFIXES
        .iter()
        .any(|suffix| format!("_{name}").ends_with(suffix));
    // A URL's user information or query may hold credentials.
    has_public_suffix && !value.contains(['@', '?'])
}
