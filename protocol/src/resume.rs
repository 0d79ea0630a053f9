//! Resuming a run that failed or was stopped, and the checkpoints that it can resume from.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::budget::Budget;
use crate::commit_identity::CommitIdentity;
use crate::credentials::GitCredentials;
use crate::delivery::DeliveryOptions;
use crate::environment::Environment;
use crate::graph::Graph;
use crate::ids::{ExecutionId, RunId};
use crate::plan::RuntimePlan;
use crate::profiles::ProfileRef;
use crate::secrets::{ConnectionValues, Secret};
use crate::text::Name;
use crate::time::Timestamp;

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Resume {
    pub run_id: RunId,
    /// The id for the new run, a lower-case UUIDv7. Giving it makes the call safe to repeat.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub successor_run_id: Option<RunId>,
    /// Where to resume. By default, the run continues where it failed or was stopped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<StartingPoint>,
    /// A corrected process to go on with. The nodes whose definitions have changed run again, on
    /// the run's latest files. It is checked like a new submission, and keeps no earlier secrets.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub process: Option<NewProcess>,
    /// Each limit here replaces the run's earlier one. Usage is counted from zero again for all
    /// limits.
    #[serde(default, skip_serializing_if = "Budget::is_empty")]
    pub budget: Budget,
    /// Each option here replaces the run's earlier one. The branch cannot change after a push.
    #[serde(default, skip_serializing_if = "DeliveryOptions::is_empty")]
    pub delivery: DeliveryOptions,
    /// New values for all of the run's secrets. If this is empty, the run keeps its earlier
    /// secrets.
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

/// The process that replaces a resumed run's own.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
pub enum NewProcess {
    Graph {
        graph: Box<Graph>,
        runtime: Box<RuntimePlan>,
        /// By default, the run keeps its environment.
        #[serde(skip_serializing_if = "Option::is_none")]
        environment: Option<Environment>,
    },
    Profile {
        profile: ProfileRef,
        /// Replaces the profile's environment.
        #[serde(skip_serializing_if = "Option::is_none")]
        environment: Option<Environment>,
    },
}

/// The point from which a resumed run starts.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(
    tag = "kind",
    rename_all = "snake_case",
    rename_all_fields = "camelCase"
)]
#[serde(deny_unknown_fields)]
pub enum StartingPoint {
    /// Goes back to the results and files of a checkpoint.
    Checkpoint { checkpoint_id: ExecutionId },
    /// Starts again at the graph's root, with the run's latest files.
    Restart {},
}

/// The new run, and the run that it continues.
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
    /// The `nextAfter` value of the previous page.
    pub after: Option<ExecutionId>,
    /// The page size, from 1 to 100. The default is 50.
    pub limit: Option<u32>,
}

/// One page of a run's checkpoints.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Checkpoints {
    pub run_id: RunId,
    pub checkpoints: Vec<Checkpoint>,
    /// The `after` value for the next page. Absent on the last page.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_after: Option<ExecutionId>,
}

/// The state of a run just before one of its executions began.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Checkpoint {
    pub checkpoint_id: ExecutionId,
    pub sequence: u32,
    pub node: Name,
    /// The item index of each enclosing map, counted from 0.
    pub map_indices: Vec<usize>,
    /// The round of each enclosing loop, outermost first, counted from 1.
    pub loop_iterations: Vec<usize>,
    pub created_at: Timestamp,
}

/// The result of discarding a run's snapshots and secrets.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Discarded {
    pub run_id: RunId,
    /// False if there was nothing to delete.
    pub discarded: bool,
}

/// The process that a run was submitted with.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct RunProcess {
    pub graph: Graph,
    pub runtime: RuntimePlan,
    pub environment: Environment,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SubmittedProcess {
    #[serde(flatten)]
    pub process: RunProcess,
    /// Whether a key of the caller's name chose this process.
    pub is_own: bool,
}
