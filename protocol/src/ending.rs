//! The ways in which an execution can end.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::ids::ObjectId;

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

/// The labels of an executable's `error` control.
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
    /// With a verifier's signals and diagnostic, which are null for a step, and the tree that it judged.
    Ok {
        signals: Value,
        diagnostic: Value,
        #[serde(skip_serializing_if = "Option::is_none")]
        tree: Option<ObjectId>,
    },
    Failed(Failure),
    /// Another execution takes its place, in the same attempt.
    Lost,
    Cancelled,
}

impl Ending {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Ok { .. } => "ok",
            Self::Failed(failure) => failure.error.label(),
            Self::Lost => "lost",
            Self::Cancelled => "cancelled",
        }
    }
}
