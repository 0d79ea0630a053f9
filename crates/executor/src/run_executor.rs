//! One run's life cycle on this machine: prepare, execute turns, restore and clean up.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;
use zeroshot_error::{Context, Result};
use zeroshot_host::directories;
use zeroshot_host::platform::boot_id;
use zeroshot_ledger::{Fact, Prepared, Turn, TurnId, WorkspaceState};
use zeroshot_protocol::ids::{ExecutionId, ObjectId};
use zeroshot_protocol::text::Name;
use zeroshot_sandbox::job::{Exit, Role, State};
use zeroshot_workspace::ignored::Author;

use crate::api::{
    Cleanup, Executor, ExecutorEvent, InterruptedDelivery, Preparation, Release, Retain,
    TurnRequest,
};
use crate::attachments;
use crate::content;
use crate::context::RunContext;
use crate::conversations;
use crate::delivery;
use crate::disk_limit;
use crate::environment::RunEnvironment;
use crate::error::RunError;
use crate::ignored_files::IgnoredFilesTracker;
use crate::jobs::JobRunner;
use crate::nodes::{self, NodeJobs};
use crate::retry::retry;
use crate::review::{ReviewWorkspaces, startup_job_name};
use crate::snapshots::{SnapshotManager, patches};
use crate::workspace::{self, Workspace};

pub struct RunExecutor {
    run: Arc<RunContext>,
    jobs: JobRunner,
    environment: RunEnvironment,
    ignored: Arc<IgnoredFilesTracker>,
    reviews: Arc<ReviewWorkspaces>,
    workspace: Arc<dyn Workspace>,
    snapshots: SnapshotManager,
    node_jobs: NodeJobs,
    turn_cancellations: Mutex<HashMap<TurnId, CancellationToken>>,
    cleanup_cancellation: CancellationToken,
    /// The tasks that remove what released turns used.
    removals: Mutex<JoinSet<()>>,
    _disk_limit: AbortOnDropHandle<()>,
}

#[async_trait]
impl Executor for RunExecutor {
    async fn detect_losses(&self, prepared: Prepared, live_turns: Vec<Turn>) -> Option<Fact> {
        let startup = self.environment.startup_job(None);
        if !self.is_prepared_as(&prepared)
            || !self.environment.is_alive(startup.as_ref()).await.ok()?
        {
            return Some(Fact::EnvironmentLost);
        }
        let mut executions = Vec::new();
        for turn in &live_turns {
            let job = self.node_jobs.placement_of(turn, None).job;
            if self.run.sandbox().state(&job).await.ok()? == State::Ended(Exit::Lost) {
                executions.push(turn.id.execution);
            }
        }
        if let Err(error) = self.remove_leftovers(&live_turns).await {
            tracing::warn!("a finished job stays until its run ends: {error:#}");
        }
        (!executions.is_empty()).then_some(Fact::Lost { executions })
    }

    async fn has_started(&self, turn: Turn) -> bool {
        let turn = turn.id.to_string();
        self.jobs.list().iter().any(|job| owner_of(job) == turn)
    }

    async fn prepare(&self, preparation: Preparation) {
        let run = &*self.run;
        let prepared = retry(run, &run.ending, || async {
            let prepared = self.try_prepare(&preparation).await;
            if prepared.is_err() && run.machine.disk.is_low() {
                // Other runs need the space while this one waits.
                let _ = self.remove_all_except(&[]).await;
            }
            prepared
        });
        match prepared.await {
            _ if run.ending.is_cancelled() => {}
            Ok(prepared) => run.events.emit_fact(Fact::Prepared(prepared)).await,
            Err(error) => run.events.abort(error).await,
        }
    }

    async fn suspend(&self) {
        if let Err(error) = self.remove_jobs().await {
            tracing::warn!("a waiting run's services go on: {error:#}");
        }
    }

    async fn preview(&self) {
        let run = &*self.run;
        let stored = run
            .unless_ending(patches::store_preview(run, &self.snapshots))
            .await;
        // A run that is ending answers with its final patch.
        if !run.ending.is_cancelled() {
            let result = stored.map_err(|error| run.events.redact(&format!("{:#}", error.cause)));
            run.driver.emit(ExecutorEvent::Preview(result)).await;
        }
    }

