//! What runs need from people: approvals, and answers to their agents' questions.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::api::RunSummary;
use crate::ids::{ExecutionId, ObjectId, RunId};
use crate::task::Words;
use crate::text::{Label, Name};
use crate::time::Timestamp;

const GROUP_PREFIX: &str = "group:";

/// Who may give the verdict of an `approve` step.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Approvers {
    /// The names of users, and groups as `group:NAME`. By default, anyone with the scope
    /// `runs:approve` may decide.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub by: Vec<Label>,
    /// Whether an author of the task may approve.
    #[serde(rename = "self", default, skip_serializing_if = "std::ops::Not::not")]
    pub allows_authors: bool,
}

/// Someone who acts on a run.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Person {
    pub name: Label,
    pub groups: Vec<Label>,
    /// The names under which the same person may have written the task.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub other_names: Vec<Label>,
    /// False in a local run and on a target without keys. Users cannot be told apart there, so no
    /// rule about approvers applies.
    pub is_authenticated: bool,
}

/// One thing that a run needs from a person.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Request {
    pub kind: RequestKind,
    pub execution: ExecutionId,
    pub node: Name,
    /// The agent's question, or the `prompt` of the `approve` step, which may be empty.
    pub text: String,
    pub since: Timestamp,
    /// The time at which an approval times out, if it does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<Timestamp>,
    /// The files that an approval is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tree: Option<ObjectId>,
    /// The users and groups that may decide. If it is empty, anyone may.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub by: Vec<Label>,
    /// The authors of the task, who may not approve.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub excluded: Vec<String>,
}

/// What a run needs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RequestKind {
    /// The run waits for `run/approve` or `run/reject`.
    Approval,
    /// The run has failed with `needs_answer`, and `run/continue` answers.
    Question,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct InboxParams {
    /// Lists only the items of this run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_id: Option<RunId>,
}

/// What the team's runs need from people, newest run first.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Inbox {
    pub items: Vec<InboxItem>,
    /// True if older items were left out. An answer has 200 items at most.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_more: bool,
}

/// A request, with its run and with what the caller may do about it.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct InboxItem {
    pub run_id: RunId,
    pub title: Label,
    pub submitter: Label,
    #[serde(flatten)]
    pub request: Request,
    pub may_approve: bool,
    pub may_reject: bool,
}

/// A person's verdict on the work of a run that waits for it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Decide {
    pub run_id: RunId,
    /// The step to decide. It is needed if several wait.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<Name>,
    /// The execution to decide. It is needed if one step waits for several items of a list.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub execution: Option<ExecutionId>,
    /// The tree that the person has seen. The verdict is refused if another tree waits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tree: Option<ObjectId>,
    /// A remark, or what must change. A rejection needs it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub words: Option<Words>,
}

impl Decide {
    /// Returns true if the verdict may be meant for this execution of an `approve` step.
    pub fn selects(&self, execution: ExecutionId, node: &Name, tree: Option<&ObjectId>) -> bool {
        self.execution.is_none_or(|wanted| wanted == execution)
            && self.node.as_ref().is_none_or(|wanted| wanted == node)
            && self.tree.as_ref().is_none_or(|wanted| Some(wanted) == tree)
    }
}

impl InboxItem {
    /// Returns a run's items. `may_decide` says whether the caller may approve, or else reject.
    pub fn all_of(run: &RunSummary, may_decide: impl Fn(&Request, bool) -> bool) -> Vec<Self> {
        let items = run.requests.iter().map(|request| {
            let takes_verdict = request.kind == RequestKind::Approval;
            Self {
                run_id: run.run.header.run_id.clone(),
                title: run.run.header.title.clone(),
                submitter: run.submitter.clone(),
                request: request.clone(),
                may_approve: takes_verdict && may_decide(request, true),
                may_reject: takes_verdict && may_decide(request, false),
            }
        });
        items.collect()
    }
}

impl Request {
    /// Returns why `person` may not approve, or else reject, the work.
    pub fn refusal_for(&self, person: &Person, is_approval: bool) -> Option<String> {
        let Person { name, groups, .. } = person;
        let node = &self.node;
        let is_named = |approver: &Label| match approver.as_str().strip_prefix(GROUP_PREFIX) {
            Some(group) => groups.iter().any(|own| own.as_str() == group),
            None => approver == name,
        };
        let is_author = |own: &Label| self.excluded.iter().any(|author| author == own.as_str());
        if !person.is_authenticated {
            None
        } else if !self.by.is_empty() && !self.by.iter().any(is_named) {
            let names = Vec::from_iter(self.by.iter().map(Label::as_str)).join(", ");
            Some(format!(
                "{name} may not decide `{node}`; ask one of {names}"
            ))
        } else if is_approval && person.other_names.iter().chain([name]).any(is_author) {
            Some(format!(
                "{name} is an author of the task, and so may not approve `{node}`; ask someone else, \
                 or give the step `self: true`"
            ))
        } else {
            None
        }
    }
}
