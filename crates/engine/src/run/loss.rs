//! Handles executions whose process or machine vanished. They run again, and use up no attempt.

use zeroshot_protocol::ending::{Ending, Failure};
use zeroshot_protocol::ids::ExecutionId;

use super::{Run, Stage};

/// How many times a lost execution runs again. The limit stops a node that keeps crashing its
/// machine.
const MAX_RERUNS: u8 = 5;

impl Run {
    /// Reruns the lost executions, and restores the workspace if one of them was writing to it.
    pub(super) fn handle_lost_executions(&mut self, executions: &[ExecutionId]) {
        let mut has_lost_writer = false;
        for id in executions {
            has_lost_writer |= self.live.get(id).is_some_and(|lost| lost.config.is_writer);
            self.rerun(*id);
        }
        // Restoring would undo the edits of a live writer along with the lost ones.
        let has_live_writer = self
            .live
            .values()
            .any(|execution| execution.config.is_writer);
        if has_lost_writer && !has_live_writer {
            self.request_restore();
        }
    }

    /// Prepares the run again after its workspace, conversations and processes were all lost. If
    /// the run only waits for people, that is put off until they have decided.
    pub(super) fn handle_lost_environment(&mut self) {
        self.is_restoring = false;
        self.conversations.forget();
        if self.is_waiting_for_people() {
            self.is_suspended = true;
            return;
        }
        self.stage = Stage::Preparing;
        for id in Vec::from_iter(self.turns().map(|turn| turn.id.execution)) {
            self.rerun(id);
        }
    }

    /// Finishes a lost execution and queues its attempt again, unless it was cancelled or has been
    /// lost too often.
    fn rerun(&mut self, id: ExecutionId) {
        let Some(mut execution) = self.live.remove(&id) else {
            return;
        };
        if execution.is_agent_turn() {
            self.meter.mark_incomplete(id);
        }
        if execution.is_cancelled {
            self.finish_execution(&execution, Ending::Cancelled);
        } else if execution.attempt.lost_executions == MAX_RERUNS {
            let message = format!(
                "it vanished without an exit status {} times",
                MAX_RERUNS + 1
            );
            self.fail_execution(execution, Failure::crash(message));
        } else {
            self.finish_execution(&execution, Ending::Lost);
            execution.attempt.lost_executions += 1;
            self.pending.push(execution.attempt);
        }
    }
}
