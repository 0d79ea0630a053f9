//! One attempt at a visit: its turns, its corrections, and whether another attempt follows.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use zeroshot_ledger::{
    Abort, Conversation, Decision, EngineReason, Outcome, Parking, Report, ReproductionResult,
    Turn, TurnId,
};
use zeroshot_protocol::approval::{ReviewerInfo, Verdict};
use zeroshot_protocol::ending::{Ending, Failure, NodeError};
use zeroshot_protocol::ids::{ExecutionId, ObjectId};
use zeroshot_protocol::plan::SessionScope;
use zeroshot_protocol::status::ActiveExecution;
use zeroshot_protocol::time::Timestamp;

use super::claims::Trials;
use super::objections::Objection;
use super::resume::{Files, Step};
use super::rules::{Role, Rules};
use super::{Instance, Run};
use crate::machine::{Place, Visit};
use crate::value;

/// How often an agent is asked to mend an answer. A script would only give the same one again.
const CORRECTIONS: u8 = 2;

pub(super) struct Attempt {
    pub visit: Visit,
    pub number: u64,
    /// How many of its executions were lost.
    pub losses: u8,
    pub reached_at: Option<Timestamp>,
}

impl Attempt {
    pub fn first(visit: Visit) -> Self {
        Self {
            visit,
            number: 1,
            losses: 0,
            reached_at: None,
        }
    }

    pub fn instance(&self) -> Instance {
        (self.visit.place.node.clone(), self.visit.place.item.clone())
    }
}

pub(super) struct Execution {
    pub attempt: Attempt,
    pub turn: Turn,
    pub is_cancelled: bool,
    pub rules: Arc<Rules>,
    pub trials: Trials,
    /// For each of its agents that was held up, by choice.
    pub waits: BTreeMap<usize, Parking>,
    /// Why a delivery waits, and its deadline.
    pub wait: Option<super::delivery::Wait>,
    judge: ReviewerInfo,
    corrections: u8,
}

impl Execution {
    /// Whether its present turn is an agent's.
    pub fn asks_an_agent(&self) -> bool {
        self.rules.session.is_some() && self.turn.trial.is_none()
    }
}

impl Run {
    pub(super) fn begin(&mut self, at: Timestamp, mut attempt: Attempt) {
        let Visit {
            place,
            route,
            input,
            ..
        } = attempt.visit.clone();
        let (Some(rules), Some(workspace_state)) =
            (self.rules.get(&place.node).cloned(), &self.workspace_state)
        else {
            return self.abort(Abort::RuntimeFailed, "the run has no workspace");
        };
        let tree = workspace_state.tree.clone();
        if let Some((reason, cause)) = self.reason_to_stop(&rules, &tree) {
            return self.end_early(self.tally.failure(reason.name(), Some(&cause)));
        }
        self.begun += 1;
        let execution = ExecutionId(self.begun);
        let base = self.base();
        self.trail.note(|| {
            [Step::Began {
                execution,
                at,
                place: place.clone(),
                route,
                writes: rules.writes,
                files: Files {
                    tree: tree.clone(),
                    base,
                    delivery_state: self.delivery_state.clone(),
                },
            }]
        });
        let Place {
            node,
            item,
            iterations,
        } = place;
        let fresh = Conversation {
            opened_by: execution,
            ..Conversation::default()
        };
        let turn = Turn {
            id: TurnId {
                execution,
                number: 0,
            },
            node: node.clone(),
            input: input.clone(),
            tree,
            reached_at: *attempt.reached_at.get_or_insert(at),
            timeout: rules.timeout,
            parking: None,
            was_interrupted: false,
            conversation: self
                .conversations
                .remove(&attempt.instance())
                .unwrap_or(fresh),
            correction: None,
            delivery_state: self
                .delivery_state
                .clone()
                .filter(|_| rules.role == Role::Delivery),
            claims: self
                .case_of(&attempt.instance())
                .map(|case| case.claims.clone())
                .unwrap_or_default(),
            trial: None,
        };
        if rules.role == Role::Delivery {
            self.unanswered_delivery = Some(turn.clone());
        }
        let number = attempt.number;
        let rounds = iterations.iter().map(|index| index + 1).collect();
        self.decisions.push(Decision::Begin {
            execution,
            node,
            rounds,
            item,
            attempt: number,
            input,
        });
        let (trials, waits, wait, judge) = Default::default();
        let begun = Execution {
            attempt,
            turn,
            is_cancelled: false,
            rules,
            trials,
            waits,
            wait,
            judge,
            corrections: 0,
        };
        match begun.rules.role {
            Role::Recheck => self.recheck(begun),
            _ => drop(self.live.insert(execution, begun)),
        }
    }