    #[tracing::instrument(name = "turn", level = "debug", skip_all, fields(id = %request.turn.id))]
    async fn execute(&self, request: TurnRequest) {
        let cancel = self.cancellation_of(request.turn.id);
        nodes::execute(&self.node_jobs, &self.snapshots, request, cancel).await;
    }

    fn cancel_turn(&self, turn: TurnId) {
        self.cancellation_of(turn).cancel();
    }

    async fn release(&self, release: Release) {
        let turn = release.turn;
        self.turn_cancellations.lock().remove(&turn);
        let conversation = release.conversation.to_string();
        let turn_name = turn.to_string();
        let mut jobs = self.jobs.list();
        jobs.retain(|job| *job != turn_name && owner_of(job) == turn_name);
        jobs.insert(0, turn_name);
        let mut unused_directories = Vec::new();
        if release.retain != Retain::HomeAndWorkspace {
            let startup = startup_job_name(turn.execution);
            let has_startup_job = self.run.paths.jobs().join(&startup).exists();
            jobs.extend(has_startup_job.then_some(startup));
            unused_directories.extend(self.reviews.retire(&conversation));
        }
        if release.retain == Retain::Nothing {
            unused_directories.push(self.run.paths.home(&conversation));
        }
        let runner = self.jobs.clone();
        let remove = async move {
            for job in jobs {
                runner.remove(&job).await?;
            }
            for directory in unused_directories {
                directories::remove(directory).await?;
            }
            Ok(())
        };
        let removal = async move {
            if let Result::<()>::Err(error) = remove.await {
                tracing::warn!("{turn} stays until its run ends: {error:#}");
            }
        };
        let mut removals = self.removals.lock();
        while removals.try_join_next().is_some() {}
        removals.spawn(removal.in_current_span());
    }

    async fn restore(&self, state: Option<WorkspaceState>) {
        let run = &*self.run;
        let latest = self.snapshots.lock_latest().await;
        let restored = retry(run, &run.ending, || async {
            let recorded = latest.as_ref().zip(state.as_ref());
            let (tree, state) = recorded.context("the run has no workspace")?;
            // A merge may have brought in other submodules or LFS files.
            content::fetch(run, tree).await?;
            Ok(self.workspace.restore(tree, state).await?)
        });
        match run.ending.run_until_cancelled(restored).await {
            Some(Ok(())) => run.events.emit_fact(Fact::Restored).await,
            Some(Err(error)) => run.events.abort(error).await,
            None => {}
        }
    }

    async fn wind_up_delivery(&self, delivery: InterruptedDelivery) {
        delivery::wind_up(&self.run, &delivery).await;
    }

    /// The run keeps its result even if something of it cannot be removed or stored.
    async fn cleanup(&self, cleanup: Cleanup) {
        let run = &*self.run;
        let stopped = self.remove_jobs().await;
        let conversations = self.store_conversations(&cleanup.conversations).await;
        if let Err(error) = directories::remove(run.paths.root.clone())
            .await
            .and(stopped)
        {
            let warning = format!("Cannot remove the run's containers or files yet: {error:#}");
            run.events.warn(warning).await;
        }
        if let Err(error) = run.machine.repair_editable_installs(&run.spec.run).await {
            let warning =
                format!("Install your project into your Python environment again: {error:#}");
            run.events.warn(warning).await;
        }
        let mut patch = None;
        if let Some(state) = &cleanup.workspace {
            let stored = cleanup.stored_patch.as_ref();
            let store = || async { Ok(patches::store_final(run, state, stored).await?) };
            match retry(run, &self.cleanup_cancellation, store).await {
                Ok(stored) => patch = Some(stored),
                Err(RunError { cause, .. }) => {
                    let warning = format!("`zeroshot diff` will have nothing to show: {cause:#}");
                    run.events.warn(warning).await;
                }
            }
        }
        run.events
            .emit_fact(Fact::CleanedUp {
                patch,
                conversations,
            })
            .await;
    }

