//! The runtime plan, which says what carries out each step and verifier of a graph. A plan holds no
//! secret values.

mod agents;
mod uniform;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::agents::{Agent, Choice, SessionScope};
pub use self::uniform::UniformPlan;
pub use crate::agent::{Effort, GATEWAY_API, GATEWAY_APIS, Harness, Lane, Model, Provider};
use crate::approval::Approval;
use crate::budget::Budget;
pub use crate::command::Argument;
use crate::constraints::{Constraints, Pattern};
use crate::delivery::DeliveryOptions;
use crate::graph::{Count, Delivery, Executable, NonEmpty};
use crate::head_branch::HeadBranch;
use crate::inbox::Approvers;
pub use crate::secrets::{ConnectionKey, Connections, ConnectionsError, Variable};
use crate::test_gate::TestGate;
use crate::text::{Label, Name};
pub use crate::workspace::Workspace;

/// The agent, script or delivery that carries out each step and verifier of a graph.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RuntimePlan {
    pub harness: Harness,
    pub provider: Provider,
    #[serde(default)]
    pub size: Size,
    /// A binding for every step and verifier, by node name.
    pub nodes: BTreeMap<Name, Binding>,
    /// The verifiers that must have accepted exactly the tree that is delivered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub require_approval: Option<Approval>,
    /// Whether the run fails with `no_progress` once its repairs stop addressing the rejections.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end_on_stall: Option<bool>,
    /// Ignored files that verifiers receive even though an agent created them, in `.gitignore`
    /// syntax.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keep_ignored: Option<Vec<Pattern>>,
    /// Files that are part of the change even though Git ignores them, in `.gitignore` syntax.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deliver_ignored: Option<Vec<Pattern>>,
    #[serde(default, skip_serializing_if = "Budget::is_empty")]
    pub budget: Budget,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub active_memory: Option<ActiveMemory>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub global_agents: Option<GlobalAgents>,
}

/// What carries out one node.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(
    tag = "kind",
    rename_all = "snake_case",
    rename_all_fields = "camelCase"
)]
#[serde(deny_unknown_fields)]
pub enum Binding {
    Agent(Agent),
    /// A program, run without a shell. It reads the node's input from stdin and prints its answer.
    Script {
        command: NonEmpty<Argument>,
        /// If true, the exit status alone is the answer. A verifier accepts with status 0, and
        /// otherwise rejects with the end of the program's output.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        gate: bool,
        /// The workspace of a verifier. The default is `copy`, or `clean` for a gate in a run that
        /// has a `startup` hook.
        #[serde(skip_serializing_if = "Option::is_none")]
        workspace: Option<Workspace>,
        #[serde(default)]
        connections: Connections,
    },
    /// A verifier that rejects new linter findings, changes to protected files, and changes that
    /// are too large.
    Constraints(Constraints),
    /// A verifier that runs the tests, and also judges the work by the tests of its base.
    Tests(TestGate),
    /// A verifier that waits for a person's verdict. Its worker is `builtin.request.ask@1`.
    Request(Approvers),
    /// Pushes the change. Depending on the node's worker, it also opens a pull request and merges
    /// it.
    GitDelivery {
        #[serde(default)]
        connections: Connections,
        #[serde(default)]
        pull_request_feedback: PullRequestFeedback,
        /// The CI checks to wait for, in addition to those that the forge requires. An empty list
        /// means that no check has to report.
        #[serde(skip_serializing_if = "Option::is_none")]
        checks: Option<Vec<Label>>,
        /// The branch to push to. The default is `zeroshot/{id}`.
        #[serde(skip_serializing_if = "Option::is_none")]
        head_branch: Option<HeadBranch>,
        /// Whether each commit has a `Signed-off-by` trailer that names its author.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        signoff: bool,
        /// Whether the pull request is opened as a draft.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        draft: bool,
        /// The labels to put on the pull request.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        labels: Vec<Label>,
        /// The forge's users to ask for a review of the pull request.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        reviewers: Vec<Label>,
    },
    /// Posts a comment on an issue or a pull request.
    CommentDelivery {
        #[serde(default)]
        connections: Connections,
    },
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

/// Whether review comments on the pull request are sent back for repair.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PullRequestFeedback {
    #[default]
    Consider,
    Ignore,
}

