//! A run's record. The runner reports facts; the engine answers each with decisions.
//!
//! The engine is deterministic, so applying a run's facts again rebuilds its state. Decisions are
//! stored too, before they are acted on, so that the record reads whole without the engine.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use zeroshot_protocol::approval::{AnsweringAgent, ReviewerInfo};
use zeroshot_protocol::ending::{Ending, Failure, NodeError};
use zeroshot_protocol::history::{Change, ExecutionEvent};
use zeroshot_protocol::ids::{ExecutionId, ObjectId};
use zeroshot_protocol::receipt::DeliveryRecord;
use zeroshot_protocol::status::{Record, RunResult};
use zeroshot_protocol::text::Name;
use zeroshot_protocol::time::Timestamp;
use zeroshot_protocol::usage::{Tokens, Usage, Usd};

/// Something that happened to a run.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Fact {
    /// A server took the run from the queue.
    Claimed,
    /// The workspace is ready for nodes.
    Prepared(Prepared),
    /// What an agent's conversation has used so far. The last of a turn comes before its end.
    Used {
        execution: ExecutionId,
        agent: AnsweringAgent,
        #[serde(rename = "metered")]
        usage_report: UsageReport,
    },
    TurnEnded {
        execution: ExecutionId,
        report: Report,
    },
    /// A delivery waits for its forge, until then at the latest.
    Waiting {
        execution: ExecutionId,
        reason: String,
        until: Timestamp,
        needs_person: bool,
    },
    /// These executions were started, and have neither a process nor an exit status.
    Lost {
        executions: Vec<ExecutionId>,
    },
    /// The workspace is back at the latest snapshot.
    Restored,
    /// The run's workspace and processes are gone, as after a reboot or on another server.
    #[serde(rename = "displaced")]
    EnvironmentLost,
    StopRequested,
    /// The run cannot go on, for a reason that no guard can route on.
    Aborted {
        reason: Abort,
        message: String,
    },
    /// All that the run started has been removed. This is its last fact.
    #[serde(rename = "cleared")]
    CleanedUp {
        patch: Option<Patch>,
    },
}

impl Fact {
    /// The executions whose turn it ends.
    pub fn ended_executions(&self) -> &[ExecutionId] {
        match self {
            Self::TurnEnded { execution, .. } => std::slice::from_ref(execution),
            Self::Lost { executions } => executions,
            _ => &[],
        }
    }
}

/// What the engine made of a fact.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Decision {
    Begin {
        execution: ExecutionId,
        node: Name,
        rounds: Vec<usize>,
        item: Vec<usize>,
        attempt: u64,
        input: Value,
    },
    Correct {
        execution: ExecutionId,
        fault: String,
    },
    /// Run a command with which a reviewer says that the work fails.
    Try {
        execution: ExecutionId,
        command: String,
    },
    /// A tree was delivered, and gets a receipt.
    #[serde(rename = "attest")]
    IssueReceipt {
        execution: ExecutionId,
        #[serde(rename = "shipment")]
        delivery_record: DeliveryRecord,
        /// If it is no longer the source's commit.
        base: Option<ObjectId>,
    },
    Park {
        execution: ExecutionId,
        node: Name,
        parking: Parking,
    },
    Wait {
        execution: ExecutionId,
        node: Name,
        reason: String,
    },
    /// Ask another of the node's agents.
    FallBack {
        execution: ExecutionId,
        node: Name,
        agent: String,
        reason: String,
    },
    /// Count this against the daily limits.
    Charge {
        tokens: Tokens,
        known_cost: Usd,
    },
    Cancel {
        execution: ExecutionId,
    },
    #[serde(rename = "settle")]
    FinishExecution {
        execution: ExecutionId,
        node: Name,
        ending: Ending,
    },
    /// Put the workspace to the latest snapshot, after a lost step or a merge.
    Restore,
    #[serde(rename = "conclude")]
    FinishRun {
        result: RunResult,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Prepared {
    /// The workspace as the first node finds it. Absent if it was rebuilt from an archive.
    pub snapshot: Option<Snapshot>,
    /// Names this preparation, on one machine between two boots.
    pub site: String,
    /// The image of the run's containers.
    pub image: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct UsageReport {
    pub usage: Usage,
    /// Whether a cost that is unknown may yet be told, as by a CLI that does so at its end.
    pub is_cost_due: bool,
}

/// The workspace at one moment.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    pub tree: ObjectId,
    /// The stored Git pack with the objects that the snapshot before did not have, if there are any.
    pub pack: Option<ObjectId>,
    /// A later commit of the source's branch, which was merged in and is the base from now on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base: Option<ObjectId>,
}

/// All that any server needs, beside the source, to rebuild a workspace.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct WorkspaceState {
    /// The tree that the first node found.
    pub start: ObjectId,
    pub tree: ObjectId,
    pub packs: Vec<ObjectId>,
    /// If it is no longer the source's commit.
    pub base: Option<ObjectId>,
    /// The tree and base that a delivery has merged others' commits into, until a step takes that up.
    pub before_merge: Option<(ObjectId, Option<ObjectId>)>,
    /// What a workspace that is kept still holds, after a merge or a way back has set `tree`.
    pub replaced: Option<ObjectId>,
}

