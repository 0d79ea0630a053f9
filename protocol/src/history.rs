//! A run's history: when each execution began, and how it ended.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::ending::Ending;
use crate::ids::{Cursor, ExecutionId, RunId};
use crate::text::Name;
use crate::time::Timestamp;

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct HistoryParams {
    pub run_id: RunId,
    /// The `next` value of the previous page.
    pub after: Option<Cursor>,
}

/// One page of a run's history.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct History {
    pub events: Vec<ExecutionEvent>,
    /// The `after` value for the next call, whether that is made now or after more has happened.
    pub next: Cursor,
    /// Whether more events are available already.
    pub has_more: bool,
}

/// The start or the end of an execution.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ExecutionEvent {
    pub timestamp: Timestamp,
    pub execution: ExecutionId,
    pub node: Name,
    pub change: Change,
}

/// What happened to an execution.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    Began {
        /// The round of each enclosing loop, outermost first, counted from 1.
        rounds: Vec<usize>,
        /// The item index of each enclosing map, counted from 0.
        item: Vec<usize>,
        attempt: u64,
    },
    Ended(Ending),
}
