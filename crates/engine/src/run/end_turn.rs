//! Handles the end of a turn: accepts the answer, asks for a correction, retries a crash, or fails
//! the visit.

use std::time::Duration;

use serde_json::Value;
use zeroshot_ledger::{
    Briefing, Conversation, Decision, Outcome, Report, ReproductionResult, Turn,
};
use zeroshot_protocol::approval::Verdict;
use zeroshot_protocol::ending::{Ending, Failure, NodeError};
use zeroshot_protocol::ids::ExecutionId;
use zeroshot_protocol::plan::SessionScope;
use zeroshot_protocol::status::ActiveExecution;
use zeroshot_protocol::time::Timestamp;

use super::Run;
use super::execution::{Attempt, Execution};
use super::node_config::Role;
use crate::value;

/// How many times an agent is asked to correct a malformed answer. A script is never asked,
/// because it would give the same answer again.
const MAX_CORRECTIONS: u8 = 2;
/// How many times an execution replaces a conversation that grew too long for the model.
const MAX_OVERFLOWS: u8 = 3;

impl Run {
    pub(super) fn end_turn(&mut self, now: Timestamp, id: ExecutionId, report: &Report) {
        let Some(mut execution) = self.live.remove(&id) else {
            return;
        };
        self.record_report(&mut execution, report);
        if execution.is_cancelled {
            self.finish_execution(&execution, Ending::Cancelled);
            return;
        }
        match &report.outcome {
            outcome
                if execution.is_steered
                    && (outcome.is_answer() || *outcome == Outcome::Cancelled) =>
            {
                self.continue_after_steering(execution);
            }
            Outcome::Asked(question) => self.ask(now, &execution, question),
            Outcome::ReadyForApproval => self.await_approval(now, execution),
            Outcome::Answered(answer) => self.handle_answer(execution, answer),
            Outcome::ReproductionFinished(result) => {
                self.finish_reproduction(execution, result.clone())
            }
            Outcome::Failed(failure) if execution.turn.reproduction_run.is_some() => {
                // A command that could not run neither confirms a new defect nor clears an old one.
                let result = ReproductionResult {
                    has_failed: execution.config.role == Role::Recheck,
                    summary: format!("It could not be run: {}", failure.message),
                };
                self.finish_reproduction(execution, result);
            }
            Outcome::Failed(failure) => self.correct_or_fail(execution, failure.clone()),
            Outcome::Parked(parking) => self.fall_back_or_park(now, execution, parking),
            Outcome::Progressed => self.start_next_turn(execution),
            Outcome::ConversationLost => self.start_new_conversation(execution),
            Outcome::ContextOverflowed => self.handle_overflow(execution),
            Outcome::Cancelled => {
                self.fail_execution(execution, Failure::crash("it was stopped from outside"));
            }
        }
    }

    /// Records what a turn changed and used, however it ended.
    fn record_report(&mut self, execution: &mut Execution, report: &Report) {
        if let Some(snapshot) = &report.snapshot {
            self.record_snapshot(snapshot);
        }
        self.record_delivery_report(&mut execution.turn, report);
        if let Some(reviewer_info) = &report.reviewer {
            execution.reviewer_info = reviewer_info.clone();
        }
        if let Some(summary) = &report.summary {
            self.task.summary = Some(summary.clone());
        }
        execution.comments.clone_from(&report.comments);
        if let Some(timeout) = &mut execution.turn.timeout {
            *timeout = timeout.saturating_sub(Duration::from_millis(report.milliseconds));
        }
        if execution.is_agent_turn() {
            let turn = &mut execution.turn;
            if let Some(conversation_id) = &report.conversation {
                turn.conversation.id = Some(conversation_id.clone());
            }
            if let Some(usage) = self.meter.conversation_usage(turn.id.execution) {
                turn.conversation.usage = usage;
            }
            // An interrupted turn may have been stopped before the CLI saved its prompt.
            if report.outcome.is_answer() {
                turn.conversation.briefing = Some(Briefing {
                    input: turn.input.clone(),
                    additions: turn.additions.len(),
                });
            }
        }
    }

    fn handle_answer(&mut self, execution: Execution, answer: &Value) {
        if let Err(mismatch) = value::check(&execution.config.answer_type, answer) {
            let failure = Failure {
                error: NodeError::Malformed,
                message: format!("the answer does not have the declared type, {mismatch}"),
            };
            self.correct_or_fail(execution, failure);
        } else if execution.config.can_reproduce {
            self.start_reproductions(execution, answer.clone());
        } else {
            self.complete_execution(execution, answer.clone());
        }
    }

    /// Asks an agent to correct a malformed answer, if it has corrections left. Any other failure
    /// ends the execution.
    fn correct_or_fail(&mut self, mut execution: Execution, failure: Failure) {
        let can_correct = failure.error == NodeError::Malformed
            && execution.config.is_agent()
            && execution.corrections < MAX_CORRECTIONS;
        if !can_correct {
            self.fail_execution(execution, failure);
            return;
        }
        execution.corrections += 1;
        let turn = &mut execution.turn;
        turn.correction = Some(failure.message.clone());
        turn.parking = None;
        turn.was_interrupted = false;
        self.decisions.push(Decision::RequestCorrection {
            execution: turn.id.execution,
            problem: failure.message,
        });
        self.start_next_turn(execution);
    }

