//! Visits, and the values that identify them.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use zeroshot_protocol::text::Name;

/// One arrival of the graph at a step or verifier. A node in a loop or a map has many visits, and
/// a visit that is retried has several executions.
#[derive(Debug, Clone)]
pub struct Visit {
    pub id: VisitId,
    pub key: VisitKey,
    pub fork_path: ForkPath,
    pub input: Value,
}

/// Identifies a visit within one run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct VisitId(pub(super) u64);

/// Identifies a visit to a node across runs of one graph, so that a resumed run can reuse its
/// result. The keys are stored in the database.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct VisitKey {
    pub node: Name,
    /// The item's index in each enclosing map, outermost first.
    #[serde(rename = "item")]
    pub map_indices: Vec<usize>,
    /// The iteration of each enclosing loop, counted from 0, outermost first.
    pub iterations: Vec<usize>,
}

/// The branch that a visit is in at each enclosing `par` or `map`, outermost first.
#[derive(Debug, Clone, Default)]
pub struct ForkPath(pub(super) Vec<Branch>);

/// One branch of a `par`, or one item of a `map`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Branch {
    /// Identifies one entry into the `par` or `map`. In a loop, each iteration has a new id.
    pub fork_id: u64,
    pub index: usize,
}

impl ForkPath {
    /// Returns whether the two paths lead into different branches of one fork, so that neither
    /// visit depends on the other.
    pub fn is_concurrent_with(&self, other: &Self) -> bool {
        let mut pairs = self.0.iter().zip(&other.0);
        let first_difference = pairs.find(|(ours, theirs)| ours != theirs);
        first_difference.is_some_and(|(ours, theirs)| ours.fork_id == theirs.fork_id)
    }
}
