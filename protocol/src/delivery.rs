//! A run's results: what it has pushed, and its change as a patch.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::ids::{ObjectId, RunId};

/// The progress of a run's delivery.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Delivered {
    /// The latest commit that the run has pushed to its branch.
    pub head: ObjectId,
    /// The URL of the pull request, once there is one.
    pub pull_request: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct DiffParams {
    pub run_id: RunId,
    /// The number of the part to return, starting at 0.
    #[serde(default)]
    pub part: u32,
}

/// One part of a run's change.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Diff {
    /// The commit that the patch applies to. For a run with no source, this is the empty tree.
    pub base: ObjectId,
    /// The tree that results from applying the whole patch.
    pub tree: ObjectId,
    /// Up to 1 MiB of the patch, in base64. The part after the last is empty.
    pub bytes: String,
}
