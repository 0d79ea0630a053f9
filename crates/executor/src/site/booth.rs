//! Where a verifier, a trial or a linter works: a copy of a tree that no writer can reach.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use ignore::gitignore::Gitignore;
use tokio_util::sync::CancellationToken;
use zeroshot_ledger::{Abort, WorkspaceState};
use zeroshot_protocol::ids::{ExecutionId, ObjectId};
use zeroshot_protocol::plan::Workspace;
use zeroshot_protocol::text::Name;

use super::turn::Mishap;
use super::{RunExecutor, listed};
use crate::halt::Halt;
use zeroshot_git::PathList;
use zeroshot_host::folders;
use zeroshot_sandbox::job::{Job, Role, State};
use zeroshot_workspace::copies::CopySource;
use zeroshot_workspace::replica::{CopyRequest, IgnoredFilesCopy};

/// A reviewer can make Git wait for ever, with a pipe in place of `.gitignore`.
const LISTING_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct Booth {
    /// Of its copy.
    pub name: String,
    /// Of the job that runs its own `startup` hook, if it has one.
    pub services: Option<String>,
    pub tree: ObjectId,
    pub has_ignored_files: bool,
    /// For a linter.
    pub protected: Option<Gitignore>,
    /// False once an earlier turn has worked in it.
    pub is_new: bool,
}

pub(super) fn services_of(owner: impl std::fmt::Display) -> String {
    format!("{owner}.{}", Role::Startup.name())
}

impl RunExecutor {
    /// Where a verifier works.
    pub(super) fn workspace_of(&self, verifier: &Name) -> Workspace {
        let binding = self.brief.plan.nodes.get(verifier);
        let is_prepared_gate = self.brief.environment.startup.is_some()
            && binding.is_some_and(|binding| binding.is_gate());
        let usual = if is_prepared_gate {
            Workspace::Clean
        } else {
            Workspace::Copy
        };
        binding
            .and_then(|binding| binding.workspace())
            .unwrap_or(usual)
    }

    pub(super) fn booth(&self, name: String, tree: &ObjectId, workspace: Workspace) -> Booth {
        let is_clean = workspace == Workspace::Clean;
        let has_services = is_clean && self.brief.environment.startup.is_some();
        Booth {
            services: has_services.then(|| services_of(&name)),
            tree: tree.clone(),
            has_ignored_files: !is_clean,
            protected: None,
            is_new: true,
            name,
        }
    }

    /// A job in the booth, with a home that goes with it.
    pub(super) fn job_in(&self, booth: &Booth, name: String, image: Option<String>) -> Job {
        let job = self.job(Role::Node, name, image);
        Job {
            workspace: self.copies.files(&booth.name),
            home: self.copies.beside(&booth.name, "home"),
            tools: self.verifiers_tools(),
            services: booth.services.clone().or(job.services.clone()),
            ..job
        }
    }

    /// Makes the booth ready for a job that is about to start.
    pub(super) async fn enter(
        &self,
        booth: &Booth,
        image: Option<String>,
        cancel: &CancellationToken,
    ) -> Result<(), Mishap> {
        let services = booth
            .services
            .clone()
            .map(|name| self.services_in(booth, name, image));
        if !booth.is_new {
            return match services {
                Some(services) if self.runner.sandbox.state(&services).await? != State::Running => {
                    Err(Mishap::Lost)
                }
                _ => Ok(()),
            };
        }
        match self.furnish(booth, services.as_ref(), cancel).await {
            Err(_) if cancel.is_cancelled() => Ok(()),
            Err(Halt {
                reason: Abort::EnvironmentSetupFailed,
                may_pass: false,
                cause,
            }) => Err(Mishap::Unprepared(format!(
                "in a clean copy of the work, {cause:#}"
            ))),
            Err(halt) if self.runner.disk.is_short() => {
                // Other runs need the room while this one waits.
                let _ = folders::remove(self.copies.files(&booth.name)).await;
                Err(halt.into())
            }
            furnished => Ok(furnished?),
        }
    }

    async fn furnish(
        &self,
        booth: &Booth,
        services: Option<&Job>,
        cancel: &CancellationToken,
    ) -> Result<(), Halt> {
        if let Some(services) = services {
            self.remove_job(&services.name).await?;
        }
        let (workspace, index) = (self.workspace(), self.index());
        let mut original = None;
        if booth.has_ignored_files {
            original = Some(CopySource {
                folder: &workspace,
                index: &index,
                protected: booth.protected.as_ref(),
                withheld: self.withheld_files().await?,
                known_as: self.paths_to_relocate(),
            });
        }
        let made = self.copies.make(
            &booth.name,
            (&self.repository, &booth.tree),
            original,
            cancel,
        );
        let left_out = made
            .await
            .context("cannot copy the work for its verifier")?;
        if !left_out.is_empty() {
            let paths = listed(left_out.iter().map(|path| path.display()));
            self.feed
                .warn(format!(
                    "A verifier's copy lacks these ignored files, as all together are over 10 GiB or a \
                     million files: {paths}. Give it the workspace `clean`, and a `startup` hook."
                ))
                .await;
        }
        let Some((services, script)) = services.zip(self.brief.environment.startup.as_ref()) else {
            return Ok(());
        };
        folders::create_private(&services.tools.join("bin"))?;
        folders::chown_recursive(services.tools.clone(), self.runner.sandbox.other_user()).await?;
        self.run_hook(services, script, cancel).await?;
        // The hook has run the work's own code, and the verdict is about the tree alone.
        let index = self.copies.index(&booth.name);
        let reset = self
            .repository
            .reset(&booth.tree, &services.workspace, &index);
        Ok(self
            .alone(Some(services), &services.workspace, reset)
            .await?)
    }

