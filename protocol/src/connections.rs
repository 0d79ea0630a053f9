//! The methods' types for stored connections, which are named sets of secrets. No method returns a
//! stored value.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::owner::Owner;
use crate::secrets::{ConnectionKey, Secret, Variable};

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SetConnection {
    pub key: ConnectionKey,
    pub scope: Owner,
    /// From 1 to 64 variables, which replace all that the connection held. Git credentials also
    /// need `GIT_HOST`.
    pub values: BTreeMap<Variable, Secret>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ConnectionRef {
    pub key: ConnectionKey,
    pub scope: Owner,
}

/// A stored connection, without its values.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ConnectionInfo {
    pub key: ConnectionKey,
    pub scope: Owner,
    pub kind: ConnectionKind,
    /// The names of the connection's variables.
    pub fields: Vec<Variable>,
}

/// The kind of a connection. A `static` connection holds fixed values.
#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ConnectionKind {
    Static,
}

/// The connection that was stored.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct SavedConnection {
    pub connection: ConnectionInfo,
}

/// A list of stored connections.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ConnectionInfos {
    pub connections: Vec<ConnectionInfo>,
}
