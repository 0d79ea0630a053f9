//! Triggers. A trigger starts runs of a profile on a schedule, or for labels and mentions on a forge.

use std::num::NonZeroU32;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::budget::{Budget, Span};
use crate::ids::RunId;
use crate::owner::Owner;
use crate::profiles::ProfileName;
use crate::schedule::{Schedule, ScheduleError, check_interval};
use crate::secrets::{ConnectionKey, Secret};
use crate::source::{Branch, Repository};
use crate::status::State;
use crate::text::{Label, ShortName, checked_text, is_printable};
use crate::time::DateTime;

pub const DEFAULT_RUNS_PER_HOUR: NonZeroU32 = NonZeroU32::new(60).unwrap();
const DEFAULT_POLL_INTERVAL: Duration = Duration::from_secs(60);

checked_text!(
    /// The word with which people call on a trigger in a comment.
    MentionWord,
    "one word with a letter or digit, such as `@zeroshot` or `/fix`",
    |text| {
        is_printable(text, 64)
            && text.contains(char::is_alphanumeric)
            && !text.contains(char::is_whitespace)
    }
);

/// What a trigger runs, and when.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct TriggerDefinition {
    pub on: TriggerEvent,
    pub profile: ProfileName,
    /// The profile's scope. By default, `user` is searched and then `org`, when the trigger is set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub profile_scope: Option<Owner>,
    pub repository: Repository,
    /// The branch that runs start from. The default is the repository's default branch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub branch: Option<Branch>,
    /// The stored connection that holds the Git credentials. The default is the connection for the
    /// repository's host.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connection: Option<ConnectionKey>,
    /// The `task` of a schedule's runs. For a label or a mention, it comes before the text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<String>,
    /// Further fields of each run's input.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub input: Map<String, Value>,
    /// The limits of each run.
    #[serde(default, skip_serializing_if = "Budget::is_empty")]
    pub budget: Budget,
    /// The most runs that the trigger starts in any hour. The default is 60.
    #[serde(default = "default_runs_per_hour")]
    pub max_runs_per_hour: NonZeroU32,
    /// The bots whose labels and mentions count. Those of any other bot are skipped.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allowed_bots: Vec<Label>,
}

/// What makes a trigger fire.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(
    tag = "kind",
    rename_all = "snake_case",
    rename_all_fields = "camelCase",
    deny_unknown_fields
)]
pub enum TriggerEvent {
    /// The times that a five-field cron expression matches.
    Cron {
        expression: String,
        /// A name such as `Europe/Berlin`. The default is UTC.
        #[serde(skip_serializing_if = "Option::is_none")]
        time_zone: Option<String>,
    },
    /// A fixed interval, counted from when the trigger is set.
    Every { interval: Span },
    /// Someone adds this label to an issue or a pull request.
    Label {
        label: Label,
        /// How often the forge is asked. The default is one minute.
        #[serde(skip_serializing_if = "Option::is_none")]
        poll: Option<Span>,
    },
    /// Someone writes this word in a new issue, or in a comment.
    Mention {
        word: MentionWord,
        /// How often the forge is asked. The default is one minute.
        #[serde(skip_serializing_if = "Option::is_none")]
        poll: Option<Span>,
    },
}

/// How a trigger learns that it is to fire.
pub enum Timing {
    Schedule(Schedule),
    Poll(Duration),
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SetTrigger {
    pub name: ShortName,
    pub definition: TriggerDefinition,
    /// Replaces the secret of the trigger's webhook.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub rotate_secret: bool,
}

/// A reference to one of the team's triggers.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TriggerRef {
    pub name: ShortName,
}

/// A stored trigger.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Trigger {
    pub name: ShortName,
    /// The name of the API key that set the trigger, and whose rights and limits its runs have.
    pub owner: Label,
    pub definition: TriggerDefinition,
    pub is_paused: bool,
    /// The next tick. It is null for a label, a mention or a paused schedule.
    pub next_at: Option<DateTime>,
    /// Where the forge can send its webhooks, for a label or a mention.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub webhook_url: Option<String>,
    /// Why the trigger cannot fire at present. It keeps trying.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_firing: Option<Firing>,
}

/// A trigger that has just been set.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct SavedTrigger {
    #[serde(flatten)]
    pub trigger: Trigger,
    /// The secret of the trigger's webhook. It is returned only when it is new.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<Secret>,
}

/// A list of triggers.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Triggers {
    pub triggers: Vec<Trigger>,
}

/// A trigger with its next ticks and its history.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TriggerDetails {
    #[serde(flatten)]
    pub trigger: Trigger,
    /// The next five ticks of a schedule.
    pub next_times: Vec<DateTime>,
    /// The latest 100 firings, newest first.
    pub firings: Vec<Firing>,
}

/// One tick, label or comment that a trigger has acted on.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Firing {
    /// The time of the tick, label or comment.
    pub at: DateTime,
    /// What happened, such as `ada added the label agent to #7`.
    pub cause: String,
    /// The web page of the issue or pull request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    pub outcome: FiringOutcome,
    /// Why the firing was skipped, or what it waits for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The run that the firing has started.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_id: Option<RunId>,
    /// The present state of that run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_state: Option<State>,
}

/// What came of a firing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum FiringOutcome {
    /// It has started a new run.
    Started,
    /// It has started a run that continues an earlier one.
    Continued,
    /// It is a mention that waits for the end of the present run.
    Waiting,
    Skipped,
}

/// The result of firing a trigger by hand.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Fired {
    /// The run of a schedule. It is null for a label or a mention, whose forge is polled instead.
    pub run_id: Option<RunId>,
}

fn default_runs_per_hour() -> NonZeroU32 {
    DEFAULT_RUNS_PER_HOUR
}

impl TriggerEvent {
    pub fn is_schedule(&self) -> bool {
        matches!(self, Self::Cron { .. } | Self::Every { .. })
    }

    pub fn timing(&self) -> Result<Timing, ScheduleError> {
        Ok(match self {
            Self::Cron {
                expression,
                time_zone,
            } => {
                let time_zone = time_zone.as_deref().unwrap_or("UTC");
                Timing::Schedule(Schedule::cron(expression, time_zone)?)
            }
            Self::Every { interval } => {
                Timing::Schedule(Schedule::Every(check_interval(interval.get())?))
            }
            Self::Label { poll, .. } | Self::Mention { poll, .. } => {
                let interval = poll.as_ref().map_or(DEFAULT_POLL_INTERVAL, Span::get);
                Timing::Poll(check_interval(interval)?)
            }
        })
    }
}

impl std::fmt::Display for TriggerEvent {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Cron {
                expression,
                time_zone,
            } => {
                let time_zone = time_zone.as_deref().unwrap_or("UTC");
                write!(formatter, "cron {expression} in {time_zone}")
            }
            Self::Every { interval } => write!(formatter, "every {interval}"),
            Self::Label { label, .. } => write!(formatter, "label {label}"),
            Self::Mention { word, .. } => write!(formatter, "mention {word}"),
        }
    }
}

impl FiringOutcome {
    pub fn name(self) -> &'static str {
        match self {
            Self::Started => "started",
            Self::Continued => "continued",
            Self::Waiting => "waiting",
            Self::Skipped => "skipped",
        }
    }
}
