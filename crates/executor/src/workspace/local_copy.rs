//! The workspace of a local run that delivers: a copy of the user's project, removed with the run.
//!
//! The user's directory is only read, at the start. So they can go on working and start other runs,
//! and a restart treats the workspace as it would on a target.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use zeroshot_error::{Context, Result, ensure};
use zeroshot_git::{LocalCheckout, PathList};
use zeroshot_ledger::{Snapshot, WorkspaceState};
use zeroshot_protocol::ids::ObjectId;

use super::project_files::{
    USER_CHANGES_PATCH, copy_from_project, list_user_ignored_files, open_repository,
    refuse_users_secrets, write_seed_patch,
};
use super::{Populated, Workspace, checkout};
use crate::content;
use crate::context::RunContext;
use crate::error::RunError;
use crate::listing::{listed, listed_paths};
use crate::snapshots::{capture, packs};

const REBUILT_MESSAGE: &str = "The workspace has the checkpoint's files and your ignored ones. If \
    a node needs ignored files that an earlier step made, `zeroshot resume --restart` runs that \
    step again.";

pub struct LocalCopy {
    pub run: Arc<RunContext>,
    pub checkout: LocalCheckout,
}

#[async_trait]
impl Workspace for LocalCopy {
    /// Also takes the user's uncommitted edits, since `zeroshot run` waits until that is done.
    async fn load_source(
        &self,
        state: Option<&WorkspaceState>,
        _: bool,
    ) -> Result<Snapshot, RunError> {
        let run = &*self.run;
        let mut start = open_repository(run, &self.checkout, state).await?;
        run.repository
            .copy_user_index(&self.checkout, &self.users_index())
            .context("cannot copy your index")?;
        if state.is_none() && self.checkout.includes_uncommitted {
            let tree = self.take_uncommitted(&start.tree).await?;
            if tree != start.tree {
                start.pack = Some(packs::store_objects(run, &[&tree], &[&start.tree]).await?);
                start.tree = tree;
            }
        }
        Ok(start)
    }

    async fn populate(
        &self,
        start: Snapshot,
        state: Option<&WorkspaceState>,
    ) -> Result<Populated, RunError> {
        let snapshot = self.run.unless_ending(self.copy_project(start, state));
        Ok(Populated {
            snapshot: Some(snapshot.await?),
            image: None,
        })
    }

    async fn restore(&self, tree: &ObjectId, _: &WorkspaceState) -> Result<()> {
        let restored = checkout::reset(&self.run, tree).await;
        restored.context("cannot restore the workspace")
    }

    /// A run in storage format 1 worked in the user's directory, so it has no copy yet.
    fn exists(&self) -> bool {
        self.created_marker().exists()
    }
}

impl LocalCopy {
    /// Returns the run's files as the first node finds them.
    async fn copy_project(
        &self,
        mut start: Snapshot,
        state: Option<&WorkspaceState>,
    ) -> Result<Snapshot> {
        let run = &*self.run;
        let index = run.paths.index();
        checkout::check_out(run, &start.tree).await?;
        let ignored = run.repository.ignored(&self.checkout.path, &index).await?;
        let private = list_user_ignored_files(&self.checkout.path, ignored.clone()).await?;
        PathList::UserIgnored.write(&index, private)?;
        copy_from_project(run, self.checkout.project(), ignored).await?;
        if state.is_some() {
            run.events.info(REBUILT_MESSAGE).await;
        } else if !self.checkout.includes_uncommitted && !run.deliver_ignored().is_empty() {
            let capture = capture::capture_workspace(run, &start.tree).await?;
            refuse_users_secrets(&capture)?;
            write_seed_patch(run, &capture.tree).await?;
            start = capture::save(run, "start", &capture).await?;
        }
        fs::write(self.created_marker(), "")?;
        Ok(start)
    }

    /// Returns the tree with the user's edits. They are read only once, so that a restart does not
    /// take later ones.
    async fn take_uncommitted(&self, base: &ObjectId) -> Result<ObjectId> {
        let run = &*self.run;
        let repository = &run.repository;
        let patch = run.machine.storage.join(USER_CHANGES_PATCH);
        if patch.exists() {
            return repository.read_patch(&patch).await;
        }
        let project = &self.checkout.path;
        let index = self.users_index();
        repository.record_checkout(project, &index).await?;
        let capture = capture::capture(run, project, &index, base).await?;
        refuse_users_secrets(&capture)?;
        ensure!(
            capture.unreadable.is_empty(),
            "Git cannot read some of your files ({}); make them readable, or name them in \
             .gitignore",
            listed(&capture.unreadable)
        );
        content::fetch(run, &capture.tree).await?;
        let edits = repository.submodule_edits(project, &index).await?;
        ensure!(
            edits.is_empty(),
            "your edits inside a submodule cannot be delivered ({}); commit and push them there \
             first",
            listed_paths(&edits)
        );
        write_seed_patch(run, &capture.tree).await?;
        Ok(capture.tree)
    }

    /// The engine's copy of the user's Git index.
    fn users_index(&self) -> PathBuf {
        self.run.paths.private().join("users-index")
    }

    fn created_marker(&self) -> PathBuf {
        self.run.paths.private().join("local-workspace")
    }
}
