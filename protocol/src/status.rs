//! A run's status, log and live output. Do not add fields to the types that the released client
//! reads, because it rejects unknown fields.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::ids::{Cursor, ExecutionId, RunId};
use crate::plan::Size;
use crate::secrets::Requirements;
use crate::source::Source;
use crate::text::{Label, Name};
use crate::time::Timestamp;
use crate::usage::Tokens;

/// The current status of a run.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunStatus {
    #[serde(flatten)]
    pub header: RunHeader,
    pub at_cursor: Cursor,
    pub status: Status,
    /// Present if the run has failed, or if it continues another run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workspace_recovery: Option<Recovery>,
}

/// Whether a run can be resumed, and how it is linked to other runs by resuming.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Recovery {
    /// Whether `run/resume` can continue the run.
    pub recoverable: bool,
    /// The names of the secrets that the run uses, by connection key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connection_requirements: Option<Requirements>,
    /// The run that this run continues.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resumed_from: Option<RunId>,
    /// The run that continues this run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub successor_run_id: Option<RunId>,
}

impl RunStatus {
    /// Returns the run that this one resumes, continues or delivers.
    pub fn resumed_from(&self) -> Option<&RunId> {
        self.workspace_recovery.as_ref()?.resumed_from.as_ref()
    }
}

/// An execution that is waiting for its model's provider or for its forge.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Parked {
    pub execution: ExecutionId,
    pub node: Name,
    pub reason: String,
    /// The time at which the wait ends at the latest.
    pub until: Timestamp,
    /// Whether only a person can end the wait, for example by approving a pull request.
    #[serde(
        rename = "needsPerson",
        default,
        skip_serializing_if = "std::ops::Not::not"
    )]
    pub needs_person: bool,
}

/// The part of a run's status that does not change once the run has entered the queue.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunHeader {
    pub run_id: RunId,
    pub title: Label,
    /// The run's source. A source that the released client would reject, such as a local directory,
    /// appears only in `run/search` and `run/inspect`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<Source>,
    pub size: Size,
}

/// The phase of a run, with its active executions or its result.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(
    tag = "phase",
    rename_all = "snake_case",
    rename_all_fields = "camelCase"
)]
pub enum Status {
    /// The run is waiting in the queue.
    Admitted,
    Running {
        /// The executions in progress. Only the first 256 are listed.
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

    /// Returns the reason of a failed run.
    pub fn failure_reason(&self) -> Option<&Name> {
        match self.result()? {
            RunResult::Failed { reason, .. } => Some(reason),
            RunResult::Succeeded { .. } => None,
        }
    }

    /// Returns the one message that best explains why the run has failed.
    pub fn failure_cause(&self) -> Option<String> {
        let RunResult::Failed { context, .. } = self.result()? else {
            return None;
        };
        let context = context.as_ref()?;
        let cause = context.primary.as_ref().or(context.recorded.last())?;
        Some(match &cause.execution {
            Some(execution) => format!("{}: {}", execution.node, cause.message),
            None => cause.message.clone(),
        })
    }
}

/// An execution, with the name of its node.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ActiveExecution {
    pub execution: ExecutionId,
    pub node: Name,
}

/// The result of a finished run.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "status", rename_all = "snake_case")]
pub enum RunResult {
    Succeeded {
        output: Value,
    },
    Failed {
        /// The reason of the `fail` node that ended the run, or one of the engine's own reasons.
        reason: Name,
        #[serde(skip_serializing_if = "Option::is_none")]
        context: Option<FailureContext>,
    },
}

/// The causes of a run's failure.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FailureContext {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub primary: Option<Diagnostic>,
    /// The latest errors of the run's nodes and rejections by its verifiers, five at most.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub recorded: Vec<Diagnostic>,
}

/// One cause of a failure, and the execution that it came from.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Diagnostic {
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub execution: Option<ActiveExecution>,
}

/// Further information about a finished run.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Metadata {
    pub token_usage: TokenUsage,
}

/// The tokens that a run's agents used.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TokenUsage {
    #[serde(flatten)]
    pub tokens: Tokens,
    /// False if an agent ended without reporting its usage.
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

/// The content of one log line.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Record {
    pub level: Level,
    pub target: Speaker,
    /// The text of the line. It is 16,384 bytes at most, and has no control characters.
    pub message: String,
}

/// The severity of a log record.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    Debug,
    Info,
    Error,
}

/// The part of a run that wrote a log record.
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
    const OVERHEAD_BYTES: usize = 48;
    /// The maximum that is logged of one line of output, or of one message from an agent.
    pub const MAX_TEXT_BYTES: usize = 64 << 10;

    /// Returns roughly how many bytes the record takes to store. It includes a fixed overhead, so
    /// that a flood of short lines counts against the log's limit too.
    pub fn stored_bytes(&self) -> usize {
        self.message.len() + Self::OVERHEAD_BYTES
    }

    /// Splits `text` into records: one for each line that is not blank, or several for a very long
    /// line.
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

/// One event of a running execution.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AttachEvent {
    pub subscription_id: String,
    pub run_id: RunId,
    pub execution: ExecutionId,
    pub event: Activity,
}

/// What an execution is doing: it is `working`, it wrote `output`, or it has ended (`settled`).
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
