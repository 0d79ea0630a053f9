//! The short form of a runtime plan, which gives every node the same agent.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ActiveMemory, Agent, Binding, Choice, GlobalAgents, RuntimePlan, SessionScope, Size};
use crate::agent::{Effort, Harness, Model, Provider};
use crate::approval::Approval;
use crate::budget::Budget;
use crate::constraints::Pattern;
use crate::graph::Graph;
use crate::secrets::Connections;

/// A plan that uses one agent for every node of a graph.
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

impl UniformPlan {
    /// Expands this into a full plan, with a binding for each node of `graph`.
    pub fn bind(self, graph: &Graph) -> RuntimePlan {
        let agent = Agent {
            mcp: Default::default(),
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
                let binding = match node.worker.delivery() {
                    Some(delivery) => Binding::delivering(delivery),
                    None if node.worker.is_request() => Binding::Request(Default::default()),
                    None => Binding::Agent(agent.clone()),
                };
                (node.name.clone(), binding)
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
