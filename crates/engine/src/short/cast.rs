//! Who carries out each node of a short file.

use std::collections::BTreeMap;

use zeroshot_protocol::approval::Approval;
use zeroshot_protocol::budget::Budget;
use zeroshot_protocol::constraints::Pattern;
use zeroshot_protocol::plan::{
    Agent, Binding, Choice, Connections, Effort, Harness, Lane, Model, Provider, RuntimePlan,
    SessionScope, Size, UniformPlan, Workspace,
};
use zeroshot_protocol::text::Name;

use super::flaw;
use super::syntax::Fallback;
use crate::document::{Flaw, Pointer};

const NO_PROVIDER: &str = "`pi` has no usual provider; set `provider`";

pub struct Cast {
    pub usual: Choices,
    pub size: Option<Size>,
    pub parts: Vec<(Name, Pointer, Part)>,
    pub require_approval: Option<Approval>,
    pub end_on_stall: Option<bool>,
    pub keep_ignored: Option<Vec<Pattern>>,
    pub deliver_ignored: Option<Vec<Pattern>>,
    pub budget: Budget,
}

pub enum Part {
    Agent(Choices),
    Fixed(Binding),
}

#[derive(Clone, Default)]
pub struct Choices {
    pub harness: Option<Harness>,
    pub provider: Option<Provider>,
    pub model: Option<Model>,
    pub effort: Option<Effort>,
    pub session_scope: Option<SessionScope>,
    pub workspace: Option<Workspace>,
    pub connections: Option<Connections>,
    pub fallbacks: Option<Vec<Fallback>>,
}

impl Cast {
    /// Whether the file names an agent and a model for every node that needs them.
    pub fn is_whole(&self) -> bool {
        self.plan(None).is_ok()
    }

    /// A `uniform` plan takes the place of the agent at the file's top.
    pub fn plan(&self, uniform: Option<UniformPlan>) -> Result<RuntimePlan, Vec<Flaw>> {
        let usual = uniform
            .clone()
            .map_or_else(|| self.usual.clone(), Choices::from);
        let (mut nodes, mut flaws) = (BTreeMap::new(), Vec::new());
        for (name, at, part) in &self.parts {
            match part {
                Part::Fixed(binding) => drop(nodes.insert(name.clone(), binding.clone())),
                Part::Agent(own) => match own.or(&usual) {
                    Ok(agent) => drop(nodes.insert(name.clone(), Binding::Agent(agent))),
                    Err(advice) => flaws.push(flaw(at, "binding-missing", advice)),
                },
            }
        }
        if !flaws.is_empty() {
            return Err(flaws);
        }
        let mut agents: Vec<_> = nodes.values_mut().filter_map(Binding::agent_mut).collect();
        let scripts_only = Lane {
            harness: Harness::Claude,
            provider: Provider::Anthropic,
        };
        let first = agents.first().and_then(|agent| agent.lane.clone());
        let lane = usual.lane().or(first).unwrap_or(scripts_only);
        agents
            .iter_mut()
            .for_each(|agent| _ = agent.lane.take_if(|own| *own == lane));
        let Lane { harness, provider } = lane;
        let size = self
            .size
            .or(uniform.as_ref().map(|uniform| uniform.size))
            .unwrap_or_default();
        let uniform = uniform.as_ref();
        let mut plan = RuntimePlan {
            harness,
            provider,
            size,
            nodes,
            require_approval: uniform.and_then(|plan| plan.require_approval.clone()),
            end_on_stall: uniform.and_then(|plan| plan.end_on_stall),
            keep_ignored: uniform.and_then(|plan| plan.keep_ignored.clone()),
            deliver_ignored: uniform.and_then(|plan| plan.deliver_ignored.clone()),
            budget: uniform.map(|plan| plan.budget.clone()).unwrap_or_default(),
            active_memory: uniform.and_then(|plan| plan.active_memory.clone()),
            global_agents: uniform.and_then(|plan| plan.global_agents.clone()),
        };
        self.complete_settings(&mut plan);
        Ok(plan)
    }

