//! The runtime plan: who carries out each step and verifier of a graph. It holds no secrets.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::graph::{Count, Delivery, Graph, NonEmpty};
use crate::text::{Name, checked_text, is_name, is_printable};

checked_text!(Model, "a model id of 1 to 2,048 characters with no control characters", |text| {
    is_printable(text, 2048)
});

checked_text!(ConnectionKey, "a connection key of 1 to 128 bytes, no control characters", |text| {
    text.len() <= 128 && is_printable(text, 128)
});

checked_text!(Variable, "a variable name: letters, digits and `_`, 128 bytes at most", |text| {
    text.len() <= 128 && is_name(text) && !text.contains(['.', '-'])
});

checked_text!(Argument, "text with no NUL, 65,536 bytes at most", |text| {
    text.len() <= 65_536 && !text.contains('\0')
});

const ANTHROPIC_LOGINS: [&str; 3] =
    ["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"];

/// A binding for every step and verifier, by node name.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RuntimePlan {
    pub harness: Harness,
    pub provider: Provider,
    #[serde(default)]
    pub size: Size,
    pub nodes: BTreeMap<Name, Binding>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub active_memory: Option<ActiveMemory>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub global_agents: Option<GlobalAgents>,
}

/// One agent for every node of a graph.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct UniformPlan {
    pub harness: Harness,
    pub provider: Provider,
    pub model: Model,
    #[serde(default)]
    pub size: Size,
    pub effort: Option<Effort>,
    pub session_scope: Option<SessionScope>,
    pub connections: Option<Connections>,
    pub active_memory: Option<ActiveMemory>,
    pub global_agents: Option<GlobalAgents>,
}

