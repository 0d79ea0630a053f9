//! The events into which every agent's output is parsed, and helpers that the parsers share.

use serde_json::Value;
use zeroshot_protocol::usage::Usd;

use crate::provider_error::{Cause, ProviderError};
use crate::reset_time::{ResetTime, UtcOffset};
use crate::usage::UsageSample;

#[derive(Debug, PartialEq)]
pub enum Event {
    /// The conversation has this id, with which it can be resumed.
    Started(String),
    /// This model is answering, which may not be the one that was asked for.
    Model(String),
    /// The next piece of a streamed message.
    TextDelta(String),
    /// A message has ended. This holds its whole text, which is logged if none was streamed.
    TextEnded(String),
    ToolCall(String),
    ToolResult(String),
    /// A retry or a warning.
    Notice(String),
    /// A call to the model failed, and the CLI may retry it. The cause is `None` if waiting would
    /// not help.
    ModelCallFailed(Option<Cause>, String),
    Usage(UsageSample),
    /// The latest answer, or the reason why it cannot be used.
    Answered(Result<Value, String>),
    /// The turn ran to its end. An exit status of 0 does not prove that without this event.
    Completed,
    Failed(String),
    /// The agent does not know the conversation that it was asked to resume.
    ConversationLost,
    /// The failure that follows is that the conversation is too long for the model.
    ContextOverflowed,
    /// An MCP server did not start. The cause is empty if the CLI gives none.
    McpServerFailed {
        name: String,
        cause: String,
    },
    /// The provider failed, and the turn should be stopped even if the CLI would retry.
    ProviderFailed(ProviderError),
    /// A usage limit has been reached, and resets at this time.
    LimitResetsAt(ResetTime),
    /// The offset of the clock by which the CLI gives local times.
    UtcOffset(UtcOffset),
}

impl Event {
    pub fn shell_command(command: &str) -> Self {
        Self::ToolCall(format!("$ {command}"))
    }

    pub fn tool_call(name: &str, subject: &str) -> Self {
        Self::ToolCall(format!("{name}: {subject}"))
    }

    /// Summarises a tool call from the JSON input that the model gave it.
    pub fn tool_call_from_input(name: &str, input: &Value) -> Self {
        let subject = ["pattern", "file_path", "path", "url"]
            .iter()
            .find_map(|key| input[key].as_str())
            .or(input.as_str());
        match (input["command"].as_str(), subject) {
            (Some(command), _) if name.eq_ignore_ascii_case("bash") => Self::shell_command(command),
            (_, Some(subject)) => Self::tool_call(name, subject),
            _ => Self::tool_call(name, &input.to_string()),
        }
    }

    pub fn model(name: &Value) -> Option<Self> {
        Some(Self::Model(name.as_str()?.into()))
    }

    pub fn retry_notice(reason: &str) -> Self {
        Self::Notice(format!("The model call failed: {reason}"))
    }

    /// Returns the event for a failed turn: a provider error if there is a `cause`, and otherwise a
    /// plain failure.
    pub fn failure(cause: Option<Cause>, message: String) -> Self {
        match cause {
            Some(cause) => Self::ProviderFailed(ProviderError {
                cause,
                message,
                reset_in: None,
            }),
            None => Self::Failed(message),
        }
    }

    /// Returns the event for a CLI that reports that it was interrupted.
    pub fn aborted() -> Self {
        Self::Failed("the agent was stopped by a signal or another process".into())
    }
}

/// Returns the text of a JSON string, or the joined texts of a list of content blocks.
pub fn text(value: &Value) -> String {
    match value {
        Value::Array(blocks) => blocks
            .iter()
            .filter_map(|block| block["text"].as_str())
            .collect(),
        _ => value.as_str().unwrap_or_default().to_owned(),
    }
}

/// Returns a JSON number as a count, or 0 if it is missing.
pub fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or_default()
}

pub fn cost(value: &Value) -> Option<Usd> {
    value.as_f64()?.try_into().ok()
}

/// Returns the number that directly follows the first occurrence of `phrase`.
pub fn number_after(text: &str, phrase: &str) -> Option<u64> {
    let (_, rest) = text.split_once(phrase)?;
    let digits = rest.split(|next: char| !next.is_ascii_digit()).next()?;
    digits.parse().ok()
}
