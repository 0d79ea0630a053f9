//! The agents of a plan, their fallbacks, and the provider secrets that each of them needs.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Binding, RuntimePlan};
use crate::agent::{Effort, Harness, Lane, Model, Provider};
use crate::mcp::McpServers;
use crate::secrets::{ConnectionKey, Connections, Variable};
use crate::workspace::Workspace;

/// An agent that carries out a node.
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
    /// The workspace of a verifier. The default is `copy`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workspace: Option<Workspace>,
    #[serde(default)]
    pub connections: Connections,
    /// The agents to try next, in order, when a provider is down or out of quota.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fallbacks: Vec<Choice>,
    /// The MCP servers whose tools the agent gets, by name.
    #[serde(default, skip_serializing_if = "McpServers::is_empty")]
    pub mcp: McpServers,
}

/// A harness, provider and model that can carry out a node.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Choice {
    pub harness: Harness,
    pub provider: Provider,
    pub model: Model,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effort: Option<Effort>,
    /// The provider's variables. They need declaring only if their connection is not named after
    /// the provider.
    #[serde(default)]
    pub connections: Connections,
}

/// How long an agent's conversation lasts: for one `execution`, or with `node_instance` across all
/// executions of its node.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SessionScope {
    #[default]
    Execution,
    NodeInstance,
}

impl RuntimePlan {
    /// Returns the harness and provider of the agents that name no lane of their own.
    pub fn lane(&self) -> Lane {
        Lane {
            harness: self.harness.clone(),
            provider: self.provider,
        }
    }

    pub fn lane_of(&self, agent: &Agent) -> Lane {
        agent.lane.clone().unwrap_or_else(|| self.lane())
    }

    /// Returns the agent's first choice and then its fallbacks, in the order in which they are
    /// tried. A fallback gets the node's secrets too, except for the providers' own variables.
    pub fn choices(&self, agent: &Agent) -> Vec<Choice> {
        let Lane { harness, provider } = self.lane_of(agent);
        let mut choices = vec![Choice {
            harness,
            provider,
            model: agent.model.clone(),
            effort: agent.effort,
            connections: agent.connections.clone(),
        }];
        for mut fallback in agent.fallbacks.iter().cloned() {
            for (key, name) in agent.connections.variables() {
                // Sharing the node's base URL would send the fallback's API key to that address.
                if !provider.reads(name.as_str()) && !fallback.provider.reads(name.as_str()) {
                    fallback.connections.declare(key, name.clone());
                }
            }
            choices.push(fallback);
        }
        choices
    }

    /// Returns the connections that hold a second account. In such a connection, a fallback
    /// declares a variable that an earlier choice of its node takes from another connection.
    pub fn second_account_connections(&self) -> BTreeSet<ConnectionKey> {
        let mut second_accounts = BTreeSet::new();
        for agent in self.nodes.values().filter_map(Binding::agent) {
            let choices = self.choices(agent);
            let fields = choices
                .iter()
                .flat_map(|choice| choice.connections.variables());
            let mut first_keys = BTreeMap::new();
            for (key, name) in fields {
                let first_key = *first_keys.entry(name).or_insert(key);
                if first_key != key {
                    second_accounts.insert(key.clone());
                }
            }
        }
        second_accounts
    }

    /// Declares for each agent the variables that its provider needs, unless it has them already.
    /// Claude Code gets the first kind of login for which `has_value` is true.
    pub fn complete_connections(&mut self, has_value: impl Fn(&ConnectionKey, &str) -> bool) {
        self.edit_connections(|lane, declared| {
            let key = ConnectionKey::known(lane.provider.name());
            let logins = lane.provider.credential_variables();
            if lane.accepts_any_login()
                && declared.key_of(logins).is_none()
                && let Some(login) = logins.iter().find(|name| has_value(&key, name))
            {
                declared.declare(&key, Variable::known(login));
            }
            declare_provider_variables(&lane, declared);
        });
    }

    /// Does what `complete_connections` does, for a local run. There the user may be signed in to
    /// the agent CLI, so such an agent is given only the variables for which `has_value` is true.
    pub fn complete_local_connections(&mut self, has_value: impl Fn(&ConnectionKey, &str) -> bool) {
        self.edit_connections(|lane, declared| {
            let provider = lane.provider;
            if !lane.has_own_login() {
                declare_provider_variables(&lane, declared);
            } else if declared.key_of(provider.credential_variables()).is_none() {
                let key = ConnectionKey::known(provider.name());
                let names = provider
                    .credential_variables()
                    .iter()
                    .copied()
                    .chain(provider.options());
                for name in names.filter(|name| has_value(&key, name)) {
                    declared.declare(&key, Variable::known(name));
                }
            }
        });
    }

    /// Declares the provider's base URL and other options, wherever the connection with an agent's
    /// API key has a value for them. A key that is meant for a proxy must not be sent to the
    /// provider's own address.
    pub fn declare_base_urls(&mut self, has_value: impl Fn(&ConnectionKey, &str) -> bool) {
        self.edit_connections(|lane, declared| {
            let Some(key) = declared.key_of(lane.provider.credential_variables()) else {
                return;
            };
            for name in lane.provider.options().filter(|name| has_value(&key, name)) {
                declared.declare(&key, Variable::known(name));
            }
        });
    }

    /// Removes the variables that `complete_connections` and `declare_base_urls` can add.
    pub fn without_provider_connections(mut self) -> Self {
        self.edit_connections(|lane, declared| declared.remove(|name| lane.provider.reads(name)));
        self
    }

    /// Calls `edit` with the lane and the connections of every agent and every fallback.
    fn edit_connections(&mut self, edit: impl Fn(Lane, &mut Connections)) {
        let default_lane = self.lane();
        for agent in self.nodes.values_mut().filter_map(Binding::agent_mut) {
            let lane = agent.lane.as_ref().unwrap_or(&default_lane);
            edit(lane.clone(), &mut agent.connections);
            for fallback in &mut agent.fallbacks {
                let lane = Lane {
                    harness: fallback.harness.clone(),
                    provider: fallback.provider,
                };
                edit(lane, &mut fallback.connections);
            }
        }
    }
}

/// Declares the missing variables of the lane's provider, in the connection named after it.
fn declare_provider_variables(lane: &Lane, declared: &mut Connections) {
    if lane.accepts_any_login()
        && declared
            .key_of(lane.provider.credential_variables())
            .is_some()
    {
        return;
    }
    let key = ConnectionKey::known(lane.provider.name());
    for name in lane.provider.variables() {
        declared.declare(&key, Variable::known(name));
    }
}

impl Choice {
    /// Returns the connection that holds the API key, unless it is named after the provider.
    pub fn account(&self) -> Option<ConnectionKey> {
        self.connections
            .key_of(self.provider.credential_variables())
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
