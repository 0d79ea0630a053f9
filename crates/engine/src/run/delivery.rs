//! Records the effects of a delivery's turns: the run's branch, receipts, merges and waits.

use std::collections::BTreeSet;

use serde_json::Value;
use zeroshot_ledger::{Decision, DeliveryState, Report, Turn};
use zeroshot_protocol::delivery::Delivered;
use zeroshot_protocol::ending::Ending;
use zeroshot_protocol::ids::ExecutionId;
use zeroshot_protocol::text::Name;

use super::Run;
use super::execution::Wait;
use super::node_config::{NodeConfig, Role, VerdictKind};
use super::rejection::diagnostic_text;

/// A delivery that has begun and not answered. If the run ends now, it must be wound up.
#[derive(Clone)]
pub struct UnansweredDelivery {
    pub node: Name,
    pub input: Value,
    /// The review comments that had gone back to the run when the delivery began.
    handled_comments: BTreeSet<String>,
}

impl Run {
    /// Returns whether the run's only live work is a delivery that is waiting for its forge.
    pub fn is_waiting_for_forge(&self) -> bool {
        !self.live.is_empty()
            && self
                .live
                .values()
                .all(|execution| execution.forge_wait.is_some())
    }

    /// Returns the head commit and the pull request of the run's branch, once the run has pushed.
    pub fn delivered(&self) -> Option<Delivered> {
        let state = self.delivery_state.as_ref()?;
        Some(Delivered {
            head: state.head.clone(),
            pull_request: state.pull_url.clone(),
        })
    }

    pub fn unanswered_delivery(&self) -> Option<&UnansweredDelivery> {
        self.unanswered_delivery.as_ref()
    }

    /// Returns the number of the run's pull request, once that is on record.
    pub fn pull_request_number(&self) -> Option<u64> {
        self.delivery_state.as_ref()?.pull
    }

    /// Keeps `unanswered_delivery` up to date with a decision.
    pub(super) fn track_delivery(&mut self, decision: &Decision) {
        match decision {
            Decision::Begin { node, input, .. } if self.is_delivery(node) => {
                self.unanswered_delivery = Some(UnansweredDelivery {
                    node: node.clone(),
                    input: input.clone(),
                    handled_comments: self
                        .delivery_state
                        .as_ref()
                        .map(|state| state.handled_comments.clone())
                        .unwrap_or_default(),
                });
            }
            Decision::FinishExecution { node, ending, .. } if self.is_delivery(node) => {
                if matches!(ending, Ending::Ok { .. }) {
                    self.unanswered_delivery = None;
                } else if let Some(delivery) = &self.unanswered_delivery
                    && let Some(state) = &mut self.delivery_state
                {
                    // The answer that would have passed new comments to a worker was dropped.
                    state.handled_comments = delivery.handled_comments.clone();
                }
            }
            _ => {}
        }
    }

    /// Keeps a delivery's rejection for the next worker, if the graph does not pass it on.
    pub(super) fn update_remote_changes(&mut self, config: &NodeConfig, answer: &Value) {
        if config.is_worker() {
            self.task.remote_changes = None;
        } else if config.role == Role::Delivery
            && !config.gives_feedback
            && config.verdict_kind(answer) == VerdictKind::Rejected
        {
            self.task.remote_changes = Some(diagnostic_text(&answer["diagnostic"]));
        }
    }

    pub(super) fn is_delivery(&self, node: &Name) -> bool {
        let config = self.node_configs.get(node);
        config.is_some_and(|config| config.role == Role::Delivery)
    }

    /// Records that a delivery is waiting. Only a new reason produces a decision.
    pub(super) fn record_forge_wait(&mut self, id: ExecutionId, wait: Wait) {
        let Some(execution) = self.live.get_mut(&id) else {
            return;
        };
        let reason = wait.reason.clone();
        let previous = execution.forge_wait.replace(wait);
        if previous.is_none_or(|previous| previous.reason != reason) {
            self.decisions.push(Decision::ReportForgeWait {
                execution: id,
                node: execution.turn.node.clone(),
                reason,
            });
        }
    }

    /// Records what a delivery has learned in the middle of a turn.
    pub(super) fn record_delivery_update(&mut self, id: ExecutionId, state: &DeliveryState) {
        if let Some(execution) = self.live.get_mut(&id) {
            execution.turn.delivery_state = Some(state.clone());
            self.delivery_state = Some(state.clone());
        }
    }

    /// Records what a delivery's turn did. The caller has already recorded the report's snapshot.
    pub(super) fn record_delivery_report(&mut self, turn: &mut Turn, report: &Report) {
        if let Some(state) = &report.delivery_state {
            self.delivery_state = Some(state.clone());
            turn.delivery_state = Some(state.clone());
        }
        if let Some(commit) = &report.pushed {
            self.decisions.push(Decision::IssueReceipt {
                execution: turn.id.execution,
                delivery_record: self.delivery_record(commit.clone(), turn.tree.clone()),
                base: self.base_commit(),
            });
        }
        // A merge changes the latest tree, so the workspace must be updated to match.
        let has_merged = report
            .snapshot
            .as_ref()
            .is_some_and(|snapshot| snapshot.base.is_some());
        if has_merged {
            self.request_restore();
        }
    }
}
