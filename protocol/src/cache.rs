//! The cache of prepared environments.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::source::Repository;
use crate::text::Name;
use crate::time::Timestamp;

/// The tools and ignored files that a `startup` hook left, which later runs start from.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CacheEntry {
    /// A digest of the environment, the image and the lock files.
    pub key: String,
    pub team: Name,
    /// Absent for a run with no source.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repository: Option<Repository>,
    pub bytes: u64,
    pub last_used_at: Timestamp,
}

/// Entries of the cache, the most recently used first.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct CacheEntries {
    pub entries: Vec<CacheEntry>,
}
