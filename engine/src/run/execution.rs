//! One attempt at a visit: its turns, its corrections, and whether another attempt follows.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use zeroshot_protocol::graph::{Executable, Type};
use zeroshot_protocol::ids::ExecutionId;
use zeroshot_protocol::ledger::{
    Abort, Conversation, Decision, Ending, Failure, NodeError, Outcome, Report, Turn, TurnId,
};
use zeroshot_protocol::plan::{Binding, SessionScope};
use zeroshot_protocol::status::ActiveExecution;
use zeroshot_protocol::time::Timestamp;

use super::Run;
use super::resume::Step;
use crate::machine::{Place, Visit};
use crate::value;

/// How often an agent is asked to mend an answer. A script would only give the same one again.
const CORRECTIONS: u8 = 2;

/// What the graph and the plan say about carrying out one node.
pub(super) struct Rules {
    answer: Type,
    pub is_verifier: bool,
    attempts: u64,
    timeout: Option<Duration>,
    /// `None` unless the node is an agent.
    session: Option<SessionScope>,
}

impl Rules {
    pub fn new(node: &Executable, binding: Option<&Binding>) -> Self {
        Self {
            answer: node.answer_type(),
            is_verifier: node.is_verifier(),
            attempts: node.attempts.get(),
            timeout: node.timeout_ms.map(|count| Duration::from_millis(count.get())),
            session: match binding {
                Some(Binding::Agent(agent)) => Some(agent.session_scope),
                _ => None,
            },
        }
    }

    pub fn is_agent(&self) -> bool {
        self.session.is_some()
    }
}

pub(super) struct Attempt {
    pub visit: Visit,
    pub number: u64,
    /// How many of its executions were lost.
    pub losses: u8,
    pub reached_at: Option<Timestamp>,
}

impl Attempt {
    pub fn first(visit: Visit) -> Self {
        Self { visit, number: 1, losses: 0, reached_at: None }
    }
}

pub(super) struct Execution {
    pub attempt: Attempt,
    pub turn: Turn,
    pub is_cancelled: bool,
    pub rules: Arc<Rules>,
    corrections: u8,
}

impl Run {
    pub(super) fn begin(&mut self, at: Timestamp, mut attempt: Attempt) {
        let Visit { place, route, input, .. } = attempt.visit.clone();
        let (Some(rules), Some(archive)) = (self.rules.get(&place.node).cloned(), &self.archive)
        else {
            return self.abort(Abort::RuntimeFailed, "the run has no workspace");
        };
        self.begun += 1;
        let (execution, tree) = (ExecutionId(self.begun), archive.tree.clone());
        self.trail.note(|| {
            [Step::Began {
                execution,
                at,
                place: place.clone(),
                route,
                writes: !rules.is_verifier,
                tree: tree.clone(),
            }]
        });
        let Place { node, item, .. } = place;
        let fresh = Conversation { opened_by: execution, id: None, tokens: Default::default() };
        let turn = Turn {
            id: TurnId { execution, number: 0 },
            node: node.clone(),
            input: input.clone(),
            tree,
            reached_at: *attempt.reached_at.get_or_insert(at),
            timeout: rules.timeout,
            parking: None,
            conversation: self.conversations.remove(&(node.clone(), item.clone())).unwrap_or(fresh),
            correction: None,
            pushed: self.pushed.clone(),
        };
        let number = attempt.number;
        self.decisions.push(Decision::Begin { execution, node, item, attempt: number, input });
        self.live.insert(
            execution,
            Execution { attempt, turn, is_cancelled: false, rules, corrections: 0 },
        );
    }

