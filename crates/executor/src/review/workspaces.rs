//! Review workspaces: copies of a tree that no writer can reach, and whose edits are discarded.
//!
//! Verifiers, reproductions and linters work in them.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use ignore::gitignore::Gitignore;
use tokio_util::sync::CancellationToken;
use zeroshot_error::{Context, Result};
use zeroshot_git::PathList;
use zeroshot_host::directories;
use zeroshot_protocol::ids::{ExecutionId, ObjectId};
use zeroshot_protocol::plan::{Binding, Workspace as WorkspaceMode};
use zeroshot_protocol::text::Name;
use zeroshot_sandbox::job::{Job, Role};
use zeroshot_workspace::copies::{Copies, CopySource};

use crate::context::RunContext;
use crate::environment::{RunEnvironment, StartupError, StartupRequest, Trust};
use crate::error::{RunError, TurnError};
use crate::ignored_files::IgnoredFilesTracker;
use crate::jobs::JobRunner;
use crate::listing::{listed, listed_paths};

/// A reviewer can make Git wait for ever, with a pipe in place of `.gitignore`.
const LISTING_TIMEOUT: Duration = Duration::from_secs(30);

/// Describes one review workspace, which need not exist yet.
pub struct ReviewWorkspace {
    pub name: String,
    /// The name of the workspace's own startup job, if it has one.
    pub startup_job: Option<String>,
    pub tree: ObjectId,
    pub has_ignored_files: bool,
    /// The ignored files that a linter must not get.
    pub protected: Option<Gitignore>,
    /// False once an earlier turn has worked in the workspace.
    pub is_new: bool,
    /// What the workspace's own `startup` hook is given.
    pub trust: Trust,
    pub uses_cache: bool,
    /// Whether a later workspace may take over the ignored files that a job leaves here.
    pub is_reusable: bool,
}

/// Creates and removes a run's review workspaces.
pub struct ReviewWorkspaces {
    run: Arc<RunContext>,
    jobs: JobRunner,
    environment: RunEnvironment,
    ignored: Arc<IgnoredFilesTracker>,
    copies: Copies,
}

/// Returns the kind of workspace that a verifier gets.
///
/// The verifier's binding in the plan decides, if it has a `workspace`. Otherwise a gate gets a
/// clean checkout if a `startup` hook can install its dependencies there, and any other verifier
/// gets a copy with the workspace's ignored files. A `shared` verifier gets no review workspace at
/// all: `NodeJobs::placement_of` runs it in the run's own.
pub fn workspace_mode(run: &RunContext, verifier: &Name) -> WorkspaceMode {
    let binding = run.spec.plan.nodes.get(verifier);
    let default = if run.has_startup_hook() && binding.is_some_and(Binding::is_gate) {
        WorkspaceMode::Clean
    } else {
        WorkspaceMode::Copy
    };
    binding.and_then(Binding::workspace).unwrap_or(default)
}

/// Returns the name of the `startup` job of a review workspace or an execution.
pub fn startup_job_name(owner: impl Display) -> String {
    format!("{owner}.{}", Role::Startup.name())
}

/// Returns the tools directory of verifiers. Where the sandbox allows, it is a copy, because the
/// run's startup job goes on to run the writer's code, and can write to the run's own tools.
pub(super) fn verifier_tools(run: &RunContext) -> PathBuf {
    if run.sandbox().has_fixed_paths() && run.has_startup_job() {
        run.paths.verifier_tools()
    } else {
        run.paths.tools()
    }
}

impl ReviewWorkspaces {
    pub fn new(
        run: Arc<RunContext>,
        jobs: JobRunner,
        environment: RunEnvironment,
        ignored: Arc<IgnoredFilesTracker>,
    ) -> Self {
        Self {
            copies: Copies::new(run.paths.review_workspaces(), run.sandbox().job_user()),
            run,
            jobs,
            environment,
            ignored,
        }
    }

    pub fn describe(&self, name: String, tree: &ObjectId, mode: WorkspaceMode) -> ReviewWorkspace {
        let is_clean = mode == WorkspaceMode::Clean;
        let has_startup_job = is_clean && self.run.has_startup_job();
        ReviewWorkspace {
            startup_job: has_startup_job.then(|| startup_job_name(&name)),
            tree: tree.clone(),
            has_ignored_files: !is_clean,
            protected: None,
            is_new: true,
            trust: Trust::Untrusted,
            uses_cache: true,
            is_reusable: true,
            name,
        }
    }

