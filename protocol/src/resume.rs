//! Continuing a run that failed or was stopped.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::budget::Budget;
use crate::credentials::GitCredentials;
use crate::ids::{ExecutionId, RunId};
use crate::submission::{ConnectionValues, Secret};
use crate::text::Name;
use crate::time::Timestamp;

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Resume {
    pub run_id: RunId,
    /// A lower-case UUIDv7. With it, the call is safe to repeat.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub successor_run_id: Option<RunId>,
    /// Without it, the run goes on where it failed or was stopped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<StartingPoint>,
    /// Each limit replaces the one that the run had. All count from nothing again.
    #[serde(default, skip_serializing_if = "Budget::is_empty")]
    pub budget: Budget,
    /// All of the run's secrets anew, or none to use those that it had.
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

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(
    tag = "kind",
    rename_all = "snake_case",
    rename_all_fields = "camelCase"
)]
#[serde(deny_unknown_fields)]
pub enum StartingPoint {
    /// The results and files of that moment.
    Checkpoint { checkpoint_id: ExecutionId },
    /// The graph's root, with the latest files.
    Restart {},
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Resumed {
    pub run_id: RunId,
    pub resumed_from: RunId,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ListCheckpoints {
    pub run_id: RunId,
    /// The `nextAfter` of the page before.
    pub after: Option<ExecutionId>,
    /// 1 to 100; 50 by default.
    pub limit: Option<u32>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Checkpoints {
    pub run_id: RunId,
    pub checkpoints: Vec<Checkpoint>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_after: Option<ExecutionId>,
}

/// The moment before an execution began.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Checkpoint {
    pub checkpoint_id: ExecutionId,
    pub sequence: u32,
    pub node: Name,
    pub map_indices: Vec<usize>,
    /// Counted from 1, outermost loop first.
    pub loop_iterations: Vec<usize>,
    pub created_at: Timestamp,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Discarded {
    pub run_id: RunId,
    /// False if there was nothing to delete.
    pub discarded: bool,
}
