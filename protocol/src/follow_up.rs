//! Starting a run from a finished one, to change its work further or to deliver it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::budget::Budget;
use crate::commit_identity::CommitIdentity;
use crate::credentials::GitCredentials;
use crate::delivery::DeliveryOptions;
use crate::ids::RunId;
use crate::secrets::{ConnectionValues, Secret};
use crate::task::Words;

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Continue {
    pub run_id: RunId,
    /// What to change, or the answer to the run's question.
    pub words: Words,
    /// The id for the new run, a lower-case UUIDv7.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub successor_run_id: Option<RunId>,
    /// Each limit here replaces the run's earlier one. Usage is counted from zero again.
    #[serde(default, skip_serializing_if = "Budget::is_empty")]
    pub budget: Budget,
    #[serde(default)]
    pub secrets: SentSecrets,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Deliver {
    pub run_id: RunId,
    pub mode: DeliverMode,
    /// The id for the new run, a lower-case UUIDv7.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub successor_run_id: Option<RunId>,
    #[serde(default, skip_serializing_if = "DeliveryOptions::is_empty")]
    pub delivery: DeliveryOptions,
    /// Also delivers the uncommitted edits that a local run started from.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub include_uncommitted: bool,
    #[serde(default)]
    pub secrets: SentSecrets,
}

/// How a finished run's work is delivered.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum DeliverMode {
    Push,
    PullRequest,
    Merge,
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
