//! Brings a follow-up's files up to date with what people have done since its run delivered.

use zeroshot_error::Result;
use zeroshot_git::{Merge, NewCommit};
use zeroshot_ledger::{CatchUp, CaughtUp, Snapshot, WorkspaceState};
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::time::Timestamp;

use super::branch::{fetch_target, merge_advice};
use super::head_branch::branch_name;
use crate::content;
use crate::context::RunContext;
use crate::snapshots::packs::store_objects;
use crate::workspace::{Populated, Workspace};

/// Merges the wanted commits into the workspace, and into the snapshot of `populated`. Returns
/// `None` if the run's branch has no new ones.
pub async fn catch_up(
    run: &RunContext,
    workspace: &dyn Workspace,
    wanted: &CatchUp,
    state: &WorkspaceState,
    populated: &mut Populated,
) -> Result<Option<CaughtUp>> {
    let Some((tip, base, cause)) = find_new_commits(run, wanted).await? else {
        return Ok(None);
    };
    let found = populated.snapshot.take();
    let tree = found.map_or(state.tree.clone(), |found| found.tree);
    let merge = merge(run, &tree, &wanted.head, &tip).await?;
    let known = [&wanted.head, &run.repository.base(), &state.tree];
    let pack = store_objects(run, &[&tip, &base, &merge.tree], &known).await?;
    run.repository.set_checkpoint_ref("start", &merge.tree)?;
    content::fetch(run, &merge.tree).await?;
    run.repository.move_base(Some(base.clone()));
    let merged = WorkspaceState {
        tree: merge.tree.clone(),
        tree_on_disk: Some(tree),
        ..state.clone()
    };
    workspace.restore(&merge.tree, &merged).await?;
    run.events.info(cause.clone()).await;
    populated.snapshot = Some(Snapshot {
        tree: merge.tree,
        pack: Some(pack),
        base: Some(base),
    });
    let advice = merge_advice(merge.conflicts, merge.unmarked, &tip);
    let message = format!("{cause} {advice}");
    Ok(Some(CaughtUp { tip, message }))
}

/// Returns the commit to merge, the work's base after that, and a sentence that says why.
async fn find_new_commits(
    run: &RunContext,
    wanted: &CatchUp,
) -> Result<Option<(ObjectId, ObjectId, String)>> {
    if wanted.is_merged {
        let tip = fetch_target(run, None).await?;
        let target = &run.source()?.source.branch;
        let cause = format!(
            "The earlier pull request was merged, so the work goes on from {target} at {tip}."
        );
        return Ok(Some((tip.clone(), tip, cause)));
    }
    let remote = &run.source()?.remote;
    let branch = branch_name(run);
    let target = run.source()?.source.branch.as_str();
    let [tip, target_tip] = remote.tips([&branch, target]).await?;
    let Some(tip) = tip.filter(|tip| *tip != wanted.head) else {
        return Ok(None);
    };
    let repository = &run.repository;
    repository.fetch(remote, &branch, &tip).await?;
    // The added commits may include a merge of the target branch, which moves the base.
    let mut base = repository.base();
    if let Some(target_tip) = target_tip {
        repository.fetch(remote, target, &target_tip).await?;
        if let Some(fork_point) = repository.fork_point(&target_tip, &[&tip]).await?
            && repository.descends_from(&fork_point, &base).await?
        {
            base = fork_point;
        }
    }
    let cause =
        format!("Someone with write access has moved {branch} to {tip}. Keep what they meant.");
    Ok(Some((tip, base, cause)))
}

/// Merges `tip` into `tree`, which was made from the commit `head`.
async fn merge(
    run: &RunContext,
    tree: &ObjectId,
    head: &ObjectId,
    tip: &ObjectId,
) -> Result<Merge> {
    let repository = &run.repository;
    // With nothing of its own to keep, the work follows even a squash or a rebase exactly.
    if repository.tree_of(head).await? == *tree {
        return Ok(Merge {
            tree: repository.tree_of(tip).await?,
            conflicts: Vec::new(),
            unmarked: Vec::new(),
        });
    }
    let work = NewCommit {
        tree,
        parents: &repository
            .parents_for(tree, head)
            .await?
            .unwrap_or_default(),
        message: "Work that was not delivered\n",
        at: Timestamp::now(),
        identity: &Default::default(),
    };
    let work = repository.commit(&work, &run.paths.private()).await?;
    repository.merge(&work, tip).await
}
