//! A simplified view of a graph, for display.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text::Name;

/// One element of a simplified view of a graph. The view leaves out the branches that only route
/// errors and rejections.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Sketch {
    /// A step or a verifier. The caption gives the kind of work, and the agent or script that does
    /// it.
    Work { name: Name, caption: String },
    /// A loop of at most `rounds` rounds.
    Loop {
        name: Name,
        rounds: u64,
        body: Vec<Sketch>,
    },
    /// A map over a list. `most` is the maximum number of items.
    Map {
        name: Name,
        most: u64,
        body: Vec<Sketch>,
    },
    /// Branches that run at the same time. `join` says which of them the run waits for.
    Parallel {
        name: Name,
        join: String,
        branches: Vec<Vec<Sketch>>,
    },
    /// A choice between branches.
    Choice { cases: Vec<Case> },
    /// The end of the run. It fails with `reason`, or succeeds if there is none.
    End { reason: Option<Name> },
}

/// One branch of a choice, with its condition as text.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Case {
    pub when: String,
    pub body: Vec<Sketch>,
}
