//! Opens the run's pull request, and polls it until it is ready or must go back for repair.

use zeroshot_error::{Context, Result};
use zeroshot_forge::{Forge, MergeQueue, Mergeability, PullRequest, PullRequestState};
use zeroshot_ledger::{DeliveryState, Outcome, Report};
use zeroshot_protocol::graph::Delivery;

use super::attempt::{DeliveryAttempt, PollOutcome};
use super::ci::{self, CiStatus};
use super::poll_state::{PollState, PullRequestSnapshot};
use super::{branch, feedback, merge, messages};

/// Opens the pull request unless it exists, and ends the turn so that its number is recorded.
pub async fn open(attempt: &DeliveryAttempt<'_>, pushed: &DeliveryState) -> Result<PollOutcome> {
    let forge = attempt.forge().await?;
    let number = match forge.find_pull(&attempt.branch).await? {
        Some(number) => number,
        None => {
            let text = messages::pull_request_text(attempt);
            let intent = format!("Opening a pull request from {}.", attempt.branch);
            let opening = forge.open_pull(&attempt.branch, &attempt.source.branch, &text);
            let opened = attempt.write(intent, opening).await;
            opened.context("cannot open the pull request")?
        }
    };
    let url = forge.pull(number).await?.url;
    attempt.log(format!("The pull request is {url}.")).await;
    let report = Report {
        delivery_state: Some(DeliveryState {
            pull: Some(number),
            pull_url: Some(url),
            ..pushed.clone()
        }),
        ..Outcome::Progressed.into()
    };
    Ok(report.into())
}

pub async fn poll(
    attempt: &DeliveryAttempt<'_>,
    number: u64,
    pushed: &DeliveryState,
    state: &mut PollState,
) -> Result<PollOutcome> {
    let forge = attempt.forge().await?;
    let repository = &attempt.run.repository;
    let pull = &forge.pull(number).await?;
    let head = &pushed.head;
    let answer = |label, message| Ok(attempt.answer(label, message, pushed, Some(pull)).into());
    branch::check_pull_request(attempt, pull, head)?;
    let PullRequestState::Open(mergeability) = &pull.state else {
        let mut labels = ["merged", "ready", "opened"].into_iter();
        let label = labels.find(|label| attempt.may_answer(label));
        return answer(
            label.unwrap_or_default(),
            format!("{} is merged.", pull.url),
        );
    };
    if !state.is_description_current {
        update_description(attempt, forge, pull).await?;
        state.is_description_current = true;
    }
    // The first version of this node's contract does not wait for CI.
    if attempt.delivery == Delivery::PullRequest(1) {
        return answer("opened", format!("{} is open.", pull.url));
    }
    let branch = &attempt.branch;
    let target = attempt.source.branch.as_str();
    let [Some(target_tip), Some(branch_tip)] = attempt.remote.tips([target, branch]).await? else {
        let reason = format!("the remote has lost {target} or {branch}");
        return Ok(PollOutcome::Wait(reason));
    };
    if branch_tip != *head {
        repository
            .fetch(attempt.remote, branch, &branch_tip)
            .await?;
        let report = branch::merge_added_commits(attempt, head, branch_tip, pushed, Some(pull));
        return Ok(report.await?.into());
    }
    if pull.head != *head {
        return Ok(PollOutcome::Wait(
            "the forge has not yet seen the push".into(),
        ));
    }
    let queue = match attempt.delivery {
        Delivery::Merge(_) => forge.queue(pull).await?,
        _ => MergeQueue::None,
    };
    if merge::is_in_queue(state, queue, attempt.run.machine.limits.check_grace) {
        return Ok(PollOutcome::Wait(merge::IN_QUEUE.into()));
    }
    if state.merges_cleanly_with.as_ref() != Some(&target_tip) {
        branch::fetch_target(attempt.run, Some(target_tip.clone())).await?;
    }
    let mut snapshot = PullRequestSnapshot {
        forge,
        pull,
        mergeability,
        delivery_state: pushed.clone(),
        is_behind_target: !repository.includes(head, &target_tip).await?,
        target_tip,
    };
    // Conflicts come first, since a forge may run no CI on a pull request that has one.
    match check_conflicts(attempt, &mut snapshot, state).await? {
        Some(outcome) => Ok(outcome),
        None => decide(attempt, snapshot, queue, state).await,
    }
}

