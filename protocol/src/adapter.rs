//! The contract between a target and an adapter, which is a program that connects another agent
//! CLI. The target writes one request to the adapter's stdin, and reads events from its stdout.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::agent::{Effort, Model, Provider};
use crate::usage::Usd;

/// The version of this contract.
pub const VERSION: u32 = 1;

/// A request for one turn of an agent. Later versions may add fields. Secrets are passed in the
/// environment.
#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Request {
    /// The version of this contract.
    pub version: u32,
    pub prompt: String,
    /// The JSON Schema that the answer must fit. The prompt describes it too.
    pub schema: Value,
    /// The directory to work in. It is also the adapter's current directory.
    pub directory: PathBuf,
    /// A directory that belongs to this conversation alone, and lasts as long as it does. It is
    /// also `HOME`.
    pub state_directory: PathBuf,
    pub provider: Provider,
    pub model: Model,
    pub effort: Option<Effort>,
    /// The id of the conversation to continue, from an earlier `started` event.
    pub conversation: Option<String>,
    /// False for a reviewer. The agent must then load no instructions, settings, hooks or tools
    /// from `directory`.
    pub trust_workspace: bool,
}

/// One line of the adapter's output. The last event must be `answer` or `failed`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(
    tag = "type",
    rename_all = "snake_case",
    rename_all_fields = "camelCase"
)]
#[serde(deny_unknown_fields)]
pub enum Event {
    /// Gives the conversation's id. Only an adapter that can resume its conversations sends this.
    Started {
        #[schemars(regex(pattern = r"^[0-9A-Za-z][0-9A-Za-z_.:-]{0,127}$"))]
        conversation: String,
    },
    /// A piece of the agent's message. Pieces are joined with no separator.
    Text { text: String },
    /// A shell command that the agent runs.
    Command { command: String },
    /// A call of any other tool.
    ToolCall {
        name: String,
        /// What the tool acts on, such as a file's path.
        #[serde(default)]
        subject: String,
    },
    /// The output of a command or a tool.
    ToolResult { text: String },
    /// A call to the model failed, and the agent is retrying it.
    Retry { message: String },
    /// The usage since the previous `usage` event. Each token belongs to one of the four counts.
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
    /// The agent has finished. The target checks the answer, and asks again if it is invalid.
    Answer {
        /// The agent's last message, which ends with JSON that fits `schema`.
        text: String,
    },
    /// The turn has failed.
    Failed {
        cause: Cause,
        message: String,
        /// How long the provider asks the client to wait before it retries.
        retry_after_seconds: Option<f64>,
    },
}

/// The reason why a turn failed. `crash` covers any reason that has no value of its own.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// The provider rejected the credentials.
    Auth,
    /// A rate limit or a quota was reached. The node uses its next fallback, or waits.
    RateLimit,
    /// The provider is down. The node uses its next fallback, or waits.
    Unavailable,
    /// The conversation cannot be resumed. The node starts a new one.
    Forgotten,
    /// The conversation is too long for the model. The node starts a new one.
    ContextOverflow,
    Crash,
}

/// Returns the JSON Schemas of a request and of an event.
pub fn schemas() -> Value {
    let mut generator = schemars::generate::SchemaSettings::draft2020_12().into_generator();
    let request = generator.subschema_for::<Request>();
    let event = generator.subschema_for::<Event>();
    json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "The Zeroshot adapter contract",
        "anyOf": [request, event],
        "$defs": generator.take_definitions(true),
    })
}