/// A wait for the model's provider.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Parking {
    pub reason: String,
    /// When the agent was first held up since it last got anything done.
    pub since: Timestamp,
    pub until: Timestamp,
    /// Whether it got something done in the turn that was held up.
    pub follows_work: bool,
    /// Whether `until` is later than the target lets a node wait.
    pub is_too_late: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Abort {
    SourceCheckoutUnavailable,
    SourceRevisionUnknown,
    EnvironmentSetupFailed,
    ImageUnavailable,
    RunnerUnavailable,
    AgentUnavailable,
    DeliveryUnavailable,
    RuntimeFailed,
    TokenLimit,
    CostLimit,
    TimeLimit,
    DailyLimit,
    UsageUnknown,
    RestoredFromBackup,
}

impl Abort {
    /// The failed run's `reason`.
    pub fn reason(self) -> Name {
        EngineReason::Aborted(self).name()
    }
}

/// Every `reason` with which the engine itself fails a run. A graph's `fail` may not use them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EngineReason {
    ForceStopped,
    NoProgress,
    ApprovalMissing,
    OutputTooLarge,
    /// Only Zeroshot 10.19.1 gives this and the next, but its clients know them as the engine's.
    Unhandled,
    RuntimeLost,
    #[serde(untagged)]
    Aborted(Abort),
}

impl EngineReason {
    pub fn named(name: &Name) -> Option<Self> {
        serde_json::from_value(name.as_str().into()).ok()
    }

    pub fn name(self) -> Name {
        serde_json::from_value(serde_json::json!(self)).expect("each variant is written as a name")
    }
}

/// One process of an execution: its first turn, or one that goes on after a wrong answer or a wait.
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
#[derive(Debug, Clone, PartialEq)]
pub struct Turn {
    pub id: TurnId,
    pub node: Name,
    pub input: Value,
    /// The latest snapshot when the execution began: what a verifier judges and a delivery ships.
    pub tree: ObjectId,
    /// When the node was reached. It stays the same if the execution is lost and run again.
    pub reached_at: Timestamp,
    /// How long its process may run: the node's `timeoutMs`, less the turns before.
    pub timeout: Option<Duration>,
    /// What it must wait for before it starts.
    pub parking: Option<Parking>,
    /// Whether the turn before met trouble with its provider.
    pub was_interrupted: bool,
    pub conversation: Conversation,
    /// What was wrong with the answer of the turn before.
    pub correction: Option<String>,
    /// For a delivery, once the run has pushed.
    pub delivery_state: Option<DeliveryState>,
    /// What became of the commands that this verifier gave before.
    pub claims: Vec<Reproduction>,
    /// If there is one, the turn runs it and nothing else.
    pub trial: Option<ReproductionRun>,
}

/// A command with which a reviewer says that the work fails.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Reproduction {
    pub command: String,
    pub standing: Standing,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    /// It did not fail on the tree that was rejected.
    NotReproduced,
    /// It failed on the tree that was rejected, and has not been run since.
    Confirmed,
    StillFails,
    Fixed,
}

