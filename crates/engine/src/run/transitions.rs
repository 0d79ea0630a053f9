//! Moves the run through its graph: gives results to the interpreter, acts on the transitions that
//! it returns, and ends the run.

use std::collections::HashSet;

use serde_json::Value;
use zeroshot_ledger::{Abort, CaughtUp, Decision, EngineReason, Prepared, Snapshot};
use zeroshot_protocol::approval::Verdict;
use zeroshot_protocol::ending::{Ending, NodeError};
use zeroshot_protocol::ids::ExecutionId;
use zeroshot_protocol::json;
use zeroshot_protocol::moment::Standing;
use zeroshot_protocol::status::RunResult;
use zeroshot_protocol::time::Timestamp;

use super::execution::Attempt;
use super::node_config::Role;
use super::node_instance::NodeInstance;
use super::rejection::VerifierRejection;
use super::trace::TraceEvent;
use super::{Run, Stage};
use crate::interpreter::{EngineError, Terminal, Transition, Visit, VisitKey};

/// The limit on a run's output, which is part of its status and so of every list of runs.
const MAX_OUTPUT_BYTES: usize = 1 << 20;

impl Run {
    /// Records the workspace as a preparation found it.
    pub(super) fn record_preparation(&mut self, prepared: &Prepared) {
        self.has_startup_job = prepared.has_startup_job;
        self.catch_up = None;
        if let Some(CaughtUp { tip, message }) = prepared.caught_up.clone() {
            self.task.remote_changes = Some(message);
            if let Some(state) = &mut self.delivery_state {
                state.head = tip;
            }
        }
        if let Some(snapshot) = &prepared.snapshot {
            if prepared.caught_up.is_none() {
                self.record_users_edits(snapshot);
            }
            self.drop_stale_inherited_verdicts(snapshot);
            self.record_snapshot(snapshot);
        }
    }

    /// Notes if the user has changed their directory between the earlier run and this one.
    fn record_users_edits(&mut self, found: &Snapshot) {
        let has_started = self.inherited_results.is_none();
        if let Some(state) = self.workspace_state.as_mut().filter(|_| !has_started) {
            state.has_users_edits |= found.tree != state.tree;
        }
    }

    /// Drops the inherited verdicts about the previous run's last tree if the workspace `found`
    /// now differs from it. The user may have edited their directory before resuming.
    fn drop_stale_inherited_verdicts(&mut self, found: &Snapshot) {
        if let Some(results) = &mut self.inherited_results
            && let Some(previous) = &self.workspace_state
            && found.tree != previous.tree
        {
            let is_stale = |verdict: &Verdict| verdict.tree == previous.tree;
            results.retain(|inherited| !inherited.verdict.as_ref().is_some_and(is_stale));
        }
    }

    /// Enters the graph, gives it the inherited results, and returns the visits that took one.
    ///
    /// This does nothing if the graph has already started, as it has when a run is prepared again
    /// after losing its machine.
    pub(super) fn start_graph(&mut self) -> Vec<(VisitKey, Standing)> {
        let mut reused_visits = Vec::new();
        let Some(inherited_results) = self.inherited_results.take() else {
            return reused_visits;
        };
        let transition = self
            .interpreter
            .start(self.admitted.graph(), self.admitted.input());
        self.apply_transition(transition);
        for inherited in inherited_results {
            let is_same_visit = |attempt: &Attempt| attempt.visit.key == inherited.key;
            // If the graph is not waiting for this result, it depended on a visit that is repeated.
            let Some(index) = self.pending.iter().position(is_same_visit) else {
                continue;
            };
            let attempt = self.pending.remove(index);
            reused_visits.push((inherited.key.clone(), inherited.standing()));
            if let Some(checkpoint) = inherited.checkpoint {
                self.trace_checkpoint(&attempt.visit, checkpoint);
            }
            self.finish_visit(&attempt.visit, None, inherited.result, inherited.verdict);
        }
        reused_visits
    }

    /// Records the final result of a visit and continues the graph. `execution` is the execution
    /// that answered. It is `None` if the visit failed or its result is inherited.
    pub(super) fn finish_visit(
        &mut self,
        visit: &Visit,
        execution: Option<ExecutionId>,
        result: Result<Value, NodeError>,
        verdict: Option<Verdict>,
    ) {
        self.trace.record(|| TraceEvent::VisitFinished {
            key: visit.key.clone(),
            fork_path: visit.fork_path.clone(),
            result: result.clone(),
            verdict: verdict.clone(),
        });
        let instance = NodeInstance::from(&visit.key);
        if let Some(config) = self.node_configs.get(&instance.node) {
            self.conversations.record_writes(config);
            self.has_worker_finished |= config.is_worker();
        }
        if let Some(config) = self.node_configs.get(&instance.node)
            && config.role != Role::Step
            && let Ok(answer) = &result
        {
            let kind = config.verdict_kind(answer);
            let rejection = VerifierRejection::from_answer(&instance.node, execution, kind, answer);
            if rejection.is_some() && config.is_agent() {
                self.findings.record(instance.clone(), answer);
            }
            if let Some(detector) = &mut self.stall_detector
                && let Some(verdict) = &verdict
                && execution.is_some()
            {
                detector.record_verdict(instance.clone(), &verdict.tree, rejection.as_ref());
            }
            self.failure_summary
                .record_verdict(instance.clone(), rejection);
        }
        match verdict {
            Some(verdict) => self.verdicts.insert(instance, verdict),
            None => self.verdicts.remove(&instance),
        };
        let graph = self.admitted.graph();
        let transition = self
            .interpreter
            .finish_visit(graph, self.admitted.input(), visit, result);
        self.apply_transition(transition);
    }

