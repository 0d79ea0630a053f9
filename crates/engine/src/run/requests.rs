//! Handles what a run needs from people: the verdicts of `approve` steps, and answers to questions.
//!
//! An `approve` step has one turn, in which the executor stores the change for people to read. Its
//! execution then stays live without a turn.

use serde_json::json;
use zeroshot_ledger::{Decision, EngineReason};
use zeroshot_protocol::approval::{ACCEPTED, REJECTED, VERDICT};
use zeroshot_protocol::ending::{Ending, Failure, NodeError};
use zeroshot_protocol::ids::ExecutionId;
use zeroshot_protocol::inbox::{Request, RequestKind};
use zeroshot_protocol::task::{Addition, AdditionKind};
use zeroshot_protocol::text::Label;
use zeroshot_protocol::time::Timestamp;

use super::execution::Execution;
use super::{Run, Stage};

/// The most approvals that are listed at once. Later ones appear as these are decided.
const MAX_LISTED: usize = 100;

impl Run {
    /// Returns the approvals that the run waits for, or the question with which it has ended.
    /// `submitters` are the task's first authors.
    pub fn requests(&self, submitters: &[Label]) -> Vec<Request> {
        if self.stage == Stage::Finished {
            return Vec::from_iter(self.question.clone());
        }
        let waiting = self.live.values().filter_map(|execution| {
            let since = execution.waiting_since?;
            let (prompt, approvers) = execution.config.approval.as_ref()?;
            let mut excluded = self.task.coauthors();
            excluded.extend(submitters.iter().map(Label::to_string));
            excluded.retain(|_| !approvers.allows_authors);
            Some(Request {
                kind: RequestKind::Approval,
                execution: execution.turn.id.execution,
                node: execution.turn.node.clone(),
                text: prompt.clone(),
                since,
                until: execution.approval_deadline(),
                tree: Some(execution.turn.tree.clone()),
                by: approvers.by.clone(),
                excluded: excluded.into_iter().collect(),
            })
        });
        waiting.take(MAX_LISTED).collect()
    }

    /// Returns true if nothing can happen in the run until a person decides.
    pub fn is_waiting_for_people(&self) -> bool {
        !self.live.is_empty()
            && self.pending.is_empty()
            && self.live.values().all(Execution::is_waiting_for_person)
    }

    /// Returns true if the run's environment is down, and is to be prepared when work goes on.
    pub fn is_suspended(&self) -> bool {
        self.is_suspended
    }

    /// Returns the approval that times out first, and when.
    pub fn next_approval_deadline(&self) -> Option<(Timestamp, ExecutionId)> {
        let live = self.live.iter();
        live.filter_map(|(id, execution)| Some((execution.approval_deadline()?, *id)))
            .min()
    }

    pub(super) fn await_approval(&mut self, now: Timestamp, mut execution: Execution) {
        let turn = &execution.turn;
        let id = turn.id.execution;
        self.decisions.push(Decision::AwaitApproval {
            execution: id,
            node: turn.node.clone(),
            tree: turn.tree.clone(),
        });
        execution.waiting_since = Some(now);
        self.live.insert(id, execution);
    }

    /// Ends an `approve` step with a person's verdict. A rejection's words join the task, so that
    /// the reviewers do not reject the repair for having followed them.
    pub(super) fn record_human_verdict(
        &mut self,
        now: Timestamp,
        id: ExecutionId,
        person: &Label,
        is_approval: bool,
        words: Option<&str>,
    ) {
        let Some(mut execution) = self.take_waiting(id) else {
            return;
        };
        let (label, headline) = match is_approval {
            true => (ACCEPTED, "Approved"),
            false => (REJECTED, "Rejected"),
        };
        if let Some(words) = words.filter(|_| !is_approval) {
            self.add_to_task(Addition::new(
                AdditionKind::Rejection,
                person,
                words.into(),
                now,
            ));
        }
        let message = match words {
            Some(words) => format!("{headline} by {person}:\n\n{words}"),
            None => format!("{headline} by {person}."),
        };
        execution.reviewer_info.person = Some(person.clone());
        let answer = json!({"output": null, "signals": {VERDICT: label}, "diagnostic": {"message": message}});
        self.complete_execution(execution, answer);
    }

    pub(super) fn time_out_approval(&mut self, id: ExecutionId) {
        if let Some(execution) = self.take_waiting(id) {
            let failure = Failure {
                error: NodeError::Timeout,
                message: "nobody decided within its timeout; `zeroshot resume` asks again".into(),
            };
            self.fail_execution(execution, failure);
        }
    }

    /// Fails the run with an agent's question. The graph is not told, so that no route can go on
    /// without the answer.
    pub(super) fn ask(&mut self, now: Timestamp, execution: &Execution, question: &str) {
        let turn = &execution.turn;
        self.question = Some(Request {
            kind: RequestKind::Question,
            execution: turn.id.execution,
            node: turn.node.clone(),
            text: question.into(),
            since: now,
            until: None,
            tree: None,
            by: Vec::new(),
            excluded: Vec::new(),
        });
        self.finish_execution(execution, Ending::Asked);
        let cause = format!("`{}` asks: {question}", turn.node);
        self.fail_run(EngineReason::NeedsAnswer, Some(&cause));
    }

    /// Takes the environment down while the run only waits, and has it prepared again for new work.
    pub(super) fn update_suspension(&mut self) {
        if self.stage != Stage::Working {
            return;
        }
        if self.is_suspended && !self.pending.is_empty() {
            self.is_suspended = false;
            self.stage = Stage::Preparing;
        } else if !self.is_suspended && self.has_startup_job && self.is_waiting_for_people() {
            self.is_suspended = true;
            self.decisions.push(Decision::Suspend);
        }
    }

    fn take_waiting(&mut self, id: ExecutionId) -> Option<Execution> {
        self.live.get(&id)?.waiting_since?;
        self.live.remove(&id)
    }
}
