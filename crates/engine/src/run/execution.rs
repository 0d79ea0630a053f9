//! The state of an attempt at a visit, and of the execution that carries it out.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use serde_json::Value;
use zeroshot_ledger::{Parking, ReproductionResult, Turn};
use zeroshot_protocol::approval::ReviewerInfo;
use zeroshot_protocol::task::Addition;
use zeroshot_protocol::time::Timestamp;

use super::node_config::NodeConfig;
use super::node_instance::NodeInstance;
use crate::interpreter::Visit;

/// One of the `attempts` that a node has for a visit.
pub(super) struct Attempt {
    pub visit: Visit,
    /// The number of the attempt, counted from 1.
    pub number: u64,
    /// How many executions of this attempt were lost. A lost execution does not use up an attempt.
    pub lost_executions: u8,
    /// When the visit's first execution began.
    pub reached_at: Option<Timestamp>,
}

impl Attempt {
    pub fn first(visit: Visit) -> Self {
        Self {
            visit,
            number: 1,
            lost_executions: 0,
            reached_at: None,
        }
    }

    pub fn instance(&self) -> NodeInstance {
        NodeInstance::from(&self.visit.key)
    }
}

/// An attempt that is running.
pub(super) struct Execution {
    pub attempt: Attempt,
    pub config: Arc<NodeConfig>,
    /// The current turn.
    pub turn: Turn,
    pub is_cancelled: bool,
    /// Whether the task has grown since the current turn began, so that it must be interrupted.
    pub is_steered: bool,
    /// When an `approve` step began to wait. From then on, `turn` is the one that has ended.
    pub waiting_since: Option<Timestamp>,
    /// The maintainers' comments that a delivery's answer adds to the task.
    pub comments: Vec<Addition>,
    /// How many times the agent was asked to correct a malformed answer.
    pub corrections: u8,
    /// How many of the execution's conversations grew too long for the model.
    pub overflows: u8,
    pub reproduction_queue: ReproductionQueue,
    /// The latest wait of each agent whose provider was unavailable. The key is the agent's index
    /// in [`NodeConfig::agent_labels`].
    pub provider_waits: BTreeMap<usize, Parking>,
    /// What a delivery is waiting for.
    pub forge_wait: Option<Wait>,
    /// The agent or script that gave the verdict, as the latest report describes it.
    pub reviewer_info: ReviewerInfo,
}

impl Execution {
    pub fn new(attempt: Attempt, config: Arc<NodeConfig>, turn: Turn) -> Self {
        Self {
            attempt,
            config,
            turn,
            is_cancelled: false,
            is_steered: false,
            waiting_since: None,
            comments: Vec::new(),
            corrections: 0,
            overflows: 0,
            reproduction_queue: ReproductionQueue::default(),
            provider_waits: BTreeMap::new(),
            forge_wait: None,
            reviewer_info: ReviewerInfo::default(),
        }
    }

    pub fn is_running_worker(&self) -> bool {
        self.config.is_worker() && !self.is_cancelled
    }

    /// Steering also interrupts an agent that chooses a route, since the route depends on the task.
    pub fn can_be_steered(&self) -> bool {
        self.config.is_agent() && !self.config.can_reject() && !self.is_cancelled
    }

    pub fn is_waiting_for_person(&self) -> bool {
        self.waiting_since.is_some()
    }

    pub fn approval_deadline(&self) -> Option<Timestamp> {
        Some(self.waiting_since?.plus(self.config.timeout?))
    }

    /// Returns whether the current turn calls an agent, as opposed to running a command.
    pub fn is_agent_turn(&self) -> bool {
        self.config.is_agent() && self.turn.reproduction_run.is_none()
    }
}

/// Why an execution is waiting, and for how long at most.
#[derive(Clone)]
pub(super) struct Wait {
    pub reason: String,
    pub until: Timestamp,
    /// Whether only a person can end the wait, for example by approving the pull request.
    pub needs_person: bool,
}

/// The reproduction commands that an execution runs, one in each turn, before it finishes.
#[derive(Default)]
pub(super) struct ReproductionQueue {
    /// The reviewer's answer that gave the commands. It is `None` for a recheck.
    pub answer: Option<Value>,
    pub pending: VecDeque<ReviewerCommand>,
    pub finished: Vec<(ReviewerCommand, ReproductionResult)>,
}

/// A reproduction command, and the reviewer that gave it.
#[derive(Clone)]
pub(super) struct ReviewerCommand {
    pub reviewer: NodeInstance,
    pub command: String,
}