async fn update_description(
    attempt: &DeliveryAttempt<'_>,
    forge: &dyn Forge,
    pull: &PullRequest,
) -> Result<()> {
    let body = messages::pull_request_text(attempt).body;
    if pull.text.body.trim() == body.trim() {
        return Ok(());
    }
    let intent = format!("Updating the description of {}.", pull.url);
    let updating = forge.update_description(pull.number, &body);
    attempt.write(intent, updating).await
}

/// Returns an outcome if the pull request cannot be merged into its target as it is.
async fn check_conflicts(
    attempt: &DeliveryAttempt<'_>,
    snapshot: &mut PullRequestSnapshot<'_>,
    state: &mut PollState,
) -> Result<Option<PollOutcome>> {
    let repository = &attempt.run.repository;
    let tip = &snapshot.target_tip;
    let mut has_conflicts = *snapshot.mergeability == Mergeability::Conflicting;
    if snapshot.is_behind_target && state.merges_cleanly_with.as_ref() != Some(tip) {
        let merge = repository.merge(&snapshot.delivery_state.head, tip).await?;
        // Gitea leaves this state if a merge's caller disconnects, and would merge once more.
        if merge.conflicts.is_empty() && merge.tree == repository.tree_of(tip).await? {
            let reason = format!(
                "{} has this change already, and the forge does not show {} as merged; close it",
                attempt.source.branch, snapshot.pull.url
            );
            return Ok(Some(PollOutcome::WaitForPerson(reason)));
        }
        has_conflicts |= !merge.conflicts.is_empty();
    }
    if snapshot.is_behind_target && has_conflicts {
        snapshot.delivery_state.has_ci |= state.has_ci;
        let why = "The pull request conflicts with its target.";
        let outcome = branch::return_for_repair(attempt, snapshot, "conflict", why);
        return Ok(Some(outcome.await?));
    }
    state.merges_cleanly_with = Some(tip.clone());
    Ok(None)
}

/// Decides, from CI and the review comments, what happens to a pull request without conflicts.
async fn decide(
    attempt: &DeliveryAttempt<'_>,
    mut snapshot: PullRequestSnapshot<'_>,
    queue: MergeQueue,
    state: &mut PollState,
) -> Result<PollOutcome> {
    let ci = ci::status(attempt, &mut snapshot, state).await?;
    let comments = feedback::take_new_comments(attempt, &mut snapshot, state).await?;
    let pull = snapshot.pull;
    let recorded = &snapshot.delivery_state;
    let answer = |label, message| Ok(attempt.answer(label, message, recorded, Some(pull)).into());
    let ci_summary = match (ci, comments) {
        (CiStatus::Red(failures), comments) => {
            return answer("ci_failed", failures + &comments.unwrap_or_default());
        }
        (_, Some(comments)) => return answer(Delivery::REPAIR, comments.trim_start().into()),
        (CiStatus::Undecided(reason), None) => return Ok(PollOutcome::Wait(reason)),
        (CiStatus::Green(summary), None) => summary,
    };
    let ready = format!("{} is ready. {ci_summary}", pull.url);
    match snapshot.mergeability {
        Mergeability::Conflicting => {
            let reason = "the forge reports a conflict that Git does not find";
            Ok(PollOutcome::Wait(reason.into()))
        }
        Mergeability::Unknown(status) => {
            let reason = format!("the forge's merge status is `{status}`");
            Ok(PollOutcome::Wait(reason))
        }
        _ if matches!(attempt.delivery, Delivery::Merge(_)) => {
            merge::merge(attempt, &snapshot, queue, &ci_summary, state).await
        }
        Mergeability::Blocked(status) => {
            let message = format!("{ready} A person or a rule holds its merge: `{status}`.");
            answer("ready", message)
        }
        Mergeability::Mergeable | Mergeability::Behind => answer("ready", ready),
    }
}