    /// Returns the workspace's directory, and the engine's Git index of it.
    pub fn files_and_index(&self, workspace: &ReviewWorkspace) -> (PathBuf, PathBuf) {
        let name = &workspace.name;
        (self.copies.files(name), self.copies.index(name))
    }

    /// Describes a job in the workspace, with a home directory that is removed with the workspace.
    pub fn job_in(&self, workspace: &ReviewWorkspace, name: String, image: Option<String>) -> Job {
        let job = self.jobs.describe(Role::Node, name, image);
        Job {
            workspace: self.copies.files(&workspace.name),
            home: self.copies.sibling_path(&workspace.name, "home"),
            tools: verifier_tools(&self.run),
            network_owner: workspace.startup_job.clone().or(job.network_owner.clone()),
            ..job
        }
    }

    /// Describes the workspace's own startup job, if it has one.
    pub(super) fn startup_job(
        &self,
        workspace: &ReviewWorkspace,
        image: Option<String>,
    ) -> Option<Job> {
        let name = workspace.startup_job.clone()?;
        Some(Job {
            workspace: self.copies.files(&workspace.name),
            home: self.copies.sibling_path(&workspace.name, "hook-home"),
            tools: self.copies.sibling_path(&workspace.name, "tools"),
            ..self.jobs.describe(Role::Startup, name, image)
        })
    }

    /// Fails with `Lost` if the workspace has services of its own and they have died.
    pub async fn check_services(&self, workspace: &ReviewWorkspace) -> Result<(), TurnError> {
        let startup = self.startup_job(workspace, None);
        if self.environment.is_alive(startup.as_ref()).await? {
            Ok(())
        } else {
            Err(TurnError::Lost)
        }
    }

    /// Makes the workspace ready for a job that is about to start.
    pub async fn ensure_ready(
        &self,
        workspace: &ReviewWorkspace,
        image: Option<String>,
        cancel: &CancellationToken,
    ) -> Result<(), TurnError> {
        if !workspace.is_new {
            return self.check_services(workspace).await;
        }
        let error = match self.populate(workspace, image.clone(), cancel).await {
            _ if cancel.is_cancelled() => return Ok(()),
            Ok(()) => return Ok(()),
            Err(StartupError::Hook(cause)) if self.lacks_rights(workspace, image, cancel).await => {
                let cause = self.environment.explain_withheld(cause, workspace.trust);
                StartupError::Hook(cause).into()
            }
            Err(StartupError::Hook(cause)) => {
                let cause = format!("in a clean copy of the work, {cause:#}");
                return Err(TurnError::StartupFailed(cause));
            }
            Err(StartupError::Other(error)) => error,
        };
        if self.run.machine.disk.is_low() {
            // Other runs need the space while this one waits.
            let _ = directories::remove(self.copies.files(&workspace.name)).await;
        }
        Err(error.into())
    }

    /// Returns true if the `startup` hook fails on the base too, for want of a connection or a
    /// host. Its failure is then no fault of the work.
    async fn lacks_rights(
        &self,
        failed: &ReviewWorkspace,
        image: Option<String>,
        cancel: &CancellationToken,
    ) -> bool {
        let job = failed.startup_job.as_ref();
        let refusal = job.and_then(|job| self.jobs.sockets.last_refusal(job));
        if refusal.is_none() && !self.environment.withholds_connections(failed.trust) {
            return false;
        }
        let repository = &self.run.repository;
        let Ok(base) = repository.tree_of(&repository.base()).await else {
            return false;
        };
        let message = "The hook is tried on the base, to see whether the work is at fault.";
        self.run.events.info(message).await;
        let workspace = ReviewWorkspace {
            uses_cache: false,
            ..self.describe(format!("{}-base", failed.name), &base, WorkspaceMode::Clean)
        };
        let populated = self.populate(&workspace, image, cancel).await;
        if let Err(error) = self.remove(&workspace).await {
            tracing::warn!("a review workspace stays until its run ends: {error:#}");
        }
        matches!(populated, Err(StartupError::Hook(_)))
    }

