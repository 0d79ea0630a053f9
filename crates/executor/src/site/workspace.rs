//! The run's files: checking them out, storing them in the vault, and going back to a snapshot.

use std::path::Path;

use anyhow::Context;
use futures_util::future::BoxFuture;
use sha2::{Digest, Sha256};
use zeroshot_ledger::Patch;
use zeroshot_ledger::{Fact, WorkspaceState};
use zeroshot_protocol::ids::ObjectId;

use super::RunExecutor;
use zeroshot_host::folders;
use zeroshot_sandbox::job::Job;

const MAX_PACK_BYTES: u64 = 1 << 30;
const MAX_PATCH_BYTES: u64 = 256 << 20;

/// Where a run's Git packs are kept, so that any server can rebuild its workspace.
pub trait PackStore: Send + Sync {
    /// Returns once the file is durably stored.
    fn put<'a>(&'a self, pack: &'a ObjectId, file: &'a Path) -> BoxFuture<'a, anyhow::Result<()>>;
    fn get<'a>(&'a self, pack: &'a ObjectId, file: &'a Path) -> BoxFuture<'a, anyhow::Result<()>>;
}

impl RunExecutor {
    /// Makes the repository, with all that the archive has.
    pub(super) async fn create_repository(
        &self,
        workspace_state: Option<&WorkspaceState>,
    ) -> anyhow::Result<()> {
        folders::remove(self.repository.folder.clone()).await?;
        self.repository
            .create()
            .context("cannot create the run's repository")?;
        for pack in workspace_state
            .iter()
            .flat_map(|workspace_state| &workspace_state.packs)
        {
            let file = self.repository.pack_file(pack);
            // A pack that did not fit must not keep the disk full.
            self.vault
                .get(pack, &file)
                .await
                .inspect_err(|_| _ = std::fs::remove_file(&file))?;
            self.repository
                .index_pack(pack)
                .await
                .context("a stored snapshot is damaged")?;
        }
        Ok(())
    }

    /// Returns the tree that the workspace starts with, from the archive or else the source.
    pub(super) async fn starting_tree(
        &self,
        workspace_state: Option<&WorkspaceState>,
    ) -> anyhow::Result<ObjectId> {
        match (workspace_state, self.brief.source.as_ref()) {
            (Some(workspace_state), _) => Ok(workspace_state.tree.clone()),
            (_, Some(source)) => {
                self.repository
                    .tree_of(source.change.as_ref().unwrap_or(&source.revision))
                    .await
            }
            _ => Ok(self.repository.base()),
        }
    }

    /// Makes the run's own workspace.
    pub(super) async fn check_out(&self, tree: &ObjectId) -> anyhow::Result<()> {
        // `setup` may have left files in the workspace, where the process runner starts it.
        folders::remove(self.own_workspace()).await?;
        let checked_out = self
            .repository
            .check_out(tree, &self.own_workspace(), &self.index())
            .await;
        checked_out.context("cannot check the source out")?;
        self.repository
            .note_tracked_ignored(&self.own_workspace(), &self.index())
            .await?;
        self.repository.keep("start", tree)?;
        folders::chown_recursive(self.own_workspace(), self.runner.sandbox.other_user()).await
    }

    /// Puts the objects of `new` that are not among those of `known` into the vault.
    pub(super) async fn store(
        &self,
        new: &[&ObjectId],
        known: &[&ObjectId],
    ) -> anyhow::Result<ObjectId> {
        let scratch = tempfile::tempdir_in(&self.repository.folder)?;
        let (pack, file) = self.repository.pack(new, known, scratch.path()).await?;
        self.store_pack(&pack, &file).await.map(|()| pack)
    }

    pub(super) async fn store_pack(&self, pack: &ObjectId, file: &Path) -> anyhow::Result<()> {
        anyhow::ensure!(
            file.metadata()?.len() <= MAX_PACK_BYTES,
            "one step added more than 1 GiB to the workspace; put build output in .gitignore"
        );
        self.vault.put(pack, file).await
    }

    /// Stores the run's change, so that any server can give it without the source.
    pub(super) async fn store_patch(
        &self,
        workspace_state: Option<WorkspaceState>,
    ) -> anyhow::Result<Option<Patch>> {
        let Some(WorkspaceState {
            tree,
            base,
            packs,
            before_merge,
            ..
        }) = workspace_state
        else {
            return Ok(None);
        };
        let (tree, base) = before_merge.unwrap_or((tree, base));
        self.repository.move_base(base);
        let mut patch = Patch {
            id: None,
            base: self.repository.base(),
            tree,
        };
        if !packs.is_empty() {
            let file = tempfile::NamedTempFile::new_in(&self.repository.folder)
                .context("the run's files are not on this server")?;
            self.repository
                .write_patch(&patch.tree, file.path())
                .await?;
            anyhow::ensure!(
                file.as_file().metadata()?.len() <= MAX_PATCH_BYTES,
                "the change is over 256 MiB"
            );
            let id = hex::encode(&Sha256::digest(format!("{} {}", patch.base, patch.tree))[..20])
                .parse()?;
            self.vault.put(patch.id.insert(id), file.path()).await?;
        }
        Ok(Some(patch))
    }

    /// Puts the workspace back to the latest snapshot, and reports `Restored` or `Aborted`.
    pub async fn restore(&self, workspace_state: Option<WorkspaceState>) {
        let latest = self.latest.lock().await;
        let restored = self.patiently(|| async {
            let (tree, workspace_state) = latest
                .as_ref()
                .zip(workspace_state.as_ref())
                .context("the run has no workspace")?;
            if self.users_folder().is_some() {
                return Ok(self.take_folder_to(workspace_state).await?);
            }
            Ok(self.reset_own_workspace(tree).await?)
        });
        match self.ending.run_until_cancelled(restored).await {
            Some(Ok(())) => self.feed.tell(Fact::Restored).await,
            Some(Err(halt)) => self.feed.abort(halt).await,
            None => {}
        }
    }

    async fn reset_own_workspace(&self, tree: &ObjectId) -> anyhow::Result<()> {
        let workspace = self.own_workspace();
        let index = self.index();
        let reset = async {
            self.repository.reset(tree, &workspace, &index).await?;
            self.repository
                .note_tracked_ignored(&workspace, &index)
                .await?;
            if let Some(folder) = self.local_folder() {
                self.repository
                    .check_out_submodules(&workspace, &index, folder.project())
                    .await?;
            }
            Ok(())
        };
        self.alone(self.services().as_ref(), &workspace, reset)
            .await
    }

    /// Undoes what a `startup` hook that ran again did to the files that steps had changed.
    pub(super) async fn reassert(&self, workspace_state: &WorkspaceState) -> anyhow::Result<()> {
        let (workspace, index) = (self.own_workspace(), self.index());
        let rewrite = self.repository.rewrite(
            [&workspace_state.start, &workspace_state.tree],
            &workspace,
            &index,
        );
        self.alone(self.services().as_ref(), &workspace, rewrite)
            .await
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
        folders::chown_recursive(folder.into(), self.runner.sandbox.other_user()).await?;
        pause(false).await
    }
}
