//! What a delivery's turns change: the run's branch, its files after a merge, and its waits.

use zeroshot_ledger::{Decision, Report, Turn};
use zeroshot_protocol::delivery::Delivered;
use zeroshot_protocol::ids::{ExecutionId, ObjectId};
use zeroshot_protocol::time::Timestamp;

use super::Run;

/// Why, until when at the latest, and whether for a person.
pub(super) type Wait = (String, Timestamp, bool);

impl Run {
    /// Whether it only waits for its forge.
    pub fn is_resting(&self) -> bool {
        !self.live.is_empty() && self.live.values().all(|execution| execution.wait.is_some())
    }

    pub fn delivered(&self) -> Option<Delivered> {
        self.delivery_state
            .as_ref()
            .map(|delivery_state| Delivered {
                head: delivery_state.head.clone(),
                pull_request: delivery_state.pull_url.clone(),
            })
    }

    /// The delivery that began and gave no answer, with all that is on record of the run's branch.
    pub fn unanswered_delivery(&self) -> Option<Turn> {
        let turn = self.unanswered_delivery.clone()?;
        Some(Turn {
            delivery_state: self.delivery_state.clone(),
            ..turn
        })
    }

    pub(super) fn wait(&mut self, id: ExecutionId, wait: Wait) {
        let Some(execution) = self.live.get_mut(&id) else {
            return;
        };
        let (node, reason) = (execution.turn.node.clone(), wait.0.clone());
        if execution
            .wait
            .replace(wait)
            .is_none_or(|(earlier, ..)| earlier != reason)
        {
            self.decisions.push(Decision::Wait {
                execution: id,
                node,
                reason,
            });
        }
    }

    /// The report's snapshot is kept already.
    pub(super) fn account_for_delivery(&mut self, turn: &mut Turn, report: &Report) {
        if let Some(delivery_state) = &report.delivery_state {
            (self.delivery_state, turn.delivery_state) =
                (Some(delivery_state.clone()), Some(delivery_state.clone()));
        }
        if let Some(commit) = &report.pushed {
            let delivery_record = self.delivery_record(commit.clone(), turn.tree.clone());
            self.decisions.push(Decision::IssueReceipt {
                execution: turn.id.execution,
                delivery_record,
                base: self.base(),
            });
        }
        let has_merged = report
            .snapshot
            .as_ref()
            .is_some_and(|snapshot| snapshot.base.is_some());
        if has_merged && self.result.is_none() {
            self.is_restoring = true;
            self.decisions.push(Decision::Restore);
        }
    }

    pub(super) fn base(&self) -> Option<ObjectId> {
        self.workspace_state.as_ref()?.base.clone()
    }
}
