//! The credentials with which a run reaches its repository and its forge. Nodes never receive them.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::secrets::{Secret, Variable};
use crate::source::Address;

/// The credentials for a run's repository and its forge.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(
    tag = "kind",
    rename_all = "snake_case",
    rename_all_fields = "camelCase"
)]
#[serde(deny_unknown_fields)]
pub enum GitCredentials {
    /// A user name and password. The password must be a token if the run calls the forge's API.
    Https { username: Secret, password: Secret },
    /// An SSH private key, with the `known_hosts` lines of the server.
    Ssh {
        private_key: Secret,
        known_hosts: Secret,
        /// A token for the forge's API.
        #[serde(skip_serializing_if = "Option::is_none")]
        forge_token: Option<Secret>,
        /// The forge's URL. By default, the forge is reached over HTTPS at the repository's host.
        #[serde(skip_serializing_if = "Option::is_none")]
        forge_url: Option<Secret>,
    },
    /// A GitHub App, for an HTTPS source. The target creates tokens as it needs them.
    GithubApp { app_id: Secret, private_key: Secret },
    /// The user's own Git setup, for a local run. `settings` holds the entries of the user's Git
    /// configuration that say how to reach remotes.
    #[schemars(skip)]
    User {
        settings: Vec<(String, Secret)>,
        forge_token: Option<Secret>,
        forge_url: Option<Secret>,
    },
}

type Values = BTreeMap<Variable, Secret>;

impl GitCredentials {
    pub const HTTPS_FIELDS: [&str; 2] = ["GIT_USERNAME", "GIT_PASSWORD"];
    pub const SSH_FIELDS: [&str; 2] = ["GIT_SSH_PRIVATE_KEY", "GIT_SSH_KNOWN_HOSTS"];
    pub const APP_FIELDS: [&str; 2] = ["GITHUB_APP_ID", "GITHUB_APP_PRIVATE_KEY"];
    /// The optional variables that give access to the forge's API beside an SSH key.
    pub const FORGE_FIELDS: [&str; 2] = ["FORGE_TOKEN", "FORGE_URL"];

    /// Picks from a connection's values the credentials that suit the protocol of `address`.
    pub fn from_values(values: &Values, address: &Address) -> Option<Self> {
        match address {
            Address::Https(_) => Self::https_in(values),
            Address::Ssh(_) => Self::ssh_in(values),
            Address::Directory(_) => None,
        }
    }

    /// Picks a user name and password from a connection's values, or else a GitHub App.
    pub fn https_in(values: &Values) -> Option<Self> {
        if let Some((username, password)) = both_values(values, Self::HTTPS_FIELDS) {
            return Some(Self::Https { username, password });
        }
        let (app_id, private_key) = both_values(values, Self::APP_FIELDS)?;
        Some(Self::GithubApp {
            app_id,
            private_key,
        })
    }

    /// Picks an SSH key from a connection's values.
    pub fn ssh_in(values: &Values) -> Option<Self> {
        let (private_key, known_hosts) = both_values(values, Self::SSH_FIELDS)?;
        let [forge_token, forge_url] = Self::FORGE_FIELDS.map(|name| values.get(name).cloned());
        Some(Self::Ssh {
            private_key,
            known_hosts,
            forge_token,
            forge_url,
        })
    }

    pub fn for_github(token: Secret) -> Self {
        Self::Https {
            username: Secret::new("x-access-token"),
            password: token,
        }
    }

    /// Returns true if these credentials give access to the forge's API, and not only to Git.
    pub fn can_call_an_api(&self) -> bool {
        match self {
            Self::Https { .. } | Self::GithubApp { .. } => true,
            Self::Ssh { forge_token, .. } | Self::User { forge_token, .. } => forge_token.is_some(),
        }
    }
}

/// Returns the values of two variables, or `None` unless both are set.
fn both_values(values: &Values, names: [&str; 2]) -> Option<(Secret, Secret)> {
    let first = values.get(names[0])?;
    let second = values.get(names[1])?;
    Some((first.clone(), second.clone()))
}
