//! The credentials with which a run reaches its repository and its forge. No node is given them.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::plan::Variable;
use crate::source::Address;
use crate::submission::Secret;

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(
    tag = "kind",
    rename_all = "snake_case",
    rename_all_fields = "camelCase"
)]
#[serde(deny_unknown_fields)]
pub enum GitCredentials {
    /// For a forge's API, the password must be a token.
    Https { username: Secret, password: Secret },
    Ssh {
        private_key: Secret,
        known_hosts: Secret,
        /// For the forge's API.
        #[serde(skip_serializing_if = "Option::is_none")]
        forge_token: Option<Secret>,
        /// The forge's own address, if it is not HTTPS at the same host.
        #[serde(skip_serializing_if = "Option::is_none")]
        forge_url: Option<Secret>,
    },
    /// For an HTTPS source. Tokens are minted as they are needed.
    GithubApp { app_id: Secret, private_key: Secret },
    /// For a local run: whatever the user's own Git uses, by its settings for reaching remotes.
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
    /// They may go with an SSH key.
    pub const FORGE_FIELDS: [&str; 2] = ["FORGE_TOKEN", "FORGE_URL"];

    /// Those among the values that suit the address's protocol.
    pub fn among(values: &Values, address: &Address) -> Option<Self> {
        match address {
            Address::Https(_) => Self::https_in(values),
            Address::Ssh(_) => Self::ssh_in(values),
            Address::Folder(_) => None,
        }
    }

    pub fn https_in(values: &Values) -> Option<Self> {
        let login = pair(values, Self::HTTPS_FIELDS)
            .map(|(username, password)| Self::Https { username, password });
        login.or(
            pair(values, Self::APP_FIELDS).map(|(app_id, private_key)| Self::GithubApp {
                app_id,
                private_key,
            }),
        )
    }

    pub fn ssh_in(values: &Values) -> Option<Self> {
        let (private_key, known_hosts) = pair(values, Self::SSH_FIELDS)?;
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

    pub fn can_call_an_api(&self) -> bool {
        !matches!(
            self,
            Self::Ssh {
                forge_token: None,
                ..
            } | Self::User {
                forge_token: None,
                ..
            }
        )
    }
}

fn pair(values: &Values, [first, second]: [&str; 2]) -> Option<(Secret, Secret)> {
    values.get(first).cloned().zip(values.get(second).cloned())
}
