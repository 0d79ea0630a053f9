//! Sets up the directory of a new or resumed local run, and makes sure that only one run at a time
//! works in any of the user's directories.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{bail, ensure};
use sha2::{Digest, Sha256};
use zeroshot_protocol::api::{RunSummary, Search};
use zeroshot_protocol::ids::RunId;
use zeroshot_protocol::text::Label;
use zeroshot_server::local;

use super::controller::{Controller, ControllerConfig, POLL_INTERVAL};
use super::environment::GIT_CA_VARIABLE;
use super::project::{Project, WorkspaceMode};
use super::{LocalRuns, RUNS_DIRECTORY, SUBMISSION_KEYS_DIRECTORY, WORKTREES_DIRECTORY, git_hooks};
use crate::error::CodedError;
use crate::{git, run_id};

/// An idle controller exits much sooner, unless a client stays connected.
const MAX_EXIT_WAIT: Duration = Duration::from_secs(5);

pub struct NewLocalRun<'a> {
    pub submission_key: Option<&'a Label>,
    /// A run with no project gets a fresh workspace, as on a server.
    pub project: Option<&'a Project>,
    pub git_ca: Option<&'a Path>,
    pub uses_docker: bool,
}

impl LocalRuns {
    /// Creates the directory of a new run, and calls `submit` with the run's id. If that fails,
    /// nothing is left behind.
    ///
    /// If the submission key was used before, `submit` is called with the earlier run's id, so
    /// that the service can tell whether the submission is the same.
    pub async fn admit<T>(
        &self,
        new_run: NewLocalRun<'_>,
        submit: impl AsyncFnOnce(RunId) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        super::service::check_settings()?;
        let NewLocalRun {
            submission_key,
            project,
            git_ca,
            uses_docker,
        } = new_run;
        let _lock = self.lock_admission()?;
        let key_link = submission_key.map(|key| self.submission_key_link(key));
        if let Some(link) = &key_link {
            if let Some(first) = runs_in(link).await?.pop() {
                return submit(first.run.header.run_id).await;
            }
            let _ = fs::remove_file(link);
        }
        let id = RunId::generate();
        let controller = Controller {
            directory: self.run_directory(&id),
        };
        let worktree = self.root.join(WORKTREES_DIRECTORY).join(id.as_str());
        let checkout = project
            .map(|project| project.prepare_checkout(&worktree))
            .transpose()?;
        let mut config = ControllerConfig {
            checkout,
            has_own_workspace: project
                .is_some_and(|project| project.mode == WorkspaceMode::OwnWorkspace),
            head: project.and_then(|project| project.head.clone()),
            uses_docker,
            environment: Default::default(),
        };
        config.capture_environment(git_ca);
        let create_and_submit = async {
            self.check_directory_is_free(&config).await?;
            fs::create_dir(&controller.directory)?;
            if let Some(link) = &key_link {
                symlink(Path::new("..").join(RUNS_DIRECTORY).join(id.as_str()), link)?;
            }
            controller.write_config(&config)?;
            git_hooks::save(&config, &controller.directory)?;
            submit(id.clone()).await
        };
        let result = create_and_submit.await;
        // The run may have been stored even though its response was lost. It must then be kept.
        if result.is_err()
            && runs_in(&controller.directory)
                .await
                .is_ok_and(|runs| runs.is_empty())
        {
            let _ = fs::remove_file(controller.live_marker());
            let _ = fs::remove_dir_all(&controller.directory);
            if let Some(project) = project {
                project.remove_worktree(&worktree);
            }
        }
        result
    }

    /// Prepares for a run's successor, and then awaits `resume`, which starts it. The successor
    /// shares the run's database and directory, and gets the current command's environment.
    pub async fn admit_successor<T>(
        &self,
        run_id: &RunId,
        successor_id: &RunId,
        adds_delivery: bool,
        resume: impl Future<Output = anyhow::Result<T>>,
    ) -> anyhow::Result<T> {
        if self.copy.is_some() {
            // The call itself reports that a copy cannot be resumed.
            return resume.await;
        }
        let _lock = self.lock_admission()?;
        let controller = self.controller(run_id)?;
        let mut config = controller.read_config()?;
        let earlier_place = (config.has_own_workspace, config.checkout.clone());
        if adds_delivery {
            leave_users_directories(&mut config)?;
        }
        check_checkout_is_intact(&config)?;
        self.check_directory_is_free(&config).await?;
        let git_ca = config.environment.get(GIT_CA_VARIABLE).map(PathBuf::from);
        config.capture_environment(git_ca.as_deref());
        controller.write_config(&config)?;
        // A run that is still going keeps the hooks that it started with.
        let runs = runs_in(&controller.directory).await?;
        if runs.iter().all(|summary| summary.run.status.is_finished()) {
            git_hooks::save(&config, &controller.directory)?;
            // A controller that is about to exit has the earlier environment, or an older version.
            controller.wait_for_exit(MAX_EXIT_WAIT).await;
        }
        let link = self.run_directory(successor_id);
        symlink(controller.directory.file_name().unwrap_or_default(), &link)?;
        let result = resume.await;
        // The run may have been stored although its response was lost, or the call was a repeat.
        let runs = runs_in(&controller.directory).await?;
        if !runs
            .iter()
            .any(|summary| summary.run.header.run_id == *successor_id)
        {
            let _ = fs::remove_file(&link);
            (config.has_own_workspace, config.checkout) = earlier_place;
            controller.write_config(&config)?;
        }
        result
    }