    /// Checks the tree out, and then either copies the ignored files or runs the `startup` hook.
    pub(super) async fn populate(
        &self,
        workspace: &ReviewWorkspace,
        image: Option<String>,
        cancel: &CancellationToken,
    ) -> Result<(), StartupError> {
        let failed = |cause| StartupError::Other(RunError::from(cause));
        if let Some(startup) = &workspace.startup_job {
            self.jobs.remove(startup).await.map_err(failed)?;
        }
        self.copy_files(workspace, cancel).await.map_err(failed)?;
        let Some(job) = self.startup_job(workspace, image) else {
            return Ok(());
        };
        directories::create_private(&job.tools.join("bin"))?;
        self.jobs.give_to_jobs(job.tools.clone()).await?;
        let tree = &workspace.tree;
        let index = &self.copies.index(&workspace.name);
        let request = StartupRequest {
            job: &job,
            tree,
            index,
            trust: workspace.trust,
            uses_cache: workspace.uses_cache,
            cancel,
        };
        self.environment.start_up(&request).await?;
        // The hook has run the work's own code, and the verdict must be about the tree alone.
        let reset = self.run.repository.reset(tree, &job.workspace, index);
        let reset = self
            .environment
            .write_to_workspace(Some(&job), &job.workspace, reset);
        reset.await.map_err(failed)
    }

    async fn copy_files(
        &self,
        workspace: &ReviewWorkspace,
        cancel: &CancellationToken,
    ) -> Result<()> {
        let run = &self.run;
        let directory = run.workspace();
        let index = run.paths.index();
        let mut source = None;
        if workspace.has_ignored_files {
            source = Some(CopySource {
                directory: &directory,
                index: &index,
                protected: workspace.protected.as_ref(),
                withheld: self.ignored.withheld().await?,
                paths_to_relocate: run.paths_to_relocate(),
            });
        }
        let too_large = self
            .copies
            .create(
                &workspace.name,
                &run.repository,
                &workspace.tree,
                source,
                cancel,
            )
            .await
            .context("cannot copy the work for its verifier")?;
        if !too_large.is_empty() {
            let warning = format!(
                "A verifier's copy lacks these ignored files, as all together are over 10 GiB or \
                 a million files: {}. Give it the workspace `clean`, and a `startup` hook.",
                listed_paths(&too_large)
            );
            run.events.warn(warning).await;
        }
        Ok(())
    }

    /// Stops a workspace's services, and removes it.
    pub async fn remove(&self, workspace: &ReviewWorkspace) -> Result<()> {
        if let Some(startup) = &workspace.startup_job {
            self.jobs.remove(startup).await?;
        }
        if !workspace.is_reusable {
            self.copies.prevent_reuse(&workspace.name);
        }
        match self.retire(&workspace.name) {
            Some(leftovers) => directories::remove(leftovers).await,
            None => Ok(()),
        }
    }

    /// Frees a workspace's name at once. Returns a directory that the caller must remove, if any.
    pub fn retire(&self, name: &str) -> Option<PathBuf> {
        self.copies.retire(name)
    }

    /// Removes the retired workspaces that an earlier server kept for reuse.
    pub async fn remove_retired(&self) -> Result<()> {
        directories::remove(self.copies.retired_directory()).await
    }

    /// Logs what a verifier changed in its workspace, since those edits are discarded.
    pub async fn log_discarded_edits(
        &self,
        workspace: &ReviewWorkspace,
        execution: ExecutionId,
        cancel: &CancellationToken,
    ) {
        let files = self.copies.files(&workspace.name);
        let index = self.copies.index(&workspace.name);
        let edits = self.run.repository.edits(&files, &index);
        let edits = tokio::time::timeout(LISTING_TIMEOUT, edits);
        let message = match cancel.run_until_cancelled(edits).await {
            Some(Ok(Ok(mut edits))) => {
                // The copy was given these files, although Git no longer ignores them.
                let no_longer_ignored = PathList::NoLongerIgnored.read(&self.run.paths.index());
                let no_longer_ignored = no_longer_ignored.unwrap_or_default();
                edits.retain(|edit| {
                    !Path::new(edit)
                        .ancestors()
                        .any(|at| no_longer_ignored.contains(at))
                });
                if edits.is_empty() {
                    return;
                }
                format!("Its edits are discarded: {}.", listed(edits))
            }
            Some(_) => "Its edits are discarded. Git cannot list them.".into(),
            None => return,
        };
        self.run.events.log_execution(execution, message).await;
    }
}
