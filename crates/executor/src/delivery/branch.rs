//! Pushes the approved tree to the run's branch, and merges other people's commits into the work.

use std::collections::HashSet;
use std::path::PathBuf;

use zeroshot_error::{Context, Error, ErrorKind, Result, bail, ensure};
use zeroshot_forge::{PullRequest, PullRequestState};
use zeroshot_ledger::{DeliveryState, Outcome, Report, Snapshot};
use zeroshot_protocol::graph::Delivery;
use zeroshot_protocol::ids::ObjectId;

use super::delivery_turn::{DeliveryTurn, PollOutcome};
use super::poll_state::PolledPullRequest;
use super::{commit, head_branch, messages};
use crate::content::lfs;
use crate::content::replaced_files::show_command;
use crate::context::RunContext;
use crate::listing::bullets;
use crate::snapshots::packs::store_objects;

/// Pushes the turn's tree. The tip that the push expects follows from the record, and a tip that
/// has the tree already is kept, so a repeated push is harmless.
pub async fn push(delivery_turn: &DeliveryTurn<'_>) -> Result<Report> {
    let DeliveryTurn {
        run, turn, branch, ..
    } = delivery_turn;
    let repository = &run.repository;
    let tree = &turn.tree;
    run.machine.disk.check_space()?;
    let base = repository.base();
    let state = delivery_turn.branch_state();
    ensure!(
        *branch != delivery_turn.source.branch.as_str(),
        "{branch} is the run's own target; submit it anew"
    );
    if let Some(refusal) = refuse_tree(delivery_turn, &state).await? {
        return Ok(refusal);
    }
    let message = messages::commit_message(delivery_turn);
    let commit = commit::find_or_create(delivery_turn, &message).await?;
    let mut is_merged = false;
    if let Some(number) = state.pull {
        let pull = delivery_turn.forge().await?.pull(number).await?;
        is_merged = check_whether_merged(delivery_turn, &pull, &commit)?;
    }
    let target = delivery_turn.source.branch.as_str();
    let [tip, target_tip] = delivery_turn.remote.tips([branch, target]).await?;
    if let Some(tip) = &tip
        && *tip != commit
        && turn.delivery_state.is_none()
    {
        repository.fetch(delivery_turn.remote, branch, tip).await?;
        head_branch::check_is_own(run, tip).await?;
    }
    let (head, needs_push) = match tip.clone() {
        _ if is_merged || tip.as_ref() == Some(&commit) => (commit, false),
        Some(tip) if tip != state.head => {
            repository.fetch(delivery_turn.remote, branch, &tip).await?;
            // The tip is the run's own if a stop came between an earlier push and its record.
            let is_own = repository.tree_of(&tip).await? == *tree
                && repository.descends_from(&tip, &base).await?;
            if !is_own {
                return merge_added_commits(delivery_turn, &commit, tip, &state, None).await;
            }
            (tip, false)
        }
        _ => (commit, true),
    };
    // A later push builds on this commit, perhaps on another server. It is stored first, so that a
    // full disk cannot come between the push and its record.
    let pack = store_objects(run, &[&head], &[&state.head, &base, tree]).await?;
    if needs_push {
        // Git sends the whole history unless it has a commit that one of the remote's refs is at.
        if let Some(target_tip) = target_tip.filter(|tip| *tip != base) {
            repository
                .fetch(delivery_turn.remote, target, &target_tip)
                .await?;
        }
        lfs::upload(run, tree, &state.head).await?;
        let intent = format!("Pushing {head} to {branch}.");
        let pushing = push_with_lease(delivery_turn, tip, &head);
        delivery_turn.write(intent, pushing).await?;
    }
    Ok(report_push(delivery_turn, DeliveryState { head, ..state }, pack).await)
}

async fn push_with_lease(
    delivery_turn: &DeliveryTurn<'_>,
    expected_tip: Option<ObjectId>,
    commit: &ObjectId,
) -> Result<()> {
    let DeliveryTurn { remote, branch, .. } = delivery_turn;
    let repository = &delivery_turn.run.repository;
    let pushed = repository.push(remote, branch, commit, expected_tip.as_ref());
    let Err(error) = pushed.await else {
        return Ok(());
    };
    // Git repeats a request whose reply was lost, and is then refused because of its own push.
    if remote.tips([branch]).await? != [expected_tip] {
        return Err(Error::transient(format!("{branch} moved during the push")));
    }
    let mut message = format!("cannot push {branch} to {}", remote.address);
    if error.kind() == ErrorKind::Denied {
        message += "; check that the run's credentials may write there, and that the remote's rules \
                    allow the branch's name and the commit, then resume";
    }
    Err(error.context(message))
}

