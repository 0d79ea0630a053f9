//! Giving a new or resumed run its place: one run at a time works in a folder.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{anyhow, bail, ensure};
use sha2::{Digest, Sha256};
use zeroshot_protocol::api::Search;
use zeroshot_protocol::ids::RunId;
use zeroshot_protocol::text::Label;
use zeroshot_server::local;

use super::checkout::{Checkout, Mode};
use super::controller::{Controller, Orders};
use super::{Local, logins};
use crate::failure::Coded;
use crate::git;
use crate::targets::{no_run, short};

const POLL_INTERVAL: Duration = Duration::from_millis(20);

impl Local {
    /// `submit` is given the run's id. If it fails, nothing is left. With no checkout, the run has a workspace as on a target.
    pub async fn admit<T>(
        &self,
        key: Option<&Label>,
        checkout: Option<&Checkout>,
        git_ca: Option<&Path>,
        submit: impl AsyncFnOnce(RunId) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let _lock = self.lock()?;
        let link = key.map(|key| {
            self.root
                .join("keys")
                .join(hex::encode(Sha256::digest(key.as_str())))
        });
        if let Some(link) = &link {
            if let Some(first) = local::search(link, &Search::default()).await?.pop() {
                return submit(first.run.header.run_id).await;
            }
            let _ = fs::remove_file(link);
        }
        let id = RunId::generate();
        let (controller, worktree) = (
            Controller {
                folder: self.root.join("runs").join(id.as_str()),
            },
            self.root.join("worktrees").join(id.as_str()),
        );
        let folder = checkout
            .map(|checkout| checkout.provide(&worktree))
            .transpose()?;
        let submitted = async {
            let mut orders = Orders {
                folder,
                has_own_workspace: checkout.is_some_and(|it| it.mode == Mode::OwnWorkspace),
                head: checkout.and_then(|checkout| checkout.head.clone()),
                environment: Default::default(),
            };
            orders.take_surroundings(git_ca);
            self.check_folder(&orders).await?;
            fs::create_dir(&controller.folder)?;
            link.iter()
                .try_for_each(|link| symlink(Path::new("../runs").join(id.as_str()), link))?;
            controller.give(&orders)?;
            submit(id.clone()).await
        };
        let submitted = submitted.await;
        if submitted.is_err()
            && local::search(&controller.folder, &Search::default())
                .await
                .is_ok_and(|runs| runs.is_empty())
        {
            let _ = (
                fs::remove_file(controller.mark()),
                fs::remove_dir_all(&controller.folder),
            );
            checkout
                .iter()
                .for_each(|checkout| checkout.withdraw(&worktree));
        }
        submitted
    }

    /// The successor shares the run's file and folder, and has this command's surroundings.
    pub async fn readmit<T>(
        &self,
        [run, successor]: [&RunId; 2],
        resume: impl Future<Output = anyhow::Result<T>>,
    ) -> anyhow::Result<T> {
        if self.copy.is_some() {
            return resume.await;
        }
        let (_lock, controller) = (
            self.lock()?,
            self.controller(run.as_str()).ok_or_else(|| no_run(run))?,
        );
        let mut orders = controller.orders()?;
        if let Some(folder) = &orders.folder {
            ensure!(
                folder.path.is_dir(),
                "the run's folder {} is gone; `zeroshot diff` still gives its change",
                folder.path.display()
            );
            if let Some(head) = orders.head.as_ref().filter(|_| !orders.has_own_workspace) {
                git::run(Some(&folder.path), &["merge-base", "--is-ancestor", head.as_str(), "HEAD"]).map_err(|_| {
                    anyhow!("the run started from {head}, which the HEAD of {} no longer has; switch back to its branch first", folder.path.display())
                })?;
            }
        }
        self.check_folder(&orders).await?;
        let git_ca = orders.environment.get(logins::GIT_CA).map(PathBuf::from);
        orders.take_surroundings(git_ca.as_deref());
        controller.give(&orders)?;
        let link = self.root.join("runs").join(successor.as_str());
        symlink(controller.folder.file_name().unwrap_or_default(), &link)?;
        resume.await.inspect_err(|_| _ = fs::remove_file(&link))
    }

    /// Waits until the run has read the user's uncommitted edits, so that it gets no later ones.
    pub async fn wait_for_uncommitted_edits(&self, run: &RunId) -> anyhow::Result<()> {
        let controller = self.controller(run.as_str()).ok_or_else(|| no_run(run))?;
        while self.seed_patch(run).is_none() && controller.dial().is_ok() {
            let runs = local::search(&controller.folder, &Search::default()).await?;
            if runs.iter().all(|run| run.run.status.is_finished()) {
                break;
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        Ok(())
    }

    async fn check_folder(&self, orders: &Orders) -> anyhow::Result<()> {
        let Some(folder) = orders.folder.as_ref().map(|folder| &folder.path) else {
            return Ok(());
        };
        ensure!(
            !self.root.starts_with(folder),
            "{} holds Zeroshot's own state; run in a project's folder, or set ZEROSHOT_STATE_DIR",
            folder.display()
        );
        if orders.has_own_workspace {
            return Ok(());
        }
        for controller in self.live()? {
            let taken = controller.orders()?.working_folder().map(Path::to_owned);
            let Some(taken) =
                taken.filter(|taken| taken.starts_with(folder) || folder.starts_with(taken))
            else {
                continue;
            };
            let runs = local::search(&controller.folder, &Search::default()).await?;
            if let Some(run) = runs
                .iter()
                .map(|run| &run.run)
                .find(|run| !run.status.is_finished())
            {
                let (id, title) = (&run.header.run_id, &run.header.title);
                bail!(Coded(
                    "workspace.busy",
                    format!(
                        "the run {id} ({title}) is working in {}; wait for it, stop it with `zeroshot force-stop {}`, or start this one with `--worktree`",
                        taken.display(),
                        short(id)
                    )
                ));
            }
        }
        Ok(())
    }

    fn lock(&self) -> std::io::Result<File> {
        let file = File::create(self.root.join("admission.lock"))?;
        file.lock().map(|()| file)
    }
}
