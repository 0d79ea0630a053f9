//! Records which agent, script or built-in worker runs each node of a short file, and builds the
//! runtime plan from that.

use std::collections::BTreeMap;

use zeroshot_protocol::approval::Approval;
use zeroshot_protocol::budget::Budget;
use zeroshot_protocol::constraints::Pattern;
use zeroshot_protocol::mcp::McpServers;
use zeroshot_protocol::plan::{
    Agent, Binding, Choice, Connections, Effort, Harness, Lane, Model, Provider, RuntimePlan,
    SessionScope, Size, UniformPlan, Workspace,
};
use zeroshot_protocol::text::Name;

use super::syntax::Fallback;
use crate::document::{DocumentError, Pointer};

const NO_AGENT: &str = "this step has no agent; set `agent` and `model` here or at the top of the \
    file, or pass `--uniform-runtime-config`";
const NO_MODEL: &str = "this step has no model; set `model` beside its `agent`";
const NO_PROVIDER: &str = "`pi` has no default provider; set `provider`";

/// The lane of a plan that has no agents. It is never used, but a plan must have one.
const UNUSED_LANE: Lane = Lane {
    harness: Harness::Claude,
    provider: Provider::Anthropic,
};

/// Everything in a short file that belongs to the plan rather than to the graph.
pub struct BindingTable {
    /// The agent settings at the top of the file.
    pub(super) default_agent: AgentSettings,
    pub(super) nodes: Vec<BoundNode>,
    pub(super) size: Option<Size>,
    pub(super) require_approval: Option<Approval>,
    pub(super) end_on_stall: Option<bool>,
    pub(super) keep_ignored: Option<Vec<Pattern>>,
    pub(super) deliver_ignored: Option<Vec<Pattern>>,
    pub(super) budget: Budget,
}

pub struct BoundNode {
    pub name: Name,
    /// Where the node's step is written.
    pub pointer: Pointer,
    pub binding: NodeBinding,
}

pub enum NodeBinding {
    /// An agent, whose missing settings come from the defaults.
    Agent(AgentSettings),
    /// A binding that is already complete, such as a script or a delivery.
    Fixed(Binding),
}

/// The settings of an agent, any of which may be left out.
#[derive(Clone, Default)]
pub struct AgentSettings {
    pub harness: Option<Harness>,
    pub provider: Option<Provider>,
    pub model: Option<Model>,
    pub effort: Option<Effort>,
    pub session_scope: Option<SessionScope>,
    pub workspace: Option<Workspace>,
    pub connections: Option<Connections>,
    /// Connections that the agent gets beside its own or the default ones.
    pub added_connections: Connections,
    pub mcp: McpServers,
    pub fallbacks: Option<Vec<Fallback>>,
}

impl BindingTable {
    /// Returns whether the file names an agent and a model for every node that needs them.
    pub fn is_complete(&self) -> bool {
        self.to_plan(None).is_ok()
    }

    /// Builds the plan. A `uniform` plan replaces the agent settings at the top of the file.
    pub fn to_plan(
        &self,
        uniform: Option<&UniformPlan>,
    ) -> Result<RuntimePlan, Vec<DocumentError>> {
        let defaults = uniform.map_or_else(|| self.default_agent.clone(), AgentSettings::from);
        let mut nodes = BTreeMap::new();
        let mut errors = Vec::new();
        for node in &self.nodes {
            match node.binding.resolve(&defaults) {
                Ok(binding) => {
                    nodes.insert(node.name.clone(), binding);
                }
                Err(message) => errors.push(DocumentError::new(
                    &node.pointer,
                    "binding-missing",
                    message,
                )),
            }
        }
        if !errors.is_empty() {
            return Err(errors);
        }

        // The plan has one lane, and an agent states its own only if that differs.
        let first_agent = nodes.values().find_map(Binding::agent);
        let first_lane = first_agent.and_then(|agent| agent.lane.clone());
        let lane = defaults.lane().or(first_lane).unwrap_or(UNUSED_LANE);
        for agent in nodes.values_mut().filter_map(Binding::agent_mut) {
            agent.lane.take_if(|own| *own == lane);
        }

        let mut plan = RuntimePlan {
            harness: lane.harness,
            provider: lane.provider,
            size: self
                .size
                .or(uniform.map(|plan| plan.size))
                .unwrap_or_default(),
            nodes,
            require_approval: uniform.and_then(|plan| plan.require_approval.clone()),
            end_on_stall: uniform.and_then(|plan| plan.end_on_stall),
            keep_ignored: uniform.and_then(|plan| plan.keep_ignored.clone()),
            deliver_ignored: uniform.and_then(|plan| plan.deliver_ignored.clone()),
            budget: uniform.map(|plan| plan.budget.clone()).unwrap_or_default(),
            active_memory: uniform.and_then(|plan| plan.active_memory.clone()),
            global_agents: uniform.and_then(|plan| plan.global_agents.clone()),
        };
        self.fill_in_settings(&mut plan);
        Ok(plan)
    }

