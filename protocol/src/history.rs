//! When a run's executions began, and how each ended.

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
    /// The `next` of the page before.
    pub after: Option<Cursor>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct History {
    pub events: Vec<ExecutionEvent>,
    /// From where to ask again, now or once more has happened.
    pub next: Cursor,
    pub has_more: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ExecutionEvent {
    pub timestamp: Timestamp,
    pub execution: ExecutionId,
    pub node: Name,
    pub change: Change,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    Began {
        /// Of each loop around it, outermost first, from 1 on.
        rounds: Vec<usize>,
        /// Of each map around it, from 0 on.
        item: Vec<usize>,
        attempt: u64,
    },
    Ended(Ending),
}
