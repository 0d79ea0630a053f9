//! Secrets that a target stores. No method returns their values.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::plan::{ConnectionKey, Variable};
use crate::submission::Secret;
use crate::teams::Owner;

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SetConnection {
    pub key: ConnectionKey,
    pub scope: Owner,
    /// 1 to 64 fields, which replace all that it had. Git credentials need `GIT_HOST` too.
    pub values: BTreeMap<Variable, Secret>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ConnectionRef {
    pub key: ConnectionKey,
    pub scope: Owner,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ConnectionInfo {
    pub key: ConnectionKey,
    pub scope: Owner,
    pub kind: ConnectionKind,
    pub fields: Vec<Variable>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ConnectionKind {
    Static,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct SavedConnection {
    pub connection: ConnectionInfo,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ConnectionInfos {
    pub connections: Vec<ConnectionInfo>,
}
