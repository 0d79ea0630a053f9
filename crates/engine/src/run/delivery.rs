//! Records the effects of a delivery's turns: the run's branch, receipts, merges and waits.

use zeroshot_ledger::{Decision, Report, Turn};
use zeroshot_protocol::delivery::Delivered;
use zeroshot_protocol::ids::ExecutionId;

use super::Run;
use super::execution::Wait;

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

    /// Returns the turn of a delivery that began but has not answered, with the latest known state
    /// of the run's branch.
    pub fn unanswered_delivery(&self) -> Option<Turn> {
        let turn = self.unanswered_delivery.clone()?;
        Some(Turn {
            delivery_state: self.delivery_state.clone(),
            ..turn
        })
    }

    /// Records that a delivery is waiting. Only a new reason produces a decision.
    pub(super) fn record_forge_wait(&mut self, id: ExecutionId, wait: Wait) {
        let Some(execution) = self.live.get_mut(&id) else {
            return;
        };
        let reason = wait.reason.clone();
        let previous = execution.forge_wait.replace(wait);
        if previous.is_none_or(|previous| previous.reason != reason) {
            self.decisions.push(Decision::Wait {
                execution: id,
                node: execution.turn.node.clone(),
                reason,
            });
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