/// A setting that is accepted for compatibility with Zeroshot 10. It starts no agent.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ActiveMemory {
    pub repository: Option<bool>,
    pub graph: Option<bool>,
    pub budget_bytes: Option<Count>,
}

/// A setting that is accepted for compatibility with Zeroshot 10. It starts no agent.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GlobalAgents {
    pub postmortem: Option<Postmortem>,
}

/// A setting that is accepted for compatibility with Zeroshot 10. It starts no agent.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Postmortem {
    pub enabled: Option<bool>,
    pub source_node: Option<Name>,
    pub timeout_ms: Option<Count>,
}

impl Binding {
    /// Returns the default binding for a delivery worker.
    pub fn delivering(delivery: Delivery) -> Self {
        let connections = Connections::default();
        match delivery {
            Delivery::Comment => Self::CommentDelivery { connections },
            _ => Self::GitDelivery {
                connections,
                pull_request_feedback: Default::default(),
                checks: None,
                head_branch: None,
                signoff: false,
                draft: false,
                labels: Vec::new(),
                reviewers: Vec::new(),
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

    /// Returns the workspace that the binding names explicitly, if any.
    pub fn workspace(&self) -> Option<Workspace> {
        match self {
            Self::Agent(Agent { workspace, .. })
            | Self::Script { workspace, .. }
            | Self::Tests(TestGate { workspace, .. })
            | Self::Constraints(Constraints { workspace, .. }) => *workspace,
            Self::Request(_) | Self::GitDelivery { .. } | Self::CommentDelivery { .. } => None,
        }
    }

    /// Returns true if the engine derives the node's answer from the results of commands.
    pub fn is_gate(&self) -> bool {
        matches!(
            self,
            Self::Script { gate: true, .. } | Self::Constraints(_) | Self::Tests(_)
        )
    }

    /// Returns every secret variable that the binding and its fallbacks declare. A delivery has
    /// none, because it uses only the source's credentials.
    pub fn variables(&self) -> impl Iterator<Item = (&ConnectionKey, &Variable)> {
        let (own, fallbacks) = match self {
            Self::Agent(Agent {
                connections,
                fallbacks,
                ..
            }) => (Some(connections), &fallbacks[..]),
            Self::Constraints(Constraints { connections, .. })
            | Self::Tests(TestGate { connections, .. })
            | Self::Script { connections, .. } => (Some(connections), &[][..]),
            Self::Request(_) | Self::GitDelivery { .. } | Self::CommentDelivery { .. } => {
                (None, &[][..])
            }
        };
        own.into_iter()
            .chain(fallbacks.iter().map(|fallback| &fallback.connections))
            .flat_map(Connections::variables)
    }
}

impl RuntimePlan {
    /// Returns true if the node's writes stay in the run's workspace.
    pub fn is_writer(&self, node: &Executable) -> bool {
        !node.is_verifier()
            || self.nodes.get(&node.name).and_then(Binding::workspace) == Some(Workspace::Shared)
    }

    pub fn has_test_gate(&self) -> bool {
        let mut bindings = self.nodes.values();
        bindings.any(|binding| matches!(binding, Binding::Tests(_)))
    }

    /// Returns the options of the plan's Git delivery, or `None` if it delivers no files.
    pub fn delivery_options(&self) -> Option<DeliveryOptions> {
        self.nodes.values().find_map(|binding| match binding {
            Binding::GitDelivery {
                head_branch,
                signoff,
                ..
            } => Some(DeliveryOptions {
                head_branch: head_branch.clone(),
                signoff: *signoff,
            }),
            _ => None,
        })
    }

    /// Returns true if the plan turns on the memory or postmortem agents, which are never started.
    pub fn asks_for_global_agents(&self) -> bool {
        let is_on = |switch: Option<bool>| switch.unwrap_or(true);
        let postmortem = self
            .global_agents
            .as_ref()
            .and_then(|agents| agents.postmortem.as_ref());
        self.active_memory
            .as_ref()
            .is_some_and(|memory| is_on(memory.repository) || is_on(memory.graph))
            || postmortem.is_some_and(|postmortem| is_on(postmortem.enabled))
    }
}
