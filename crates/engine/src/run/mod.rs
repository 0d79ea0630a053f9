//! The state machine of one run. [`Run::apply`] takes a fact, such as "this turn ended", and
//! returns the decisions that follow. It is deterministic, so applying the stored facts again
//! rebuilds the state.
//!
//! The work of a run has three levels:
//!
//! - A *visit* is one arrival of the graph at a step or verifier.
//! - An *execution* is one try at a visit. A crash or a lost process leads to another.
//! - A *turn* is one process of an execution. A correction of a malformed answer, a wait for a
//!   provider and a reproduction command each take a further turn.
//!
//! | Module | Decides |
//! | --- | --- |
//! | `transitions` | what happens when the graph moves on, and when pending work may begin |
//! | `begin` | the first turn of an execution, or that the run must fail instead |
//! | `end_turn` | whether to accept an answer, ask for a correction, retry or fail |
//! | `fallback` | whether to wait or switch agents after a rate limit or an outage |
//! | `loss` | what runs again after a process or a machine was lost |
//! | `reproduction` | which of a reviewer's commands run, and the verdict of a recheck |
//! | `waivers` | whether a reviewer's approval covers the tests that a test gate has passed on |
//! | `task` | whether words may still join the task, and which workers they interrupt |
//! | `requests` | how a person's verdict or an agent's question moves the run on |
//! | `conversations` | which conversation a turn continues, and what that knows already |
//! | `stall` | whether a repair loop has stopped making progress |
//! | `approval` | whether the required verifiers accepted the tree that is to be delivered |
//! | `replay`, `recovery` | how a stored run continues, also when a newer engine would decide differently |
//! | `resume` | what a run that resumes, continues or delivers another keeps, and what it repeats |

mod approval;
mod begin;
mod conversations;
mod delivery;
mod end_turn;
mod execution;
mod failure_summary;
mod fallback;
mod findings;
mod loss;
mod moment;
mod node_config;
mod node_instance;
mod recovery;
mod rejection;
mod replay;
mod report;
mod reproduction;
mod requests;
mod resume;
mod resume_state;
mod stall;
mod status;
mod task;
mod trace;
mod transitions;
mod usage;
mod waivers;
mod workspace;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use zeroshot_ledger::{CatchUp, Decision, DeliveryState, Fact, Turn, WorkspaceState};
use zeroshot_protocol::approval::Verdict;
use zeroshot_protocol::ids::ExecutionId;
use zeroshot_protocol::inbox::Request;
use zeroshot_protocol::status::RunResult;
use zeroshot_protocol::text::Name;
use zeroshot_protocol::time::Timestamp;

use self::conversations::Conversations;
pub use self::delivery::UnansweredDelivery;
use self::execution::{Attempt, Execution, Wait};
use self::failure_summary::FailureSummary;
use self::findings::Findings;
pub use self::moment::node_standings;
use self::node_config::NodeConfig;
use self::node_instance::NodeInstance;
pub use self::replay::Divergence;
pub use self::report::report;
use self::reproduction::ReviewerReproductions;
pub use self::resume::{BranchState, ChangedProcess, NotDeliverable, NotResumable, ReplayedRun};
use self::resume_state::InheritedResult;
pub use self::resume_state::ResumeState;
use self::stall::StallDetector;
use self::task::Task;
pub use self::task::WordsRefused;
use self::trace::Trace;
pub use self::usage::UsageMeter;
use crate::check::Admitted;
use crate::interpreter::Interpreter;

/// The stages of a run's life cycle, in order. A run that loses its machine returns to `Preparing`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// No server has claimed the run yet.
    Queued,
    /// The source is being checked out, and the hooks are running.
    Preparing,
    /// The graph's nodes are running.
    Working,
    /// The result is known, and the run's processes and files are being removed.
    CleaningUp,
    Finished,
}

/// The state of one run.
pub struct Run {
    admitted: Arc<Admitted>,
    node_configs: HashMap<Name, Arc<NodeConfig>>,
    interpreter: Interpreter,
    stage: Stage,
    /// Whether a user asked to stop the run.
    is_stopping: bool,
    /// The run's result. It is announced only after all cancelled executions have ended.
    result: Option<RunResult>,
    /// The executions that have begun and not finished.
    live: BTreeMap<ExecutionId, Execution>,
    /// The attempts that have not begun. They wait while the workspace is being prepared or
    /// restored, and while a cancelled execution could still write to it.
    pending: Vec<Attempt>,
    last_execution_id: u32,
    conversations: Conversations,
    task: Task,
    has_worker_finished: bool,
    /// The question with which an agent has ended the run.
    question: Option<Request>,
    findings: Findings,
    /// The latest verdict of each verifier.
    verdicts: BTreeMap<NodeInstance, Verdict>,
    reproductions: Vec<ReviewerReproductions>,
    /// Present if the plan sets `endOnStall`.
    stall_detector: Option<StallDetector>,
    /// The latest snapshot, and the Git packs of all snapshots.
    workspace_state: Option<WorkspaceState>,
    is_restoring: bool,
    /// Whether the environment has processes that run between the nodes.
    has_startup_job: bool,
    is_suspended: bool,
    /// The commits that the run's first preparation is yet to merge.
    catch_up: Option<CatchUp>,
    /// The results from the run that this one resumes. It is `None` once the graph has started.
    inherited_results: Option<Vec<InheritedResult>>,
    trace: Trace,
    delivery_state: Option<DeliveryState>,
    /// The latest delivery, until it has answered.
    unanswered_delivery: Option<UnansweredDelivery>,
    failure_summary: FailureSummary,
    meter: UsageMeter,
    /// The decisions made so far for the fact that is being applied.
    decisions: Vec<Decision>,
}

