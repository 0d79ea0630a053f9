//! The run's files: snapshots into the vault, and the way back to a snapshot.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use sha2::{Digest, Sha256};
use tokio::sync::MutexGuard;
use tokio::time::sleep;
use zeroshot_protocol::delivery::Patch;
use zeroshot_protocol::ids::{ExecutionId, ObjectId};
use zeroshot_protocol::ledger::{Abort, Archive, Fact, NodeError, Outcome, Report, Snapshot};

use super::{Site, listed};
use crate::folders;
use crate::git::Leak;
use crate::halt::Halt;
use crate::job::Job;

/// An agent can make Git wait for ever, with a pipe in place of `.gitignore`.
const SNAPSHOT_PATIENCE: Duration = Duration::from_secs(600);
/// A stop waits only this long for its last snapshot.
const LAST_SNAPSHOT_PATIENCE: Duration = Duration::from_secs(10);
/// Git gives up on a file that another process changes while it is being read.
const SNAPSHOT_TRIES: u32 = 20;
const SNAPSHOT_PAUSE: Duration = Duration::from_millis(25);
const MOST_PACK_BYTES: u64 = 1 << 30;
const MOST_PATCH_BYTES: u64 = 256 << 20;

/// Where a run's Git packs are kept, so that any server can rebuild its workspace.
pub trait Vault: Send + Sync {
    /// Returns once the file is durably stored.
    fn put<'a>(&'a self, pack: &'a ObjectId, file: &'a Path) -> BoxFuture<'a, anyhow::Result<()>>;
    fn get<'a>(&'a self, pack: &'a ObjectId, file: &'a Path) -> BoxFuture<'a, anyhow::Result<()>>;
}

impl Site {
    /// Makes the repository, with all that the archive has.
    pub(super) async fn create_repository(&self, archive: Option<&Archive>) -> anyhow::Result<()> {
        folders::remove(self.repository.folder.clone()).await?;
        self.repository.create().context("cannot create the run's repository")?;
        for pack in archive.iter().flat_map(|archive| &archive.packs) {
            let file = self.repository.pack_file(pack);
            // A pack that did not fit must not keep the disk full.
            self.vault.get(pack, &file).await.inspect_err(|_| _ = std::fs::remove_file(&file))?;
            self.repository.index_pack(pack).await.context("a stored snapshot is damaged")?;
        }
        Ok(())
    }

    /// Makes the workspace, from the archive or else the source. Returns its tree.
    pub(super) async fn check_out(&self, archive: Option<&Archive>) -> anyhow::Result<ObjectId> {
        // `setup` may have left files in the workspace, where the process runner starts it.
        folders::remove(self.own_workspace()).await?;
        let tree = match (archive, self.brief.source.as_ref()) {
            (Some(archive), _) => archive.tree.clone(),
            (_, Some(source)) => {
                self.repository.tree_of(source.change.as_ref().unwrap_or(&source.revision)).await?
            }
            _ => self.repository.base(),
        };
        let checked_out =
            self.repository.check_out(&tree, &self.own_workspace(), &self.index()).await;
        checked_out.context("cannot check the source out")?;
        self.repository.keep("start", &tree)?;
        folders::hand_over(self.own_workspace(), self.runner.sandbox.other_user()).await?;
        Ok(tree)
    }

    /// Adds the workspace to a step's report. No other snapshot is taken while the guard is held.
    /// With it comes the tree from before.
    pub(super) async fn add_snapshot(
        &self,
        execution: ExecutionId,
        report: &mut Report,
    ) -> (MutexGuard<'_, Option<ObjectId>>, Option<ObjectId>) {
        let (mut latest, name) = (self.latest.lock().await, execution.to_string());
        let before = latest.clone();
        let snapshot = self.patiently(|| async {
            let earlier = latest.as_ref().context("the run has no workspace")?;
            Ok(self.snapshot(&name, earlier).await?)
        });
        match snapshot.await {
            Ok((snapshot, leaks)) => {
                *latest = Some(report.snapshot.insert(snapshot).tree.clone());
                self.after_turn(execution, leaks.is_empty());
                self.refuse(&leaks, execution, &mut report.outcome).await;
            }
            // Going on would let a reviewer approve an older tree than the one that was written.
            Err(halt) => {
                self.feed.warn(format!("The edits of {name} are not kept: {:#}", halt.cause)).await;
                self.feed.abort(halt).await;
            }
        }
        (latest, before)
    }

    /// An answer does not stand while a part of the work is left out.
    async fn refuse(&self, leaks: &[Leak], execution: ExecutionId, outcome: &mut Outcome) {
        if leaks.is_empty() {
            return;
        }
        let fault = format!(
            "a file with a secret is not kept, and {}. Take the secret out, and read it from the environment; a value that is no secret belongs in the run's `variables`",
            listed(leaks)
        );
        match outcome {
            Outcome::Answered(_) => *outcome = Outcome::failed(NodeError::Malformed, fault),
            _ => self.feed.remark(execution, format!("Note that {fault}.")).await,
        }
    }

    /// Records what the source's `change` and the `startup` hook have made of the base.
    pub(super) async fn first_snapshot(&self) -> Result<Snapshot, Halt> {
        let base = self.repository.tree_of(&self.repository.base()).await?;
        let (snapshot, leaks) = self.snapshot("start", &base).await?;
        if leaks.is_empty() {
            return Ok(snapshot);
        }
        Err(Halt::because(Abort::EnvironmentSetupFailed)(anyhow!(
            "the `startup` hook put a secret into the work: {}. Have Git ignore the file, or write \
             it outside the workspace",
            listed(&leaks)
        )))
    }

