//! Starting a run from a finished one, to change its work further or to deliver it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::budget::Budget;
use crate::delivery::DeliveryOptions;
use crate::ids::RunId;
use crate::submission::SentSecrets;
use crate::task::Words;

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Continue {
    pub run_id: RunId,
    /// What to change, or the answer to the run's question.
    pub words: Words,
    /// The id for the new run, a lower-case UUIDv7.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub successor_run_id: Option<RunId>,
    /// Each limit here replaces the run's earlier one. Usage is counted from zero again.
    #[serde(default, skip_serializing_if = "Budget::is_empty")]
    pub budget: Budget,
    #[serde(default)]
    pub secrets: SentSecrets,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Deliver {
    pub run_id: RunId,
    pub mode: DeliverMode,
    /// The id for the new run, a lower-case UUIDv7.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub successor_run_id: Option<RunId>,
    #[serde(default, skip_serializing_if = "DeliveryOptions::is_empty")]
    pub delivery: DeliveryOptions,
    /// Also delivers the uncommitted edits that a local run started from.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub include_uncommitted: bool,
    #[serde(default)]
    pub secrets: SentSecrets,
}

/// How a finished run's work is delivered.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum DeliverMode {
    Push,
    PullRequest,
    Merge,
}
