//! A local run in a directory that is the user's: their project, or the worktree that they asked
//! for.
//!
//! The run's tree is the whole directory. The directory is never reset or cleaned.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use zeroshot_error::{Context, Result};
use zeroshot_git::{LocalCheckout, PathList, TreeTransition, nul_terminated_paths, read_paths};
use zeroshot_ledger::{Snapshot, WorkspaceState};
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::time::Timestamp;

use super::project_files::{
    copy_from_project, list_user_ignored_files, open_repository, refuse_users_secrets,
    write_seed_patch,
};
use super::{Populated, Workspace};
use crate::context::RunContext;
use crate::error::RunError;
use crate::listing::{listed, listed_paths};
use crate::snapshots::{capture, omissions, packs};

// These lists are in the storage, and not in the run's directory, so that they outlast a resume.
/// The files that the user added between steps.
const USERS_NEW_FILES: &str = "users-files";
/// The files that the user's Git ignored when the run began.
const USERS_IGNORED_FILES: &str = "ignored-files";

pub struct InPlaceWorkspace {
    pub run: Arc<RunContext>,
    pub checkout: LocalCheckout,
}

#[async_trait]
impl Workspace for InPlaceWorkspace {
    async fn load_source(
        &self,
        state: Option<&WorkspaceState>,
        _: bool,
    ) -> Result<Snapshot, RunError> {
        Ok(open_repository(&self.run, &self.checkout, state).await?)
    }

    async fn populate(
        &self,
        _: Snapshot,
        state: Option<&WorkspaceState>,
    ) -> Result<Populated, RunError> {
        Ok(Populated {
            snapshot: Some(self.run.unless_ending(self.enter(state)).await?),
            image: None,
        })
    }

    async fn restore(&self, _: &ObjectId, state: &WorkspaceState) -> Result<()> {
        self.apply_recorded_changes(state).await
    }

    /// Records the files that the user has added since the last step, so that a restore keeps them.
    async fn before_step(&self) -> Result<()> {
        let index = self.run.paths.index();
        let added = self.run.repository.untracked(&self.checkout.path, &index);
        Ok(self.record_users_new_files(added.await?)?)
    }
}

impl InPlaceWorkspace {
    /// Returns the run's files as the first node finds them.
    async fn enter(&self, state: Option<&WorkspaceState>) -> Result<Snapshot> {
        let repository = &self.run.repository;
        let index = self.run.paths.index();
        repository
            .copy_user_index(&self.checkout, &index)
            .context("cannot copy your index")?;
        match state {
            Some(state) => {
                let tree_on_disk = state.tree_on_disk.as_ref().unwrap_or(&state.tree);
                self.reset_index(tree_on_disk).await?;
            }
            None => {
                let directory = &self.checkout.path;
                repository.record_checkout(directory, &index).await?;
                self.update_submodules().await?;
                self.record_ignored_files().await?;
            }
        }
        let private = read_paths(&self.storage_file(USERS_IGNORED_FILES))?;
        PathList::UserIgnored.write(&index, private)?;
        let snapshot = match state {
            Some(state) => self.resume(state).await?,
            None => self.start().await?,
        };
        // A check may run before any step has, and needs the user's edits in submodules too.
        capture::submodule_edits(&self.run, &snapshot.tree).await?;
        Ok(snapshot)
    }

    /// Sets a worktree's submodules to the commits in the index. The user's own are left alone.
    async fn update_submodules(&self) -> Result<()> {
        if !self.is_worktree() {
            return Ok(());
        }
        let index = self.run.paths.index();
        let repository = &self.run.repository;
        repository
            .check_out_submodules(&self.checkout.path, &index)
            .await
    }

    /// Lists the user's ignored files, and copies them if the run has a worktree.
    async fn record_ignored_files(&self) -> Result<()> {
        let run = &*self.run;
        let index = run.paths.index();
        let project = self.checkout.project();
        let ignored = run.repository.ignored(project, &index).await?;
        let private =
            nul_terminated_paths(list_user_ignored_files(project, ignored.clone()).await?);
        fs::write(self.storage_file(USERS_IGNORED_FILES), private)?;
        if self.is_worktree() {
            run.repository.advance_index_mtime(&index).await?;
            copy_from_project(run, project, ignored).await?;
        }
        Ok(())
    }

