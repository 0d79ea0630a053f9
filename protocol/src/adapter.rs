//! The contract between a target and an adapter: one request on stdin, then events on stdout.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::plan::{Effort, Model, Provider};
use crate::usage::Usd;

pub const VERSION: u32 = 1;

/// One turn of an agent. Later versions may add members. Secrets are in the environment.
#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Request {
    /// Of the contract.
    pub version: u32,
    pub prompt: String,
    /// The JSON Schema of the answer. The prompt describes it too.
    pub schema: Value,
    /// Where to work. It is also the current folder.
    pub directory: PathBuf,
    /// It lasts as long as the conversation, and no other has it. It is also `HOME`.
    pub state_directory: PathBuf,
    pub provider: Provider,
    pub model: Model,
    pub effort: Option<Effort>,
    /// The one to go on with, as `started` named it.
    pub conversation: Option<String>,
    /// False for a reviewer, which must load no instructions, settings, hooks or tools from `directory`.
    pub trust_workspace: bool,
}

/// One line of output. The last is an `answer` or a `failed`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(
    tag = "type",
    rename_all = "snake_case",
    rename_all_fields = "camelCase"
)]
#[serde(deny_unknown_fields)]
pub enum Event {
    /// Only an adapter that can resume its conversations sends this.
    Started {
        #[schemars(regex(pattern = r"^[0-9A-Za-z][0-9A-Za-z_.:-]{0,127}$"))]
        conversation: String,
    },
    /// A piece of what the agent says. Pieces are joined as they are.
    Text {
        text: String,
    },
    /// A shell command that the agent runs.
    Command {
        command: String,
    },
    /// A call of any other tool.
    ToolCall {
        name: String,
        /// Such as a file's path.
        #[serde(default)]
        subject: String,
    },
    ToolResult {
        text: String,
    },
    /// A call to the model failed, and is made again.
    Retry {
        message: String,
    },
    /// What was used since the last such event. Each token is in one of the four counts.
    Usage {
        #[serde(default)]
        input_tokens: u64,
        #[serde(default)]
        output_tokens: u64,
        #[serde(default)]
        cache_read_input_tokens: u64,
        #[serde(default)]
        cache_creation_input_tokens: u64,
        cost_usd: Option<Usd>,
    },
    /// The agent has finished. The target checks the answer, and asks again if it is wrong.
    Answer {
        /// The agent's last message, which ends with JSON that fits `schema`.
        text: String,
    },
    Failed {
        cause: Cause,
        message: String,
        /// When the provider says to come back.
        retry_after_seconds: Option<f64>,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// The provider refuses the credentials.
    Auth,
    /// A rate limit or a quota. The node falls back, or waits.
    RateLimit,
    /// The provider is down. The node falls back, or waits.
    Unavailable,
    /// The conversation cannot be resumed. The node starts a new one.
    Forgotten,
    Crash,
}

/// The JSON Schemas of a request and of an event.
pub fn schemas() -> Value {
    let mut generator = schemars::generate::SchemaSettings::draft2020_12().into_generator();
    let parts = [
        generator.subschema_for::<Request>(),
        generator.subschema_for::<Event>(),
    ];
    json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "The Zeroshot adapter contract",
        "anyOf": parts,
        "$defs": generator.take_definitions(true),
    })
}