    /// Takes each top-level setting that the plan leaves out from the file.
    fn complete_settings(&self, plan: &mut RuntimePlan) {
        plan.require_approval = plan
            .require_approval
            .take()
            .or(self.require_approval.clone());
        plan.end_on_stall = plan.end_on_stall.or(self.end_on_stall);
        plan.keep_ignored = plan.keep_ignored.take().or(self.keep_ignored.clone());
        plan.deliver_ignored = plan.deliver_ignored.take().or(self.deliver_ignored.clone());
        plan.budget = plan.budget.clone().or(&self.budget);
    }

    /// Adds to an exact plan all that it leaves out and the file says.
    pub fn complete(&self, plan: &mut RuntimePlan) {
        self.complete_settings(plan);
        for (name, _, part) in &self.parts {
            let binding = match part {
                Part::Fixed(binding) => Some(binding.clone()),
                Part::Agent(own) => own.or(&self.usual).ok().map(Binding::Agent),
            };
            if let Some(binding) = binding {
                plan.nodes.entry(name.clone()).or_insert(binding);
            }
            if let (Part::Agent(own), Some(Binding::Agent(agent))) =
                (part, plan.nodes.get_mut(name))
            {
                agent.workspace = agent.workspace.or(own.workspace);
            }
        }
    }
}

impl Choices {
    fn or(&self, usual: &Self) -> Result<Agent, &'static str> {
        // Another agent has other models, and another provider other secrets.
        let is_other =
            self.harness.is_some() && usual.harness.is_some() && self.harness != usual.harness;
        let usual = if is_other { &Self::default() } else { usual };
        let lane = Self {
            harness: self.harness.clone().or(usual.harness.clone()),
            provider: self.provider.or(usual.provider),
            ..Self::default()
        };
        if lane.harness.is_none() {
            return Err(
                "it has no agent; set `agent` and `model` here or at the file's top, or pass `--uniform-runtime-config`",
            );
        }
        let lane = lane.lane().ok_or(NO_PROVIDER)?;
        let fallbacks = self
            .fallbacks
            .as_ref()
            .or(usual.fallbacks.as_ref())
            .into_iter()
            .flatten();
        let fallbacks = fallbacks.map(|fallback| fallback.clone().after(&lane).ok_or(NO_PROVIDER));
        let usual_connections = usual
            .connections
            .clone()
            .filter(|_| self.provider.is_none_or(|own| Some(own) == usual.provider));
        Ok(Agent {
            model: self
                .model
                .clone()
                .or(usual.model.clone())
                .ok_or("it has no model; set `model` beside its `agent`")?,
            effort: self.effort.or(usual.effort),
            session_scope: self
                .session_scope
                .or(usual.session_scope)
                .unwrap_or_default(),
            fallbacks: fallbacks.collect::<Result<_, _>>()?,
            lane: Some(lane),
            workspace: self.workspace,
            connections: self
                .connections
                .clone()
                .or(usual_connections)
                .unwrap_or_default(),
        })
    }

    fn lane(&self) -> Option<Lane> {
        let harness = self.harness.clone()?;
        Some(Lane {
            provider: self.provider.or(harness.usual_provider())?,
            harness,
        })
    }
}

impl Fallback {
    fn after(self, own: &Lane) -> Option<Choice> {
        let usual = self
            .agent
            .as_ref()
            .map_or(Some(own.provider), Harness::usual_provider);
        Some(Choice {
            harness: self.agent.unwrap_or(own.harness.clone()),
            provider: self.provider.or(usual)?,
            model: self.model,
            effort: self.effort,
            connections: self.connections,
        })
    }
}

impl From<Choice> for Fallback {
    fn from(
        Choice {
            harness,
            provider,
            model,
            effort,
            connections,
        }: Choice,
    ) -> Self {
        Self {
            agent: Some(harness),
            provider: Some(provider),
            model,
            effort,
            connections,
        }
    }
}

impl From<UniformPlan> for Choices {
    fn from(plan: UniformPlan) -> Self {
        Self {
            harness: Some(plan.harness),
            provider: Some(plan.provider),
            model: Some(plan.model),
            effort: plan.effort,
            session_scope: plan.session_scope,
            workspace: None,
            connections: plan.connections,
            fallbacks: Some(plan.fallbacks.into_iter().map(Fallback::from).collect()),
        }
    }
}