/// A plain push is the node's answer. Before a pull request, it only ends this turn.
async fn report_push(
    delivery_turn: &DeliveryTurn<'_>,
    state: DeliveryState,
    pack: ObjectId,
) -> Report {
    let head = state.head.clone();
    let branch = &delivery_turn.branch;
    let message = if head == delivery_turn.source.revision {
        format!("Pushed {head} to {branch}, with no change.")
    } else {
        format!("Pushed {head} to {branch}.")
    };
    let report = if delivery_turn.delivery == Delivery::Push {
        delivery_turn.answer("pushed", message, &state, None)
    } else {
        delivery_turn.log(message).await;
        Report {
            delivery_state: Some(state),
            ..Outcome::Progressed.into()
        }
    };
    Report {
        pushed: Some(head),
        snapshot: Some(Snapshot {
            tree: delivery_turn.turn.tree.clone(),
            pack: Some(pack),
            base: None,
        }),
        ..report
    }
}

/// Returns true if the pull request was merged at `head`, and false if it is open. It fails if
/// someone has closed it, changed its base, or merged another commit.
pub fn check_whether_merged(
    delivery_turn: &DeliveryTurn<'_>,
    pull: &PullRequest,
    head: &ObjectId,
) -> Result<bool> {
    let url = &pull.url;
    let target = &delivery_turn.source.branch;
    ensure!(
        pull.base == target.as_str(),
        "the base branch of {url} was changed to {}; change it back to {target}, then resume the run",
        pull.base
    );
    match pull.state {
        PullRequestState::Open(_) => Ok(false),
        PullRequestState::Merged(_) if pull.head == *head => Ok(true),
        PullRequestState::Merged(_) => bail!(
            "someone has merged {url} at {}, which is not the run's latest work; see that with \
             `zeroshot diff`",
            pull.head
        ),
        PullRequestState::Closed => bail!(
            "someone has closed {url}; reopen it and resume, or take the change with \
             `zeroshot apply`"
        ),
    }
}

/// Returns the answer that sends the work back, if its tree must not be pushed.
pub async fn refuse_tree(
    delivery_turn: &DeliveryTurn<'_>,
    state: &DeliveryState,
) -> Result<Option<Report>> {
    let repository = &delivery_turn.run.repository;
    let tree = &delivery_turn.turn.tree;
    let base = repository.base();
    let opens_pull_request = delivery_turn.delivery != Delivery::Push && state.pull.is_none();
    ensure!(
        !opens_pull_request || repository.tree_of(&base).await? != *tree,
        "the run has changed nothing, so there is no pull request to open"
    );
    if let Some(message) =
        describe_undeliverable_files(delivery_turn.run, tree, &state.head).await?
    {
        return Ok(Some(Report {
            delivery_state: None,
            ..delivery_turn.answer(Delivery::REPAIR, message, state, None)
        }));
    }
    // Only an earlier turn of the delivery can have merged anything into the work.
    if delivery_turn.turn.delivery_state.is_none() {
        return Ok(None);
    }
    let conflicted = repository.files_with_conflict_markers(tree, &state.head);
    let conflicted = conflicted.await?;
    if conflicted.is_empty() {
        return Ok(None);
    }
    let paths = bullets(conflicted);
    let message = format!("These still have conflict marks. Resolve them:\n{paths}");
    Ok(Some(delivery_turn.answer("conflict", message, state, None)))
}

/// Describes the files of `tree` that would not reach the remote as `git push` would send them.
async fn describe_undeliverable_files(
    run: &RunContext,
    tree: &ObjectId,
    pushed: &ObjectId,
) -> Result<Option<String>> {
    let repository = &run.repository;
    let base = repository.base();
    let mut unfiltered = repository.files_needing_filter(tree, Some(&base)).await?;
    if !unfiltered.is_empty() {
        // Someone else may have added these files to the branch.
        let unpushed = repository.files_needing_filter(tree, Some(pushed)).await?;
        let unpushed = HashSet::<_>::from_iter(unpushed);
        unfiltered.retain(|file| unpushed.contains(file));
    }
    if !unfiltered.is_empty() {
        return Ok(Some(format!(
            "These must pass through a Git filter that this run cannot apply. Leave them as they \
             were:\n{}",
            path_bullets(&unfiltered)
        )));
    }
    let mut pointers = lfs::unpublished(run, tree, pushed).await?;
    pointers.retain(|pointer| !repository.has_lfs_content(pointer));
    let paths = Vec::from_iter(pointers.into_iter().map(|pointer| pointer.path));
    Ok((!paths.is_empty()).then(|| {
        format!(
            "These are Git LFS pointers whose content this run does not have. Write the content \
             itself to each file, or leave it as it was:\n{}",
            path_bullets(&paths)
        )
    }))
}

pub fn path_bullets(paths: &[PathBuf]) -> String {
    bullets(
        paths
            .iter()
            .map(|path| path.display().to_string())
            .collect(),
    )
}