    fn notify_run_ending(&self) {
        self.run.ending.cancel();
    }

    fn stop_waiting_for_disk(&self) {
        self.cleanup_cancellation.cancel();
    }

    fn suppress_logs(&self) {
        self.run.events.suppress_logs();
    }
}

impl RunExecutor {
    pub fn new(run: Arc<RunContext>, state: Option<&WorkspaceState>) -> Self {
        let jobs = JobRunner::new(run.clone());
        let environment = RunEnvironment::new(run.clone(), jobs.clone());
        let ignored = Arc::new(IgnoredFilesTracker::new(run.clone()));
        let reviews = Arc::new(ReviewWorkspaces::new(
            run.clone(),
            jobs.clone(),
            environment.clone(),
            ignored.clone(),
        ));
        let workspace = workspace::for_run(run.clone(), environment.clone(), reviews.clone());
        Self {
            snapshots: SnapshotManager::new(run.clone(), ignored.clone(), state),
            node_jobs: NodeJobs {
                run: run.clone(),
                jobs: jobs.clone(),
                environment: environment.clone(),
                ignored: ignored.clone(),
                reviews: reviews.clone(),
                workspace: workspace.clone(),
            },
            turn_cancellations: Mutex::default(),
            cleanup_cancellation: CancellationToken::new(),
            removals: Mutex::default(),
            _disk_limit: AbortOnDropHandle::new(tokio::spawn(disk_limit::enforce(run.clone()))),
            run,
            jobs,
            environment,
            ignored,
            reviews,
            workspace,
        }
    }

    /// Starts from scratch, so that what an interrupted attempt left behind does no harm.
    async fn try_prepare(&self, preparation: &Preparation) -> Result<Prepared, RunError> {
        let run = &*self.run;
        let state = preparation.workspace.as_ref();
        let is_rebuild = preparation.is_rebuild;
        self.remove_all_except(&preparation.conversations).await?;
        directories::create_private(&run.paths.private())?;
        directories::create_private(&run.paths.own_workspace())?;
        directories::create_private(&run.paths.tools().join("bin"))?;
        self.jobs.give_to_jobs(run.paths.tools()).await?;
        // The source comes first, so that a wrong address does not wait for an image to be built.
        let start = self.workspace.load_source(state, is_rebuild);
        let start = run.unless_ending(start).await?;
        if !is_rebuild {
            run.unless_ending(delivery::preflight(run)).await?;
        }
        let start_tree = start.tree.clone();
        run.unless_ending(self.fetch_content(&start_tree, is_rebuild))
            .await?;
        run.unless_ending(attachments::download(run)).await?;
        self.environment.log_skipped_keys().await;
        let mut populated = self.workspace.populate(start, state).await?;
        let mut caught_up = None;
        if let Some((wanted, state)) = run
            .spec
            .catch_up
            .as_ref()
            .zip(state)
            .filter(|_| !is_rebuild)
        {
            let merging = delivery::catch_up(run, &*self.workspace, wanted, state, &mut populated);
            caught_up = run.unless_ending(merging).await?;
        }
        let tree = populated.snapshot.as_ref().map(|first| first.tree.clone());
        *self.snapshots.lock_latest().await = Some(tree.unwrap_or(start_tree));
        run.unless_ending(self.record_first_ignored_files(is_rebuild))
            .await?;
        run.unless_ending(self.jobs.sockets.report_policy()).await?;
        nodes::measure_baselines(&self.node_jobs, populated.image.clone()).await?;
        Ok(Prepared {
            snapshot: populated.snapshot,
            preparation_id: self.write_preparation_marker()?,
            image: populated.image,
            has_startup_job: run.has_startup_job(),
            caught_up,
        })
    }

    async fn fetch_content(&self, tree: &ObjectId, is_rebuild: bool) -> Result<(), RunError> {
        let fetched = content::fetch(&self.run, tree).await;
        fetched.map_err(|cause| RunError::unavailable_source(cause, is_rebuild))
    }

