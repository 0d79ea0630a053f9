//! The interface between the server's driver and an executor.
//!
//! Everything that crosses it is plain, serialisable data, or an error of which only the kind and
//! the message matter. An executor can therefore run in another process or on another machine.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use zeroshot_error::Result;
use zeroshot_ledger::{
    Artifact, CatchUp, Fact, LogBatch, Offsets, Patch, Prepared, Turn, TurnId, WorkspaceState,
};
use zeroshot_protocol::attachments::Attachment;
use zeroshot_protocol::delivery::DeliveryOptions;
use zeroshot_protocol::environment::Environment;
use zeroshot_protocol::graph::Executable;
use zeroshot_protocol::ids::{ExecutionId, ObjectId, RunId};
use zeroshot_protocol::image::ImagePattern;
use zeroshot_protocol::network::{HostPattern, NetworkPolicy};
use zeroshot_protocol::plan::RuntimePlan;
use zeroshot_protocol::receipt::Envelope;
use zeroshot_protocol::source::Source;
use zeroshot_protocol::submission::Secrets;
use zeroshot_protocol::text::{Label, Name};
use zeroshot_protocol::usage::{Usage, Usd};

/// Creates executors, and removes what they leave behind.
#[async_trait]
pub trait ExecutorFactory: Send + Sync {
    /// Creates the executor of one run. `workspace` is the run's latest recorded state, if any.
    fn create(
        self: Arc<Self>,
        spec: RunSpec,
        workspace: Option<&WorkspaceState>,
        driver: Arc<dyn DriverLink>,
    ) -> Result<Arc<dyn Executor>>;

    /// Fails if a run could not start now, as when Docker is unavailable.
    async fn check(&self) -> Result<()>;

    /// Fails unless `bytes` can be written to the storage without filling it.
    fn check_space_for(&self, bytes: u64) -> Result<()>;

    /// Lists the runs that have a directory or a container here.
    async fn list_runs(&self) -> Result<BTreeSet<RunId>>;

    /// Stops everything that a run started here, and removes all its files except its snapshots.
    async fn remove_run(&self, run: &RunId) -> Result<()>;

    async fn remove_snapshots(&self, run: &RunId) -> Result<()>;
}

/// Does the work of one run. Each method reports its result as a fact, through [`DriverLink`].
#[async_trait]
pub trait Executor: Send + Sync {
    /// Checks what is left of a run that is loaded again. Returns `EnvironmentLost` or `Lost` if
    /// either has happened. If the sandbox cannot be asked, each turn detects its own loss.
    async fn detect_losses(&self, prepared: Prepared, live_turns: Vec<Turn>) -> Option<Fact>;

    /// Returns true if the turn's process has been started.
    async fn has_started(&self, turn: Turn) -> bool;

    /// Builds the workspace from scratch. Reports `Prepared` or `Aborted`, unless the run is
    /// cancelled first.
    async fn prepare(&self, preparation: Preparation);

    /// Stops the run's services and containers, and leaves its files.
    async fn suspend(&self);

    /// Stores the change that is in the workspace now as a patch, and reports `Preview`.
    async fn preview(&self);

    /// Runs a turn, or follows it if it has started. Reports `TurnEnded`, `Lost` or
    /// `EnvironmentLost`.
    async fn execute(&self, request: TurnRequest);

    /// Stops a turn. `execute` still reports its end.
    fn cancel_turn(&self, turn: TurnId);

    /// Frees what a turn used, once its outcome is committed. Slow removals continue afterwards.
    async fn release(&self, release: Release);

    /// Resets the workspace to its latest snapshot. Reports `Restored` or `Aborted`.
    async fn restore(&self, workspace: Option<WorkspaceState>);

    /// Takes the run's pull request out of a merge queue, and logs what the remote has.
    async fn wind_up_delivery(&self, delivery: InterruptedDelivery);

    /// Stops all that the run started, stores its final patch and its workers' conversations, and
    /// reports `CleanedUp`.
    async fn cleanup(&self, cleanup: Cleanup);

    /// Says that the run's result is known, which cancels its preparation and most waits.
    fn notify_run_ending(&self);

    /// Says that the user has stopped the run, so that even `cleanup` must not wait for disk space.
    fn stop_waiting_for_disk(&self);

    /// Says that the run's log is full, so that no time is spent on output that would be dropped.
    fn suppress_logs(&self);
}

/// What an executor needs from the run's driver.
#[async_trait]
pub trait DriverLink: Send + Sync {
    /// Queues an event for the ledger. It waits while the database is behind.
    async fn emit(&self, event: ExecutorEvent);

    /// Commits all earlier events, and returns how much longer this server owns the run.
    ///
    /// Returns `None` if it does not own the run. Unless `even_if_ending` is set, it also returns
    /// `None` if the run is ending.
    async fn confirm_ownership(&self, even_if_ending: bool) -> Option<Duration>;

    /// Commits all earlier events, and returns true if the run may make another model call. Returns
    /// `None` if the driver has gone, which says nothing about the budget.
    async fn confirm_budget(&self) -> Option<bool>;

    /// Returns the hosts that trusted preparation has reached for the team, in any of these scopes.
    async fn learned_hosts(&self, scopes: Vec<String>) -> Result<Vec<HostPattern>>;