    /// The reason and the cause with which the run fails, if such a node must not begin.
    fn reason_to_stop(&mut self, rules: &Rules, tree: &ObjectId) -> Option<(EngineReason, String)> {
        let stall = match rules.role {
            Role::Delivery => {
                return Some((EngineReason::ApprovalMissing, self.lack_of_approval(tree)?));
            }
            Role::Step => self.argument.as_mut()?.before_repair(),
            Role::Verifier | Role::Recheck => self.argument.as_ref()?.before_review(tree),
        };
        // Beside other work, no tree is the outcome of one repair.
        Some((
            EngineReason::NoProgress,
            stall.filter(|_| self.live.is_empty())?,
        ))
    }

    pub(super) fn end_turn(&mut self, at: Timestamp, id: ExecutionId, report: &Report) {
        let Some(mut execution) = self.live.remove(&id) else {
            return;
        };
        self.account(&mut execution, report);
        if execution.is_cancelled {
            return self.settle(&execution, Ending::Cancelled);
        }
        let turn = &mut execution.turn;
        let failure = match &report.outcome {
            Outcome::Tried(evidence) => return self.end_trial(execution, evidence.clone()),
            Outcome::Failed(Failure { message, .. }) if turn.trial.is_some() => {
                let account = format!("It could not be run: {message}");
                // That confirms no new claim, and clears no old one.
                let has_failed = execution.rules.role == Role::Recheck;
                return self.end_trial(
                    execution,
                    ReproductionResult {
                        has_failed,
                        account,
                    },
                );
            }
            Outcome::Answered(answer) => match value::check(&execution.rules.answer, answer) {
                Ok(()) if execution.rules.may_give_commands => {
                    return self.try_claims(execution, answer.clone());
                }
                Ok(()) => return self.accept(execution, answer.clone()),
                Err(mismatch) => Failure {
                    error: NodeError::Malformed,
                    message: format!("the answer does not have the declared type, {mismatch}"),
                },
            },
            Outcome::Parked(parking) => return self.fall_back(at, execution, parking),
            Outcome::Progressed => return self.next_turn(execution),
            Outcome::ConversationLost => {
                self.meter.close(id, false);
                (turn.conversation.id, turn.conversation.usage) = Default::default();
                return self.next_turn(execution);
            }
            Outcome::Failed(failure) => failure.clone(),
            Outcome::Cancelled => Failure::crash("it was stopped from outside"),
        };
        if failure.error != NodeError::Malformed
            || execution.rules.session.is_none()
            || execution.corrections == CORRECTIONS
        {
            return self.fail(execution, failure);
        }
        execution.corrections += 1;
        turn.correction = Some(failure.message.clone());
        (turn.parking, turn.was_interrupted) = (None, false);
        self.decisions.push(Decision::Correct {
            execution: id,
            fault: failure.message,
        });
        self.next_turn(execution);
    }

    /// Takes note of what a turn did and used, however it ended.
    fn account(&mut self, execution: &mut Execution, report: &Report) {
        let asks_an_agent = execution.asks_an_agent();
        let Execution { turn, judge, .. } = execution;
        self.keep(report.snapshot.as_ref());
        self.account_for_delivery(turn, report);
        report
            .judge
            .iter()
            .for_each(|reported| judge.clone_from(reported));
        let ran_for = Duration::from_millis(report.milliseconds);
        turn.timeout = turn.timeout.map(|timeout| timeout.saturating_sub(ran_for));
        if asks_an_agent {
            let conversation = &mut turn.conversation;
            conversation.id = report.conversation.clone().or(conversation.id.take());
            conversation.usage = self
                .meter
                .of_conversation(turn.id.execution)
                .unwrap_or(conversation.usage);
        }
    }