    /// Waits until the run has read the user's uncommitted edits, so that it gets no later ones.
    pub async fn wait_for_uncommitted_edits(&self, run_id: &RunId) -> anyhow::Result<()> {
        let controller = self.controller(run_id)?;
        while self.user_changes_patch(run_id).is_none() && controller.is_running() {
            let runs = runs_in(&controller.directory).await?;
            if runs.iter().all(|summary| summary.run.status.is_finished()) {
                break;
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        Ok(())
    }

    /// Fails if the run's directory contains Zeroshot's state, or overlaps that of a live run.
    async fn check_directory_is_free(&self, config: &ControllerConfig) -> anyhow::Result<()> {
        let Some(checkout) = &config.checkout else {
            return Ok(());
        };
        let directory = &checkout.path;
        ensure!(
            !self.root.starts_with(directory),
            "{} holds Zeroshot's own state; \
             run in a project's directory, or set ZEROSHOT_STATE_DIR",
            directory.display()
        );
        if config.has_own_workspace {
            return Ok(());
        }
        for controller in self.live_controllers()? {
            let other_config = controller.read_config()?;
            let Some(taken) = other_config.working_directory() else {
                continue;
            };
            if !taken.starts_with(directory) && !directory.starts_with(taken) {
                continue;
            }
            let runs = runs_in(&controller.directory).await?;
            if let Some(busy) = runs
                .iter()
                .find(|summary| !summary.run.status.is_finished())
            {
                let header = &busy.run.header;
                let message = format!(
                    "the run {} ({}) is working in {}; wait for it, stop it with \
                     `zeroshot force-stop {}`, or start a new run with `--worktree`",
                    header.run_id,
                    header.title,
                    taken.display(),
                    run_id::shorten(&header.run_id)
                );
                bail!(CodedError::new("workspace.busy", message));
            }
        }
        Ok(())
    }

    fn submission_key_link(&self, key: &Label) -> PathBuf {
        let digest = hex::encode(Sha256::digest(key.as_str()));
        self.root.join(SUBMISSION_KEYS_DIRECTORY).join(digest)
    }

    /// Takes the lock that lets only one command at a time admit a run.
    fn lock_admission(&self) -> std::io::Result<File> {
        let file = File::create(self.root.join("admission.lock"))?;
        file.lock()?;
        Ok(file)
    }
}

/// Returns the runs in a run directory's database: the first run, and any that resumed it.
async fn runs_in(directory: &Path) -> anyhow::Result<Vec<RunSummary>> {
    local::search(directory, &Search::default()).await
}

/// Gives the run a workspace of its own, so that it delivers none of the user's later edits.
fn leave_users_directories(config: &mut ControllerConfig) -> anyhow::Result<()> {
    config.has_own_workspace = true;
    if let Some(checkout) = &mut config.checkout
        && let Some(project) = checkout.original.take()
    {
        if let Some([own, _]) = &mut checkout.git {
            *own = git::absolute_path(Some(&project), &["--git-dir"])?;
        }
        checkout.path = project;
    }
    Ok(())
}

/// Fails if the user's directory is gone, or no longer has the commit that the run started from.
fn check_checkout_is_intact(config: &ControllerConfig) -> anyhow::Result<()> {
    let Some(checkout) = &config.checkout else {
        return Ok(());
    };
    ensure!(
        checkout.path.is_dir(),
        "the run's directory {} is gone; `zeroshot diff` still gives its change",
        checkout.path.display()
    );
    if let Some(head) = &config.head
        && !config.has_own_workspace
    {
        let is_ancestor = ["merge-base", "--is-ancestor", head.as_str(), "HEAD"];
        ensure!(
            git::run(Some(&checkout.path), &is_ancestor).is_ok(),
            "the run started from {head}, which the HEAD of {} no longer has; \
             switch back to its branch first",
            checkout.path.display()
        );
    }
    Ok(())
}
