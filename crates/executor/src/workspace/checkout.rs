//! Checks trees out into the run's own directory, which may be cleared or reset at any time.

use zeroshot_error::{Context, Result};
use zeroshot_git::Refs;
use zeroshot_host::directories;
use zeroshot_ledger::{Snapshot, WorkspaceState};
use zeroshot_protocol::ids::ObjectId;

use crate::context::RunContext;
use crate::snapshots::packs;

/// Creates the run's repository, and returns the latest recorded tree or else the source's.
pub async fn open_repository(
    run: &RunContext,
    refs: &Refs,
    state: Option<&WorkspaceState>,
) -> Result<Snapshot> {
    packs::create_repository(run, refs, state).await?;
    let tree = match (state, &run.spec.source) {
        (Some(state), _) => state.tree.clone(),
        (None, Some(source)) => {
            let commit = source.change.as_ref().unwrap_or(&source.revision);
            run.repository.tree_of(commit).await?
        }
        (None, None) => run.repository.base(),
    };
    Ok(Snapshot {
        tree,
        pack: None,
        base: None,
    })
}

pub async fn check_out(run: &RunContext, tree: &ObjectId) -> Result<()> {
    let repository = &run.repository;
    let workspace = run.paths.own_workspace();
    let index = run.paths.index();
    // A `setup` hook that ran as a process may have left files in the workspace.
    directories::remove(workspace.clone()).await?;
    let checked_out = repository.check_out(tree, &workspace, &index).await;
    checked_out.context("cannot check the source out")?;
    repository.record_checkout(&workspace, &index).await?;
    repository.set_checkpoint_ref("start", tree)?;
    directories::chown_recursive(workspace, run.sandbox().job_user()).await
}

/// Resets the workspace to `tree`. Ignored files are kept.
pub async fn reset(run: &RunContext, tree: &ObjectId) -> Result<()> {
    let repository = &run.repository;
    let workspace = run.paths.own_workspace();
    let index = run.paths.index();
    repository.reset(tree, &workspace, &index).await?;
    repository.record_checkout(&workspace, &index).await
}
