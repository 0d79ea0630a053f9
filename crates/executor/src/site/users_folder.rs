//! A local run in a folder that is the user's: their project, or the worktree that they asked for.
//!
//! The run's tree is the whole folder. The folder is never reset or cleaned.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;

use anyhow::Context;
use zeroshot_ledger::{Snapshot, WorkspaceState};
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::time::Timestamp;

use super::local_workspace::{private_paths, refuse_users_secrets};
use super::{RunExecutor, listed, listed_paths};
use zeroshot_git::{LocalCheckout, PathList, TreeTransition, read_paths, terminated_paths};

// These lists are in the storage, so that they outlast a resume.
/// The files that the user added between steps.
const ADDED: &str = "users-files";
/// What the user's Git ignored when the run began.
const PRIVATE: &str = "ignored-files";

impl RunExecutor {
    /// The user's folder, if steps work there. A run that delivers files has its own workspace instead.
    pub(super) fn users_folder(&self) -> Option<&LocalCheckout> {
        let delivers = || {
            self.brief
                .nodes
                .values()
                .any(|node| node.worker.delivers_files())
        };
        self.local_folder()
            .filter(|folder| folder.original.is_some() || !delivers())
    }

    /// Returns the run's files as the first node finds them.
    pub(super) async fn enter_users_folder(
        &self,
        folder: &LocalCheckout,
        workspace_state: Option<&WorkspaceState>,
    ) -> anyhow::Result<Snapshot> {
        let index = self.index();
        self.repository
            .adopt(folder, &index)
            .context("cannot copy your index")?;
        match workspace_state {
            Some(workspace_state) => {
                self.track(
                    workspace_state
                        .replaced
                        .as_ref()
                        .unwrap_or(&workspace_state.tree),
                )
                .await?;
            }
            None => {
                self.repository
                    .note_tracked_ignored(&folder.path, &index)
                    .await?;
                self.take_ignored_files(folder).await?;
            }
        }
        PathList::Private.write(&index, read_paths(&self.runner.storage.join(PRIVATE))?)?;
        match workspace_state {
            Some(workspace_state) => self.resume_in_folder(workspace_state).await,
            None => self.start_in_folder(folder).await,
        }
    }

    /// Lists the user's ignored files, and copies them if the run has a worktree.
    async fn take_ignored_files(&self, folder: &LocalCheckout) -> anyhow::Result<()> {
        let ignored = self
            .repository
            .ignored(folder.project(), &self.index())
            .await?;
        let private = private_paths(folder.project(), ignored.clone()).await?;
        fs::write(self.runner.storage.join(PRIVATE), terminated_paths(private))?;
        if let Some(project) = &folder.original {
            self.repository.trust_new_worktree(&self.index()).await?;
            self.copy_from_project(project, ignored).await?;
        }
        Ok(())
    }

    /// The user's uncommitted edits become a part of the base, unless they are to be reviewed.
    async fn start_in_folder(&self, folder: &LocalCheckout) -> anyhow::Result<Snapshot> {
        let committed = self.repository.tree_of(&self.repository.base()).await?;
        let capture = self.capture_workspace(&committed).await?;
        refuse_users_secrets(&capture)?;
        self.note_unreadable_at_start(&capture).await?;
        // A worktree has no edits of the user's, only what `deliverIgnored` names.
        if folder.original.is_some() && capture.tree != committed {
            self.write_seed_patch(&capture.tree).await?;
        }
        if capture.tree == committed || folder.includes_uncommitted || folder.original.is_some() {
            return self.save("start", &capture).await;
        }
        let base = self.repository.mark_start(&capture.tree).await?;
        let stored = self
            .store(&[&base], &[&committed, &self.repository.base()])
            .await;
        let pack = stored.context("cannot record your uncommitted files")?;
        self.repository.move_base(Some(base.clone()));
        Ok(Snapshot {
            tree: capture.tree,
            pack: Some(pack),
            base: Some(base),
        })
    }

    /// Whatever has changed in the folder since the checkpoint becomes a part of the work.
    async fn resume_in_folder(&self, workspace_state: &WorkspaceState) -> anyhow::Result<Snapshot> {
        self.take_folder_to(workspace_state).await?;
        let capture = self.capture_workspace(&workspace_state.tree).await?;
        if !capture.leaks.is_empty() {
            let leaks = listed(&capture.leaks);
            self.feed
                .warn(format!("A file with a secret is not kept, and {leaks}."))
                .await;
        }
        if self
            .local_folder()
            .is_some_and(|folder| folder.original.is_none())
        {
            self.note_unreadable_at_start(&capture).await?;
        }
        self.note_added(
            self.repository
                .differences([&workspace_state.tree, &capture.tree], "A")
                .await?,
        )?;
        self.save("start", &capture).await
    }

    /// Notes the files that the user has added since the last step, so that going back leaves them.
    pub(super) async fn note_users_new_files(&self) -> anyhow::Result<()> {
        match self.users_folder() {
            Some(folder) => Ok(self.note_added(
                self.repository
                    .untracked(&folder.path, &self.index())
                    .await?,
            )?),
            None => Ok(()),
        }
    }

    /// Undoes or adds what a way back or a merge has changed. An interrupted step's edits stay.
    pub(super) async fn take_folder_to(
        &self,
        workspace_state: &WorkspaceState,
    ) -> anyhow::Result<()> {
        let Some(from) = workspace_state
            .replaced
            .as_ref()
            .filter(|from| **from != workspace_state.tree)
        else {
            return Ok(());
        };
        let users = read_paths(&self.runner.storage.join(ADDED))?;
        let now = self.capture_workspace(from).await?.tree;
        let save_in = self
            .runner
            .storage
            .join(format!("saved/{}", Timestamp::now().0));
        let passage = TreeTransition {
            from,
            to: &workspace_state.tree,
            now: &now,
            users,
            save_in: &save_in,
        };
        let saved = self
            .repository
            .take_folder(&self.workspace(), passage)
            .await;
        if save_in.exists() {
            let warning = format!(
                "What had to be replaced or removed is saved in {}: {}",
                save_in.display(),
                listed_paths(saved.iter().flatten())
            );
            self.feed.warn(warning).await;
        }
        saved?;
        self.track(&workspace_state.tree).await
    }

    /// Sets the index to the tree that the folder holds, with any ignored files that the tree has.
    async fn track(&self, tree: &ObjectId) -> anyhow::Result<()> {
        self.repository
            .reset_index(tree, &self.workspace(), &self.index())
            .await?;
        self.repository
            .note_tracked_ignored(&self.workspace(), &self.index())
            .await
    }

    fn note_added(&self, files: impl IntoIterator<Item = PathBuf>) -> std::io::Result<()> {
        let mut list = File::options()
            .create(true)
            .append(true)
            .open(self.runner.storage.join(ADDED))?;
        list.write_all(&terminated_paths(files))
    }
}
