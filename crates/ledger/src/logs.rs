//! The entries that are kept for people to read. The engine never sees them.

use serde::{Deserialize, Serialize};
use zeroshot_protocol::ids::ExecutionId;
use zeroshot_protocol::status::Record;
use zeroshot_protocol::time::Timestamp;

use crate::turn::TurnId;

/// Log records that are committed together.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LogBatch {
    pub at: Timestamp,
    pub execution: Option<ExecutionId>,
    pub records: Vec<Record>,
    /// How much of a turn's output is in the log once these records are.
    #[serde(rename = "read", skip_serializing_if = "Option::is_none")]
    pub logged_up_to: Option<(TurnId, Offsets)>,
}

/// Byte positions in a process's output files.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Offsets {
    pub stdout: u64,
    pub stderr: u64,
    /// How much is logged of an agent's unfinished line of text.
    pub text: usize,
}

/// A longer text that belongs to an execution, and is shown beside its log.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Artifact {
    pub execution: ExecutionId,
    pub kind: ArtifactKind,
    pub text: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ArtifactKind {
    Prompt,
    Patch,
}