    /// Takes the first snapshot. The user's uncommitted edits become a part of the base, unless
    /// they are to be reviewed.
    async fn start(&self) -> Result<Snapshot> {
        let run = &*self.run;
        let repository = &run.repository;
        let committed = repository.tree_of(&repository.base()).await?;
        let capture = capture::capture_workspace(run, &committed).await?;
        refuse_users_secrets(&capture)?;
        omissions::excuse_unreadable(run, &capture).await?;
        // A new worktree has no edits of the user's, only what `deliverIgnored` names.
        if self.is_worktree() && capture.tree != committed {
            write_seed_patch(run, &capture.tree).await?;
        }
        if capture.tree == committed || self.checkout.includes_uncommitted || self.is_worktree() {
            return capture::save(run, "start", &capture).await;
        }
        let base = repository.commit_uncommitted(&capture.tree).await?;
        let pack = packs::store_objects(run, &[&base], &[&committed, &repository.base()])
            .await
            .context("cannot record your uncommitted files")?;
        repository.move_base(Some(base.clone()));
        Ok(Snapshot {
            tree: capture.tree,
            pack: Some(pack),
            base: Some(base),
        })
    }

    /// Takes the first snapshot of a run that continues. Whatever has changed in the directory
    /// since the checkpoint becomes a part of the work.
    async fn resume(&self, state: &WorkspaceState) -> Result<Snapshot> {
        let run = &*self.run;
        self.apply_recorded_changes(state).await?;
        let capture = capture::capture_workspace(run, &state.tree).await?;
        if !capture.leaks.is_empty() {
            let leaks = listed(&capture.leaks);
            let warning = format!("A file with a secret is not kept, and {leaks}.");
            run.events.warn(warning).await;
        }
        if !self.is_worktree() {
            omissions::excuse_unreadable(run, &capture).await?;
        }
        let added = run.repository.differences(&state.tree, &capture.tree, "A");
        self.record_users_new_files(added.await?)?;
        capture::save(run, "start", &capture).await
    }

    /// Applies to the directory what a merge, or a return to an earlier checkpoint, has changed in
    /// the run's tree. The edits of an interrupted step are kept.
    async fn apply_recorded_changes(&self, state: &WorkspaceState) -> Result<()> {
        let run = &*self.run;
        let Some(from) = state
            .tree_on_disk
            .as_ref()
            .filter(|from| **from != state.tree)
        else {
            return Ok(());
        };
        let save_in = self.storage_file(&format!("saved/{}", Timestamp::now().0));
        let transition = TreeTransition {
            from,
            to: &state.tree,
            current: &capture::capture_workspace(run, from).await?.tree,
            users_files: read_paths(&self.storage_file(USERS_NEW_FILES))?,
            save_in: &save_in,
        };
        let directory = &self.checkout.path;
        let saved = run.repository.apply_transition(directory, transition).await;
        if save_in.exists() {
            let warning = format!(
                "What had to be replaced or removed is saved in {}: {}",
                save_in.display(),
                listed_paths(saved.iter().flatten())
            );
            run.events.warn(warning).await;
        }
        saved?;
        self.reset_index(&state.tree).await?;
        self.update_submodules().await
    }

    /// Sets the index to the tree that the directory holds, with any ignored files of that tree.
    async fn reset_index(&self, tree: &ObjectId) -> Result<()> {
        let repository = &self.run.repository;
        let directory = &self.checkout.path;
        let index = self.run.paths.index();
        repository.reset_index(tree, directory, &index).await?;
        repository.record_checkout(directory, &index).await
    }

    fn record_users_new_files(&self, files: impl IntoIterator<Item = PathBuf>) -> io::Result<()> {
        File::options()
            .create(true)
            .append(true)
            .open(self.storage_file(USERS_NEW_FILES))?
            .write_all(&nul_terminated_paths(files))
    }

    fn is_worktree(&self) -> bool {
        self.checkout.original.is_some()
    }

    fn storage_file(&self, name: &str) -> PathBuf {
        self.run.machine.storage.join(name)
    }
}
