//! The servers of a target, as its operators see them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::time::Timestamp;

/// A target's servers and its database.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Servers {
    pub servers: Vec<ServerInfo>,
    pub database_bytes: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ServerInfo {
    /// The id in the server's storage directory.
    pub id: String,
    pub state: ServerState,
    pub last_seen_at: Timestamp,
    /// How many unfinished runs the server has, including those that only wait.
    pub running: u32,
    /// Null for a server of an earlier version, which reports nothing.
    pub report: Option<ServerReport>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ServerState {
    Serving,
    /// The server starts no more runs.
    Draining,
    /// The server has stopped, or cannot reach the database.
    Offline,
}

/// What a server says about itself. It is up to ten seconds old.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ServerReport {
    pub host: String,
    pub version: String,
    pub runner: String,
    pub started_at: Timestamp,
    /// The server's `--max-runs`.
    pub max_runs: usize,
    /// The size of the disk that holds the server's storage directory.
    pub disk_bytes: u64,
    pub free_disk_bytes: u64,
}
