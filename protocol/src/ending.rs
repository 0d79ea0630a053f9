//! The ways in which an execution can end.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::ids::ObjectId;
use crate::test_gate::Waiver;

/// The error with which an execution failed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Failure {
    pub error: NodeError,
    pub message: String,
}

impl Failure {
    pub fn crash(message: impl Into<String>) -> Self {
        Self {
            error: NodeError::Crash,
            message: message.into(),
        }
    }
}

/// The kind of error with which a step or verifier failed. Guards test it as the node's `error`
/// control.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum NodeError {
    Crash,
    Malformed,
    Refusal,
    Timeout,
}

impl NodeError {
    pub fn label(self) -> &'static str {
        match self {
            Self::Crash => "crash",
            Self::Malformed => "malformed",
            Self::Refusal => "refusal",
            Self::Timeout => "timeout",
        }
    }
}

/// How an execution ended.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    /// The node answered. For a verifier, this has its signals, its diagnostic and the tree that it
    /// judged. For a step, `signals` and `diagnostic` are null.
    Ok {
        signals: Value,
        diagnostic: Value,
        #[serde(skip_serializing_if = "Option::is_none")]
        tree: Option<ObjectId>,
        /// The tests of the base that a reviewer has waived.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        waivers: Vec<Waiver>,
    },
    Failed(Failure),
    /// The agent asked a question, which ends the run.
    Asked,
    /// The execution was lost. A new execution replaces it, as part of the same attempt.
    Lost,
    Cancelled,
}

/// The state of an execution or a node, for display.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
// The variants are ordered by how much attention they need, and the maximum summarizes a map.
#[serde(rename_all = "snake_case")]
pub enum Standing {
    /// The node answered without giving a verdict on the work.
    Done,
    Accepted,
    Cancelled,
    Rejected,
    Errored,
    Waiting,
    Running,
}

impl Ending {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Ok { .. } => "ok",
            Self::Failed(failure) => failure.error.label(),
            Self::Asked => "asked",
            Self::Lost => "lost",
            Self::Cancelled => "cancelled",
        }
    }

    /// Returns true if the node's last turn ran to its end and gave an answer.
    pub fn is_answer(&self) -> bool {
        matches!(self, Self::Ok { .. } | Self::Asked)
    }

    /// Returns the labels of a verifier's signals, or the name of an ending that has no answer.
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

    /// Classifies the ending for display, by the labels that built-in nodes use.
    pub fn standing(&self) -> Standing {
        const REJECTING: &[&str] = &["rejected", "ci_failed", "conflict", "repair_required"];
        const ACCEPTING: &[&str] = &["accepted", "pushed", "opened", "ready", "merged", "posted"];
        let has_any = |wanted: &[&str]| self.labels().iter().any(|label| wanted.contains(label));
        match self {
            Self::Failed(_) => Standing::Errored,
            Self::Lost | Self::Cancelled => Standing::Cancelled,
            _ if has_any(REJECTING) => Standing::Rejected,
            _ if has_any(ACCEPTING) => Standing::Accepted,
            _ => Standing::Done,
        }
    }
}