impl Run {
    /// Creates a queued run. A run that resumes no other takes the default `resume_state`.
    pub fn new(admitted: Arc<Admitted>, resume_state: ResumeState) -> Self {
        let ends_on_stall = admitted.plan().end_on_stall == Some(true);
        Self {
            node_configs: NodeConfig::for_all_nodes(&admitted),
            admitted,
            interpreter: Interpreter::new(resume_state.extended_loops),
            stage: Stage::Queued,
            is_stopping: false,
            result: None,
            live: BTreeMap::new(),
            pending: Vec::new(),
            last_execution_id: 0,
            conversations: Conversations::new(resume_state.conversations),
            task: resume_state.task,
            has_worker_finished: false,
            question: None,
            findings: Findings::default(),
            verdicts: BTreeMap::new(),
            reproductions: resume_state.reproductions,
            stall_detector: ends_on_stall.then(StallDetector::default),
            workspace_state: resume_state.workspace_state,
            is_restoring: false,
            has_startup_job: false,
            is_suspended: false,
            catch_up: resume_state.catch_up,
            inherited_results: Some(resume_state.results),
            trace: Trace::default(),
            delivery_state: resume_state.delivery_state,
            unanswered_delivery: None,
            failure_summary: FailureSummary::default(),
            meter: UsageMeter::default(),
            decisions: Vec::new(),
        }
    }

    /// Applies a fact that happened at the time `now`, and returns the decisions that follow. A
    /// fact that no longer matters, such as a stop request after the result, changes nothing.
    pub fn apply(&mut self, now: Timestamp, fact: &Fact) -> Vec<Decision> {
        match (self.stage, fact) {
            (Stage::Queued, Fact::Claimed) => self.stage = Stage::Preparing,
            (Stage::Preparing, Fact::Prepared(prepared)) => {
                self.stage = Stage::Working;
                self.record_preparation(prepared);
                self.start_graph();
            }
            (Stage::Working, Fact::Lost { executions }) => self.handle_lost_executions(executions),
            (Stage::Working, Fact::Restored) => self.finish_restore(),
            (Stage::Working, Fact::EnvironmentLost) => self.handle_lost_environment(),
            (
                Stage::Working,
                Fact::UsageReported {
                    execution,
                    agent,
                    usage_report,
                },
            ) => {
                if let Some(execution) = self.live.get(execution) {
                    let charge = self
                        .meter
                        .record(now, &execution.turn, agent, *usage_report);
                    self.decisions.extend(charge);
                }
            }
            (
                Stage::Working,
                Fact::WaitingForForge {
                    execution,
                    reason,
                    until,
                    needs_person,
                },
            ) => {
                let wait = Wait {
                    reason: reason.clone(),
                    until: *until,
                    needs_person: *needs_person,
                };
                self.record_forge_wait(*execution, wait);
            }
            (Stage::Working, Fact::DeliveryUpdated { execution, state }) => {
                self.record_delivery_update(*execution, state);
            }
            (Stage::Working, Fact::TurnEnded { execution, report }) => {
                self.end_turn(now, *execution, report);
            }
            (
                _,
                Fact::Steered {
                    addition,
                    forge_users,
                },
            ) => self.steer(addition, forge_users),
            (
                _,
                Fact::VerdictGiven {
                    execution,
                    person,
                    is_approval,
                    words,
                },
            ) => {
                self.record_human_verdict(now, *execution, person, *is_approval, words.as_deref());
            }
            (_, Fact::ApprovalTimedOut { execution }) => self.time_out_approval(*execution),
            (_, Fact::StopRequested) => self.stop(),
            (_, Fact::Aborted { reason, message }) => self.abort(*reason, message),
            (Stage::CleaningUp, Fact::CleanedUp { conversations, .. }) => {
                self.stage = Stage::Finished;
                self.conversations.record_archives(conversations);
            }
            _ => {}
        }
        self.update_suspension();
        self.begin_pending_attempts(now);
        self.announce_result();
        std::mem::take(&mut self.decisions)
    }

    pub fn stage(&self) -> Stage {
        self.stage
    }

    /// Returns whether the result is known, although it may not have been announced yet.
    pub fn has_result(&self) -> bool {
        self.result.is_some()
    }

    pub fn meter(&self) -> &UsageMeter {
        &self.meter
    }

    /// Returns whether any current turn calls an agent.
    pub fn has_agent_turns(&self) -> bool {
        self.live.values().any(Execution::is_agent_turn)
    }

    /// Returns the turns that should be running now.
    pub fn turns(&self) -> impl Iterator<Item = &Turn> {
        let live = self.live.values();
        live.filter(|execution| !execution.is_waiting_for_person())
            .map(|execution| &execution.turn)
    }

    /// Returns whether an execution's turn should be stopped. The turn must still report its end.
    pub fn must_stop(&self, execution: ExecutionId) -> bool {
        self.live
            .get(&execution)
            .is_some_and(|execution| execution.is_cancelled || execution.is_steered)
    }

    /// Returns the execution that opened each conversation which a current or later turn can use.
    pub fn needed_conversations(&self) -> impl Iterator<Item = ExecutionId> {
        let current = self.turns().map(|turn| turn.conversation.opened_by);
        current.chain(self.conversations.openers())
    }

    /// Returns the workers whose conversations a later run may continue, each with the execution
    /// that opened the conversation.
    pub fn worker_conversations(&self) -> impl Iterator<Item = (&Name, ExecutionId)> {
        self.conversations.of_workers()
    }
}

#[cfg(test)]
mod replay_tests;
#[cfg(test)]
mod tests;
