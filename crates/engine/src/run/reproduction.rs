//! Runs reproduction commands: the commands with which a reviewer shows that the work has a defect.
//!
//! The engine runs each command when the reviewer gives it, and adds the output to the reviewer's
//! message. A `recheck` node runs the confirmed commands again after each repair. A command can add
//! to a rejection or cause one, but it never turns a rejection into an approval.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use zeroshot_ledger::{
    Decision, Reproduction, ReproductionResult, ReproductionRun, ReproductionStatus,
};
use zeroshot_protocol::approval::{ACCEPTED, REJECTED};
use zeroshot_protocol::graph::Executable;
use zeroshot_protocol::plan::Argument;

use super::Run;
use super::execution::{Execution, ReproductionQueue, ReviewerCommand};
use super::node_config::VerdictKind;
use super::node_instance::NodeInstance;

const MAX_COMMANDS_PER_VERDICT: usize = 5;
/// The most commands that are kept for one reviewer. The oldest fixed ones are dropped first.
const MAX_COMMANDS_PER_REVIEWER: usize = 20;
/// The timeout of a command whose reviewer has no `timeoutMs`.
const DEFAULT_COMMAND_TIMEOUT: Duration = Duration::from_secs(600);

/// The commands that one reviewer has given, with their latest results. A resumed run inherits
/// them, so they are stored in the database.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct ReviewerReproductions {
    pub reviewer: NodeInstance,
    #[serde(rename = "claims")]
    commands: Vec<Reproduction>,
    /// Whether a recheck has already rejected the work over these commands. The next recheck then
    /// lets the work through to the reviewer, because a command may itself be wrong.
    #[serde(rename = "is_owed_a_hearing")]
    needs_review: bool,
}

impl Run {
    /// Returns the commands that `reviewer` gave earlier, with their latest results.
    pub(super) fn reproductions_of(&self, reviewer: &NodeInstance) -> Vec<Reproduction> {
        let found = self
            .reproductions
            .iter()
            .find(|entry| entry.reviewer == *reviewer);
        found
            .map(|entry| entry.commands.clone())
            .unwrap_or_default()
    }

    /// Runs the commands in a reviewer's answer, and then completes the execution with that answer.
    /// The commands in an approval are ignored.
    pub(super) fn start_reproductions(&mut self, mut execution: Execution, answer: Value) {
        let queue = &mut execution.reproduction_queue;
        *queue = ReproductionQueue::default();
        if execution.config.verdict_kind(&answer) != VerdictKind::Accepted {
            for command in runnable_commands(&answer) {
                queue.pending.push_back(ReviewerCommand {
                    reviewer: execution.attempt.instance(),
                    command: command.to_owned(),
                });
            }
        }
        queue.answer = Some(answer);
        self.run_next_reproduction(execution);
    }

    /// Starts a recheck, which runs every command that has failed for a reviewer in its loop.
    pub(super) fn start_recheck(&mut self, mut execution: Execution) {
        let map_indices = &execution.attempt.visit.key.map_indices;
        for entry in &self.reproductions {
            let is_in_scope = execution
                .config
                .recheck_scope
                .contains(&entry.reviewer.node)
                && entry.reviewer.map_indices.starts_with(map_indices);
            if !is_in_scope {
                continue;
            }
            for reproduction in &entry.commands {
                if reproduction.status != ReproductionStatus::NotReproduced {
                    execution
                        .reproduction_queue
                        .pending
                        .push_back(ReviewerCommand {
                            reviewer: entry.reviewer.clone(),
                            command: reproduction.command.clone(),
                        });
                }
            }
        }
        self.run_next_reproduction(execution);
    }

    /// Records the result of the command that the execution's last turn ran.
    pub(super) fn finish_reproduction(
        &mut self,
        mut execution: Execution,
        result: ReproductionResult,
    ) {
        let queue = &mut execution.reproduction_queue;
        if let Some(command) = queue.pending.pop_front() {
            queue.finished.push((command, result));
        }
        self.run_next_reproduction(execution);
    }

    /// Starts a turn for the next pending command. If there is none, completes the execution.
    fn run_next_reproduction(&mut self, mut execution: Execution) {
        let Some(next) = execution.reproduction_queue.pending.front().cloned() else {
            let queue = std::mem::take(&mut execution.reproduction_queue);
            let answer = match queue.answer {
                Some(answer) => {
                    self.finish_review(execution.attempt.instance(), answer, queue.finished)
                }
                None => self.finish_recheck(queue.finished),
            };
            self.complete_execution(execution, answer);
            return;
        };
        let reviewer_config = self.node_configs.get(&next.reviewer.node);
        let timeout = reviewer_config.and_then(|config| config.timeout);
        let turn = &mut execution.turn;
        turn.timeout = Some(timeout.unwrap_or(DEFAULT_COMMAND_TIMEOUT));
        turn.parking = None;
        self.decisions.push(Decision::RunReproduction {
            execution: turn.id.execution,
            command: next.command.clone(),
        });
        turn.reproduction_run = Some(ReproductionRun {
            command: next.command,
            reviewer: next.reviewer.node,
        });
        self.start_next_turn(execution);
    }

