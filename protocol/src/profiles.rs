//! Profiles. A profile is a graph and its plan, stored on a target under a name.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::attachments::Attachment;
use crate::budget::Budget;
use crate::commit_identity::CommitIdentity;
use crate::credentials::GitCredentials;
use crate::delivery::DeliveryOptions;
use crate::environment::Environment;
use crate::graph::Graph;
use crate::ids::{ObjectId, RunId};
use crate::owner::Owner;
use crate::plan::RuntimePlan;
use crate::secrets::{ConnectionValues, Secret};
use crate::sketch::Sketch;
use crate::source::Source;
use crate::text::{Label, checked_text, is_short_name};

checked_text!(
    /// The name of a profile.
    ProfileName,
    "a profile name: a letter or digit, then up to 63 of those, `.`, `_` or `-`",
    is_short_name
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
    /// The profile's source text, kept for later editing. It must compile to this graph and plan in
    /// `profile/check`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    /// Makes this profile the scope's default. If false, the default does not change.
    #[serde(default)]
    pub set_default: bool,
    /// Stores the profile only if it still has this `revision`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expected_revision: Option<String>,
    /// Stores the profile only if no profile has this name yet.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub create_only: bool,
}

/// A reference to a stored profile.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ProfileRef {
    pub scope: Owner,
    pub name: ProfileName,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FindProfile {
    /// The scope to search. By default, `user` is searched and then `org`.
    pub scope: Option<Owner>,
    /// The profile's name. If it is absent, the scope's default profile is returned.
    pub name: Option<ProfileName>,
}

/// The default profile of a scope.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DefaultProfile {
    pub scope: Owner,
    /// The name of the default profile. Absent or null means that there is none.
    pub name: Option<ProfileName>,
}

/// A stored profile, without its contents.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ProfileInfo {
    pub id: String,
    pub name: ProfileName,
    pub scope: Owner,
    pub is_default: bool,
}

/// A stored profile, with its graph and plan.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct RunProfile {
    #[serde(flatten)]
    pub info: ProfileInfo,
    pub graph: Graph,
    pub runtime: RuntimePlan,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub environment: Option<Environment>,
    /// The name of the API key that last set the profile, unless it was an admin key. Only
    /// `profile/show` returns it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub author: Option<Label>,
    /// The profile's source text, if that was stored. Only `profile/show` returns it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    /// A value that changes with every edit. Pass it to `profile/set` as `expectedRevision`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<String>,
}

/// The profile that was stored.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct SavedProfile {
    pub profile: RunProfile,
}

/// A list of stored profiles.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ProfileInfos {
    pub profiles: Vec<ProfileInfo>,
}

/// A request to run a stored profile. Apart from `profile`, its fields mean the same as in
/// `run/submit`.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SubmitProfile {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_id: Option<RunId>,
    pub profile: ProfileRef,
    pub title: Label,
    pub initial_input: Value,
    /// Replaces the profile's environment.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub environment: Option<Environment>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<Source>,
    #[serde(default, skip_serializing_if = "Budget::is_empty")]
    pub budget: Budget,
    #[serde(default, skip_serializing_if = "DeliveryOptions::is_empty")]
    pub delivery: DeliveryOptions,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attachments: Vec<Attachment>,
    /// The ids that `attachment/upload` returned for the parts of a tar archive. Its files are laid
    /// over the tree for `tests` gates alone.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub held_out: Vec<ObjectId>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<RunId>,
    pub submission_key: Label,
    #[serde(default)]
    pub connections: ConnectionValues,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub git_credentials: Option<GitCredentials>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub github_token: Option<Secret>,
    /// The author and signing key of the run's commits. It is not used together with stored Git
    /// credentials, whose connection has its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit_identity: Option<CommitIdentity>,
    /// Use the secrets in this request even where a stored connection could be used.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub prefer_sent_secrets: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CheckProfile {
    /// A short file that names its agents, or an object `{graph, runtime}`, in YAML or JSON.
    pub text: String,
}

/// The result of checking a profile's text.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CheckedProfile {
    pub messages: Vec<Message>,
    /// The compiled graph and plan. Absent if the text has an error.
    pub process: Option<CheckedProcess>,
}

/// The graph and plan that a profile's text compiles to.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CheckedProcess {
    pub graph: Graph,
    pub runtime: RuntimePlan,
    /// The environment that the text has, if any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub environment: Option<Environment>,
    pub sketch: Vec<Sketch>,
    /// The maximum number of agent calls that a run can make.
    pub most_agent_calls: u64,
}

/// An error or a warning about a profile's text.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Message {
    pub is_error: bool,
    pub code: String,
    pub message: String,
    /// The line and the column that the message refers to, counted from 1, if there is such a
    /// position.
    pub place: Option<[usize; 2]>,
}

/// The built-in templates.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct TemplateTexts {
    /// The text of each template, by name. Templates do not name an agent.
    pub templates: std::collections::BTreeMap<String, String>,
}
