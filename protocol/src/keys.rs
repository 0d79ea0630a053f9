//! API keys, as a client manages them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::budget::Quota;
use crate::graph::NonEmpty;
use crate::location::Location;
use crate::plan::ConnectionKey;
use crate::profiles::ProfileName;
use crate::submission::Secret;
use crate::text::{Invalid, Label, Name, checked_text};
use crate::time::Timestamp;

checked_text!(KeyId, "a key id of 16 hex digits", |text| {
    text.len() == 16 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
});

/// What a key may do. `admin` includes all the others.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Scope {
    #[serde(rename = "runs:read")]
    RunsRead,
    #[serde(rename = "runs:submit")]
    RunsSubmit,
    #[serde(rename = "runs:control")]
    RunsControl,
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
    pub const ALL: [Self; 7] = [
        Self::RunsRead,
        Self::RunsSubmit,
        Self::RunsControl,
        Self::ConnectionsWrite,
        Self::ProfilesWrite,
        Self::MetricsRead,
        Self::Admin,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::RunsRead => "runs:read",
            Self::RunsSubmit => "runs:submit",
            Self::RunsControl => "runs:control",
            Self::ConnectionsWrite => "connections:write",
            Self::ProfilesWrite => "profiles:write",
            Self::MetricsRead => "metrics:read",
            Self::Admin => "admin",
        }
    }
}

impl std::str::FromStr for Scope {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        const RULE: &str = "a scope: runs:read, runs:submit, runs:control, connections:write, \
                            profiles:write, metrics:read or admin";
        let scope = Self::ALL
            .into_iter()
            .find(|scope| scope.name() == text.trim());
        scope.ok_or_else(|| Invalid::new(text, RULE))
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NewKey {
    pub name: Label,
    pub scopes: NonEmpty<Scope>,
    /// 90 days by default, ten years at most.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_in_seconds: Option<u64>,
    /// The caller's team by default. Only an admin of the team `default` may name another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub team: Option<Name>,
    #[serde(default)]
    pub grants: Grants,
}

/// What a key is held to, and which of the team's secrets it may use.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Grants {
    /// If there are any, the key submits and sees only runs on these.
    pub repositories: Vec<Location>,
    /// If there are any, the key submits and sees only runs of these profiles of the team's. The
    /// runs may use the profiles' connections.
    pub profiles: Vec<ProfileName>,
    /// The team's stored connections that the key may use.
    pub connections: Vec<ConnectionKey>,
    /// For the runs of all keys of its name together.
    #[serde(skip_serializing_if = "Quota::is_empty")]
    pub daily_limit: Quota,
    /// The user's account names on forges, beside the key's own name. Their approvals do not count
    /// for a merge by a run that any key of this name submitted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub forge_users: Vec<Label>,
}

impl Grants {
    pub fn is_limiting(&self) -> bool {
        !self.repositories.is_empty() || !self.profiles.is_empty()
    }

    pub fn in_words(&self) -> impl Iterator<Item = String> {
        let Self {
            repositories,
            profiles,
            connections,
            daily_limit,
            forge_users,
        } = self;
        (repositories.iter().map(ToString::to_string))
            .chain(profiles.iter().map(|name| format!("profile {name}")))
            .chain(connections.iter().map(|key| format!("connection {key}")))
            .chain((!daily_limit.is_empty()).then(|| format!("{daily_limit} a day")))
            .chain(forge_users.iter().map(|name| format!("forge user {name}")))
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RevokeKey {
    pub id: KeyId,
    /// Remove the key's name from its team: revoke all of its keys, stop its queued and running runs,
    /// and delete its `user` connections and profiles and its runs' secrets.
    #[serde(default)]
    pub purge: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RotateKey {
    pub id: KeyId,
    /// How long the old key still works, if it would not expire sooner. One day by default.
    pub overlap_seconds: Option<u64>,
    /// By default, the new key lasts as long as the old one was made to.
    pub expires_in_seconds: Option<u64>,
}

/// All that is known of a key, but for the key itself.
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
    /// Exact to a minute.
    pub last_used_at: Option<Timestamp>,
    pub revoked_at: Option<Timestamp>,
    /// The key that it was rotated to.
    pub replaced_by: Option<KeyId>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct CreatedKey {
    #[serde(flatten)]
    pub info: KeyInfo,
    /// Shown this once. The target keeps only its hash.
    pub key: Secret,
}