    pub(super) fn end_turn(&mut self, id: ExecutionId, report: &Report) {
        let Some(mut execution) = self.live.remove(&id) else {
            return;
        };
        self.account(&mut execution, report);
        if execution.is_cancelled {
            return self.settle(&execution, Ending::Cancelled);
        }
        let turn = &mut execution.turn;
        let failure = match &report.outcome {
            Outcome::Answered(answer) => match value::check(&execution.rules.answer, answer) {
                Ok(()) => return self.accept(execution, answer.clone()),
                Err(mismatch) => Failure {
                    error: NodeError::Malformed,
                    message: format!("the answer does not have the declared type, {mismatch}"),
                },
            },
            Outcome::Parked(parking) => {
                turn.parking = Some(parking.clone());
                let (node, parking) = (turn.node.clone(), parking.clone());
                self.decisions.push(Decision::Park { execution: id, node, parking });
                return self.next_turn(execution);
            }
            Outcome::Forgotten => {
                (turn.conversation.id, turn.conversation.tokens) = Default::default();
                return self.next_turn(execution);
            }
            Outcome::Failed(failure) => failure.clone(),
            Outcome::Cancelled => Failure::crash("it was stopped from outside"),
        };
        if failure.error != NodeError::Malformed
            || !execution.rules.is_agent()
            || execution.corrections == CORRECTIONS
        {
            return self.fail(execution, failure);
        }
        execution.corrections += 1;
        (turn.correction, turn.parking) = (Some(failure.message.clone()), None);
        self.decisions.push(Decision::Correct { execution: id, fault: failure.message });
        self.next_turn(execution);
    }

    /// Takes note of what a turn did and used, however it ended.
    fn account(&mut self, Execution { turn, rules, .. }: &mut Execution, report: &Report) {
        self.keep(report.snapshot.as_ref());
        self.pushed = report.pushed.clone().or(self.pushed.take());
        let ran_for = Duration::from_millis(report.milliseconds);
        turn.timeout = turn.timeout.map(|timeout| timeout.saturating_sub(ran_for));
        if rules.is_agent() {
            let conversation = &mut turn.conversation;
            conversation.id = report.conversation.clone().or(conversation.id.take());
            conversation.tokens = conversation.tokens.plus(report.tokens.unwrap_or_default());
            self.tally.count(report.tokens);
        }
    }

    fn next_turn(&mut self, mut execution: Execution) {
        execution.turn.id.number += 1;
        self.live.insert(execution.turn.id.execution, execution);
    }

    fn accept(&mut self, execution: Execution, answer: Value) {
        let Execution { attempt: Attempt { visit, .. }, turn, rules, .. } = &execution;
        let part = |name: &str| if rules.is_verifier { answer[name].clone() } else { Value::Null };
        self.settle(
            &execution,
            Ending::Ok { signals: part("signals"), diagnostic: part("diagnostic") },
        );
        if rules.session == Some(SessionScope::NodeInstance) {
            let instance = (visit.place.node.clone(), visit.place.item.clone());
            self.conversations.insert(instance, turn.conversation.clone());
        }
        self.route(visit, Ok(answer));
    }

    pub(super) fn fail(&mut self, execution: Execution, failure: Failure) {
        let Turn { id, node, .. } = &execution.turn;
        self.tally.note(ActiveExecution { execution: id.execution, node: node.clone() }, &failure);
        let error = failure.error;
        self.settle(&execution, Ending::Failed(failure));
        let Attempt { visit, number, reached_at, .. } = execution.attempt;
        if error == NodeError::Crash && number < execution.rules.attempts {
            self.held.push(Attempt { visit, number: number + 1, losses: 0, reached_at });
        } else {
            self.route(&visit, Err(error));
        }
    }

    pub(super) fn settle(&mut self, Execution { turn, .. }: &Execution, ending: Ending) {
        let (execution, node) = (turn.id.execution, turn.node.clone());
        self.decisions.push(Decision::Settle { execution, node, ending });
    }

    pub(super) fn route(&mut self, visit: &Visit, result: Result<Value, NodeError>) {
        let Visit { place, route, .. } = visit;
        self.trail.note(|| {
            [Step::Ended { place: place.clone(), route: route.clone(), result: result.clone() }]
        });
        let advance =
            self.machine.resume(self.admitted.graph(), self.admitted.input(), visit, result);
        self.follow(advance);
    }
}