    /// Stores a host that trusted preparation has reached, in each of these scopes.
    async fn learn_host(&self, scopes: Vec<String>, host: HostPattern) -> Result<()>;

    /// Stores one part of a Git pack durably, so that any server can rebuild the workspace.
    async fn put_pack_part(&self, part: PackPart) -> Result<()>;

    /// Returns one part of a stored pack, or `None` after the last.
    async fn get_pack_part(&self, pack: ObjectId, index: i64) -> Result<Option<Vec<u8>>>;
}

/// Everything about a run that does not change while it runs.
#[derive(Serialize, Deserialize)]
pub struct RunSpec {
    pub run: RunId,
    /// The run after which the branch and the comment are named: this one, or one that it resumes.
    pub branch_run_id: RunId,
    /// Whether a run that this one resumes has pushed to the branch.
    pub inherits_branch: bool,
    pub catch_up: Option<CatchUp>,
    pub delivery: DeliveryOptions,
    pub team: Name,
    /// The name of the key that submitted the task, whoever has resumed it since.
    pub submitter: Label,
    /// The submitter's accounts on the forge, other than the one that has their name.
    pub forge_users: Vec<Label>,
    pub title: Label,
    pub nodes: HashMap<Name, Executable>,
    pub plan: RuntimePlan,
    pub input: Value,
    pub environment: Environment,
    /// The images that the environment may use. An empty list allows all.
    pub allowed_images: Vec<ImagePattern>,
    /// Whether the run's containers may reach only the operator's hosts.
    pub has_fixed_network: bool,
    /// How often the team's cache had been cleared when the run was submitted.
    pub cache_generation: i64,
    /// The parts of each are stored like packs.
    pub attachments: Vec<Attachment>,
    /// The parts of the archive of held-out tests.
    pub held_out: Vec<ObjectId>,
    pub source: Option<Source>,
    pub secrets: Secrets,
}

#[derive(Serialize, Deserialize)]
pub struct Preparation {
    pub workspace: Option<WorkspaceState>,
    /// Whether this run has been prepared before.
    pub is_rebuild: bool,
    /// The executions that opened the conversations whose files must be kept.
    pub conversations: Vec<ExecutionId>,
}

#[derive(Serialize, Deserialize)]
pub struct Cleanup {
    pub workspace: Option<WorkspaceState>,
    /// The patch that was stored last, which may already be the final one.
    pub stored_patch: Option<Patch>,
    /// Each worker whose conversation is to be stored, and the execution that opened that.
    pub conversations: Vec<(Name, ExecutionId)>,
}

/// A turn, with what is needed to find or start its process.
#[derive(Serialize, Deserialize)]
pub struct TurnRequest {
    pub turn: Turn,
    pub image: Option<String>,
    /// How much of the turn's output is in the log already.
    pub logged: Offsets,
    /// Whether there is any limit on tokens or cost.
    pub has_usage_limit: bool,
    /// What is left under the run's limit on cost.
    pub max_cost: Option<Usd>,
    pub pull_request_metadata: PullRequestMetadata,
}

/// What a pull request's description says about the run.
#[derive(Default, Serialize, Deserialize)]
pub struct PullRequestMetadata {
    pub receipt: Option<Envelope>,
    pub usage: Option<Usage>,
}

/// A turn that has ended.
#[derive(Serialize, Deserialize)]
pub struct Release {
    pub turn: TurnId,
    /// The execution that opened the turn's conversation.
    pub conversation: ExecutionId,
    pub retain: Retain,
}

/// What later turns still need from a turn that has ended.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Retain {
    Nothing,
    /// The conversation's home directory.
    Home,
    /// Both the conversation's home directory and the review workspace.
    HomeAndWorkspace,
}

/// A delivery that the run's end has interrupted.
#[derive(Serialize, Deserialize)]
pub struct InterruptedDelivery {
    pub node: Name,
    pub input: Value,
    /// The number of the pull request, if it is on record.
    pub pull: Option<u64>,
    /// Whether the delivery may have got as far as a merge queue.
    pub may_be_queued: bool,
}

#[derive(Serialize, Deserialize)]
pub struct PackPart {
    pub pack: ObjectId,
    pub index: i64,
    pub bytes: Vec<u8>,
    /// The size of this part and all later ones.
    pub remaining_bytes: u64,
}

/// Something to commit to a run's ledger. All text in it is redacted.
#[derive(Debug, Serialize, Deserialize)]
#[expect(clippy::large_enum_variant, reason = "only a few are ever in flight")]
pub enum ExecutorEvent {
    Logs(LogBatch),
    Artifact(Artifact),
    Network(NetworkEvent),
    /// The change that an `approve` step is about has been stored.
    Patch(Patch),
    /// The result of `Executor::preview`, or why there is none.
    Preview(std::result::Result<Patch, String>),
    Fact(Fact),
}

/// An addition to a run's `RunNetwork`. One that is on record already has no effect.
#[derive(Debug, Serialize, Deserialize)]
pub enum NetworkEvent {
    Policy(NetworkPolicy),
    Reached(HostPattern),
    Refused {
        host: HostPattern,
        /// What the log says about it.
        explanation: String,
    },
}
