//! Fetches what a tree only refers to: the commits of its submodules, and its files in Git LFS.
//! Also says what no checkout shows: that history is missing, or that a merge has replaced a file.

pub mod addresses;
pub mod lfs;
mod remotes;
pub mod replaced_files;
pub mod submodules;

use zeroshot_error::Result;
use zeroshot_protocol::ids::ObjectId;

use crate::context::RunContext;

/// Logs that the history is cut off, since a gate such as `git describe` then fails obscurely.
pub async fn warn_if_shallow(run: &RunContext) {
    if run.repository.is_shallow() {
        let warning = "Your clone is shallow, so the run sees only the commits and tags that it \
                       has. If a step or a check needs more, run `git fetch --unshallow --tags` \
                       and start again.";
        run.events.warn(warning).await;
    }
}

/// Fetches what is needed to check out both the base and `tree`. It fails if something of the base
/// is missing. What only the work refers to is the step's fault, and is reported to the step.
pub async fn fetch(run: &RunContext, tree: &ObjectId) -> Result<()> {
    let repository = &run.repository;
    let base = repository.base();
    let (base_tree, (), ()) = tokio::try_join!(
        repository.tree_of(&base),
        lfs::fetch_for_base(run),
        submodules::fetch_for_base(run),
    )?;
    if *tree != base_tree {
        lfs::fetch_for_work(run, tree).await?;
        submodules::fetch_for_work(run, tree).await?;
    }
    Ok(())
}
