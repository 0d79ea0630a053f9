//! Agent CLIs, the providers of their models, and the environment variables that each provider
//! needs.

use std::borrow::Cow;
use std::fmt;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::secrets::ConnectionKey;
use crate::text::{Name, checked_text, is_printable};

const ANTHROPIC_LOGINS: [&str; 3] = [
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_AUTH_TOKEN",
    "CLAUDE_CODE_OAUTH_TOKEN",
];
/// The variable that selects one of `GATEWAY_APIS`, for a harness that supports several.
pub const GATEWAY_API: &str = "GATEWAY_API";
pub const GATEWAY_APIS: [&str; 3] = [
    "openai-completions",
    "openai-responses",
    "anthropic-messages",
];
const ADAPTER_PREFIX: &str = "adapter:";

/// An agent CLI together with the provider of its model.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Lane {
    pub harness: Harness,
    pub provider: Provider,
}

/// The agent CLI that runs a node.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Harness {
    Claude,
    Codex,
    Copilot,
    Pi,
    /// An adapter that the target's operator has declared.
    Adapter(Name),
}

/// The service that hosts a model.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Provider {
    Anthropic,
    Openai,
    Openrouter,
    Bedrock,
    Foundry,
    Gateway,
    Github,
    /// No provider, for an adapter that connects to its model by itself.
    None,
}

checked_text!(
    /// The id of a model, as its provider knows it.
    Model,
    "a model id of 1 to 2,048 characters with no control characters",
    |text| is_printable(text, 2048)
);

/// How much reasoning a model is asked to do.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Effort {
    Low,
    Medium,
    High,
    Xhigh,
    Max,
}

/// The agent that worked on an execution.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AnsweringAgent {
    pub harness: Harness,
    pub provider: Provider,
    pub model: Model,
    /// The URL at which the model was called. Absent if that was the provider's own address.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<String>,
    /// The connection that held the API key. Absent if it is named after the provider.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connection: Option<ConnectionKey>,
}

impl AnsweringAgent {
    /// Returns this agent with the model that its CLI reports, which resolves an alias and shows a
    /// substitution. A model that only lacks the configured prefix, such as `openai/`, is the same.
    pub fn with_reported_model(&self, reported: Option<&Model>) -> Self {
        let is_different = |reported: &&Model| {
            let prefix = self.model.as_str().strip_suffix(reported.as_str());
            !prefix.is_some_and(|prefix| prefix.ends_with(['/', '.']))
        };
        Self {
            model: reported.filter(is_different).unwrap_or(&self.model).clone(),
            ..self.clone()
        }
    }
}

impl Lane {
    /// Returns true if a token, such as that of a subscription, can take the place of an API key.
    pub(crate) fn accepts_any_login(&self) -> bool {
        self.harness == Harness::Claude && self.provider == Provider::Anthropic
    }

    /// Returns true if a user can sign in to the agent CLI for this provider, and so needs no API
    /// key.
    pub fn has_own_login(&self) -> bool {
        match self.harness {
            Harness::Pi => matches!(self.provider, Provider::Anthropic | Provider::Openai),
            Harness::Adapter(_) => false,
            _ => self.harness.default_provider() == Some(self.provider),
        }
    }
}

impl Harness {
    pub const BUILT_IN: [Self; 4] = [Self::Claude, Self::Codex, Self::Copilot, Self::Pi];

    /// Returns the providers that this harness supports, with its default first.
    pub fn providers(&self) -> &'static [Provider] {
        use Provider::*;
        match self {
            Self::Claude => &[Anthropic, Openrouter, Bedrock, Foundry, Gateway],
            Self::Codex => &[Openai, Openrouter, Bedrock, Foundry, Gateway],
            Self::Copilot => &[Github, Anthropic, Openai, Openrouter, Foundry, Gateway],
            Self::Pi => &[Anthropic, Openai, Openrouter, Bedrock, Foundry, Gateway],
            Self::Adapter(_) => &[
                None, Anthropic, Openai, Openrouter, Bedrock, Foundry, Gateway, Github,
            ],
        }
    }

    pub fn supports_mcp(&self) -> bool {
        matches!(self, Self::Claude | Self::Codex | Self::Copilot)
    }

    /// Returns the harness's default provider. Pi has none.
    pub fn default_provider(&self) -> Option<Provider> {
        (*self != Self::Pi).then(|| self.providers()[0])
    }
}

