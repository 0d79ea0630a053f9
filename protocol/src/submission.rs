//! A request to start a run. Its `Submission` is stored as it is, and its secrets are kept apart.

use std::collections::BTreeSet;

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
use crate::location::RepositoryScope;
use crate::network::HostPattern;
use crate::plan::{Binding, Connections, RuntimePlan, Variable};
pub use crate::secrets::{ConnectionValues, Requirements, Secret};
use crate::source::{Address, Source};
use crate::text::Label;

/// The parameters of `run/submit`.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Submit {
    /// The id for the run, a lower-case UUIDv7. The target generates one if it is absent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_id: Option<RunId>,
    pub submission: Submission,
    /// Secret values, by connection key and variable name. A stored connection that the API key may
    /// use takes precedence over these values and over `gitCredentials`.
    #[serde(default)]
    pub connections: ConnectionValues,
    /// The credentials for fetching the source, pushing to it and calling its forge.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub git_credentials: Option<GitCredentials>,
    /// A token to use in place of `gitCredentials` when the source is on github.com.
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

/// The definition of a run. It holds no secret values.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Submission {
    pub title: Label,
    pub graph: Graph,
    pub initial_input: Value,
    pub runtime: RuntimePlan,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub environment: Option<Environment>,
    /// The commit to start from. A run with no source starts in an empty directory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<Source>,
    /// Each limit here replaces the same limit in the plan's `budget`.
    #[serde(default, skip_serializing_if = "Budget::is_empty")]
    pub budget: Budget,
    #[serde(default, skip_serializing_if = "DeliveryOptions::is_empty")]
    pub delivery: DeliveryOptions,
    /// Files that come with the task. The request must then have the `runId` of their upload.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attachments: Vec<Attachment>,
    /// The ids that `attachment/upload` returned for the parts of a tar archive. Its files are laid
    /// over the tree for `tests` gates alone.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub held_out: Vec<ObjectId>,
    /// The runs that must succeed first, 64 at most. The run then starts from the latest commit of
    /// its source's branch.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<RunId>,
    /// An idempotency key. Repeating a submission with the same key returns the first run's id.
    pub submission_key: Label,
}

/// The secrets that a run declares.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct DeclaredConnections {
    /// The names of variables, by connection key.
    pub connections: Requirements,
    /// Those that were sent with the run, and not taken from a stored connection.
    pub sent: Requirements,
}

/// Returns the names of all secrets that the plan's nodes, the hooks and the source declare.
pub fn requirements(
    plan: &RuntimePlan,
    environment: Option<&Environment>,
    source: Option<&Source>,
) -> Requirements {
    let hooks = environment.map(|environment| &environment.connections);
    let mut required = Requirements::new();
    let declared = plan.nodes.values().flat_map(Binding::variables);
    for (key, name) in declared.chain(hooks.into_iter().flat_map(Connections::variables)) {
        required
            .entry(key.clone())
            .or_default()
            .insert(name.clone());
    }
    if let Some(source) = source
        && let Some(remote) = &source.remote
        && let Some(key) = remote.connection.clone()
    {
        let is_ssh = matches!(source.address(), Ok(Address::Ssh(_)));
        let names = if is_ssh {
            GitCredentials::SSH_FIELDS
        } else {
            GitCredentials::HTTPS_FIELDS
        };
        required
            .entry(key)
            .or_default()
            .extend(names.map(Variable::known));
    }
    required
}

/// The secret values of an admitted run. It holds only those that the run declares.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Secrets {
    pub connections: ConnectionValues,
    pub git: Option<GitCredentials>,
    #[serde(default)]
    pub commit_identity: Option<CommitIdentity>,
    /// The other repositories that the run may read with `git`. `None` allows only its source.
    #[serde(default)]
    pub git_scope: Option<RepositoryScope>,
    /// The hosts of the source and of base URLs that no admin has given. The server does not reach
    /// a private network for them.
    #[serde(default)]
    pub non_admin_hosts: BTreeSet<HostPattern>,
}

/// The secrets that are sent with a request. Stored connections need not be sent.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct SentSecrets {
    pub connections: ConnectionValues,
    /// The credentials for fetching the source, pushing to it and calling its forge.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub git_credentials: Option<GitCredentials>,
    /// A token to use in place of `gitCredentials` when the source is on github.com.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub github_token: Option<Secret>,
    /// The author and signing key of the run's commits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit_identity: Option<CommitIdentity>,
    /// Use these secrets even where a stored connection could be used.
    pub prefer_sent_secrets: bool,
}
