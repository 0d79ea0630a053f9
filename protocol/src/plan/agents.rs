//! The agents of a plan: who is asked first, who next, and the secrets that each needs for that.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Binding, ConnectionKey, Connections, Harness, Lane, Provider, RuntimePlan, Variable, Workspace,
};
use crate::text::{checked_text, is_printable};

checked_text!(
    Model,
    "a model id of 1 to 2,048 characters with no control characters",
    |text| { is_printable(text, 2048) }
);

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
    /// For a verifier; by default `copy`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workspace: Option<Workspace>,
    #[serde(default)]
    pub connections: Connections,
    /// Asked in this order, when the one before is down or out of quota.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fallbacks: Vec<Choice>,
}

/// A lane and a model that can carry out a node.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Choice {
    pub harness: Harness,
    pub provider: Provider,
    pub model: Model,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effort: Option<Effort>,
    /// Its provider's variables, if they are not under the provider's name.
    #[serde(default)]
    pub connections: Connections,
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

impl RuntimePlan {
    pub fn lane(&self) -> Lane {
        Lane {
            harness: self.harness.clone(),
            provider: self.provider,
        }
    }

    pub fn lane_of(&self, agent: &Agent) -> Lane {
        agent.lane.clone().unwrap_or_else(|| self.lane())
    }

    /// The agent's own, and then its fallbacks. Each has the node's secrets, but for the first one's key.
    pub fn choices(&self, agent: &Agent) -> Vec<Choice> {
        let Lane { harness, provider } = self.lane_of(agent);
        let fallbacks = agent.fallbacks.iter().cloned().map(|mut fallback| {
            // An address that the node has for its own use must not get the fallback's key.
            let providers = [provider, fallback.provider];
            let is_shared = |name: &Variable| {
                providers
                    .iter()
                    .all(|provider| !provider.reads(name.as_str()))
            };
            let shared = agent
                .connections
                .fields()
                .filter(|(_, name)| is_shared(name));
            shared.for_each(|(key, name)| fallback.connections.declare(key, name.clone()));
            fallback
        });
        let (model, connections) = (agent.model.clone(), agent.connections.clone());
        let own = Choice {
            harness,
            provider,
            model,
            effort: agent.effort,
            connections,
        };
        std::iter::once(own).chain(fallbacks).collect()
    }

    /// The connections of second accounts: those in which a fallback has the variables of an agent before it.
    pub fn spare_connections(&self) -> BTreeSet<ConnectionKey> {
        let mut spare = BTreeSet::new();
        for agent in self.nodes.values().filter_map(Binding::agent) {
            let (choices, mut first) = (self.choices(agent), BTreeMap::new());
            let fields = choices
                .iter()
                .flat_map(|choice| choice.connections.fields());
            spare.extend(
                fields
                    .filter(|(key, name)| first.entry(*name).or_insert(*key) != key)
                    .map(|(key, _)| key.clone()),
            );
        }
        spare
    }

    /// Gives each agent the connection that its provider needs, unless it declares that itself.
    pub fn complete_connections(&mut self) {
        self.edit_connections(|lane, declared| declared.complete_for(&lane.harness, lane.provider));
    }

    /// The same for a local run, where an agent CLI may be signed in. It is given only what its
    /// provider's connection `has`.
    pub fn complete_local_connections(&mut self, has: impl Fn(&ConnectionKey, &str) -> bool) {
        self.edit_connections(|lane, declared| {
            let (provider, key) = (lane.provider, ConnectionKey::known(lane.provider.name()));
            if !lane.has_own_login() {
                declared.complete_for(&lane.harness, provider);
            } else if declared.key_of(provider.logins()).is_none() {
                let given = provider
                    .logins()
                    .iter()
                    .copied()
                    .chain(provider.options())
                    .filter(|name| has(&key, name));
                given.for_each(|name| declared.declare(&key, Variable::known(name)));
            }
        });
    }

    /// Declares the provider's base URL, or other option, wherever the connection that holds an agent's key `has`
    /// one too. A key that is meant for a proxy must not go to the provider's own address.
    pub fn declare_base_urls(&mut self, has: impl Fn(&ConnectionKey, &str) -> bool) {
        self.edit_connections(|Lane { provider, .. }, declared| {
            if let Some(key) = declared.key_of(provider.logins()) {
                let given = provider.options().filter(|name| has(&key, name));
                given.for_each(|name| declared.declare(&key, Variable::known(name)));
            }
        });
    }

    /// Without the variables that `complete_connections` and `declare_base_urls` can add.
    pub fn without_provider_connections(mut self) -> Self {
        self.edit_connections(|lane, declared| declared.remove(|name| lane.provider.reads(name)));
        self
    }

    fn edit_connections(&mut self, edit: impl Fn(Lane, &mut Connections)) {
        let usual = self.lane();
        for agent in self.nodes.values_mut().filter_map(Binding::agent_mut) {
            edit(
                agent.lane.as_ref().unwrap_or(&usual).clone(),
                &mut agent.connections,
            );
            for Choice {
                harness,
                provider,
                connections,
                ..
            } in &mut agent.fallbacks
            {
                edit(
                    Lane {
                        harness: harness.clone(),
                        provider: *provider,
                    },
                    connections,
                );
            }
        }
    }
}

impl Choice {
    /// The connection with its key, unless that has the provider's name.
    pub fn account(&self) -> Option<ConnectionKey> {
        self.connections
            .key_of(self.provider.logins())
            .filter(|key| key.as_str() != self.provider.name())
    }
}

impl fmt::Display for Choice {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "{}/{} {}",
            self.harness,
            self.provider.name(),
            self.model
        )?;
        self.account()
            .map_or(Ok(()), |key| write!(formatter, " on `{key}`"))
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