impl Provider {
    /// Returns the variables that an agent needs for this provider. The first is the API key.
    pub fn variables(self) -> &'static [&'static str] {
        match self {
            Self::Anthropic => &["ANTHROPIC_API_KEY"],
            Self::Openai => &["OPENAI_API_KEY"],
            Self::Openrouter => &["OPENROUTER_API_KEY"],
            Self::Bedrock => &["AWS_BEARER_TOKEN_BEDROCK", "AWS_REGION"],
            Self::Foundry => &["FOUNDRY_API_KEY", "FOUNDRY_BASE_URL"],
            Self::Gateway => &["GATEWAY_API_KEY", "GATEWAY_BASE_URL"],
            Self::Github => &["COPILOT_GITHUB_TOKEN"],
            Self::None => &[],
        }
    }

    /// Returns the variable that sets the provider's URL.
    pub fn base_url(self) -> Option<&'static str> {
        match self {
            Self::Anthropic => Some("ANTHROPIC_BASE_URL"),
            Self::Openai => Some("OPENAI_BASE_URL"),
            Self::Openrouter => Some("OPENROUTER_BASE_URL"),
            Self::Bedrock => Some("BEDROCK_BASE_URL"),
            Self::Foundry => Some("FOUNDRY_BASE_URL"),
            Self::Gateway => Some("GATEWAY_BASE_URL"),
            Self::Github => Some("COPILOT_API_URL"),
            Self::None => None,
        }
    }

    /// Returns the optional variables, which an agent is given if its key's connection has them.
    pub fn options(self) -> impl Iterator<Item = &'static str> {
        self.base_url()
            .into_iter()
            .chain((self == Self::Gateway).then_some(GATEWAY_API))
    }

    /// Returns the variables that show that credentials are present, if any one of them is set.
    pub fn credential_variables(self) -> &'static [&'static str] {
        if self == Self::Anthropic {
            &ANTHROPIC_LOGINS
        } else {
            self.variables()
        }
    }

    /// Returns the variables that may hold a key or a token.
    pub fn key_variables(self) -> &'static [&'static str] {
        match self {
            Self::Anthropic => &ANTHROPIC_LOGINS,
            _ => self.variables().get(..1).unwrap_or_default(),
        }
    }

    /// Returns true if the variable is one of this provider's credentials or options.
    pub fn reads(self, variable: &str) -> bool {
        self.credential_variables().contains(&variable)
            || self.options().any(|option| option == variable)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Anthropic => "anthropic",
            Self::Openai => "openai",
            Self::Openrouter => "openrouter",
            Self::Bedrock => "bedrock",
            Self::Foundry => "foundry",
            Self::Gateway => "gateway",
            Self::Github => "github",
            Self::None => "none",
        }
    }
}

impl Effort {
    pub fn name(self) -> &'static str {
        match self {
            Self::Low => "low",
            Self::Medium => "medium",
            Self::High => "high",
            Self::Xhigh => "xhigh",
            Self::Max => "max",
        }
    }
}

impl fmt::Display for Harness {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Claude => formatter.write_str("claude"),
            Self::Codex => formatter.write_str("codex"),
            Self::Copilot => formatter.write_str("copilot"),
            Self::Pi => formatter.write_str("pi"),
            Self::Adapter(name) => write!(formatter, "{ADAPTER_PREFIX}{name}"),
        }
    }
}

impl Serialize for Harness {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Harness {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        const CHOICES: &[&str] = &["claude", "codex", "copilot", "pi", "adapter:NAME"];
        let text = String::deserialize(deserializer)?;
        match text.strip_prefix(ADAPTER_PREFIX) {
            Some(name) => name.parse().map(Self::Adapter).map_err(de::Error::custom),
            None => Self::BUILT_IN
                .into_iter()
                .find(|harness| harness.to_string() == text)
                .ok_or_else(|| de::Error::unknown_variant(&text, CHOICES)),
        }
    }
}

impl JsonSchema for Harness {
    fn schema_name() -> Cow<'static, str> {
        "Harness".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "description": "The agent CLI that runs a node: `claude`, `codex`, `copilot`, `pi`, or \
                `adapter:NAME` for an adapter that the target declares.",
            "type": "string",
            "pattern": "^(claude|codex|copilot|pi|adapter:.+)$",
            "examples": Self::BUILT_IN,
        })
    }
}
