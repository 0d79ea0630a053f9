//! Secret values, and the declarations by which a node or a hook asks for them.
//!
//! A connection is a named set of secret environment variables. A plan declares only the names.
//! The values come with the request, or from the connections that the target stores.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use crate::graph::NonEmpty;
use crate::text::{checked_text, is_name, is_printable};

const MAX_DECLARED_VARIABLES: usize = 64;

checked_text!(
    /// The name of a connection, such as `anthropic`.
    ConnectionKey,
    "a connection key of 1 to 128 bytes, no control characters",
    |text| text.len() <= 128 && is_printable(text, 128)
);

checked_text!(
    /// The name of an environment variable.
    Variable,
    "a variable name: letters, digits and `_`, 128 bytes at most",
    |text| text.len() <= 128 && is_name(text) && !text.contains(['.', '-'])
);

/// The names of the secret variables that a run needs, by connection key.
pub type Requirements = BTreeMap<ConnectionKey, BTreeSet<Variable>>;

/// Secret values, by connection key and variable name.
pub type ConnectionValues = BTreeMap<ConnectionKey, BTreeMap<Variable, Secret>>;

/// The names of the secret environment variables that a node or hook is given, by connection key.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "BTreeMap<ConnectionKey, NonEmpty<Variable>>")]
pub struct Connections(BTreeMap<ConnectionKey, NonEmpty<Variable>>);

/// The reason why a declaration of connections is invalid.
#[derive(Debug, thiserror::Error)]
pub enum ConnectionsError {
    #[error("the variable {0} is declared twice")]
    RepeatedVariable(Variable),
    #[error("{0} variables are declared, and the limit is {MAX_DECLARED_VARIABLES}")]
    TooManyVariables(usize),
}

impl TryFrom<BTreeMap<ConnectionKey, NonEmpty<Variable>>> for Connections {
    type Error = ConnectionsError;

    fn try_from(
        declared: BTreeMap<ConnectionKey, NonEmpty<Variable>>,
    ) -> Result<Self, ConnectionsError> {
        let mut seen = BTreeSet::new();
        for name in declared.values().flat_map(|names| names.iter()) {
            if !seen.insert(name) {
                return Err(ConnectionsError::RepeatedVariable(name.clone()));
            }
        }
        if seen.len() > MAX_DECLARED_VARIABLES {
            return Err(ConnectionsError::TooManyVariables(seen.len()));
        }
        Ok(Self(declared))
    }
}

impl Connections {
    /// Returns each declared variable with the key of its connection.
    pub fn variables(&self) -> impl Iterator<Item = (&ConnectionKey, &Variable)> {
        self.0
            .iter()
            .flat_map(|(key, names)| names.iter().map(move |name| (key, name)))
    }

    /// Adds the variables of `other` that are not declared here.
    pub fn merge(&mut self, other: &Self) {
        for (key, name) in other.variables() {
            self.declare(key, name.clone());
        }
    }

    /// Returns the declarations of those connections whose key is wanted.
    pub fn only(&self, is_wanted: impl Fn(&ConnectionKey) -> bool) -> Self {
        let mut declared = self.0.clone();
        declared.retain(|key, _| is_wanted(key));
        Self(declared)
    }

    /// Declares a variable under `key`, unless some connection declares it already.
    pub(crate) fn declare(&mut self, key: &ConnectionKey, name: Variable) {
        if self.key_of(&[name.as_str()]).is_some() {
            return;
        }
        let mut names = self.0.get(key).map_or(Vec::new(), |names| names.to_vec());
        names.push(name);
        let names = names.try_into().expect("a name was just added");
        self.0.insert(key.clone(), names);
    }

    /// Removes the unwanted variables, and any connection that has none left.
    pub(crate) fn remove(&mut self, is_unwanted: impl Fn(&str) -> bool) {
        for (key, names) in std::mem::take(&mut self.0) {
            let mut kept = names.to_vec();
            kept.retain(|name| !is_unwanted(name.as_str()));
            if let Ok(kept) = kept.try_into() {
                self.0.insert(key, kept);
            }
        }
    }

    /// Returns the key of the first connection that declares one of these variables.
    pub fn key_of(&self, names: &[&str]) -> Option<ConnectionKey> {
        self.variables()
            .find(|(_, name)| names.contains(&name.as_str()))
            .map(|(key, _)| key.clone())
    }
}

/// A secret value, which is never printed. It has no NUL, and is 65,536 bytes at most.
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

// The derived implementation would quote the value in its error messages.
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
