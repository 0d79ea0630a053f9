//! A run's result as people read it: what was asked, what was done, and how it was judged.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::ending::Standing;
use crate::ids::{ExecutionId, ObjectId};
use crate::task::Addition;
use crate::test_gate::Waiver;
use crate::text::{Label, Name};

/// What a run was asked, and what it has done so far. It includes what the run has taken over from
/// the runs before it.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct RunReport {
    /// The text of the input's `task`, if it has one.
    pub task: Option<String>,
    /// What people have added to the task, oldest first.
    pub additions: Vec<Addition>,
    /// The latest summary that an agent has given of its own work. No check has judged it.
    pub summary: Option<String>,
    /// The latest verdict of each check, in the order in which they were given.
    pub checks: Vec<CheckReport>,
}

/// The latest verdict of one check.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CheckReport {
    pub node: Name,
    /// The item index of each enclosing map, counted from 0.
    pub item: Vec<usize>,
    /// Absent if the verdict comes from an earlier run.
    pub execution: Option<ExecutionId>,
    pub standing: Standing,
    /// The labels that the check gave, or the kind of error with which it failed.
    pub labels: Vec<String>,
    /// The check's message, truncated to 8 KiB.
    pub message: String,
    /// The files that the check has judged.
    pub tree: Option<ObjectId>,
    /// True if the run's files have changed since.
    pub is_outdated: bool,
    /// Who has given the verdict, if a person has.
    pub person: Option<Label>,
    /// The tests of the base that a reviewer has waived.
    pub waivers: Vec<Waiver>,
}
