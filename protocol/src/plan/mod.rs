//! The runtime plan: who carries out each step and verifier of a graph. It holds no secrets.

mod agents;
mod connections;
mod lane;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::agents::{Agent, Choice, Effort, Model, SessionScope};
pub use self::connections::{ConnectionKey, Connections, Variable};
pub use self::lane::{GATEWAY_API, GATEWAY_APIS, Harness, Lane, Provider};
use crate::approval::Approval;
use crate::budget::Budget;
use crate::constraints::{Constraints, Pattern};
use crate::graph::{Count, Delivery, Executable, Graph, NonEmpty};
use crate::text::{Label, Name, checked_text};

checked_text!(Argument, "text with no NUL, 65,536 bytes at most", |text| {
    text.len() <= 65_536 && !text.contains('\0')
});

impl Argument {
    /// The command that runs this text as a script. See `script` for what the runner adds.
    pub fn in_bash(self) -> NonEmpty<Self> {
        let bash = crate::script::BASH.map(Self::known);
        [&bash[..], &[self]]
            .concat()
            .try_into()
            .expect("it has words")
    }
}

/// A binding for every step and verifier, by node name.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RuntimePlan {
    pub harness: Harness,
    pub provider: Provider,
    #[serde(default)]
    pub size: Size,
    pub nodes: BTreeMap<Name, Binding>,
    /// The verifiers that must have accepted the very tree that is delivered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub require_approval: Option<Approval>,
    /// Whether the run ends, with `no_progress`, once repairs stop answering rejections.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end_on_stall: Option<bool>,
    /// Ignored files that checks get although an agent made them, in `.gitignore` syntax.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keep_ignored: Option<Vec<Pattern>>,
    /// Files that are part of the change although Git ignores them, in `.gitignore` syntax.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deliver_ignored: Option<Vec<Pattern>>,
    #[serde(default, skip_serializing_if = "Budget::is_empty")]
    pub budget: Budget,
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
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fallbacks: Vec<Choice>,
    #[serde(default, skip_serializing_if = "Budget::is_empty")]
    pub budget: Budget,
    pub require_approval: Option<Approval>,
    pub end_on_stall: Option<bool>,
    pub keep_ignored: Option<Vec<Pattern>>,
    pub deliver_ignored: Option<Vec<Pattern>>,
    pub active_memory: Option<ActiveMemory>,
    pub global_agents: Option<GlobalAgents>,
}

/// Who carries out one node.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(
    tag = "kind",
    rename_all = "snake_case",
    rename_all_fields = "camelCase"
)]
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
        /// By default `copy`, or for a gate `clean` if the run has a `startup` hook.
        #[serde(skip_serializing_if = "Option::is_none")]
        workspace: Option<Workspace>,
        #[serde(default)]
        connections: Connections,
    },
    /// A verifier that rejects new findings of linters, and changes that break its limits.
    Constraints(Constraints),
    GitDelivery {
        #[serde(default)]
        connections: Connections,
        #[serde(default)]
        pull_request_feedback: PullRequestFeedback,
        /// The checks to wait for, beside those that the forge requires. An empty list says that none need report.
        #[serde(skip_serializing_if = "Option::is_none")]
        checks: Option<Vec<Label>>,
    },
    CommentDelivery {
        #[serde(default)]
        connections: Connections,
    },
}

/// Where a verifier works.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Workspace {
    /// The judged tree, and a copy of the ignored files. Its writes are thrown away.
    #[default]
    Copy,
    /// The judged tree alone, with a `startup` hook and a network of its own.
    Clean,
    /// The run's workspace. Its writes stay, so its verdict is not independent.
    Shared,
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

impl Binding {
    /// The plainest binding for a delivery worker.
    pub fn delivering(delivery: Delivery) -> Self {
        let connections = Connections::default();
        match delivery {
            Delivery::Comment => Self::CommentDelivery { connections },
            _ => Self::GitDelivery {
                connections,
                pull_request_feedback: Default::default(),
                checks: None,
            },
        }
    }

    pub fn agent(&self) -> Option<&Agent> {
        if let Self::Agent(agent) = self {
            Some(agent)
        } else {
            None
        }
    }

    pub fn agent_mut(&mut self) -> Option<&mut Agent> {
        if let Self::Agent(agent) = self {
            Some(agent)
        } else {
            None
        }
    }

    /// The one that it names.
    pub fn workspace(&self) -> Option<Workspace> {
        match self {
            Self::Agent(Agent { workspace, .. })
            | Self::Script { workspace, .. }
            | Self::Constraints(Constraints { workspace, .. }) => *workspace,
            Self::GitDelivery { .. } | Self::CommentDelivery { .. } => None,
        }
    }

    /// Whether the engine gives its answer, from how commands end.
    pub fn is_gate(&self) -> bool {
        matches!(self, Self::Script { gate: true, .. } | Self::Constraints(_))
    }

    /// All that it declares, for its fallbacks too. A delivery uses the source's credentials alone.
    pub fn fields(&self) -> impl Iterator<Item = (&ConnectionKey, &Variable)> {
        let (own, fallbacks) = match self {
            Self::Agent(Agent {
                connections,
                fallbacks,
                ..
            }) => (Some(connections), &fallbacks[..]),
            Self::Constraints(Constraints { connections, .. })
            | Self::Script { connections, .. } => (Some(connections), &[][..]),
            Self::GitDelivery { .. } | Self::CommentDelivery { .. } => (None, &[][..]),
        };
        own.into_iter()
            .chain(fallbacks.iter().map(|fallback| &fallback.connections))
            .flat_map(Connections::fields)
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
            workspace: None,
            connections: self.connections.unwrap_or_default(),
            fallbacks: self.fallbacks,
        };
        let nodes = graph
            .executables()
            .filter(|node| !node.worker.is_recheck())
            .map(|node| {
                let binding = node.worker.delivery().map(Binding::delivering);
                (
                    node.name.clone(),
                    binding.unwrap_or_else(|| Binding::Agent(agent.clone())),
                )
            });
        RuntimePlan {
            harness: self.harness,
            provider: self.provider,
            size: self.size,
            nodes: nodes.collect(),
            require_approval: self.require_approval,
            end_on_stall: self.end_on_stall,
            keep_ignored: self.keep_ignored,
            deliver_ignored: self.deliver_ignored,
            budget: self.budget,
            active_memory: self.active_memory,
            global_agents: self.global_agents,
        }
    }
}

impl RuntimePlan {
    /// Whether what the node writes stays in the run's workspace.
    pub fn is_writer(&self, node: &Executable) -> bool {
        !node.is_verifier()
            || self.nodes.get(&node.name).and_then(Binding::workspace) == Some(Workspace::Shared)
    }

    /// Whether the plan asks for the memory or postmortem agents, which we never start.
    pub fn asks_for_global_agents(&self) -> bool {
        let on = |switch: Option<bool>| switch.unwrap_or(true);
        let postmortem = self
            .global_agents
            .as_ref()
            .and_then(|agents| agents.postmortem.as_ref());
        self.active_memory
            .as_ref()
            .is_some_and(|memory| on(memory.repository) || on(memory.graph))
            || postmortem.is_some_and(|postmortem| on(postmortem.enabled))
    }
}

impl Workspace {
    pub fn name(self) -> &'static str {
        match self {
            Self::Copy => "copy",
            Self::Clean => "clean",
            Self::Shared => "shared",
        }
    }
}
