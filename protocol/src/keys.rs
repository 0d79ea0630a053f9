//! API keys and their permissions.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::budget::Quota;
use crate::graph::NonEmpty;
use crate::location::Location;
use crate::profiles::ProfileName;
use crate::secrets::{ConnectionKey, Secret};
use crate::text::{InvalidValue, Label, Name, checked_text};
use crate::time::Timestamp;
use crate::trust::CiJob;

/// The variables with which a client signs in. No run is given any of them.
pub const SIGN_IN_VARIABLES: [&str; 4] = [
    "ZEROSHOT_API_KEY",
    "ZEROSHOT_ID_TOKEN",
    "ACTIONS_ID_TOKEN_REQUEST_TOKEN",
    "ACTIONS_ID_TOKEN_REQUEST_URL",
];

checked_text!(
    /// The public id of an API key.
    KeyId,
    "a key id of 16 hex digits",
    |text| {
        text.len() == 16 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
    }
);

/// A permission of an API key. `admin` includes all the others.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Scope {
    #[serde(rename = "runs:read")]
    RunsRead,
    #[serde(rename = "runs:submit")]
    RunsSubmit,
    #[serde(rename = "runs:control")]
    RunsControl,
    #[serde(rename = "runs:approve")]
    RunsApprove,
    #[serde(rename = "connections:write")]
    ConnectionsWrite,
    #[serde(rename = "profiles:write")]
    ProfilesWrite,
    #[serde(rename = "metrics:read")]
    MetricsRead,
    #[serde(rename = "admin")]
    Admin,
}

impl Scope {
    pub const ALL: [Self; 8] = [
        Self::RunsRead,
        Self::RunsSubmit,
        Self::RunsControl,
        Self::RunsApprove,
        Self::ConnectionsWrite,
        Self::ProfilesWrite,
        Self::MetricsRead,
        Self::Admin,
    ];

    /// Returns the scopes once each, in their usual order.
    pub fn sorted(scopes: &[Self]) -> Vec<Self> {
        Vec::from_iter(Self::ALL.into_iter().filter(|scope| scopes.contains(scope)))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::RunsRead => "runs:read",
            Self::RunsSubmit => "runs:submit",
            Self::RunsControl => "runs:control",
            Self::RunsApprove => "runs:approve",
            Self::ConnectionsWrite => "connections:write",
            Self::ProfilesWrite => "profiles:write",
            Self::MetricsRead => "metrics:read",
            Self::Admin => "admin",
        }
    }
}

impl std::str::FromStr for Scope {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        const RULE: &str = "a scope: runs:read, runs:submit, runs:control, runs:approve, \
                            connections:write, profiles:write, metrics:read or admin";
        let scope = Self::ALL
            .into_iter()
            .find(|scope| scope.name() == text.trim());
        scope.ok_or_else(|| InvalidValue::new(text, RULE))
    }
}

/// How a key has come about.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum KeyKind {
    /// An API key, which an admin has created.
    #[default]
    Api,
    /// A sign-in to the web UI through the identity provider.
    Browser,
    /// The login of a command line.
    Device,
    /// A CI job's key.
    Ci,
    /// The key with which a signed-in person's triggers and notifications act. It has no secret.
    Automation,
}

