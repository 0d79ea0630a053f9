//! Turns: the units of work that the engine asks for, and the reports of how they ended.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use zeroshot_protocol::approval::ReviewerInfo;
use zeroshot_protocol::ending::{Failure, NodeError};
use zeroshot_protocol::ids::{ExecutionId, ObjectId, RunId};
use zeroshot_protocol::task::Addition;
use zeroshot_protocol::test_gate::TestRecord;
use zeroshot_protocol::text::Name;
use zeroshot_protocol::time::Timestamp;
use zeroshot_protocol::usage::Usage;

use crate::workspace::Snapshot;

/// Identifies one process of an execution. The first turn has number 0. Further turns follow a
/// wrong answer, a wait, or a step of a delivery.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TurnId {
    pub execution: ExecutionId,
    pub number: u32,
}

impl fmt::Display for TurnId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}-{}", self.execution, self.number)
    }
}

/// Work that the engine wants done.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Turn {
    pub id: TurnId,
    pub node: Name,
    pub input: Value,
    /// The latest snapshot when the execution began. A verifier judges it, and a delivery pushes
    /// it.
    pub tree: ObjectId,
    /// When the node was reached. It stays the same if the execution is lost and run again.
    pub reached_at: Timestamp,
    /// How long the process may run: the node's `timeoutMs`, less the time of earlier turns.
    pub timeout: Option<Duration>,
    /// The wait for the model's provider that comes before this turn.
    pub parking: Option<Parking>,
    /// Whether the previous turn was interrupted by the model's provider, a full context or a person.
    pub was_interrupted: bool,
    pub conversation: Conversation,
    /// What was wrong with the previous turn's answer.
    pub correction: Option<String>,
    /// The state of the run's branch, for a delivery that has pushed.
    pub delivery_state: Option<DeliveryState>,
    /// What became of the commands that this verifier gave in earlier rounds.
    pub reproductions: Vec<Reproduction>,
    /// A reviewer's command to run. If there is one, the turn does nothing else.
    pub reproduction_run: Option<ReproductionRun>,
    /// For a test gate, whether a reviewer follows who could waive a test.
    pub has_reviewers: bool,
    /// For a reviewer, what the test gates before it have found.
    pub test_records: Vec<TestRecord>,
    /// For an agent, what people have added to the task.
    pub additions: Vec<Addition>,
    /// For a reviewer, the messages with which it has rejected the work before, oldest first.
    pub earlier_findings: Vec<String>,
    /// For a worker, what has happened on the remote, if the graph does not tell it.
    pub remote_changes: Option<String>,
    /// For a delivery, the names and forge accounts of those who have added to the task.
    pub coauthor_logins: Vec<String>,
    /// For a delivery, the worker's own summary of the change.
    pub summary: Option<String>,
}

/// The conversation that an agent's turn belongs to.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Conversation {
    pub opened_by: ExecutionId,
    /// The harness's own id for the conversation, once it has had a turn.
    pub id: Option<String>,
    /// Which agent it is with: 0 for the node's own, and from 1 on for its fallbacks.
    pub agent_index: usize,
    /// What the conversation had used before this turn.
    pub usage: Usage,
    /// What the conversation is sure to have been told.
    pub briefing: Option<Briefing>,
    /// The stored archive of the agent's state, if the conversation comes from an earlier run.
    pub archive: Option<ObjectId>,
}

/// The part of a job that a conversation knows, and that a later turn therefore leaves out.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Briefing {
    /// The input of its last answered turn, without the fields that a node has written since.
    pub input: Value,
    /// How many additions to the task it has seen.
    pub additions: usize,
}

/// A wait for the model's provider, after a rate limit or an outage.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Parking {
    pub reason: String,
    /// When the agent first had to wait, since it last made progress.
    pub since: Timestamp,
    pub until: Timestamp,
    /// Whether the agent made progress in the turn that was interrupted.
    #[serde(rename = "follows_work")]
    pub agent_made_progress: bool,
    /// Whether `until` is later than the target lets a node wait.
    #[serde(rename = "is_too_late")]
    pub exceeds_park_limit: bool,
}

