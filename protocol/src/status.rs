//! What a client sees of a run. The released client refuses unknown members in any of these.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::ids::{Cursor, ExecutionId, RunId};
use crate::plan::Size;
use crate::source::Source;
use crate::submission::Requirements;
use crate::text::{Label, Name};
use crate::time::Timestamp;
use crate::usage::Tokens;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunStatus {
    #[serde(flatten)]
    pub header: RunHeader,
    pub at_cursor: Cursor,
    pub status: Status,
    /// Present for a run that failed, or that continues another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workspace_recovery: Option<Recovery>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Recovery {
    /// Whether `run/resume` can continue it.
    pub recoverable: bool,
    /// The secrets that it uses.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connection_requirements: Option<Requirements>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resumed_from: Option<RunId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub successor_run_id: Option<RunId>,
}

/// An execution that waits for its model's provider, or for its forge.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Parked {
    pub execution: ExecutionId,
    pub node: Name,
    pub reason: String,
    pub until: Timestamp,
    /// Whether only a person can end the wait, as by approving a pull request.
    #[serde(
        rename = "needsPerson",
        default,
        skip_serializing_if = "std::ops::Not::not"
    )]
    pub needs_person: bool,
}

/// The part of a run's status that never changes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunHeader {
    pub run_id: RunId,
    pub title: Label,
    /// Only `run/search` and `run/inspect` show a source that the released client would refuse, such as a folder.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<Source>,
    pub size: Size,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(
    tag = "phase",
    rename_all = "snake_case",
    rename_all_fields = "camelCase"
)]
pub enum Status {
    /// Waiting in the queue.
    Admitted,
    Running {
        /// The first 256, if there are more.
        active_executions: Vec<ActiveExecution>,
    },
    Stopping {
        active_executions: Vec<ActiveExecution>,
    },
    Finished {
        terminal_result: RunResult,
        #[serde(skip_serializing_if = "Option::is_none")]
        metadata: Option<Metadata>,
    },
}

/// A run's phase, or its outcome once it has one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Queued,
    Running,
    Succeeded,
    Failed,
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Queued => "queued",
            Self::Running => "running",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
        }
    }
}

impl Status {
    pub fn state(&self) -> State {
        match self.result() {
            Some(RunResult::Succeeded { .. }) => State::Succeeded,
            Some(RunResult::Failed { .. }) => State::Failed,
            None if *self == Self::Admitted => State::Queued,
            None => State::Running,
        }
    }

    pub fn result(&self) -> Option<&RunResult> {
        match self {
            Self::Finished {
                terminal_result, ..
            } => Some(terminal_result),
            _ => None,
        }
    }

    pub fn is_finished(&self) -> bool {
        self.result().is_some()
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ActiveExecution {
    pub execution: ExecutionId,
    pub node: Name,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "status", rename_all = "snake_case")]
pub enum RunResult {
    Succeeded {
        output: Value,
    },
    Failed {
        /// A `fail` node's reason, or one of the engine's own.
        reason: Name,
        #[serde(skip_serializing_if = "Option::is_none")]
        context: Option<FailureContext>,
    },
}

/// Why a run failed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FailureContext {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub primary: Option<Diagnostic>,
    /// The last errors of the run's nodes and the last objections of its verifiers, five at most.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub recorded: Vec<Diagnostic>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Diagnostic {
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub execution: Option<ActiveExecution>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Metadata {
    pub token_usage: TokenUsage,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TokenUsage {
    #[serde(flatten)]
    pub tokens: Tokens,
    /// False if an agent ended without saying what it used.
    pub complete: bool,
}

/// One change of a run's status.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WatchEvent {
    pub subscription_id: String,
    #[serde(flatten)]
    pub header: RunHeader,
    pub cursor: Cursor,
    pub status: Status,
}

/// One line of a run's log.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LogEvent {
    pub subscription_id: String,
    pub run_id: RunId,
    pub cursor: Cursor,
    pub timestamp: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub execution: Option<ExecutionId>,
    pub record: Record,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Record {
    pub level: Level,
    pub target: Speaker,
    /// At most 16,384 bytes, with no control characters.
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    Debug,
    Info,
    Error,
}

/// Who wrote a log record.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Speaker {
    Engine,
    Agent,
    Script,
    Hook,
    Image,
}

impl Record {
    const MAX_BYTES: usize = 16_384;
    /// How much of one line of output, or of one thing that an agent says, is logged.
    pub const MAX_TEXT_BYTES: usize = 64 << 10;

    /// About what it takes to store, so that a flood of short lines counts for what it costs.
    pub fn weight(&self) -> usize {
        self.message.len() + 48
    }

    /// The records for `text`: one for each line, or more for a very long one.
    pub fn lines(level: Level, target: Speaker, text: &str) -> Vec<Self> {
        let mut records = Vec::new();
        for line in text
            .split(['\n', '\r'])
            .filter(|line| !line.trim().is_empty())
        {
            let line = line.replace(char::is_control, " ");
            let mut rest = line.as_str();
            while !rest.is_empty() {
                let (message, later) = rest.split_at(rest.floor_char_boundary(Self::MAX_BYTES));
                records.push(Self {
                    level,
                    target,
                    message: message.into(),
                });
                rest = later;
            }
        }
        records
    }
}

/// What one live execution is doing.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AttachEvent {
    pub subscription_id: String,
    pub run_id: RunId,
    pub execution: ExecutionId,
    pub event: Activity,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Activity {
    Working,
    Output { text: String },
    Settled,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_becomes_records_that_the_wire_can_carry() {
        let long = "é".repeat(10_000);
        let records = Record::lines(Level::Info, Speaker::Agent, &format!("a\tb\r\n\n{long}"));
        let messages: Vec<_> = records
            .iter()
            .map(|record| record.message.as_str())
            .collect();
        assert_eq!(messages[0], "a b");
        assert_eq!(messages[1].len(), 16_384);
        assert_eq!(messages[1..].concat(), long);
    }
}