impl KeyKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Api => "api",
            Self::Browser => "browser",
            Self::Device => "device",
            Self::Ci => "ci",
            Self::Automation => "automation",
        }
    }

    /// Returns true if the key lasts only while the identity provider vouches for its user.
    pub fn is_from_provider(self) -> bool {
        matches!(self, Self::Browser | Self::Device | Self::Automation)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NewKey {
    /// The user who gets the key. If the team has no user of this name, one is created.
    pub name: Label,
    pub scopes: NonEmpty<Scope>,
    /// The key's lifetime. The default is 90 days, and the maximum is ten years.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_in_seconds: Option<u64>,
    /// The key's team; the default is the caller's. Only an admin of the team `default` may name
    /// another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub team: Option<Name>,
    #[serde(default)]
    pub grants: Grants,
    /// Confirms that the key is for the existing user of this name. That is needed if they have stored
    /// secrets and no valid key, or sign in through the identity provider.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub same_user: bool,
}

/// The limits of an API key, and the team's connections that it may use.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Grants {
    /// If this is not empty, the key can submit and see only runs on these repositories.
    pub repositories: Vec<Location>,
    /// If this is not empty, the key can submit and see only runs of these team profiles. Those
    /// runs may use the connections that the profiles declare.
    pub profiles: Vec<ProfileName>,
    /// The team's stored connections that the key may use.
    pub connections: Vec<ConnectionKey>,
    /// The daily limit for all of the user's runs, counted together.
    #[serde(skip_serializing_if = "Quota::is_empty")]
    pub daily_limit: Quota,
    /// The user's account names on forges, in addition to the key's own name. An approval by one of
    /// these accounts does not count for the merge of a run that this user submitted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub forge_users: Vec<Label>,
    /// The groups that the user is in, which an `approve` step can name.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<Label>,
}

impl Grants {
    /// Returns true if the key is restricted to certain repositories or profiles.
    pub fn is_restricted(&self) -> bool {
        !self.repositories.is_empty() || !self.profiles.is_empty()
    }

    /// Returns a short description of each grant, for display.
    pub fn descriptions(&self) -> impl Iterator<Item = String> {
        let repositories = self.repositories.iter().map(ToString::to_string);
        let profiles = self.profiles.iter().map(|name| format!("profile {name}"));
        let connections = self
            .connections
            .iter()
            .map(|key| format!("connection {key}"));
        let daily_limit =
            (!self.daily_limit.is_empty()).then(|| format!("{} a day", self.daily_limit));
        let forge_users = self
            .forge_users
            .iter()
            .map(|name| format!("forge user {name}"));
        repositories
            .chain(profiles)
            .chain(connections)
            .chain(daily_limit)
            .chain(forge_users)
            .chain(self.groups.iter().map(|name| format!("group {name}")))
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RevokeKey {
    pub id: KeyId,
    /// Also removes the key's user, as `user/remove` with `handOver` does.
    #[serde(default)]
    pub purge: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RotateKey {
    pub id: KeyId,
    /// How long the old key keeps working, unless it expires sooner. The default is one day.
    pub overlap_seconds: Option<u64>,
    /// The new key's lifetime. The default is the old key's original lifetime.
    pub expires_in_seconds: Option<u64>,
}

/// The details of an API key, without its secret value.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct KeyInfo {
    pub id: KeyId,
    pub name: Label,
    pub team: Name,
    pub scopes: Vec<Scope>,
    pub grants: Grants,
    pub created_at: Timestamp,
    pub expires_at: Timestamp,
    /// The time of the key's last use, accurate to a minute.
    pub last_used_at: Option<Timestamp>,
    pub revoked_at: Option<Timestamp>,
    /// The key that replaced this one, if it was rotated.
    pub replaced_by: Option<KeyId>,
    #[serde(default)]
    pub kind: KeyKind,
    /// The key with which this one was created, rotated or handed over.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub created_by: Option<KeyId>,
    /// For a login or a CI job's key, the time up to which `expiresAt` can be put off.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub renewable_until: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<Box<CiJob>>,
}

impl KeyInfo {
    /// Returns true if the key works now, or may be renewed.
    pub fn is_live(&self) -> bool {
        self.revoked_at.is_none() && Timestamp::now() < self.ends_at()
    }

    /// Returns the time after which the key can never work again.
    pub fn ends_at(&self) -> Timestamp {
        self.renewable_until.unwrap_or(self.expires_at)
    }
}

/// A new API key, with its secret value.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct CreatedKey {
    #[serde(flatten)]
    pub info: KeyInfo,
    /// The secret value. It is returned only this once, because the target keeps only its hash.
    pub key: Secret,
}