/// Sends the work back with the commits that someone else has added to the run's branch.
///
/// `tip` is the branch's new tip, which has been fetched. `ours` is a commit with the run's files.
pub async fn merge_added_commits(
    delivery_turn: &DeliveryTurn<'_>,
    ours: &ObjectId,
    tip: ObjectId,
    state: &DeliveryState,
    pull: Option<&PullRequest>,
) -> Result<Report> {
    let repository = &delivery_turn.run.repository;
    let branch = &delivery_turn.branch;
    let can_repair =
        delivery_turn.delivery != Delivery::Push && delivery_turn.may_answer(Delivery::REPAIR);
    ensure!(
        can_repair && repository.descends_from(&tip, &state.head).await?,
        "someone else has moved {branch} to {tip}, and the run never overwrites a commit; put it \
         back to {} and resume, or take the change with `zeroshot apply`",
        state.head
    );
    // The added commits may include a merge of the target branch, which moves the base.
    let target = fetch_target(delivery_turn.run, None).await?;
    let base = repository.fork_point(&target, &[ours, &tip]).await?;
    let base = base.unwrap_or(repository.base());
    let (snapshot, advice) = merge_into_work(delivery_turn, ours, &tip, base, state).await?;
    let message = format!(
        "Someone with write access has added commits to {branch}, up to {tip}. Keep what they \
         meant. {advice}"
    );
    let state = DeliveryState {
        head: tip,
        ..state.clone()
    };
    Ok(Report {
        snapshot: Some(snapshot),
        ..delivery_turn.answer(Delivery::REPAIR, message, &state, pull)
    })
}

/// Sends the work back with the target branch merged in. `label` is the node's answer.
pub async fn return_for_repair(
    delivery_turn: &DeliveryTurn<'_>,
    current: &PolledPullRequest<'_>,
    label: &str,
    why: &str,
) -> Result<PollOutcome> {
    let state = &current.delivery_state;
    let tip = &current.target_tip;
    let (snapshot, advice) =
        merge_into_work(delivery_turn, &state.head, tip, tip.clone(), state).await?;
    let message = format!(
        "{why} {} is now at {tip}. {advice}",
        delivery_turn.source.branch
    );
    let report = Report {
        snapshot: Some(snapshot),
        ..delivery_turn.answer(label, message, state, Some(current.pull))
    };
    Ok(report.into())
}

/// Returns the merged files, and what to tell the agent about them.
async fn merge_into_work(
    delivery_turn: &DeliveryTurn<'_>,
    ours: &ObjectId,
    theirs: &ObjectId,
    base: ObjectId,
    state: &DeliveryState,
) -> Result<(Snapshot, String)> {
    let repository = &delivery_turn.run.repository;
    let merge = repository.merge(ours, theirs).await?;
    let known = [&state.head, &repository.base(), &delivery_turn.turn.tree];
    let pack = store_objects(delivery_turn.run, &[theirs, &merge.tree], &known).await?;
    repository.set_checkpoint_ref(&delivery_turn.turn.id.execution.to_string(), &merge.tree)?;
    if !merge.unmarked.is_empty() {
        // The merged tree does not refer to their side's content, which the agent needs.
        lfs::fetch_for_work(delivery_turn.run, theirs).await?;
    }
    let advice = merge_advice(merge.conflicts, merge.unmarked, theirs);
    let snapshot = Snapshot {
        tree: merge.tree,
        pack: Some(pack),
        base: Some(base),
    };
    Ok((snapshot, advice))
}

/// Tells the agent what a merge has left to do. `unmarked` are the conflicts without markers.
pub fn merge_advice(conflicts: Vec<String>, unmarked: Vec<String>, theirs: &ObjectId) -> String {
    if conflicts.is_empty() {
        return "That is merged into your files, without conflicts. See that all still works \
                together."
            .into();
    }
    let mut advice = format!(
        "That is merged into your files. Resolve these conflicts so that both sides' purposes \
         hold, and leave no marks. Between marks, the upper side is yours.\n{}",
        bullets(conflicts)
    );
    if !unmarked.is_empty() {
        advice += &format!(
            "\n\nThese files have no marks, because Git cannot merge them by lines, as with a \
             binary file or one in Git LFS. Where both sides have the file, it is left as yours, \
             so their change is lost unless you bring it in. {} prints their version.\n{}",
            show_command(theirs),
            bullets(unmarked)
        );
    }
    advice
}

/// Fetches the target branch and returns its tip, which the caller may know already.
///
/// The branch must contain the run's base, or a merge would bring in commits that no reviewer saw.
pub async fn fetch_target(run: &RunContext, mut tip: Option<ObjectId>) -> Result<ObjectId> {
    let connection = run.source()?;
    let target = connection.source.branch.as_str();
    if tip.is_none() {
        [tip] = connection.remote.tips([target]).await?;
    }
    let tip = tip.with_context(|| {
        format!(
            "the remote has no branch {target} for the pull request to go into; push that branch, \
             or start the run with one that the remote has, as in `--branch main`"
        )
    })?;
    run.repository
        .fetch(&connection.remote, target, &tip)
        .await?;
    let base = run.repository.base();
    ensure!(
        run.repository.descends_from(&tip, &base).await?,
        "{target} does not have {base}, on which the run builds; start a run from a commit of that \
         branch"
    );
    Ok(tip)
}
