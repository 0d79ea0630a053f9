//! Continues a run whose stored decisions this engine would not make, as after an upgrade.
//!
//! Nothing is decided again. The results of finished executions and the latest snapshot are read
//! from the ledger, and the run goes on from them as if it were resumed from that
//! checkpoint. Attempt counts, conversations, reviewers' commands and stall detection start afresh.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde_json::{Value, json};
use zeroshot_ledger::{Decision, Fact, Outcome, RecordedFact, history};
use zeroshot_protocol::approval::{ReviewerInfo, Verdict};
use zeroshot_protocol::ending::{Ending, NodeError};
use zeroshot_protocol::ids::ExecutionId;
use zeroshot_protocol::time::Timestamp;

use super::node_config::{NodeConfig, Role};
use super::resume_state::InheritedResult;
use super::trace::CheckpointState;
use super::usage::UsageMeter;
use super::{ResumeState, Run, Stage};
use crate::check::Admitted;
use crate::interpreter::VisitKey;

/// What the ledger says of an execution that has begun.
struct StoredExecution {
    key: VisitKey,
    attempt: u64,
    checkpoint: CheckpointState,
    answer: Value,
    reviewer_info: ReviewerInfo,
}

impl Run {
    /// Returns the recovered run, and the decisions to store with a [`Fact::Recovered`]. Executions
    /// that had not finished count as lost, and run again.
    pub fn recover(
        admitted: Arc<Admitted>,
        resume_state: ResumeState,
        mut history: Vec<RecordedFact>,
    ) -> (Self, Vec<Decision>) {
        let mut decisions: Vec<_> = history::executions(&history)
            .into_iter()
            .filter(|visit| visit.ended_at.is_none())
            .map(|visit| Decision::FinishExecution {
                execution: visit.execution,
                node: visit.node,
                ending: Ending::Lost,
            })
            .collect();
        history.push(RecordedFact {
            at: Timestamp(0),
            fact: Fact::Recovered,
            decisions: decisions.clone(),
        });

        let mut run = Self::new(admitted, resume_state);
        run.adopt_history(&history);
        run.announce_result();
        decisions.append(&mut run.decisions);
        (run, decisions)
    }

    /// Gives a newly created run the state that `history` records, without entering the graph.
    pub(super) fn adopt_history(&mut self, history: &[RecordedFact]) {
        self.meter = UsageMeter::from_history(history);
        let metered: HashSet<_> = self
            .meter
            .entries()
            .iter()
            .map(|entry| entry.execution)
            .collect();
        let mut executions = HashMap::new();
        for recorded in history {
            self.adopt_fact(&recorded.fact, &mut executions);
            for decision in &recorded.decisions {
                self.adopt_decision(recorded.at, decision, &mut executions);
                self.track_delivery(decision);
                if let Some(execution) = self.lost_agent(decision)
                    && !metered.contains(&execution)
                {
                    self.meter.mark_incomplete(execution);
                }
            }
        }
    }

    fn adopt_fact(&mut self, fact: &Fact, executions: &mut HashMap<ExecutionId, StoredExecution>) {
        match fact {
            Fact::Claimed if self.stage == Stage::Queued => self.stage = Stage::Preparing,
            Fact::Prepared(prepared) => self.record_preparation(prepared),
            Fact::TurnEnded { execution, report } => {
                let Some(stored) = executions.get_mut(execution) else {
                    return;
                };
                if let Some(snapshot) = &report.snapshot {
                    self.record_snapshot(snapshot);
                }
                if let Some(state) = &report.delivery_state {
                    self.delivery_state = Some(state.clone());
                }
                if let Some(reviewer_info) = &report.reviewer {
                    stored.reviewer_info = reviewer_info.clone();
                }
                if let Outcome::Answered(answer) = &report.outcome {
                    stored.answer = answer.clone();
                }
                self.task.summary = report.summary.clone().or(self.task.summary.take());
            }
            Fact::Steered { forge_users, .. } => self.task.forge_users.extend(forge_users.clone()),
            Fact::VerdictGiven {
                execution, person, ..
            } => {
                if let Some(stored) = executions.get_mut(execution) {
                    stored.reviewer_info.person = Some(person.clone());
                }
            }
            Fact::DeliveryUpdated { state, .. } => self.delivery_state = Some(state.clone()),
            Fact::Restored => self.finish_restore(),
            Fact::StopRequested => self.stop(),
            Fact::Aborted { reason, message } => self.abort(*reason, message),
            Fact::CleanedUp { .. } => self.stage = Stage::Finished,
            _ => {}
        }
    }

    fn adopt_decision(
        &mut self,
        at: Timestamp,
        decision: &Decision,
        executions: &mut HashMap<ExecutionId, StoredExecution>,
    ) {
        match decision {
            Decision::Begin {
                execution,
                node,
                rounds,
                item,
                attempt,
                ..
            } => {
                self.last_execution_id = execution.0;
                let Some(checkpoint) = self.checkpoint_state(*execution, at) else {
                    return;
                };
                let key = VisitKey {
                    node: node.clone(),
                    map_indices: item.clone(),
                    iterations: rounds.iter().map(|round| round.saturating_sub(1)).collect(),
                };
                let stored = StoredExecution {
                    key,
                    attempt: *attempt,
                    checkpoint,
                    answer: Value::Null,
                    reviewer_info: ReviewerInfo::default(),
                };
                executions.insert(*execution, stored);
            }
            Decision::FinishExecution {
                execution,
                node,
                ending,
            } => {
                if let Some(stored) = executions.remove(execution)
                    && let Some(config) = self.node_configs.get(node)
                    && let Some(result) = stored.into_result(config, ending)
                {
                    self.inherited_results.get_or_insert_default().push(result);
                }
            }
            Decision::AddToTask { addition } => self.task.additions.push(addition.clone()),
            Decision::FinishRun { result } => {
                self.result = Some(result.clone());
                self.stage = Stage::CleaningUp;
            }
            _ => {}
        }
    }

    /// Returns the execution of an agent that `decision` declares lost.
    fn lost_agent(&self, decision: &Decision) -> Option<ExecutionId> {
        match decision {
            Decision::FinishExecution {
                execution,
                node,
                ending: Ending::Lost,
            } if self.node_configs.get(node)?.is_agent() => Some(*execution),
            _ => None,
        }
    }
}

impl StoredExecution {
    /// Returns the result of the execution's visit, or `None` if the visit has none yet.
    fn into_result(self, config: &NodeConfig, ending: &Ending) -> Option<InheritedResult> {
        let mut verdict = None;
        let result = match ending {
            Ending::Ok { .. } if config.role == Role::Step => Ok(self.answer),
            Ending::Ok {
                signals,
                diagnostic,
                tree,
                waivers,
            } => {
                verdict = tree.clone().map(|tree| Verdict {
                    node: self.key.node.clone(),
                    item: self.key.map_indices.clone(),
                    tree,
                    signals: signals.clone(),
                    reviewer: ReviewerInfo {
                        waivers: waivers.clone(),
                        ..self.reviewer_info
                    },
                });
                let output = &self.answer["output"];
                Ok(json!({"output": output, "signals": signals, "diagnostic": diagnostic}))
            }
            Ending::Failed(failure) => {
                let is_retried =
                    failure.error == NodeError::Crash && self.attempt < config.max_attempts;
                if is_retried {
                    return None;
                }
                Err(failure.error)
            }
            Ending::Asked | Ending::Lost | Ending::Cancelled => return None,
        };
        Some(InheritedResult {
            key: self.key,
            result,
            verdict,
            checkpoint: Some(self.checkpoint),
        })
    }
}
