//! What a run has put on its remote, and its change for those who take it themselves.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::ids::{ObjectId, RunId};

/// How far a run's delivery has come.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Delivered {
    /// The last commit of the run's branch.
    pub head: ObjectId,
    /// Its address, as the forge gives it.
    pub pull_request: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct DiffParams {
    pub run_id: RunId,
    /// From 0 on.
    #[serde(default)]
    pub part: u32,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Diff {
    /// The commit that it applies to, or for a run with no source the empty tree.
    pub base: ObjectId,
    /// What it makes of that.
    pub tree: ObjectId,
    /// Up to 1 MiB of the patch, in base64. The part after the last is empty.
    pub bytes: String,
}