    /// Stores a reviewer's new commands, and returns its answer with their results in the message.
    ///
    /// An earlier command that the reviewer did not repeat is withdrawn, unless it has been fixed.
    /// A fixed command is kept, so that a recheck notices if the defect comes back.
    fn finish_review(
        &mut self,
        reviewer: NodeInstance,
        mut answer: Value,
        results: Vec<(ReviewerCommand, ReproductionResult)>,
    ) -> Value {
        let earlier = self
            .reproductions
            .extract_if(.., |entry| entry.reviewer == reviewer);
        let mut commands: Vec<_> = earlier.flat_map(|entry| entry.commands).collect();
        commands.retain(|earlier| {
            let is_repeated = results
                .iter()
                .any(|(new, _)| new.command == earlier.command);
            earlier.status == ReproductionStatus::Fixed && !is_repeated
        });

        let mut message = answer["diagnostic"]["message"]
            .as_str()
            .unwrap_or_default()
            .to_owned();
        for (ReviewerCommand { command, .. }, result) in results {
            let (status, heading) = if result.has_failed {
                (ReproductionStatus::Confirmed, "Reproduced")
            } else {
                (ReproductionStatus::NotReproduced, "Not reproduced")
            };
            let output = result.summary;
            message +=
                &format!("\n\n{heading} by the engine, in a fresh copy:\n$ {command}\n{output}");
            commands.push(Reproduction { command, status });
        }
        answer["diagnostic"]["message"] = message.into();

        commands.drain(..commands.len().saturating_sub(MAX_COMMANDS_PER_REVIEWER));
        if !commands.is_empty() {
            self.reproductions.push(ReviewerReproductions {
                reviewer,
                commands,
                needs_review: false,
            });
        }
        answer
    }

    /// Stores the results of a recheck's commands, and returns the recheck's answer.
    fn finish_recheck(&mut self, results: Vec<(ReviewerCommand, ReproductionResult)>) -> Value {
        if results.is_empty() {
            return recheck_answer(ACCEPTED, "");
        }
        let mut needs_review = false;
        let mut failing_reviewers = Vec::new();
        let mut failures = String::new();
        for (ReviewerCommand { reviewer, command }, result) in results {
            let entry = self
                .reproductions
                .iter_mut()
                .find(|entry| entry.reviewer == reviewer);
            let Some(entry) = entry else {
                continue;
            };
            needs_review |= entry.needs_review;
            let status = if result.has_failed {
                ReproductionStatus::StillFails
            } else {
                ReproductionStatus::Fixed
            };
            for reproduction in &mut entry.commands {
                if reproduction.command == command {
                    reproduction.status = status;
                }
            }
            if result.has_failed {
                let output = result.summary;
                failures += &format!("\n\nFrom `{}`:\n$ {command}\n{output}", reviewer.node);
                failing_reviewers.push(reviewer);
            }
        }

        if failing_reviewers.is_empty() {
            return recheck_answer(
                ACCEPTED,
                "Accepted. Every command that had failed now passes.",
            );
        }
        if needs_review {
            let message =
                format!("These still fail, and their reviewers are asked again.{failures}");
            return recheck_answer(ACCEPTED, &message);
        }
        for entry in &mut self.reproductions {
            entry.needs_review |= failing_reviewers.contains(&entry.reviewer);
        }
        let message =
            format!("Rejected without a review, as these fail after the repair.{failures}");
        recheck_answer(REJECTED, &message)
    }
}

/// Returns the distinct commands in a reviewer's answer that can be run, up to the limit.
fn runnable_commands(answer: &Value) -> Vec<&str> {
    let given = answer["diagnostic"][Executable::REPRODUCE].as_array();
    let mut commands = Vec::new();
    for command in given.into_iter().flatten().filter_map(Value::as_str) {
        let command = command.trim();
        let can_run = !command.is_empty() && command.parse::<Argument>().is_ok();
        if can_run && !commands.contains(&command) && commands.len() < MAX_COMMANDS_PER_VERDICT {
            commands.push(command);
        }
    }
    commands
}

fn recheck_answer(verdict: &str, message: &str) -> Value {
    json!({"output": null, "signals": {"verdict": verdict}, "diagnostic": {"message": message}})
}