/// Who carries out one node.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case", rename_all_fields = "camelCase")]
#[serde(deny_unknown_fields)]
pub enum Binding {
    Agent(Agent),
    /// A program, run without a shell. It reads the input on stdin and prints its answer.
    Script {
        command: NonEmpty<Argument>,
        /// It answers by its exit status alone. A verifier accepts with 0, and otherwise rejects with the
        /// end of its output.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        gate: bool,
        #[serde(default)]
        connections: Connections,
    },
    GitDelivery {
        #[serde(default)]
        connections: Connections,
        #[serde(default)]
        pull_request_feedback: PullRequestFeedback,
    },
    CommentDelivery {
        #[serde(default)]
        connections: Connections,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Agent {
    pub model: Model,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effort: Option<Effort>,
    #[serde(default)]
    pub session_scope: SessionScope,
    /// Replaces the plan's harness and provider for this node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lane: Option<Lane>,
    #[serde(default)]
    pub connections: Connections,
}

/// An agent CLI and the provider of its model.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Lane {
    pub harness: Harness,
    pub provider: Provider,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Harness {
    Claude,
    Codex,
    Copilot,
    Pi,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Provider {
    Anthropic,
    Openai,
    Openrouter,
    Bedrock,
    Gateway,
    Github,
}

/// The processor and memory limits of each of a run's containers.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Size {
    #[serde(alias = "tiny")]
    Small,
    #[default]
    #[serde(alias = "standard")]
    Medium,
    Large,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Effort {
    Low,
    Medium,
    High,
    Xhigh,
    Max,
}

/// How long an agent's conversation lasts: one execution, or all visits to its node.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SessionScope {
    #[default]
    Execution,
    NodeInstance,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PullRequestFeedback {
    #[default]
    Consider,
    Ignore,
}

/// Read for compatibility. It starts no agent.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ActiveMemory {
    pub repository: Option<bool>,
    pub graph: Option<bool>,
    pub budget_bytes: Option<Count>,
}

/// Read for compatibility. It starts no agent.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GlobalAgents {
    pub postmortem: Option<Postmortem>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Postmortem {
    pub enabled: Option<bool>,
    pub source_node: Option<Name>,
    pub timeout_ms: Option<Count>,
}

/// The environment variables that a node or hook is given, by connection key.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "BTreeMap<ConnectionKey, NonEmpty<Variable>>")]
pub struct Connections(BTreeMap<ConnectionKey, NonEmpty<Variable>>);

impl TryFrom<BTreeMap<ConnectionKey, NonEmpty<Variable>>> for Connections {
    type Error = String;

    fn try_from(declared: BTreeMap<ConnectionKey, NonEmpty<Variable>>) -> Result<Self, String> {
        let mut seen = BTreeSet::new();
        if let Some(name) = declared.values().flat_map(|names| &**names).find(|n| !seen.insert(*n))
        {
            return Err(format!("the variable {name} is declared twice"));
        }
        match seen.len() {
            0..=64 => Ok(Self(declared)),
            count => Err(format!("{count} variables are declared, and the limit is 64")),
        }
    }
}

impl Connections {
    pub fn fields(&self) -> impl Iterator<Item = (&ConnectionKey, &Variable)> {
        self.0.iter().flat_map(|(key, names)| names.iter().map(move |name| (key, name)))
    }

    /// Adds what `lane` needs and is not declared yet, under the provider's usual key.
    fn complete_for(&mut self, lane: Lane) {
        if lane.provider != Provider::Anthropic || self.key_of(&ANTHROPIC_LOGINS).is_none() {
            let key = ConnectionKey::known(lane.provider.name());
            lane.variables().iter().for_each(|name| self.declare(&key, name));
        }
    }

    fn declare(&mut self, key: &ConnectionKey, name: &'static str) {
        let earlier = self.0.get(key).into_iter().flat_map(|names| names.iter().cloned());
        let names: Vec<_> = earlier.chain([Variable::known(name)]).collect();
        if let (None, Ok(names)) = (self.key_of(&[name]), names.try_into()) {
            self.0.insert(key.clone(), names);
        }
    }

    /// The connection that gives one of these variables.
    fn key_of(&self, names: &[&str]) -> Option<ConnectionKey> {
        self.fields().find(|(_, name)| names.contains(&name.as_str())).map(|(key, _)| key.clone())
    }
}

impl Binding {
    /// The plainest binding for a delivery worker.
    pub fn delivering(delivery: Delivery) -> Self {
        let connections = Connections::default();
        match delivery {
            Delivery::Comment => Self::CommentDelivery { connections },
            _ => Self::GitDelivery { connections, pull_request_feedback: Default::default() },
        }
    }

    pub fn agent_mut(&mut self) -> Option<&mut Agent> {
        if let Self::Agent(agent) = self { Some(agent) } else { None }
    }

    pub fn connections(&self) -> &Connections {
        match self {
            Self::Agent(Agent { connections, .. })
            | Self::Script { connections, .. }
            | Self::GitDelivery { connections, .. }
            | Self::CommentDelivery { connections } => connections,
        }
    }
}

impl UniformPlan {
    /// The exact plan that gives every agent node of `graph` this one agent.
    pub fn bind(self, graph: &Graph) -> RuntimePlan {
        let agent = Agent {
            model: self.model,
            effort: self.effort,
            session_scope: self.session_scope.unwrap_or_default(),
            lane: None,
            connections: self.connections.unwrap_or_default(),
        };
        let nodes = graph.executables().map(|node| {
            let binding = node.worker.delivery().map(Binding::delivering);
            (node.name.clone(), binding.unwrap_or_else(|| Binding::Agent(agent.clone())))
        });
        RuntimePlan {
            harness: self.harness,
            provider: self.provider,
            size: self.size,
            nodes: nodes.collect(),
            active_memory: self.active_memory,
            global_agents: self.global_agents,
        }
    }
}

impl RuntimePlan {
    pub fn lane(&self) -> Lane {
        Lane { harness: self.harness, provider: self.provider }
    }

    pub fn lane_of(&self, agent: &Agent) -> Lane {
        agent.lane.unwrap_or(self.lane())
    }

    /// Gives each agent the connection that its provider needs, unless it declares that itself.
    pub fn complete_connections(&mut self) {
        self.agents().for_each(|(lane, connections)| connections.complete_for(lane));
    }

    /// Declares the provider's base URL wherever the connection that holds an agent's key `has`
    /// one too. A key that is meant for a proxy must not go to the provider's own address.
    pub fn declare_base_urls(&mut self, has: impl Fn(&ConnectionKey, &str) -> bool) {
        for (lane, connections) in self.agents() {
            let (logins, url) = match lane.provider {
                Provider::Anthropic => (&ANTHROPIC_LOGINS[..], "ANTHROPIC_BASE_URL"),
                Provider::Openai => (lane.variables(), "OPENAI_BASE_URL"),
                _ => continue,
            };
            if let Some(key) = connections.key_of(logins).filter(|key| has(key, url)) {
                connections.declare(&key, url);
            }
        }
    }

    fn agents(&mut self) -> impl Iterator<Item = (Lane, &mut Connections)> {
        let usual = self.lane();
        let agents = self.nodes.values_mut().filter_map(Binding::agent_mut);
        agents.map(move |agent| (agent.lane.unwrap_or(usual), &mut agent.connections))
    }

    /// Whether the plan asks for the memory or postmortem agents, which we never start.
    pub fn asks_for_global_agents(&self) -> bool {
        let on = |switch: Option<bool>| switch.unwrap_or(true);
        let postmortem = self.global_agents.as_ref().and_then(|agents| agents.postmortem.as_ref());
        self.active_memory.as_ref().is_some_and(|memory| on(memory.repository) || on(memory.graph))
            || postmortem.is_some_and(|postmortem| on(postmortem.enabled))
    }
}

impl Lane {
    /// Whether the harness can speak to the provider at all.
    pub fn is_possible(self) -> bool {
        use Provider::*;
        match self.harness {
            Harness::Claude => !matches!(self.provider, Openai | Github),
            Harness::Codex => !matches!(self.provider, Anthropic | Github),
            Harness::Copilot => self.provider == Github,
            Harness::Pi => self.provider != Github,
        }
    }

    /// The variables from which an agent on this lane takes its credentials.
    pub fn variables(self) -> &'static [&'static str] {
        match self.provider {
            Provider::Anthropic => &["ANTHROPIC_API_KEY"],
            Provider::Openai => &["OPENAI_API_KEY"],
            Provider::Openrouter => &["OPENROUTER_API_KEY"],
            Provider::Bedrock => &["AWS_BEARER_TOKEN_BEDROCK", "AWS_REGION"],
            Provider::Gateway => &["GATEWAY_API_KEY", "GATEWAY_BASE_URL"],
            Provider::Github => &["COPILOT_GITHUB_TOKEN"],
        }
    }
}

impl fmt::Display for Lane {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.harness.name(), self.provider.name())
    }
}

impl Harness {
    pub fn name(self) -> &'static str {
        match self {
            Self::Claude => "claude",
            Self::Codex => "codex",
            Self::Copilot => "copilot",
            Self::Pi => "pi",
        }
    }
}

impl Provider {
    pub fn name(self) -> &'static str {
        match self {
            Self::Anthropic => "anthropic",
            Self::Openai => "openai",
            Self::Openrouter => "openrouter",
            Self::Bedrock => "bedrock",
            Self::Gateway => "gateway",
            Self::Github => "github",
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
