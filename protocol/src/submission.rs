//! A request to start a run. Its public part is stored as it is; its secrets never are.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use crate::budget::Budget;
use crate::credentials::GitCredentials;
use crate::graph::Graph;
use crate::ids::RunId;
use crate::plan::{Argument, Binding, ConnectionKey, Connections, RuntimePlan, Variable};
use crate::source::{Address, Source};
use crate::text::Label;

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Submit {
    /// A lower-case UUIDv7. The target picks one if there is none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_id: Option<RunId>,
    pub submission: Submission,
    /// Secret values, by connection key and variable name. A stored connection that the key may use
    /// comes before them, and before the Git credentials here.
    #[serde(default)]
    pub connections: ConnectionValues,
    /// For checking the source out and pushing to it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub git_credentials: Option<GitCredentials>,
    /// Stands in for `gitCredentials` when the source is on github.com.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub github_token: Option<Secret>,
    /// Use the secrets in this request even where a stored connection could be used.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub prefer_sent_secrets: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Submission {
    pub title: Label,
    pub graph: Graph,
    pub initial_input: Value,
    pub runtime: RuntimePlan,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub environment: Option<Environment>,
    /// A run with no source starts in an empty folder.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<Source>,
    /// Each limit replaces that of the plan's `budget`.
    #[serde(default, skip_serializing_if = "Budget::is_empty")]
    pub budget: Budget,
    /// Submitting the same thing again under this key gives the first run's id.
    pub submission_key: Label,
}

/// How a run's containers and workspace are prepared.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Environment {
    /// A Bash script, run as root before checkout. What it installs is in every container.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub setup: Option<Argument>,
    /// A Bash script, run in the workspace before the first node. Its services stay up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub startup: Option<Argument>,
    /// Public values for both hooks and every node.
    #[serde(default)]
    pub variables: BTreeMap<Variable, Argument>,
    /// Secrets for the hooks alone.
    #[serde(default)]
    pub connections: Connections,
}

/// The names of secrets, by connection key.
pub type Requirements = BTreeMap<ConnectionKey, BTreeSet<Variable>>;

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct DeclaredConnections {
    /// The names of variables, by connection key.
    pub connections: Requirements,
}

/// All that the plan's nodes, the hooks and the source's connection declare.
pub fn requirements(
    plan: &RuntimePlan,
    environment: Option<&Environment>,
    source: Option<&Source>,
) -> Requirements {
    let hooks = environment.map(|environment| &environment.connections);
    let mut required = Requirements::new();
    let declared = plan.nodes.values().flat_map(Binding::fields);
    for (key, name) in declared.chain(hooks.into_iter().flat_map(Connections::fields)) {
        required
            .entry(key.clone())
            .or_default()
            .insert(name.clone());
    }
    if let Some((source, key)) =
        source.and_then(|source| Some((source, source.remote.as_ref()?.connection.clone()?)))
    {
        let is_ssh = matches!(source.address(), Ok(Address::Ssh(_)));
        let names = if is_ssh {
            GitCredentials::SSH_FIELDS
        } else {
            GitCredentials::HTTPS_FIELDS
        };
        required
            .entry(key)
            .or_default()
            .extend(names.map(Variable::known));
    }
    required
}

pub type ConnectionValues = BTreeMap<ConnectionKey, BTreeMap<Variable, Secret>>;

/// The secrets of an admitted run: those that something in it declares, and no others.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Secrets {
    pub connections: ConnectionValues,
    pub git: Option<GitCredentials>,
}

/// Text that is never printed: no NUL, 65,536 bytes at most.
#[derive(Clone, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Secret(String);

impl Secret {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("[redacted]")
    }
}

// By hand, since serde's own messages quote the value.
impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::String(text) if text.len() <= 65_536 && !text.contains('\0') => Ok(Self(text)),
            _ => Err(serde::de::Error::custom(
                "a secret is a string with no NUL, 65,536 bytes at most",
            )),
        }
    }
}
