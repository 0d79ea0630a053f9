//! Decisions: the engine's answers to facts.

use std::mem::discriminant;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use zeroshot_protocol::ending::Ending;
use zeroshot_protocol::history::{Change, ExecutionEvent};
use zeroshot_protocol::ids::{ExecutionId, ObjectId};
use zeroshot_protocol::plan::Model;
use zeroshot_protocol::receipt::DeliveryRecord;
use zeroshot_protocol::status::RunResult;
use zeroshot_protocol::task::Addition;
use zeroshot_protocol::text::Name;
use zeroshot_protocol::time::Timestamp;
use zeroshot_protocol::usage::{Tokens, Usage, Usd};

use crate::turn::Parking;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Decision {
    /// Start an execution of a node.
    Begin {
        execution: ExecutionId,
        node: Name,
        /// The round of each enclosing loop, counted from 1.
        rounds: Vec<usize>,
        /// The index in each enclosing map, counted from 0.
        item: Vec<usize>,
        attempt: u64,
        input: Value,
    },
    /// Let an execution go on with the conversation of an earlier run, which has used this much.
    InheritConversation {
        execution: ExecutionId,
        usage: Usage,
    },
    /// Show an addition to all later agents.
    AddToTask {
        addition: Addition,
    },
    /// Show that an `approve` step waits for a person.
    AwaitApproval {
        execution: ExecutionId,
        node: Name,
        tree: ObjectId,
    },
    /// Stop the run's services while it only waits for people. It is prepared again afterwards.
    Suspend,
    /// Ask an agent to correct its answer.
    #[serde(rename = "correct")]
    RequestCorrection {
        execution: ExecutionId,
        #[serde(rename = "fault")]
        problem: String,
    },
    /// Run a command with which a reviewer claims that the work fails.
    #[serde(rename = "try")]
    RunReproduction {
        execution: ExecutionId,
        command: String,
    },
    /// Sign a receipt for a tree that was delivered.
    #[serde(rename = "attest")]
    IssueReceipt {
        execution: ExecutionId,
        #[serde(rename = "shipment")]
        delivery_record: DeliveryRecord,
        /// The base commit, if it is no longer the source's.
        base: Option<ObjectId>,
    },
    /// Wait for a model's provider, and then try again.
    Park {
        execution: ExecutionId,
        node: Name,
        parking: Parking,
    },
    /// Show that a delivery is waiting for its forge.
    #[serde(rename = "wait")]
    ReportForgeWait {
        execution: ExecutionId,
        node: Name,
        reason: String,
    },
    /// Ask another of the node's agents.
    FallBack {
        execution: ExecutionId,
        node: Name,
        agent: String,
        reason: String,
    },
    /// Count this usage against the daily limits.
    Charge {
        tokens: Tokens,
        known_cost: Usd,
        /// What reports on spend take from this charge. Format 1 lacks it.
        #[serde(skip_serializing_if = "Option::is_none")]
        change: Option<CostChange>,
    },
    Cancel {
        execution: ExecutionId,
    },
    #[serde(rename = "settle")]
    FinishExecution {
        execution: ExecutionId,
        node: Name,
        ending: Ending,
    },
    /// Reset the workspace to the latest snapshot, after a lost step or a merge.
    Restore,
    #[serde(rename = "conclude")]
    FinishRun {
        result: RunResult,
    },
}

/// How the cost of a model's tokens has changed. A number is negative if an agent's own figure has
/// replaced an estimate, or has put a price on earlier tokens.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CostChange {
    pub model: Model,
    /// When the agent first reported in this execution. All of its changes count for that day, so that
    /// a correction meets what it corrects.
    pub began_at: Timestamp,
    /// In billionths of a US dollar.
    pub billionths: i64,
    pub unpriced_tokens: i64,
}

impl Decision {
    /// Returns the execution that the decision is about.
    pub fn execution(&self) -> Option<ExecutionId> {
        match self {
            Self::Begin { execution, .. }
            | Self::InheritConversation { execution, .. }
            | Self::AwaitApproval { execution, .. }
            | Self::RequestCorrection { execution, .. }
            | Self::RunReproduction { execution, .. }
            | Self::IssueReceipt { execution, .. }
            | Self::Park { execution, .. }
            | Self::ReportForgeWait { execution, .. }
            | Self::FallBack { execution, .. }
            | Self::Cancel { execution }
            | Self::FinishExecution { execution, .. } => Some(*execution),
            Self::AddToTask { .. }
            | Self::Suspend
            | Self::Charge { .. }
            | Self::Restore
            | Self::FinishRun { .. } => None,
        }
    }

    /// Returns true if both decisions have the same effect on the run.
    ///
    /// Messages are not compared, so that a new version may reword them. Nor are inputs and
    /// outputs, which may contain messages.
    pub fn is_equivalent_to(&self, other: &Self) -> bool {
        if discriminant(self) != discriminant(other) || self.execution() != other.execution() {
            return false;
        }
        match (self, other) {
            (Self::Begin { .. }, _) => self.position() == other.position(),
            (Self::RunReproduction { .. }, _) => self == other,
            (
                Self::Charge {
                    tokens, known_cost, ..
                },
                Self::Charge {
                    tokens: other_tokens,
                    known_cost: other_cost,
                    ..
                },
            ) => tokens == other_tokens && known_cost == other_cost,
            (Self::FinishExecution { ending, .. }, Self::FinishExecution { ending: other, .. }) => {
                ending.name() == other.name() && ending.labels() == other.labels()
            }
            (Self::FallBack { agent, .. }, Self::FallBack { agent: other, .. }) => agent == other,
            (Self::FinishRun { result }, Self::FinishRun { result: other }) => {
                failure_reason(result) == failure_reason(other)
            }
            _ => true,
        }
    }

    /// Returns where in the graph a `Begin` starts its execution, and which attempt that is.
    fn position(&self) -> Option<(&Name, &[usize], &[usize], u64)> {
        match self {
            Self::Begin {
                node,
                rounds,
                item,
                attempt,
                ..
            } => Some((node, rounds, item, *attempt)),
            _ => None,
        }
    }

    /// Returns the event that `run/history` shows for this decision, if there is one.
    pub fn into_history_event(self, timestamp: Timestamp) -> Option<ExecutionEvent> {
        let execution = self.execution()?;
        let (node, change) = match self {
            Self::Begin {
                node,
                rounds,
                item,
                attempt,
                ..
            } => {
                let began = Change::Began {
                    rounds,
                    item,
                    attempt,
                };
                (node, began)
            }
            Self::FinishExecution { node, ending, .. } => (node, Change::Ended(ending)),
            _ => return None,
        };
        Some(ExecutionEvent {
            timestamp,
            execution,
            node,
            change,
        })
    }
}

fn failure_reason(result: &RunResult) -> Option<&Name> {
    match result {
        RunResult::Succeeded { .. } => None,
        RunResult::Failed { reason, .. } => Some(reason),
    }
}
