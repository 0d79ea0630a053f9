//! Notifications about runs, and the receivers to which a target posts them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::api::RunSummary;
use crate::graph::NonEmpty;
use crate::ids::RunId;
use crate::owner::Owner;
use crate::secrets::Secret;
use crate::source::{Branch, Repository};
use crate::status::RunStatus;
use crate::text::{InvalidValue, Label, Name, ShortName};
use crate::time::DateTime;
use crate::usage::Usage;

/// What a notification reports about a run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RunEvent {
    /// The run has left the queue.
    Started,
    /// The run needs a person: for a verdict, for an answer, or on its pull request.
    Waiting,
    Succeeded,
    Failed,
}

/// The form of the requests that a receiver gets.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum NotificationFormat {
    /// An event as in Standard Webhooks.
    Json,
    /// A message for one of Slack's incoming webhooks.
    Slack,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SetReceiver {
    pub name: ShortName,
    /// `org` hears of all the team's runs, and needs an admin's key. `user` hears of the caller's
    /// own. The default is `org` for an admin, and `user` for anyone else.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scope: Option<Owner>,
    /// Where to post. It is stored encrypted, and only its origin is ever shown.
    pub url: Secret,
    /// The default is `succeeded`, `failed` and `waiting`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on: Option<NonEmpty<RunEvent>>,
    /// The default is `slack` for hooks.slack.com, and `json` for any other host.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub format: Option<NotificationFormat>,
    /// Replaces the signing secret. For a day, requests are signed with the old one too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub rotate_secret: bool,
}

/// A reference to a receiver of notifications.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReceiverRef {
    pub name: ShortName,
    /// It is needed only if both scopes have a receiver with this name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scope: Option<Owner>,
}

/// A receiver of notifications, without its secrets.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Receiver {
    pub name: ShortName,
    pub scope: Owner,
    /// The scheme, host and port of the receiver's URL.
    pub origin: String,
    pub on: Vec<RunEvent>,
    pub format: NotificationFormat,
    /// True once the receiver has answered 410, or its user's key has ended. It gets nothing until
    /// it is set again.
    pub is_disabled: bool,
    /// The number of notifications that have not arrived yet.
    pub pending: u32,
    /// The number of notifications that never arrived, and were given up.
    pub dropped: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_success_at: Option<DateTime>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_failure: Option<SendFailure>,
}

/// A request that a receiver did not accept.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct SendFailure {
    pub at: DateTime,
    pub message: String,
}

/// A receiver that has just been set.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct SavedReceiver {
    #[serde(flatten)]
    pub receiver: Receiver,
    /// The secret with which requests are signed. It is returned only when it is new.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<Secret>,
}

/// A list of receivers of notifications.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Receivers {
    pub receivers: Vec<Receiver>,
}

/// What happened to a run. It is the content of a notification in either format.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Notification {
    pub event: RunEvent,
    pub at: DateTime,
    pub run: NotifiedRun,
}

/// The `data` of a notification in the format `json`.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NotifiedRun {
    pub run_id: RunId,
    pub title: Label,
    pub team: Name,
    pub submitter: Label,
    pub repository: Option<Repository>,
    pub branch: Option<Branch>,
    pub trigger: Option<ShortName>,
    pub pull_request: Option<String>,
    /// The reason of a failure. For a wait, it is `approval`, `question` or `pull_request`.
    pub reason: Option<Name>,
    /// The cause of a failure, or what a person is asked.
    pub message: Option<String>,
    pub usage: Option<Usage>,
}

impl Notification {
    pub fn new(event: RunEvent, at: DateTime, team: Name, summary: &RunSummary) -> Self {
        let RunStatus { header, status, .. } = &summary.run;
        let (reason, message) = match (event, summary.person_needed()) {
            (RunEvent::Waiting, Some(needed)) => {
                (Some(needed.reason.name()), Some(needed.text.into()))
            }
            (RunEvent::Failed, _) => (status.failure_reason().cloned(), status.failure_cause()),
            _ => (None, None),
        };
        let source = header.source.as_ref();
        let run = NotifiedRun {
            run_id: header.run_id.clone(),
            title: header.title.clone(),
            team,
            submitter: summary.submitter.clone(),
            repository: source.map(|source| source.repository.clone()),
            branch: source.map(|source| source.branch.clone()),
            trigger: summary.links.trigger.clone(),
            pull_request: summary.pull_request().map(Into::into),
            reason,
            message: message.filter(|message| !message.is_empty()),
            usage: summary.usage,
        };
        Self { event, at, run }
    }
}

impl RunEvent {
    pub const DEFAULT: [Self; 3] = [Self::Succeeded, Self::Failed, Self::Waiting];

    pub fn name(self) -> &'static str {
        match self {
            Self::Started => "started",
            Self::Waiting => "waiting",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
        }
    }
}

impl std::str::FromStr for RunEvent {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        const RULE: &str = "an event: started, waiting, succeeded or failed";
        serde_json::from_value(text.trim().into()).map_err(|_| InvalidValue::new(text, RULE))
    }
}

impl NotificationFormat {
    pub fn name(self) -> &'static str {
        match self {
            Self::Json => "json",
            Self::Slack => "slack",
        }
    }
}

impl std::str::FromStr for NotificationFormat {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        serde_json::from_value(text.into())
            .map_err(|_| InvalidValue::new(text, "`json` or `slack`"))
    }
}
