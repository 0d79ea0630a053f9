//! The types in which every forge describes pull requests, checks, reviews and merges.

use serde::de::DeserializeOwned;
use serde_json::Value;
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::time::Timestamp;

use crate::api;
use crate::error::Result;

#[derive(Debug, Clone, PartialEq)]
pub struct TitleAndBody {
    pub title: String,
    pub body: String,
}

pub struct PullRequest {
    pub number: u64,
    pub url: String,
    pub text: TitleAndBody,
    pub state: PullRequestState,
    pub head: ObjectId,
    pub branch: String,
    pub base: String,
    pub is_from_fork: bool,
    /// The login of the account that opened it.
    pub author: Option<String>,
    /// When it last changed, in the forge's own format.
    pub updated_at: Option<String>,
    /// The forge's whole reply, from which its later calls take forge-specific fields.
    pub(crate) raw: Value,
}

impl PullRequest {
    pub(crate) fn reply<T: DeserializeOwned>(&self) -> Result<T> {
        api::decode(&self.url, &self.raw)
    }
}

#[derive(Debug, PartialEq)]
pub enum PullRequestState {
    Open(Mergeability),
    Closed,
    Merged(ObjectId),
}

/// Whether the forge would merge an open pull request. Each text is the forge's name for the state.
#[derive(Debug, PartialEq)]
pub enum Mergeability {
    Mergeable,
    Conflicting,
    /// The branch must be brought up to date with its base first.
    Behind,
    /// A person or a policy prevents the merge.
    Blocked(String),
    /// A policy prevents a direct merge. That policy may be the merge queue itself, so only an
    /// attempt to join the queue can tell.
    Restricted(String),
    /// The forge has not worked it out yet, or reports a state that is not known here.
    Unknown(String),
}

/// The checks on one commit.
pub struct Checks {
    pub visible: Vec<Check>,
    /// Present if a pull request may have checks that the token cannot read, unless the forge
    /// vouches for those.
    pub hidden: Option<HiddenChecks>,
}

impl From<Vec<Check>> for Checks {
    fn from(visible: Vec<Check>) -> Self {
        Self {
            visible,
            hidden: None,
        }
    }
}

/// What a pull request's merge state shows of the checks that the token cannot read.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum HiddenChecks {
    /// Some check has failed or is running, and it may be a hidden one.
    Unstable,
    /// The state, such as `blocked`, says nothing about them.
    Unverified,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Check {
    pub name: String,
    pub result: CheckResult,
    /// The check's description, and a link to its details.
    pub summary: String,
    /// What `Ci::log` needs to find the check's log. Only the forge's own code interprets it: it
    /// is an id on GitHub, and a URL's path on GitLab and Gitea.
    pub job: Option<String>,
    /// What `Ci::rerun` needs to run the check again: an id, or on GitLab a URL's path. Checks that
    /// run again together share it. There is none for another CI system's check, or once the check
    /// has been run again.
    pub rerun: Option<String>,
}

impl Check {
    /// Creates a check that has no log and cannot be run again.
    pub fn new(name: impl Into<String>, result: CheckResult, summary: String) -> Self {
        Self {
            name: name.into(),
            result,
            summary,
            job: None,
            rerun: None,
        }
    }

    /// Returns the name that the check has on any branch. Gitea Actions ends a name with the event
    /// that started the job, which differs between a pull request and its base.
    pub fn name_without_event(&self) -> &str {
        [" (push)", " (pull_request)", " (pull_request_target)"]
            .iter()
            .find_map(|event| self.name.strip_suffix(event))
            .unwrap_or(&self.name)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum CheckResult {
    Passed,
    /// The check did not run.
    Skipped,
    /// The check ended without a pass, in a state that the forge accepts, such as a warning.
    Neutral,
    /// The check failed, and its workflow or pipeline allows that.
    AllowedFailure,
    Pending,
    /// The check failed in a workflow that has not ended. Only that end shows whether the failure
    /// is allowed, and lets the check run again.
    FailedInRunningWorkflow,
    Failed,
    /// A final state that is neither a pass nor something to repair, such as `cancelled`.
    Other(String),
}

#[derive(Clone)]
pub struct Comment {
    /// An id that is unique within the pull request.
    pub id: String,
    pub url: String,
    pub author: Author,
    /// The file and line that the comment is on.
    pub location: Option<String>,
    pub body: String,
    /// When others could first read it, on the forge's clock.
    pub written_at: Timestamp,
    pub edited_at: Option<Timestamp>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Author {
    pub id: i64,
    pub name: String,
    pub is_bot: bool,
}

impl Author {
    /// Returns a deleted account, under the name with which the forges show one.
    pub(crate) fn ghost() -> Self {
        Self {
            id: 0,
            name: "ghost".into(),
            is_bot: false,
        }
    }
}

pub struct ApprovalRule {
    pub required: usize,
    /// Whether the rule also needs an approval from particular people, such as code owners, and the
    /// forge does not say which approvals are theirs.
    pub needs_particular_reviewer: bool,
    /// The approvals that the forge may count towards the rule.
    pub approvals: Vec<Approval>,
}

pub struct Approval {
    pub login: String,
    /// Whether the files have changed since, and the forge does not say if the approval still
    /// counts.
    pub is_stale: bool,
}

/// Whether the repository has a merge queue or train, and whether the pull request is in it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum MergeQueue {
    None,
    NotQueued,
    Queued,
}

/// Why a pull request left the merge queue without being merged.
#[derive(Debug, PartialEq)]
pub enum QueueRemoval {
    ByPerson,
    /// The queue dropped it. The text is the forge's reason, if it gives one.
    Dropped(Option<String>),
}

#[derive(Clone, Copy, PartialEq)]
pub enum MergeMethod {
    Enqueue,
    /// A direct merge, with the forge's name for the method, such as `squash`.
    Direct(&'static str),
}

pub enum MergeOutcome {
    Requested,
    Behind,
    /// The forge will not merge yet, for the reason in its message.
    Refused(String),
    /// The forge will not merge until a person acts, for the reason in its message.
    Blocked(String),
}
