//! The parameters and results of the methods that have no module of their own: the handshake,
//! searching for runs, and subscriptions.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::delivery::Delivered;
use crate::ids::{Cursor, ExecutionId, RunId};
use crate::inbox::{Request, RequestKind};
use crate::keys::KeyInfo;
use crate::merge_plan::PlanId;
use crate::network::RunNetwork;
use crate::source::{Branch, Repository};
use crate::status::{Parked, RunStatus, State};
use crate::text::{Label, Name, ShortName};
use crate::time::Timestamp;
use crate::trust::CiJob;
use crate::usage::Usage;

/// The parameters of a method that takes none.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Nothing")]
pub struct EmptyParams {}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct InitializeParams {
    /// The protocol version that the client speaks. It must be `openengine.cluster/v1`.
    pub protocol_version: String,
}

/// The target's protocol version and capabilities.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Welcome {
    pub protocol_version: String,
    pub capabilities: Capabilities,
    /// Always has the phase `empty`, because each run has its own status.
    pub status: Value,
}

/// The features that a target supports.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Capabilities {
    /// The graph formats that the target accepts.
    pub graph_profiles: Vec<crate::graph::Profile>,
    /// Whether `run/logs` is available.
    pub logs: bool,
    /// Whether `run/attach` is available.
    pub agent_attach: bool,
}

/// A reference to a run.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RunRef {
    pub run_id: RunId,
}

/// A list of runs.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Runs {
    pub runs: Vec<RunStatus>,
}

/// The filters of `run/search`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Search {
    /// Matches runs whose id begins or ends with this text.
    pub id: Option<RunId>,
    pub state: Option<State>,
    /// Matches runs whose `source.repository` is this.
    pub repository: Option<Repository>,
    pub branch: Option<Branch>,
    /// Matches runs whose title contains this text, ignoring case.
    pub title: Option<Label>,
    /// Matches runs that a user of this name has submitted.
    pub submitter: Option<Label>,
    /// Matches runs that were submitted at or after this time.
    pub since: Option<Timestamp>,
    /// Matches runs that have pushed to the pull request with this URL.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pull_request: Option<String>,
    /// Matches runs that have an item in the inbox.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub needs_person: bool,
    /// Matches runs that wait for other runs, or with false, those that do not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub is_blocked: Option<bool>,
    /// Searches this team. Only an admin of the team `default` may name another than their own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub team: Option<Name>,
    /// Searches every team, if the caller is an admin of the team `default`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub all_teams: bool,
    /// The page size, from 1 to 200. The default is 50.
    pub limit: Option<u32>,
    /// The `next` value of the previous page.
    pub after: Option<RunId>,
}

impl Search {
    pub fn needing_person() -> Self {
        Self {
            needs_person: true,
            ..Self::default()
        }
    }
}

/// One page of the runs that match a search.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct SearchPage {
    pub runs: Vec<RunSummary>,
    /// The `after` value for the next page. Absent on the last page.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<RunId>,
}

/// A run's status, with further details about its progress.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunSummary {
    #[serde(flatten)]
    pub run: RunStatus,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub team: Option<Name>,
    /// The user who submitted the run.
    pub submitter: Label,
    pub submitted_at: Timestamp,
    /// The time at which the status last changed.
    pub updated_at: Timestamp,
    /// The executions that are waiting for a provider or a forge.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parked: Vec<Parked>,
    /// The approvals that the run waits for, or its unanswered question.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub requests: Vec<Request>,
    /// The run that has resumed, continued or delivered this one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub successor: Option<RunId>,
    /// What the run's agents have used. Absent until an agent has worked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
    /// The run's pushed commit and pull request. Absent until the run has pushed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delivery: Option<Delivered>,
    /// What the run's containers may reach, and have asked for. Absent if it has no containers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network: Option<RunNetwork>,
    /// The run's position while it is queued; 1 means that it is next. Later runs of other teams
    /// may still start before it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue_place: Option<u32>,
    #[serde(flatten)]
    pub links: RunLinks,
    /// True while the run waits for those in `after`. It is not in the queue until then.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_blocked: bool,
}

/// What a run needs a person for.
pub struct PersonNeeded<'a> {
    pub reason: WaitReason,
    pub text: &'a str,
}

#[derive(Clone, Copy)]
pub enum WaitReason {
    Approval,
    Question,
    /// The forge will not merge until a person acts.
    PullRequest,
}

impl WaitReason {
    pub fn name(self) -> Name {
        Name::known(match self {
            Self::Approval => "approval",
            Self::Question => "question",
            Self::PullRequest => "pull_request",
        })
    }
}

impl RunSummary {
    pub fn id(&self) -> &RunId {
        &self.run.header.run_id
    }

    /// Returns the run's unanswered question, with which it has ended.
    pub fn question(&self) -> Option<&Request> {
        let mut requests = self.requests.iter();
        requests.find(|request| request.kind == RequestKind::Question)
    }

    pub fn person_needed(&self) -> Option<PersonNeeded<'_>> {
        let (reason, text) = match (self.question(), self.requests.last()) {
            (Some(question), _) => (WaitReason::Question, &question.text),
            (None, Some(approval)) => (WaitReason::Approval, &approval.text),
            (None, None) => {
                let parked = self.parked.iter().find(|parked| parked.needs_person)?;
                (WaitReason::PullRequest, &parked.reason)
            }
        };
        Some(PersonNeeded { reason, text })
    }

    pub fn pull_request(&self) -> Option<&str> {
        self.delivery.as_ref()?.pull_request.as_deref()
    }
}

/// What has started a run, and what it depends on.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunLinks {
    /// The runs that must succeed before this one starts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<RunId>,
    /// The merge plan that the run is a part of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plan_id: Option<PlanId>,
    /// The trigger that has started the run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trigger: Option<ShortName>,
    /// The CI job that has submitted the task.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ci: Option<Box<CiJob>>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Watch {
    pub run_id: RunId,
    /// The last cursor that the client has seen. If it is absent, the whole history is sent.
    pub from_cursor: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Logs {
    pub run_id: RunId,
    /// The last cursor that the client has seen. If it is absent, the whole log is sent.
    pub from_cursor: Option<String>,
    /// Sends only the records of this execution.
    pub execution: Option<ExecutionId>,
}

/// A new subscription to a run's status or log.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Following {
    pub subscription_id: String,
    pub run_id: RunId,
    /// The cursor after which events are sent.
    pub at_cursor: Cursor,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Attach {
    pub run_id: RunId,
    pub execution: ExecutionId,
}

/// A new subscription to the output of one execution.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Attached {
    pub subscription_id: String,
    pub run_id: RunId,
    pub execution: ExecutionId,
}

/// The notice that a subscription has ended.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Closed {
    pub subscription_id: String,
    pub reason: CloseReason,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_delivered_cursor: Option<Cursor>,
}

/// The reason why a subscription ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum CloseReason {
    /// The subscription is complete, and no more events will follow.
    #[serde(rename = "done")]
    Done,
    /// The target could not read its database. Subscribe again from the last cursor.
    #[serde(rename = "SOURCE_UNAVAILABLE")]
    SourceUnavailable,
}

/// A request to end a subscription.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Cancel {
    pub subscription_id: String,
}

/// A list of API keys.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Keys {
    pub keys: Vec<KeyInfo>,
}