    /// Adds to an exact plan the settings and bindings that it leaves out and the file has.
    pub fn fill_in(&self, plan: &mut RuntimePlan) {
        self.fill_in_settings(plan);
        for node in &self.nodes {
            if let Ok(binding) = node.binding.resolve(&self.default_agent) {
                plan.nodes.entry(node.name.clone()).or_insert(binding);
            }
            if let NodeBinding::Agent(settings) = &node.binding
                && let Some(Binding::Agent(agent)) = plan.nodes.get_mut(&node.name)
            {
                agent.workspace = agent.workspace.or(settings.workspace);
                if agent.mcp.is_empty() {
                    agent.mcp.clone_from(&settings.mcp);
                }
            }
        }
    }

    /// Takes each top-level setting that the plan leaves out from the file.
    fn fill_in_settings(&self, plan: &mut RuntimePlan) {
        plan.require_approval = plan
            .require_approval
            .take()
            .or(self.require_approval.clone());
        plan.end_on_stall = plan.end_on_stall.or(self.end_on_stall);
        plan.keep_ignored = plan.keep_ignored.take().or(self.keep_ignored.clone());
        plan.deliver_ignored = plan.deliver_ignored.take().or(self.deliver_ignored.clone());
        plan.budget = plan.budget.clone().or(&self.budget);
    }
}

impl NodeBinding {
    fn resolve(&self, defaults: &AgentSettings) -> Result<Binding, &'static str> {
        match self {
            Self::Agent(settings) => settings.resolve(defaults).map(Binding::Agent),
            Self::Fixed(binding) => Ok(binding.clone()),
        }
    }
}

impl AgentSettings {
    /// Combines these settings with the `defaults`, or returns a message that says what is missing.
    fn resolve(&self, defaults: &Self) -> Result<Agent, &'static str> {
        // A different harness has different models, so it inherits none of the defaults.
        let has_other_harness = self.harness.is_some()
            && defaults.harness.is_some()
            && self.harness != defaults.harness;
        let defaults = if has_other_harness {
            &Self::default()
        } else {
            defaults
        };
        let harness = self
            .harness
            .clone()
            .or(defaults.harness.clone())
            .ok_or(NO_AGENT)?;
        let provider = self
            .provider
            .or(defaults.provider)
            .or(harness.default_provider())
            .ok_or(NO_PROVIDER)?;
        let lane = Lane { harness, provider };
        let model = self
            .model
            .clone()
            .or(defaults.model.clone())
            .ok_or(NO_MODEL)?;

        let mut fallbacks = Vec::new();
        let listed_fallbacks = self.fallbacks.as_ref().or(defaults.fallbacks.as_ref());
        for fallback in listed_fallbacks.into_iter().flatten() {
            fallbacks.push(fallback.clone().resolve(&lane).ok_or(NO_PROVIDER)?);
        }
        // A different provider needs different secrets.
        let has_same_provider = self.provider.is_none() || self.provider == defaults.provider;
        let default_connections = defaults.connections.clone().filter(|_| has_same_provider);
        let connections = self.connections.clone().or(default_connections);
        let mut connections = connections.unwrap_or_default();
        connections.merge(&self.added_connections);
        Ok(Agent {
            model,
            effort: self.effort.or(defaults.effort),
            session_scope: self
                .session_scope
                .or(defaults.session_scope)
                .unwrap_or_default(),
            fallbacks,
            lane: Some(lane),
            workspace: self.workspace,
            connections,
            mcp: self.mcp.clone(),
        })
    }

    fn lane(&self) -> Option<Lane> {
        let harness = self.harness.clone()?;
        let provider = self.provider.or(harness.default_provider())?;
        Some(Lane { harness, provider })
    }
}

impl Fallback {
    /// Completes a fallback from the lane of the node's own agent. Returns `None` if that leaves it
    /// without a provider.
    fn resolve(self, own_lane: &Lane) -> Option<Choice> {
        let default_provider = match &self.agent {
            Some(harness) => harness.default_provider(),
            None => Some(own_lane.provider),
        };
        Some(Choice {
            harness: self.agent.unwrap_or(own_lane.harness.clone()),
            provider: self.provider.or(default_provider)?,
            model: self.model,
            effort: self.effort,
            connections: self.connections,
        })
    }
}

impl From<Choice> for Fallback {
    fn from(choice: Choice) -> Self {
        Self {
            agent: Some(choice.harness),
            provider: Some(choice.provider),
            model: choice.model,
            effort: choice.effort,
            connections: choice.connections,
        }
    }
}

impl From<&UniformPlan> for AgentSettings {
    fn from(plan: &UniformPlan) -> Self {
        Self {
            harness: Some(plan.harness.clone()),
            provider: Some(plan.provider),
            model: Some(plan.model.clone()),
            effort: plan.effort,
            session_scope: plan.session_scope,
            connections: plan.connections.clone(),
            fallbacks: Some(plan.fallbacks.iter().cloned().map(Fallback::from).collect()),
            ..Self::default()
        }
    }
}
