//! One attempt at a visit: its turns, its corrections, and whether another attempt follows.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use zeroshot_protocol::graph::{Executable, Type};
use zeroshot_protocol::ids::ExecutionId;
use zeroshot_protocol::ledger::{
    Conversation, Decision, Ending, Failure, NodeError, Outcome, Report, Turn, TurnId,
};
use zeroshot_protocol::plan::{Binding, SessionScope};
use zeroshot_protocol::status::ActiveExecution;
use zeroshot_protocol::time::Timestamp;

use super::Run;
use crate::machine::Visit;
use crate::value;

/// How often an agent is asked to mend an answer. A script would only give the same one again.
const CORRECTIONS: u8 = 2;

/// What the graph and the plan say about carrying out one node.
pub(super) struct Rules {
    answer: Type,
    is_verifier: bool,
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
}

pub(super) struct Attempt {
    pub visit: Visit,
    number: u64,
}

impl Attempt {
    pub fn first(visit: Visit) -> Self {
        Self { visit, number: 1 }
    }
}

pub(super) struct Execution {
    pub attempt: Attempt,
    pub turn: Turn,
    pub is_cancelled: bool,
    rules: Arc<Rules>,
}

impl Run {
    pub(super) fn begin(&mut self, at: Timestamp, attempt: Attempt) {
        let Visit { node, item, input, .. } = attempt.visit.clone();
        let (Some(rules), Some(tree)) = (self.rules.get(&node).cloned(), self.tree.clone()) else {
            unreachable!("visits are to executables, and come after the workspace is prepared");
        };
        self.begun += 1;
        let execution = ExecutionId(self.begun);
        let fresh = Conversation { opened_by: execution, id: None, tokens: Default::default() };
        let turn = Turn {
            id: TurnId { execution, number: 0 },
            node: node.clone(),
            input: input.clone(),
            tree,
            began_at: at,
            deadline: rules.timeout.map(|timeout| at.plus(timeout)),
            conversation: self.conversations.remove(&(node.clone(), item.clone())).unwrap_or(fresh),
            correction: None,
            pushed: self.pushed.clone(),
        };
        let number = attempt.number;
        self.decisions.push(Decision::Begin { execution, node, item, attempt: number, input });
        self.live.insert(execution, Execution { attempt, turn, is_cancelled: false, rules });
    }

    pub(super) fn end_turn(&mut self, id: ExecutionId, report: &Report) {
        let Some(mut execution) = self.live.remove(&id) else {
            return;
        };
        self.tree = report.tree.clone().or(self.tree.take());
        self.pushed = report.pushed.clone().or(self.pushed.take());
        let is_agent = execution.rules.session.is_some();
        if is_agent {
            let conversation = &mut execution.turn.conversation;
            conversation.id = report.conversation.clone();
            conversation.tokens = conversation.tokens.plus(report.tokens.unwrap_or_default());
            self.tally.count(report.tokens);
        }
        if execution.is_cancelled {
            return self.settle(&execution, Ending::Cancelled);
        }
        match judge(&execution.rules, &report.outcome) {
            Ok(answer) => self.accept(execution, answer),
            Err(Failure { error: NodeError::Malformed, message })
                if is_agent && execution.turn.id.number < CORRECTIONS =>
            {
                execution.turn.id.number += 1;
                execution.turn.correction = Some(message.clone());
                self.decisions.push(Decision::Correct { execution: id, fault: message });
                self.live.insert(id, execution);
            }
            Err(failure) => self.fail(execution, failure),
        }
    }

    fn accept(&mut self, execution: Execution, answer: Value) {
        let Execution { attempt: Attempt { visit, .. }, turn, rules, .. } = &execution;
        let part = |name: &str| if rules.is_verifier { answer[name].clone() } else { Value::Null };
        self.settle(
            &execution,
            Ending::Ok { signals: part("signals"), diagnostic: part("diagnostic") },
        );
        if rules.session == Some(SessionScope::NodeInstance) {
            let instance = (visit.node.clone(), visit.item.clone());
            self.conversations.insert(instance, turn.conversation.clone());
        }
        self.route(visit, Ok(answer));
    }

    fn fail(&mut self, execution: Execution, failure: Failure) {
        let Turn { id, node, .. } = &execution.turn;
        self.tally.note(ActiveExecution { execution: id.execution, node: node.clone() }, &failure);
        let error = failure.error;
        self.settle(&execution, Ending::Failed(failure));
        let Attempt { visit, number } = execution.attempt;
        if error == NodeError::Crash && number < execution.rules.attempts {
            self.held.push(Attempt { visit, number: number + 1 });
        } else {
            self.route(&visit, Err(error));
        }
    }

    fn settle(&mut self, Execution { turn, .. }: &Execution, ending: Ending) {
        let (execution, node) = (turn.id.execution, turn.node.clone());
        self.decisions.push(Decision::Settle { execution, node, ending });
    }

    fn route(&mut self, visit: &Visit, result: Result<Value, NodeError>) {
        let advance =
            self.machine.resume(self.admitted.graph(), self.admitted.input(), visit, result);
        self.follow(advance);
    }
}

/// The answer, if there is one and it has the node's types.
fn judge(rules: &Rules, outcome: &Outcome) -> Result<Value, Failure> {
    match outcome {
        Outcome::Answered(answer) => match value::check(&rules.answer, answer) {
            Ok(()) => Ok(answer.clone()),
            Err(mismatch) => Err(Failure {
                error: NodeError::Malformed,
                message: format!("the answer does not have the declared type, {mismatch}"),
            }),
        },
        Outcome::Failed(failure) => Err(failure.clone()),
        Outcome::Cancelled => {
            Err(Failure { error: NodeError::Crash, message: "it was stopped from outside".into() })
        }
    }
}
