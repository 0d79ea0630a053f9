//! The details of a run: its input and graph, its state at a given time, and what one execution
//! did.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::delivery::Delivered;
use crate::ending::Ending;
pub use crate::ending::Standing;
use crate::ids::{ExecutionId, RunId};
use crate::profiles::ProfileRef;
use crate::sketch::Sketch;
use crate::status::{Parked, Status};
use crate::test_gate::Waiver;
use crate::text::Name;
use crate::time::Timestamp;
use crate::usage::{AgentUsage, Usage};

/// The input and the shape of a run.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Outline {
    pub input: Value,
    pub sketch: Vec<Sketch>,
    /// The stored profile that the run was started from, if any.
    pub profile: Option<ProfileRef>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct MomentParams {
    pub run_id: RunId,
    /// The time for which to return the run's state. The default is now.
    pub at: Option<Timestamp>,
}

/// The state of a run at a given time.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Moment {
    pub status: Status,
    pub parked: Vec<Parked>,
    pub usage: Option<Usage>,
    pub delivery: Option<Delivered>,
    /// The standing of each node that the run has reached. It comes from the node's latest
    /// execution, or from the result that a resume kept. In a map, it is the worst standing among
    /// the items.
    pub nodes: BTreeMap<Name, Standing>,
    /// The executions so far, in the order in which they began.
    pub executions: Vec<Visit>,
}

/// A summary of one execution of a step or verifier.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Visit {
    pub execution: ExecutionId,
    pub node: Name,
    /// The round of each enclosing loop, outermost first, counted from 1.
    pub rounds: Vec<usize>,
    /// The item index of each enclosing map, counted from 0.
    pub item: Vec<usize>,
    pub attempt: u64,
    pub began_at: Timestamp,
    pub ended_at: Option<Timestamp>,
    pub standing: Standing,
    /// The labels that a verifier gave, or the kind of error with which the execution failed.
    pub labels: Vec<String>,
    /// The tests of the base that a reviewer has waived.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub waivers: Vec<Waiver>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ExecutionParams {
    pub run_id: RunId,
    pub execution: ExecutionId,
}

/// What one execution was given, and what it did.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Execution {
    pub input: Value,
    /// The command, if the node is a script.
    pub command: Option<Vec<String>>,
    /// The agent's prompt in each turn. Each is truncated to 256 KiB, and they are deleted with the
    /// run's log.
    pub prompts: Vec<String>,
    /// The node's last answer: a step's output, or a verifier's `{output, signals, diagnostic}`.
    pub answer: Value,
    pub ending: Option<Ending>,
    /// The commands from reviewers that were run to reproduce their findings.
    pub trials: Vec<Tried>,
    /// The changes of each turn, as Git patches. They are truncated and deleted like the prompts.
    pub patches: Vec<String>,
    pub usage: Vec<AgentUsage>,
}

/// A command that a reviewer gave to reproduce a finding, and its result.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Tried {
    pub command: String,
    /// Whether the command failed. Absent while it runs, or if it could not be run.
    pub has_failed: Option<bool>,
    /// A summary of the command's result and output.
    pub account: String,
}