    /// Records the workspace but for its leaks, and stores what `earlier` did not have.
    async fn snapshot(
        &self,
        name: &str,
        earlier: &ObjectId,
    ) -> anyhow::Result<(Snapshot, Vec<Leak>)> {
        let ending = self.ending.cancelled().then(|()| sleep(LAST_SNAPSHOT_PATIENCE));
        let tree = tokio::select! {
            tree = self.write_tree() => tree,
            () = sleep(SNAPSHOT_PATIENCE) => Err(anyhow!("Git took more than ten minutes")),
            () = ending => Err(anyhow!("the run is ending")),
        };
        let tree = tree.context("cannot record the workspace")?;
        let (workspace, index) = (self.workspace(), self.index());
        let before = self.folder_at(earlier);
        let sifted =
            self.repository.without_leaks([&before, &tree], &self.sieve, &workspace, &index);
        let (tree, leaks) = sifted.await.context("cannot search the workspace for secrets")?;
        let tree = self.work_after(earlier, [&before, &tree]).await?;
        self.repository.keep(name, &tree)?;
        let pack =
            if tree == *earlier { None } else { Some(self.store(&[&tree], &[earlier]).await?) };
        Ok((Snapshot { tree, pack, base: None }, leaks))
    }

    pub(super) async fn write_tree(&self) -> anyhow::Result<ObjectId> {
        let (workspace, index) = (self.workspace(), self.index());
        let mut tree = self.repository.snapshot(&workspace, &index).await;
        for _ in 1..SNAPSHOT_TRIES {
            if tree.is_err() {
                sleep(SNAPSHOT_PAUSE).await;
                tree = self.repository.snapshot(&workspace, &index).await;
            }
        }
        tree
    }

    /// Puts the objects of `new` that are not among those of `known` into the vault.
    pub(super) async fn store(
        &self,
        new: &[&ObjectId],
        known: &[&ObjectId],
    ) -> anyhow::Result<ObjectId> {
        let scratch = tempfile::tempdir_in(&self.repository.folder)?;
        let (pack, file) = self.repository.pack(new, known, scratch.path()).await?;
        anyhow::ensure!(
            file.metadata()?.len() <= MOST_PACK_BYTES,
            "one step added more than 1 GiB to the workspace; put build output in .gitignore"
        );
        self.vault.put(&pack, &file).await.map(|()| pack)
    }

    /// Stores the run's change, so that any server can give it without the source.
    pub(super) async fn store_patch(
        &self,
        archive: Option<Archive>,
    ) -> anyhow::Result<Option<Patch>> {
        let Some(Archive { tree, base, packs, before_merge, .. }) = archive else {
            return Ok(None);
        };
        let (tree, base) = before_merge.unwrap_or((tree, base));
        self.repository.move_base(base);
        let mut patch = Patch { id: None, base: self.repository.base(), tree };
        if !packs.is_empty() {
            let file = tempfile::NamedTempFile::new_in(&self.repository.folder)
                .context("the run's files are not on this server")?;
            self.repository.write_patch(&patch.tree, file.path()).await?;
            anyhow::ensure!(
                file.as_file().metadata()?.len() <= MOST_PATCH_BYTES,
                "the change is over 256 MiB"
            );
            let id = hex::encode(&Sha256::digest(format!("{} {}", patch.base, patch.tree))[..20])
                .parse()?;
            self.vault.put(patch.id.insert(id), file.path()).await?;
        }
        Ok(Some(patch))
    }

    /// Puts the workspace back to the latest snapshot, and reports `Restored` or `Aborted`.
    pub async fn restore(&self, archive: Option<Archive>) {
        let latest = self.latest.lock().await;
        let restored = self.patiently(|| async {
            let (tree, archive) =
                latest.as_ref().zip(archive.as_ref()).context("the run has no workspace")?;
            if self.users_folder().is_some() {
                if archive.replaced.is_none() {
                    self.feed.warn("In your own folder, the edits of a step that was cut off stay, and are taken for yours.".into()).await;
                }
                return Ok(self.take_folder_to(archive).await?);
            }
            let (workspace, index) = (self.own_workspace(), self.index());
            Ok(self
                .alone(
                    self.services().as_ref(),
                    &workspace,
                    self.repository.reset(tree, &workspace, &index),
                )
                .await?)
        });
        match self.ending.run_until_cancelled(restored).await {
            Some(Ok(())) => self.feed.tell(Fact::Restored).await,
            Some(Err(halt)) => self.feed.abort(halt).await,
            None => {}
        }
    }

    /// Undoes what a `startup` hook that ran again did to the files that steps had changed.
    pub(super) async fn reassert(&self, archive: &Archive) -> anyhow::Result<()> {
        let (workspace, index) = (self.own_workspace(), self.index());
        let rewrite = self.repository.rewrite([&archive.start, &archive.tree], &workspace, &index);
        self.alone(self.services().as_ref(), &workspace, rewrite).await
    }

    /// Writes to a folder with its services paused, since the server may have more rights there.
    pub(super) async fn alone(
        &self,
        services: Option<&Job>,
        folder: &Path,
        write: impl Future<Output = anyhow::Result<()>>,
    ) -> anyhow::Result<()> {
        let pause = async |is_paused| match self.runner.sandbox.docker().zip(services) {
            Some((docker, services)) => docker.pause(services, is_paused).await,
            None => Ok(()),
        };
        pause(true).await?;
        write.await.context("cannot restore the workspace")?;
        folders::hand_over(folder.into(), self.runner.sandbox.other_user()).await?;
        pause(false).await
    }
}
