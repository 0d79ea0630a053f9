//! A run's delivery: the options that its submitter chose, what it has pushed, and its patch.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::head_branch::HeadBranch;
use crate::ids::{ObjectId, RunId};
use crate::plan::RuntimePlan;

/// The options of a delivery that can differ between runs of one process. They are not part of the
/// process's digest.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct DeliveryOptions {
    /// Replaces the `headBranch` of the plan's delivery.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub head_branch: Option<HeadBranch>,
    /// Adds a `Signed-off-by` trailer to each commit, even if the plan does not ask for one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub signoff: bool,
}

/// The error for options that are given to a run which has no delivery to apply them to.
#[derive(Debug, thiserror::Error)]
#[error("the run pushes nothing; leave out `--head-branch` and `--signoff`, or add a delivery")]
pub struct NothingToPush;

impl DeliveryOptions {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Takes each option that is not set here from the plan's delivery.
    pub fn complete_from(self, plan: &RuntimePlan) -> Result<Self, NothingToPush> {
        match plan.delivery_options() {
            Some(planned) => Ok(self.or(planned)),
            None if self.is_empty() => Ok(self),
            None => Err(NothingToPush),
        }
    }

    /// Takes each option that is not set here from `defaults`.
    pub fn or(self, defaults: Self) -> Self {
        Self {
            head_branch: self.head_branch.or(defaults.head_branch),
            signoff: self.signoff || defaults.signoff,
        }
    }
}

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
    /// The tree whose patch is wanted: that of an approval in the inbox, or that of part 0. By
    /// default, it is the run's latest files. Give it for the later parts of a run that is going.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tree: Option<ObjectId>,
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