/// One run of a claim's command, in a fresh copy and without secrets.
#[derive(Debug, Clone, PartialEq)]
pub struct ReproductionRun {
    pub command: String,
    /// The verifier that gave it.
    pub claimant: Name,
}

/// How a trial ended.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ReproductionResult {
    pub has_failed: bool,
    /// How the command ended, and the end of its output.
    pub account: String,
}

/// The conversation that an agent's turn belongs to.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Conversation {
    pub opened_by: ExecutionId,
    /// The harness's own id for it, once it has had a turn.
    pub id: Option<String>,
    /// Whom it is with: 0 for the node's own agent, and from 1 on for its fallbacks.
    pub choice: usize,
    /// Before this turn.
    pub usage: Usage,
}

/// How a turn ended. All text in it is redacted.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub outcome: Outcome,
    pub conversation: Option<String>,
    pub milliseconds: u64,
    /// After a turn that could write to the workspace. A delivery's pack has the commits that it made or merged.
    pub snapshot: Option<Snapshot>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[serde(rename = "shipping")]
    pub delivery_state: Option<DeliveryState>,
    /// The commit with which the turn's tree is now on the remote.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pushed: Option<ObjectId>,
    /// Of a verifier.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub judge: Option<ReviewerInfo>,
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
            judge: None,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// JSON, which the engine has yet to hold to the node's types.
    Answered(Value),
    Tried(ReproductionResult),
    Failed(Failure),
    Parked(Parking),
    /// The agent no longer has the conversation that it was asked to resume.
    #[serde(rename = "forgotten")]
    ConversationLost,
    /// A delivery has done something that must be on record before it goes on.
    #[serde(rename = "advanced")]
    Progressed,
    Cancelled,
}

impl Outcome {
    pub fn failed(error: NodeError, message: impl Into<String>) -> Self {
        Self::Failed(Failure {
            error,
            message: message.into(),
        })
    }
}

/// A text that is kept for people, beside an execution's log.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Artifact {
    pub execution: ExecutionId,
    pub kind: ArtifactKind,
    pub text: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ArtifactKind {
    Prompt,
    Patch,
}

/// Log records that are committed together.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LogBatch {
    pub at: Timestamp,
    pub execution: Option<ExecutionId>,
    pub records: Vec<Record>,
    /// How much of a turn's output is in the log with these records.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub read: Option<(TurnId, Offsets)>,
}

/// Byte positions in a process's output files.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Offsets {
    pub stdout: u64,
    pub stderr: u64,
    /// How much is logged of the line that an agent had begun to say by then.
    pub text: usize,
}

/// The run's branch, and what has come of it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct DeliveryState {
    /// Its last commit that the run knows. The run's files have all that is in it.
    pub head: ObjectId,
    pub pull: Option<u64>,
    pub pull_url: Option<String>,
    /// The comments that have gone back to the run.
    #[serde(rename = "heard")]
    pub handled_comments: BTreeSet<String>,
    /// Whether any CI has reported on it.
    pub has_ci: bool,
}

/// A finished run's change, as a patch in the store.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Patch {
    /// `None` if nothing changed.
    pub id: Option<ObjectId>,
    pub base: ObjectId,
    pub tree: ObjectId,
}

impl Decision {
    /// Returns the event that `run/history` shows for this decision, if there is one.
    pub fn into_history_event(self, timestamp: Timestamp) -> Option<ExecutionEvent> {
        let (execution, node, change) = match self {
            Self::Begin {
                execution,
                node,
                rounds,
                item,
                attempt,
                ..
            } => (
                execution,
                node,
                Change::Began {
                    rounds,
                    item,
                    attempt,
                },
            ),
            Self::FinishExecution {
                execution,
                node,
                ending,
            } => (execution, node, Change::Ended(ending)),
            _ => return None,
        };
        Some(ExecutionEvent {
            timestamp,
            execution,
            node,
            change,
        })
    }
}
