//! A run from the inside: what it was asked, what was true at a moment, and what one execution did.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::delivery::Delivered;
use crate::ending::Ending;
use crate::ids::{ExecutionId, RunId};
use crate::profiles::ProfileRef;
use crate::sketch::Sketch;
use crate::status::{Parked, Status};
use crate::text::Name;
use crate::time::Timestamp;
use crate::usage::{AgentUsage, Usage};

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Outline {
    pub input: Value,
    pub sketch: Vec<Sketch>,
    pub profile: Option<ProfileRef>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct MomentParams {
    pub run_id: RunId,
    /// All that happened until then counts. Without it, now.
    pub at: Option<Timestamp>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Moment {
    pub status: Status,
    pub parked: Vec<Parked>,
    pub usage: Option<Usage>,
    pub delivery: Option<Delivered>,
    /// How each node stands that has been reached: by its latest visit or the result that a resume kept, and in a map by the worst of its items.
    pub nodes: BTreeMap<Name, Standing>,
    /// In the order in which they began.
    pub executions: Vec<Visit>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Visit {
    pub execution: ExecutionId,
    pub node: Name,
    /// Of each loop around it, outermost first, from 1 on.
    pub rounds: Vec<usize>,
    /// Of each map around it, from 0 on.
    pub item: Vec<usize>,
    pub attempt: u64,
    pub began_at: Timestamp,
    pub ended_at: Option<Timestamp>,
    pub standing: Standing,
    /// A verifier's labels, or the kind of its error.
    pub labels: Vec<String>,
}

/// In the order in which they call for attention.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    /// It answered, with no verdict on the work.
    Done,
    Accepted,
    Cancelled,
    Rejected,
    Errored,
    Waiting,
    Running,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ExecutionParams {
    pub run_id: RunId,
    pub execution: ExecutionId,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Execution {
    pub input: Value,
    /// A script's.
    pub command: Option<Vec<String>>,
    /// What its agent was told in each turn. Each is cut at 256 KiB, and they go with the log.
    pub prompts: Vec<String>,
    /// The last that it gave: a step's output, or a verifier's `{output, signals, diagnostic}`.
    pub answer: Value,
    pub ending: Option<Ending>,
    /// The reviewers' commands that it ran.
    pub trials: Vec<Tried>,
    /// What each of its turns changed, cut and kept like the prompts.
    pub patches: Vec<String>,
    pub usage: Vec<AgentUsage>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Tried {
    pub command: String,
    /// Absent while it runs, or if it could not be run.
    pub has_failed: Option<bool>,
    pub account: String,
}

impl Ending {
    pub fn labels(&self) -> Vec<&str> {
        match self {
            Self::Ok { signals, .. } => signals
                .as_object()
                .into_iter()
                .flatten()
                .filter_map(|(_, label)| label.as_str())
                .collect(),
            _ => vec![self.name()],
        }
    }

    pub fn standing(&self) -> Standing {
        let says = |words: &[&str]| self.labels().iter().any(|label| words.contains(label));
        match self {
            Self::Failed(_) => Standing::Errored,
            Self::Lost | Self::Cancelled => Standing::Cancelled,
            _ if says(&["rejected", "ci_failed", "conflict", "repair_required"]) => {
                Standing::Rejected
            }
            _ if says(&["accepted", "pushed", "opened", "ready", "merged", "posted"]) => {
                Standing::Accepted
            }
            _ => Standing::Done,
        }
    }
}
