//! Stores a run's change as a patch, so that any server can serve it without the source.

use zeroshot_error::{Context, Result, ensure};
use zeroshot_git::PathList;
use zeroshot_ledger::{Patch, WorkspaceState};
use zeroshot_protocol::ids::ObjectId;

use super::{SnapshotManager, capture, packs};
use crate::context::RunContext;

const MAX_PATCH_BYTES: u64 = 256 << 20;
const MAX_PREVIEW_BYTES: u64 = 16 << 20;
/// Each preview stays in the database, and anyone who can read the run may ask for one.
const MAX_TOTAL_PREVIEW_BYTES: u64 = 256 << 20;

/// The previews that a run has stored.
#[derive(Default)]
pub struct Previews {
    last: Option<Patch>,
    total_bytes: u64,
}

/// Stores the change with which the run ends, unless `stored` is that change already.
pub async fn store_final(
    run: &RunContext,
    state: &WorkspaceState,
    stored: Option<&Patch>,
) -> Result<Patch> {
    // Commits that a delivery has merged in, and no step has worked on, are not the run's change.
    let latest = (state.tree.clone(), state.base.clone());
    let (tree, base) = state.before_merge.clone().unwrap_or(latest);
    run.repository.move_base(base);
    let base = run.repository.base();
    match stored {
        Some(stored) if stored.base == base && stored.tree == tree => Ok(stored.clone()),
        _ if state.packs.is_empty() => Ok(Patch {
            id: None,
            base,
            tree,
        }),
        _ => store(run, tree).await,
    }
}

pub async fn store(run: &RunContext, tree: ObjectId) -> Result<Patch> {
    Ok(store_up_to(run, tree, MAX_PATCH_BYTES).await?.0)
}

/// Stores the workspace's change with the edits of running steps. It uses a copy of the index, so
/// that it has no effect on the run's snapshots.
pub async fn store_preview(run: &RunContext, snapshots: &SnapshotManager) -> Result<Patch> {
    let scratch = tempfile::tempdir_in(run.paths.private())?;
    let index = scratch.path().join("index");
    let latest = snapshots.lock_latest().await;
    PathList::copy_all(&run.paths.index(), &index)?;
    let earlier = latest.clone().context("the run has no workspace")?;
    drop(latest);
    let capture = capture::capture(run, &run.workspace(), &index, &earlier).await?;
    let mut previews = snapshots.previews.lock().await;
    let is_current = |last: &Patch| last.tree == capture.tree && last.base == run.repository.base();
    if let Some(last) = previews.last.clone().filter(is_current) {
        return Ok(last);
    }
    ensure!(
        previews.total_bytes < MAX_TOTAL_PREVIEW_BYTES,
        "the run has stored 256 MiB of earlier views, and shows the next when it waits or ends"
    );
    let (patch, bytes) = store_up_to(run, capture.tree, MAX_PREVIEW_BYTES).await?;
    previews.total_bytes += bytes;
    previews.last = Some(patch.clone());
    Ok(patch)
}

/// Returns the stored patch, and its size in bytes.
async fn store_up_to(run: &RunContext, tree: ObjectId, max_bytes: u64) -> Result<(Patch, u64)> {
    let repository = &run.repository;
    let base = repository.base();
    let file = tempfile::NamedTempFile::new_in(&repository.directory)
        .context("the run's files are not on this server")?;
    let with_content = repository.with_lfs_content(&tree).await?;
    repository.write_patch(&with_content, file.path()).await?;
    let bytes = file.as_file().metadata()?.len();
    ensure!(
        bytes <= max_bytes,
        "the change is over {} MiB",
        max_bytes >> 20
    );
    let id = ObjectId::of_content(format!("{base} {tree}"));
    packs::upload(run, &id, file.path()).await?;
    let id = Some(id);
    Ok((Patch { id, base, tree }, bytes))
}