    /// Goes on in a new conversation, unless the job has filled too many already.
    fn handle_overflow(&mut self, mut execution: Execution) {
        execution.overflows += 1;
        if execution.overflows > MAX_OVERFLOWS {
            let message = format!(
                "{} conversations in a row grew too long for the model; split the task, or choose \
                 a model with a larger context window",
                execution.overflows
            );
            self.fail_execution(execution, Failure::crash(message));
            return;
        }
        execution.turn.was_interrupted = true;
        execution.turn.parking = None;
        self.start_new_conversation(execution);
    }

    fn start_new_conversation(&mut self, mut execution: Execution) {
        self.meter.close(execution.turn.id.execution);
        let conversation = &mut execution.turn.conversation;
        *conversation = Conversation {
            opened_by: conversation.opened_by,
            agent_index: conversation.agent_index,
            ..Conversation::default()
        };
        self.start_next_turn(execution);
    }

    /// Keeps the execution live, with its `turn` as the next one to run.
    pub(super) fn start_next_turn(&mut self, mut execution: Execution) {
        execution.turn.id.number += 1;
        execution.turn.additions = self.additions_for(&execution.config);
        execution.is_steered = false;
        execution.forge_wait = None;
        self.live.insert(execution.turn.id.execution, execution);
    }

    /// Ends an execution with a valid answer, which may be a rejection, and continues the graph.
    pub(super) fn complete_execution(&mut self, mut execution: Execution, mut answer: Value) {
        Self::apply_waivers(&mut execution, &mut answer);
        self.add_comments(std::mem::take(&mut execution.comments));
        self.update_remote_changes(&execution.config, &answer);
        let attempt = &execution.attempt;
        let config = &execution.config;
        let turn = &execution.turn;

        // A step's answer is only its output, even if that has a field called `signals`.
        let channel = |name: &str| match config.role {
            Role::Step => Value::Null,
            _ => answer[name].clone(),
        };
        let verdict = (config.role == Role::Verifier).then(|| Verdict {
            node: turn.node.clone(),
            item: attempt.visit.key.map_indices.clone(),
            tree: turn.tree.clone(),
            signals: channel("signals"),
            reviewer: execution.reviewer_info.clone(),
        });
        let ending = Ending::Ok {
            signals: channel("signals"),
            diagnostic: channel("diagnostic"),
            tree: verdict.as_ref().map(|verdict| verdict.tree.clone()),
            waivers: execution.reviewer_info.waivers.clone(),
        };
        self.finish_execution(&execution, ending);

        // The next visit starts with the node's own agent, which cannot resume the conversation of
        // a fallback agent.
        let is_own_agent = turn.conversation.agent_index == 0;
        if config.session_scope == Some(SessionScope::NodeInstance) && is_own_agent {
            self.conversations
                .keep_for_next_visit(attempt.instance(), turn.conversation.clone());
        }
        self.finish_visit(&attempt.visit, Some(turn.id.execution), Ok(answer), verdict);
    }

    /// Ends an execution with an error. A crash is retried while the node has attempts left. Any
    /// other error goes to the graph, whose guards can test it.
    pub(super) fn fail_execution(&mut self, execution: Execution, failure: Failure) {
        let failed = ActiveExecution {
            execution: execution.turn.id.execution,
            node: execution.turn.node.clone(),
        };
        self.failure_summary.record_error(failed, &failure);
        let error = failure.error;
        self.finish_execution(&execution, Ending::Failed(failure));

        let attempt = execution.attempt;
        if error == NodeError::Crash && attempt.number < execution.config.max_attempts {
            self.pending.push(Attempt {
                number: attempt.number + 1,
                lost_executions: 0,
                ..attempt
            });
        } else {
            self.finish_visit(&attempt.visit, None, Err(error), None);
        }
    }

    /// Closes the execution's usage and emits the decision that it has finished.
    pub(super) fn finish_execution(&mut self, execution: &Execution, ending: Ending) {
        let id = execution.turn.id.execution;
        match ending.is_answer() {
            true => self.meter.close_answered(id),
            false => self.meter.close(id),
        }
        let Turn {
            node, conversation, ..
        } = &execution.turn;
        if execution.config.is_worker()
            && execution.attempt.visit.key.map_indices.is_empty()
            && conversation.agent_index == 0
            && conversation.id.is_some()
            && ending != Ending::Lost
        {
            self.conversations.keep_for_later_run(node, conversation);
        }
        let finish = Decision::FinishExecution {
            execution: id,
            node: execution.turn.node.clone(),
            ending,
        };
        self.track_delivery(&finish);
        self.decisions.push(finish);
    }
}
