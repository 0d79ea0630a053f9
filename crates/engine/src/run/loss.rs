//! Work that vanished through no fault of its own. It is done again, and costs no attempt.

use zeroshot_ledger::Decision;
use zeroshot_protocol::ending::{Ending, Failure};
use zeroshot_protocol::ids::ExecutionId;

use super::execution::Attempt;
use super::{Run, Stage};

/// A node that takes its machine down with it must not do so for ever.
const MAX_RERUNS: u8 = 5;

impl Run {
    pub(super) fn lose(&mut self, executions: &[ExecutionId]) {
        let mut was_writing = false;
        for execution in executions {
            was_writing |= self
                .live
                .get(execution)
                .is_some_and(|lost| lost.rules.writes);
            self.replace(*execution);
        }
        // Restoring would undo a living sibling's edits along with the lost ones.
        let is_being_written = self.live.values().any(|execution| execution.rules.writes);
        if was_writing && !is_being_written && self.result.is_none() {
            self.is_restoring = true;
            self.decisions.push(Decision::Restore);
        }
    }

    pub(super) fn displace(&mut self) {
        (self.stage, self.is_restoring) = (Stage::Preparing, false);
        self.conversations.clear();
        while let Some(execution) = self.live.keys().next() {
            self.replace(*execution);
        }
    }

    fn replace(&mut self, id: ExecutionId) {
        let Some(execution) = self.live.remove(&id) else {
            return;
        };
        if execution.asks_an_agent() {
            self.meter.lose(id);
        }
        if execution.is_cancelled {
            self.settle(&execution, Ending::Cancelled);
        } else if execution.attempt.losses == MAX_RERUNS {
            let message = format!(
                "it vanished without an exit status {} times",
                MAX_RERUNS + 1
            );
            self.fail(execution, Failure::crash(message));
        } else {
            self.settle(&execution, Ending::Lost);
            self.held.push(Attempt {
                losses: execution.attempt.losses + 1,
                ..execution.attempt
            });
        }
    }
}
