//! Finds the part of a run's change that the working copy lacks.

use std::path::Path;

use anyhow::ensure;
use zeroshot_protocol::ids::RunId;

use super::{GIT_APPLY, is_applied, run_with_patch};
use crate::git;
use crate::patch::{self, Patch};
use crate::target::Target;

/// Returns the rest of `patch` if the working copy has the change of an earlier run in the chain, or
/// still has the user's edits that the chain started from.
pub async fn find(target: &Target, run_id: &RunId, root: &Path, patch: &Patch) -> Option<Vec<u8>> {
    let mut run = run_id.clone();
    while let Some(earlier) = predecessor(target, &run).await {
        if let Ok(change) = patch::fetch(target, &earlier, None).await
            && change.base == patch.base
            && change.tree != patch.tree
            && let Ok(rest) = subtract(root, patch, &change.bytes)
        {
            return Some(rest);
        }
        run = earlier;
    }
    let users_edits = target.local_runs()?.user_changes_patch(run_id)?;
    subtract(root, patch, &std::fs::read(users_edits).ok()?).ok()
}

async fn predecessor(target: &Target, run_id: &RunId) -> Option<RunId> {
    let summary = target.inspect_run(run_id).await.ok()?;
    summary.run.resumed_from().cloned()
}

/// Returns what `patch` adds to the `earlier` patch. Fails unless the working copy has that one.
fn subtract(root: &Path, patch: &Patch, earlier: &[u8]) -> anyhow::Result<Vec<u8>> {
    ensure!(
        is_applied(root, &patch::split(earlier)?),
        "the working copy lacks the earlier change"
    );
    // A temporary index and object directory keep the user's repository unchanged.
    let scratch = tempfile::tempdir()?;
    let objects = git::absolute_path(Some(root), &["--git-path", "objects"])?;
    let scratch_git = |arguments: &[&str]| {
        let mut git = git::command(Some(root), arguments);
        git.env("GIT_INDEX_FILE", scratch.path().join("index"))
            .env("GIT_OBJECT_DIRECTORY", scratch.path())
            .env("GIT_ALTERNATE_OBJECT_DIRECTORIES", &objects);
        git
    };
    let tree_after = |change: &[u8]| {
        git::stdout(scratch_git(&["read-tree", patch.base.as_str()]).output())?;
        let mut apply = scratch_git(&GIT_APPLY);
        apply.args(["--cached", "--allow-empty"]);
        run_with_patch(apply, change)?;
        git::stdout(scratch_git(&["write-tree"]).output())
    };
    let start = tree_after(earlier)?;
    let end = tree_after(&patch.bytes)?;
    let remainder = scratch_git(&["diff-tree", "-r", "--binary", &start, &end]).output()?;
    ensure!(
        remainder.status.success(),
        "Git cannot compare {start} and {end}"
    );
    Ok(remainder.stdout)
}