    /// Queues the visits that the interpreter started, cancels those that it no longer needs, and
    /// sets the result if the graph ended.
    fn apply_transition(&mut self, transition: Result<Transition, EngineError>) {
        let transition = match transition {
            Ok(transition) => transition,
            Err(error) => {
                self.fail_internally(&error.to_string());
                return;
            }
        };
        for (key, fork_path) in transition.exhausted_loops {
            self.trace
                .record(|| TraceEvent::LoopExhausted { key, fork_path });
        }
        for visit in transition.started {
            self.trace
                .record(|| TraceEvent::VisitStarted(visit.fork_path.clone()));
            self.pending.push(Attempt::first(visit));
        }
        if !transition.cancelled.is_empty() {
            let cancelled: HashSet<_> = transition.cancelled.into_iter().collect();
            self.cancel_attempts(|attempt| cancelled.contains(&attempt.visit.id));
        }
        self.result = transition.terminal.map(|terminal| self.result_at(terminal));
    }

    /// Returns the result of a run whose graph has reached `terminal`.
    fn result_at(&mut self, terminal: Terminal) -> RunResult {
        match terminal {
            Terminal::Succeeded { output, .. }
                if json::to_string(&output).len() > MAX_OUTPUT_BYTES =>
            {
                let reason = EngineReason::OutputTooLarge.name();
                let cause = "the run's output is over 1 MiB; bind less to its `succeed` node";
                self.failure_summary.to_result(reason, Some(cause))
            }
            Terminal::Succeeded { node, output } => match self.unreviewed_tests() {
                Some(cause) => {
                    let reason = EngineReason::ApprovalMissing.name();
                    self.failure_summary.to_result(reason, Some(&cause))
                }
                None => {
                    self.trace.record(|| TraceEvent::ReachedSucceed(node));
                    RunResult::Succeeded { output }
                }
            },
            Terminal::Failed(node) => {
                self.trace.record(|| TraceEvent::ReachedFail(node.name));
                self.failure_summary.to_result(node.reason, None)
            }
        }
    }

    /// Ends the run at a user's request, unless it already has a result.
    pub(super) fn stop(&mut self) {
        if self.result.is_none() {
            self.is_stopping = true;
            self.fail_run(EngineReason::ForceStopped, None);
        }
    }

    /// Ends the run for a reason from outside the graph, unless it already has a result.
    pub(super) fn abort(&mut self, reason: Abort, message: &str) {
        if self.result.is_none() {
            self.fail_run(EngineReason::Aborted(reason), Some(message));
        }
    }

    /// Fails the run before its graph has ended, and cancels all of its work.
    pub(super) fn fail_run(&mut self, reason: EngineReason, cause: Option<&str>) {
        self.result = Some(self.failure_summary.to_result(reason.name(), cause));
        self.cancel_attempts(|_| true);
    }

    /// Fails the run with `runtime_failed`, because the engine itself cannot continue.
    pub(super) fn fail_internally(&mut self, cause: &str) {
        self.fail_run(EngineReason::Aborted(Abort::RuntimeFailed), Some(cause));
    }

    fn cancel_attempts(&mut self, should_cancel: impl Fn(&Attempt) -> bool) {
        self.pending.retain(|attempt| !should_cancel(attempt));
        // An execution that waits for a person has no turn whose end would finish it.
        let waiting = self.live.extract_if(.., |_, execution| {
            execution.is_waiting_for_person() && should_cancel(&execution.attempt)
        });
        for (_, execution) in Vec::from_iter(waiting) {
            self.finish_execution(&execution, Ending::Cancelled);
        }
        for (id, execution) in &mut self.live {
            if !execution.is_cancelled && should_cancel(&execution.attempt) {
                execution.is_cancelled = true;
                self.decisions.push(Decision::Cancel { execution: *id });
            }
        }
    }

    /// Returns whether a cancelled execution has yet to end. It may still write to the workspace.
    fn is_cancelling(&self) -> bool {
        self.live.values().any(|execution| execution.is_cancelled)
    }

    /// Begins the pending attempts, if the workspace is ready and no cancelled execution is live.
    pub(super) fn begin_pending_attempts(&mut self, now: Timestamp) {
        while self.stage == Stage::Working
            && !self.is_restoring
            && !self.pending.is_empty()
            && !self.is_cancelling()
        {
            // A recheck with no commands finishes at once, which may add or cancel pending
            // attempts. So each batch ends at the first recheck.
            let is_recheck = |attempt: &Attempt| {
                let config = self.node_configs.get(&attempt.visit.key.node);
                config.is_some_and(|config| config.role == Role::Recheck)
            };
            let first_recheck = self.pending.iter().position(is_recheck);
            let batch_size = first_recheck.map_or(self.pending.len(), |index| index + 1);
            let batch: Vec<_> = self.pending.drain(..batch_size).collect();
            for attempt in batch {
                if self.result.is_none() {
                    self.begin_execution(now, attempt);
                }
            }
        }
    }

    /// Announces the result, if it is known and every cancelled execution has ended.
    pub(super) fn announce_result(&mut self) {
        if let Some(result) = &self.result
            && !self.is_cancelling()
            && !matches!(self.stage, Stage::CleaningUp | Stage::Finished)
        {
            self.stage = Stage::CleaningUp;
            self.decisions.push(Decision::FinishRun {
                result: result.clone(),
            });
        }
    }
}