    fn services_in(&self, booth: &Booth, name: String, image: Option<String>) -> Job {
        Job {
            workspace: self.copies.files(&booth.name),
            home: self.copies.beside(&booth.name, "hook-home"),
            tools: self.copies.beside(&booth.name, "tools"),
            ..self.job(Role::Startup, name, image)
        }
    }

    /// Ends a booth that one job had to itself.
    pub(super) async fn leave(&self, booth: &Booth) -> anyhow::Result<()> {
        if let Some(services) = &booth.services {
            self.remove_job(services).await?;
        }
        match self.copies.retire(&booth.name) {
            Some(remains) => folders::remove(remains).await,
            None => Ok(()),
        }
    }

    /// Tells the log what a verifier changed in its copy.
    pub(super) async fn name_discarded_edits(
        &self,
        booth: &Booth,
        execution: ExecutionId,
        cancel: &CancellationToken,
    ) {
        let (files, index) = (
            self.copies.files(&booth.name),
            self.copies.index(&booth.name),
        );
        let edits = tokio::time::timeout(LISTING_TIMEOUT, self.repository.edits(&files, &index));
        let text = match cancel.run_until_cancelled(edits).await {
            Some(Ok(Ok(mut edits))) => {
                // The copy was given these, although Git no longer ignores them.
                let exposed = PathList::Exposed.read(&self.index()).unwrap_or_default();
                edits.retain(|edit| {
                    !Path::new(edit)
                        .ancestors()
                        .any(|path| exposed.contains(path))
                });
                if edits.is_empty() {
                    return;
                }
                format!("Its edits are discarded: {}.", listed(edits))
            }
            Some(Ok(Err(_)) | Err(_)) => "Its edits are discarded. Git cannot list them.".into(),
            None => return,
        };
        self.feed.remark(execution, text).await;
    }

    /// On Docker they are a copy, since the run's services go on to run the writer's code, and can
    /// write to the run's tools.
    pub(super) fn verifiers_tools(&self) -> PathBuf {
        match self.runner.sandbox.docker().is_some() && self.brief.environment.startup.is_some() {
            true => self.folder.join("sealed-tools"),
            false => self.tools(),
        }
    }

    /// Gives the verifiers the tools that `startup` makes from files which no writer has touched.
    pub(super) async fn seal_tools(
        &self,
        workspace_state: Option<&WorkspaceState>,
        image: Option<String>,
    ) -> Result<(), Halt> {
        let mut nodes = self.brief.nodes.values();
        let has_verifiers =
            nodes.any(|node| node.is_verifier() && node.worker.delivery().is_none());
        if !has_verifiers || self.verifiers_tools() == self.tools() {
            return Ok(());
        }
        let Some(workspace_state) =
            workspace_state.filter(|workspace_state| workspace_state.tree != workspace_state.start)
        else {
            return Ok(self.copy_tools(&self.tools()).await?);
        };
        let booth = self.booth("start".into(), &workspace_state.start, Workspace::Clean);
        let services = self.services_in(&booth, services_of(&booth.name), image);
        self.furnish(&booth, Some(&services), &self.ending).await?;
        self.copy_tools(&services.tools).await?;
        Ok(self.leave(&booth).await?)
    }

    async fn copy_tools(&self, from: &Path) -> anyhow::Result<()> {
        self.provide(self.verifiers_tools()).await?;
        let paths = from
            .read_dir()?
            .flatten()
            .map(|entry| entry.file_name().into())
            .collect();
        let order = CopyRequest {
            owner: self.runner.sandbox.other_user(),
            cancel: self.ending.clone(),
            ..CopyRequest::new(from, &self.verifiers_tools(), paths)
        };
        let copied = folders::blocking(|| IgnoredFilesCopy::make(order)).await;
        anyhow::ensure!(
            copied
                .context("cannot copy the run's tools")?
                .left_out
                .is_empty(),
            "$ZEROSHOT_TOOLS is over 10 GiB or a million files; install the large tools with `setup`, elsewhere"
        );
        Ok(())
    }
}