    pub(super) fn next_turn(&mut self, mut execution: Execution) {
        execution.turn.id.number += 1;
        self.live.insert(execution.turn.id.execution, execution);
    }

    pub(super) fn accept(&mut self, execution: Execution, answer: Value) {
        let Execution {
            attempt,
            turn,
            rules,
            judge,
            ..
        } = &execution;
        self.unanswered_delivery
            .take_if(|delivery| delivery.id.execution == turn.id.execution);
        let part = |name: &str| {
            if rules.role == Role::Step {
                Value::Null
            } else {
                answer[name].clone()
            }
        };
        let verdict = (rules.role == Role::Verifier).then(|| Verdict {
            node: turn.node.clone(),
            item: attempt.visit.place.item.clone(),
            tree: turn.tree.clone(),
            signals: part("signals"),
            judge: judge.clone(),
        });
        let tree = verdict.as_ref().map(|verdict| verdict.tree.clone());
        self.settle(
            &execution,
            Ending::Ok {
                signals: part("signals"),
                diagnostic: part("diagnostic"),
                tree,
            },
        );
        // A visit begins with the node's own agent, which cannot go on with a fallback's conversation.
        if rules.session == Some(SessionScope::NodeInstance) && turn.conversation.choice == 0 {
            self.conversations
                .insert(attempt.instance(), turn.conversation.clone());
        }
        self.route(&attempt.visit, Some(turn.id.execution), Ok(answer), verdict);
    }

    pub(super) fn fail(&mut self, execution: Execution, failure: Failure) {
        let Turn { id, node, .. } = &execution.turn;
        self.tally.note(
            ActiveExecution {
                execution: id.execution,
                node: node.clone(),
            },
            &failure,
        );
        let error = failure.error;
        self.settle(&execution, Ending::Failed(failure));
        let Attempt {
            visit,
            number,
            reached_at,
            ..
        } = execution.attempt;
        if error == NodeError::Crash && number < execution.rules.attempts {
            self.held.push(Attempt {
                visit,
                number: number + 1,
                losses: 0,
                reached_at,
            });
        } else {
            self.route(&visit, None, Err(error), None);
        }
    }

    pub(super) fn settle(&mut self, Execution { turn, .. }: &Execution, ending: Ending) {
        let (execution, node) = (turn.id.execution, turn.node.clone());
        self.meter
            .close(execution, matches!(ending, Ending::Ok { .. }));
        self.decisions.push(Decision::FinishExecution {
            execution,
            node,
            ending,
        });
    }

    /// `execution` is the one of this run that gave the answer.
    pub(super) fn route(
        &mut self,
        visit: &Visit,
        execution: Option<ExecutionId>,
        result: Result<Value, NodeError>,
        verdict: Option<Verdict>,
    ) {
        let Visit { place, route, .. } = visit;
        self.trail.note(|| {
            let (place, result, verdict) = (place.clone(), result.clone(), verdict.clone());
            [Step::Ended {
                place,
                route: route.clone(),
                result,
                verdict,
            }]
        });
        let instance = (place.node.clone(), place.item.clone());
        let rules = self
            .rules
            .get(&place.node)
            .filter(|rules| rules.role != Role::Step);
        if let (Some(rules), Ok(answer)) = (rules, &result) {
            let objection = Objection::of(&place.node, execution, rules.stance(answer), answer);
            if let (Some(argument), Some(verdict), Some(_)) =
                (&mut self.argument, &verdict, execution)
            {
                argument.on_line(instance.clone(), &verdict.tree, objection.as_ref());
            }
            self.tally.on_line(instance.clone(), objection);
        }
        match verdict {
            Some(verdict) => self.verdicts.insert(instance, verdict),
            None => self.verdicts.remove(&instance),
        };
        let advance =
            self.machine
                .resume(self.admitted.graph(), self.admitted.input(), visit, result);
        self.follow(advance);
    }
}
