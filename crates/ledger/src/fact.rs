//! Facts: the things that happen to a run.

use serde::{Deserialize, Serialize};
use zeroshot_protocol::approval::AnsweringAgent;
use zeroshot_protocol::ids::{ExecutionId, ObjectId};
use zeroshot_protocol::task::Addition;
use zeroshot_protocol::text::Label;
use zeroshot_protocol::time::Timestamp;
use zeroshot_protocol::usage::Usage;

use crate::reason::Abort;
use crate::turn::{DeliveryState, Report};
use crate::workspace::{Patch, Snapshot};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
#[expect(
    clippy::large_enum_variant,
    reason = "the large variant is also the usual one"
)]
pub enum Fact {
    /// A server took the run from the queue.
    Claimed,
    /// The workspace is ready for nodes.
    Prepared(Prepared),
    /// An agent's conversation has used this much so far. A turn's last report precedes its end.
    #[serde(rename = "used")]
    UsageReported {
        execution: ExecutionId,
        agent: AnsweringAgent,
        #[serde(rename = "metered")]
        usage_report: UsageReport,
    },
    TurnEnded {
        execution: ExecutionId,
        report: Report,
    },
    /// A delivery is waiting for its forge, at the latest until the given time.
    #[serde(rename = "waiting")]
    WaitingForForge {
        execution: ExecutionId,
        reason: String,
        until: Timestamp,
        needs_person: bool,
    },
    /// A delivery has learned something that must outlast a restart. Its turn goes on.
    DeliveryUpdated {
        execution: ExecutionId,
        state: DeliveryState,
    },
    /// These executions were started, but have neither a process nor an exit status.
    Lost {
        executions: Vec<ExecutionId>,
    },
    /// The workspace has been reset to the latest snapshot.
    Restored,
    /// The run's workspace and processes are gone, as after a reboot or on another server.
    #[serde(rename = "displaced")]
    EnvironmentLost,
    /// A newer engine would not have made the decisions before this fact. The run went on from the
    /// results and the checkpoint that they record, so they are never replayed again.
    Recovered,
    /// A person has added words to the task. The run's workers are interrupted with them.
    Steered {
        addition: Addition,
        /// The person's accounts on the forge.
        forge_users: Vec<Label>,
    },
    /// A person has given the verdict of an `approve` step.
    VerdictGiven {
        execution: ExecutionId,
        person: Label,
        is_approval: bool,
        words: Option<String>,
    },
    /// Nobody has given the verdict of an `approve` step within its timeout.
    ApprovalTimedOut {
        execution: ExecutionId,
    },
    StopRequested,
    /// The run cannot go on, for a reason that no guard can route on.
    Aborted {
        reason: Abort,
        message: String,
    },
    /// Everything that the run started has been removed. This is a run's last fact.
    #[serde(rename = "cleared")]
    CleanedUp {
        patch: Option<Patch>,
        /// The stored archive of each conversation that a later run may continue, by the execution
        /// that opened it.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        conversations: Vec<(ExecutionId, ObjectId)>,
    },
}

impl Fact {
    /// Returns the executions whose turn this fact ends.
    pub fn ended_executions(&self) -> &[ExecutionId] {
        match self {
            Self::TurnEnded { execution, .. } => std::slice::from_ref(execution),
            Self::Lost { executions } => executions,
            _ => &[],
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Prepared {
    /// The workspace as the first node finds it. It is absent if an earlier snapshot was rebuilt.
    pub snapshot: Option<Snapshot>,
    /// Identifies this preparation, and the machine and the boot in which it was made.
    #[serde(rename = "site")]
    pub preparation_id: String,
    /// The image of the run's containers.
    pub image: Option<String>,
    /// Whether services or a `startup` hook keep running between the nodes.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_startup_job: bool,
    /// Set if other people's commits were merged into a follow-up's files.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub caught_up: Option<CaughtUp>,
}

/// The result of a [`CatchUp`](crate::CatchUp).
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CaughtUp {
    /// The commit that was merged.
    pub tip: ObjectId,
    /// What the worker is told about it.
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct UsageReport {
    pub usage: Usage,
    /// Whether an unknown cost may still be reported, as some CLIs do only when they exit.
    pub is_cost_due: bool,
}