    async fn record_first_ignored_files(&self, is_rebuild: bool) -> Result<()> {
        if !self.ignored.is_needed() {
            return Ok(());
        }
        // The user's directory outlasts a rebuild, with all that an interrupted agent wrote there.
        let author = if is_rebuild
            && self.run.machine.checkout().is_some()
            && self.run.machine.uses_users_tools()
        {
            Author::Agent
        } else {
            Author::Trusted
        };
        self.ignored.update(author).await?;
        Ok(())
    }

    /// Gives this preparation an id, which begins with the id of the machine's current boot.
    fn write_preparation_marker(&self) -> Result<String> {
        let boot = boot_id().context("cannot read the boot id")?;
        let id = format!("{boot} {}", uuid::Uuid::new_v4());
        fs::write(self.run.paths.preparation_marker(), &id)
            .context("cannot write to the run's directory")?;
        Ok(id)
    }

    /// Returns true if the run's directory comes from this preparation. Files are not synced as
    /// agents write them, so none can be trusted after a reboot.
    fn is_prepared_as(&self, prepared: &Prepared) -> bool {
        let id = &prepared.preparation_id;
        let marker = fs::read_to_string(self.run.paths.preparation_marker());
        marker.is_ok_and(|marker| marker == *id)
            && boot_id().is_ok_and(|boot| id.starts_with(&boot))
            && self.workspace.exists()
    }

    /// Removes what an earlier server had not yet released when it died, such as a verifier's
    /// services. It continues after an error.
    async fn remove_leftovers(&self, live_turns: &[Turn]) -> Result<()> {
        let mut owners: HashSet<String> = [Role::Setup, Role::Startup]
            .map(|role| role.name().into())
            .into();
        for turn in live_turns {
            owners.extend([turn.id.to_string(), turn.id.execution.to_string()]);
        }
        let mut outcome = self.reviews.remove_retired().await;
        for job in self.jobs.list() {
            if !owners.contains(owner_of(&job)) {
                outcome = outcome.and(self.jobs.remove(&job).await);
            }
        }
        outcome
    }

    async fn remove_jobs(&self) -> Result<()> {
        let removals = std::mem::take(&mut *self.removals.lock());
        removals.join_all().await;
        self.jobs.sockets.close_all();
        if !self.run.paths.root.exists() {
            return Ok(());
        }
        self.run.machine.remove_jobs(&self.run.spec.run).await
    }

    /// Removes the run's jobs and files, apart from the homes of these conversations.
    async fn remove_all_except(&self, conversations: &[ExecutionId]) -> Result<()> {
        let paths = &self.run.paths;
        let stopped = self.remove_jobs().await;
        if conversations.is_empty() {
            return directories::remove(paths.root.clone()).await.and(stopped);
        }
        let homes = conversations.iter().map(|id| paths.home(&id.to_string()));
        let kept = HashSet::<_>::from_iter(homes.chain([paths.homes()]));
        for directory in [paths.root.clone(), paths.homes()] {
            for entry in directory.read_dir().into_iter().flatten().flatten() {
                if !kept.contains(&entry.path()) {
                    directories::remove(entry.path()).await?;
                }
            }
        }
        stopped
    }

    /// A follow-up starts a new conversation in place of one that could not be stored.
    async fn store_conversations(
        &self,
        wanted: &[(Name, ExecutionId)],
    ) -> Vec<(ExecutionId, ObjectId)> {
        let mut stored = Vec::new();
        for (worker, opened_by) in wanted {
            match conversations::store(&self.run, worker, *opened_by).await {
                Ok(archive) => stored.extend(archive.map(|archive| (*opened_by, archive))),
                Err(error) => {
                    tracing::warn!("the conversation of `{worker}` is not kept: {error:#}")
                }
            }
        }
        stored
    }

    /// A turn may be cancelled before it is requested, so either call creates the token.
    fn cancellation_of(&self, turn: TurnId) -> CancellationToken {
        let mut cancellations = self.turn_cancellations.lock();
        cancellations.entry(turn).or_default().clone()
    }
}

/// Returns the turn, execution or hook that a job belongs to. A job is named `OWNER`, or
/// `OWNER.SUFFIX` if it is a linter or a verifier's services.
fn owner_of(job_name: &str) -> &str {
    job_name.split('.').next().unwrap_or_default()
}
