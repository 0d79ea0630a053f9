//! A graph and its plan, stored on a target under a name.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::budget::Budget;
use crate::credentials::GitCredentials;
use crate::graph::Graph;
use crate::ids::RunId;
use crate::plan::RuntimePlan;
use crate::sketch::Sketch;
use crate::source::Source;
use crate::submission::{ConnectionValues, Environment, Secret};
use crate::teams::Owner;
use crate::text::{Label, checked_text};

checked_text!(
    ProfileName,
    "a profile name: a letter or digit, then up to 63 of those, `.`, `_` or `-`",
    |text| {
        text.len() <= 64
            && text.starts_with(|first: char| first.is_ascii_alphanumeric())
            && text
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
    }
);

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SetProfile {
    pub name: ProfileName,
    pub scope: Owner,
    pub graph: Graph,
    pub runtime: RuntimePlan,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub environment: Option<Environment>,
    /// What it was written as, to be edited later. `profile/check` must make this graph and plan of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    /// If false, the scope's default stays as it is.
    #[serde(default)]
    pub set_default: bool,
    /// Store it only if the profile still has this `revision`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expected_revision: Option<String>,
    /// Store it only if no profile has this name.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub create_only: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ProfileRef {
    pub scope: Owner,
    pub name: ProfileName,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FindProfile {
    /// Without it, `user` and then `org`.
    pub scope: Option<Owner>,
    /// Without it, the scope's default.
    pub name: Option<ProfileName>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DefaultProfile {
    pub scope: Owner,
    /// Absent or null for none.
    pub name: Option<ProfileName>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ProfileInfo {
    pub id: String,
    pub name: ProfileName,
    pub scope: Owner,
    pub is_default: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct RunProfile {
    #[serde(flatten)]
    pub info: ProfileInfo,
    pub graph: Graph,
    pub runtime: RuntimePlan,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub environment: Option<Environment>,
    /// The name of the key that last set it, unless that was an admin's. Only `profile/show` gives it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub author: Option<Label>,
    /// What it was written as, if that was stored. Only `profile/show` gives it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    /// Changes with every edit. `profile/set` takes it as `expectedRevision`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct SavedProfile {
    pub profile: RunProfile,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ProfileInfos {
    pub profiles: Vec<ProfileInfo>,
}

/// Its other members are as in `run/submit`.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SubmitProfile {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_id: Option<RunId>,
    pub profile: ProfileRef,
    pub title: Label,
    pub initial_input: Value,
    /// Replaces the profile's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub environment: Option<Environment>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<Source>,
    #[serde(default, skip_serializing_if = "Budget::is_empty")]
    pub budget: Budget,
    pub submission_key: Label,
    #[serde(default)]
    pub connections: ConnectionValues,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub git_credentials: Option<GitCredentials>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub github_token: Option<Secret>,
    /// Use the secrets in this request even where a stored connection could be used.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub prefer_sent_secrets: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CheckProfile {
    /// A short file that names its agents, or `{graph, runtime}`; in YAML or JSON.
    pub text: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CheckedProfile {
    pub messages: Vec<Message>,
    /// Absent if there is an error.
    pub process: Option<CheckedProcess>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CheckedProcess {
    pub graph: Graph,
    pub runtime: RuntimePlan,
    pub sketch: Vec<Sketch>,
    pub most_agent_calls: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Message {
    pub is_error: bool,
    pub code: String,
    pub message: String,
    /// The line and the column, from 1 on, if it has a place in the text.
    pub place: Option<[usize; 2]>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct TemplateTexts {
    /// By name. They name no agent.
    pub templates: std::collections::BTreeMap<String, String>,
}