/// A command with which a reviewer claims that the work fails.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Reproduction {
    pub command: String,
    #[serde(rename = "standing")]
    pub status: ReproductionStatus,
}

/// What the runs of a reproduction have shown.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReproductionStatus {
    /// The command did not fail on the tree that was rejected.
    NotReproduced,
    /// The command failed on the tree that was rejected, and has not been run since.
    Confirmed,
    StillFails,
    Fixed,
}

/// One run of a reproduction's command, in a fresh copy and without secrets.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ReproductionRun {
    pub command: String,
    /// The verifier that gave the command.
    pub reviewer: Name,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ReproductionResult {
    pub has_failed: bool,
    /// How the command ended, and the end of its output.
    #[serde(rename = "account")]
    pub summary: String,
}

/// The run's branch and its pull request.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct DeliveryState {
    /// The branch's last commit that the run knows. The run's files include everything in it.
    pub head: ObjectId,
    pub pull: Option<u64>,
    pub pull_url: Option<String>,
    /// The ids of the review comments that have gone back to the run.
    #[serde(rename = "heard")]
    pub handled_comments: BTreeSet<String>,
    /// Whether any CI has reported on the branch.
    pub has_ci: bool,
    /// Set while the delivery knows that its pull request has joined the merge queue.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub queue_entry: Option<Box<QueueEntry>>,
}

/// A pull request's entry in a merge queue. It does not apply to a later commit, nor to a run that
/// resumes this one, so those join the queue again.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct QueueEntry {
    pub run: RunId,
    pub head: ObjectId,
}

/// How a turn ended. All text in it is redacted.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub outcome: Outcome,
    /// The harness's id for the agent's conversation.
    pub conversation: Option<String>,
    pub milliseconds: u64,
    /// The workspace after a turn that could write to it. A delivery's pack has the commits that it
    /// made or merged.
    pub snapshot: Option<Snapshot>,
    #[serde(rename = "shipping", skip_serializing_if = "Option::is_none")]
    pub delivery_state: Option<DeliveryState>,
    /// The commit with which the turn's tree is now on the remote.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pushed: Option<ObjectId>,
    /// Who judged the work and where, for a verifier.
    #[serde(rename = "judge", skip_serializing_if = "Option::is_none")]
    pub reviewer: Option<ReviewerInfo>,
    /// What an agent has said about its own work, for people to read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub summary: Option<String>,
    /// The maintainers' comments that a delivery's answer sends back to the run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub comments: Vec<Addition>,
}

impl From<Outcome> for Report {
    fn from(outcome: Outcome) -> Self {
        Self {
            outcome,
            conversation: None,
            milliseconds: 0,
            snapshot: None,
            delivery_state: None,
            pushed: None,
            reviewer: None,
            summary: None,
            comments: Vec::new(),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// The node's answer, which the engine has yet to check against the node's types.
    Answered(Value),
    /// A reproduction's command has run.
    #[serde(rename = "tried")]
    ReproductionFinished(ReproductionResult),
    /// An agent cannot go on without a person's answer to this question.
    Asked(String),
    /// The change that an `approve` step is about can be read, so people may now be asked.
    ReadyForApproval,
    Failed(Failure),
    Parked(Parking),
    /// The agent no longer has the conversation that it was asked to resume.
    #[serde(rename = "forgotten")]
    ConversationLost,
    /// The conversation has grown too long for the model, and a new one would be shorter.
    ContextOverflowed,
    /// A delivery has done something that must be on record before it goes on.
    #[serde(rename = "advanced")]
    Progressed,
    Cancelled,
}

impl Outcome {
    /// Returns true if an agent has got as far as answering, even if the answer cannot be used.
    pub fn is_answer(&self) -> bool {
        match self {
            Self::Answered(_) | Self::Asked(_) => true,
            Self::Failed(failure) => failure.error == NodeError::Malformed,
            _ => false,
        }
    }

    pub fn failed(error: NodeError, message: impl Into<String>) -> Self {
        Self::Failed(Failure {
            error,
            message: message.into(),
        })
    }
}
