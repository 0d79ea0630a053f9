//! What every agent's output is turned into.

use serde_json::Value;
use zeroshot_protocol::time::Timestamp;
use zeroshot_protocol::usage::{Tokens, Usd};

use super::provider_error::{Cause, ProviderError};

#[derive(Debug, PartialEq)]
pub enum Event {
    /// The id with which the conversation can be resumed.
    Started(String),
    /// A piece of what the agent says.
    Text(String),
    /// With the whole text, which is logged if no piece of it came.
    TextEnded(String),
    ToolCalled(String),
    ToolAnswered(String),
    /// A retry or a warning.
    Notice(String),
    /// A call to the model failed, and the CLI may try again. `None` if waiting would not help.
    CallFailed(Option<Cause>, String),
    Used(UsageSample),
    /// The latest answer, or what is wrong with it.
    Answered(Result<Value, String>),
    /// The turn ran to its end. An exit status of 0 alone never means that.
    Completed,
    Failed(String),
    /// The conversation that was to be resumed is not known.
    Forgotten,
    /// The turn is not worth going on with, whatever the CLI would try next.
    SetBack(ProviderError),
    /// When a usage limit that has been reached is lifted.
    LimitResetsAt(Timestamp),
}

/// Each CLI counts in its own way.
#[derive(Debug, PartialEq)]
pub enum UsageSample {
    /// Since the last of these.
    More(Tokens, Option<Usd>),
    /// So far by the call with this id, or else by the latest.
    Call(Option<String>, Tokens),
    Turn(Tokens),
    /// By all turns.
    Conversation(Tokens, Option<Usd>),
}

impl Event {
    pub fn command(command: &str) -> Self {
        Self::ToolCalled(format!("$ {command}"))
    }

    pub fn tool(name: &str, subject: &str) -> Self {
        Self::ToolCalled(format!("{name}: {subject}"))
    }

    /// A call as the model made it.
    pub fn call(name: &str, input: &Value) -> Self {
        let subject = ["pattern", "file_path", "path", "url"]
            .iter()
            .find_map(|key| input[key].as_str());
        match (input["command"].as_str(), subject.or(input.as_str())) {
            (Some(command), _) if name.eq_ignore_ascii_case("bash") => Self::command(command),
            (_, Some(subject)) => Self::tool(name, subject),
            _ => Self::tool(name, &input.to_string()),
        }
    }

    pub fn retry(why: &str) -> Self {
        Self::Notice(format!("The model call failed: {why}"))
    }

    /// The end of a turn that failed, for a cause that waiting may mend or not.
    pub fn gave_up(cause: Option<Cause>, message: String) -> Self {
        match cause {
            Some(cause) => Self::SetBack(ProviderError {
                cause,
                message,
                reset_in: None,
            }),
            None => Self::Failed(message),
        }
    }
}

/// Text, or the texts of a list of blocks.
pub fn text(value: &Value) -> String {
    match value {
        Value::Array(blocks) => blocks
            .iter()
            .filter_map(|block| block["text"].as_str())
            .collect(),
        _ => value.as_str().unwrap_or_default().to_owned(),
    }
}

pub fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or_default()
}

pub fn cost(value: &Value) -> Option<Usd> {
    value.as_f64()?.try_into().ok()
}

/// Input, output, cache reads and cache writes.
pub fn tokens([input, output, read, written]: [u64; 4]) -> Tokens {
    Tokens {
        input_tokens: input,
        output_tokens: output,
        cache_read_input_tokens: read,
        cache_creation_input_tokens: written,
    }
}

/// The same, where the input includes the cached tokens.
pub fn overlapping_tokens([input, output, read, written]: [u64; 4]) -> Tokens {
    tokens([
        input.saturating_sub(read).saturating_sub(written),
        output,
        read,
        written,
    ])
}

pub fn number_after(text: &str, phrase: &str) -> Option<u64> {
    text.split_once(phrase)?
        .1
        .split(|next: char| !next.is_ascii_digit())
        .next()?
        .parse()
        .ok()
}
