//! Opens the run's pull request, and polls it until it is ready or must go back for repair.

use zeroshot_error::{Context, Result};
use zeroshot_forge::{MergeQueue, Mergeability, PullRequestState};
use zeroshot_ledger::{DeliveryState, Outcome, Report};
use zeroshot_protocol::graph::Delivery;

use super::ci::{self, CiStatus};
use super::delivery_turn::{DeliveryTurn, PollOutcome};
use super::poll_state::{PollState, PolledPullRequest};
use super::pull_request_options::PullRequestOptions;
use super::{branch, description, feedback, head_branch, merge, merge_queue, messages};

/// Opens the pull request unless it exists, and ends the turn so that its number is recorded.
pub async fn open(delivery_turn: &DeliveryTurn<'_>, pushed: &DeliveryState) -> Result<PollOutcome> {
    let forge = delivery_turn.forge().await?;
    let options = PullRequestOptions::of(delivery_turn.binding());
    let number = match head_branch::find_pull_request(delivery_turn.run, forge).await? {
        Some(number) => number,
        None => {
            let DeliveryTurn { branch, source, .. } = delivery_turn;
            let text = messages::pull_request_text(delivery_turn);
            let intent = format!("Opening a pull request from {branch}.");
            let opening = forge.open_pull(branch, &source.branch, &text, options.is_draft);
            let opened = delivery_turn.write(intent, opening).await;
            opened.context("cannot open the pull request")?
        }
    };
    let pull = forge.pull(number).await?;
    // This precedes the record, so that a crash repeats it and a later push does not.
    if matches!(pull.state, PullRequestState::Open(_)) {
        options.apply(delivery_turn, forge, &pull).await?;
    }
    let url = pull.url;
    delivery_turn
        .log(format!("The pull request is {url}."))
        .await;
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
    delivery_turn: &DeliveryTurn<'_>,
    number: u64,
    pushed: &DeliveryState,
    state: &mut PollState,
) -> Result<PollOutcome> {
    let forge = delivery_turn.forge().await?;
    let repository = &delivery_turn.run.repository;
    let pull = &forge.pull(number).await?;
    let pushed = &DeliveryState {
        has_ci: pushed.has_ci || state.has_ci,
        // Any answer ends the wait for the queue.
        queue_entry: None,
        ..pushed.clone()
    };
    let head = &pushed.head;
    let answer = |label, message| {
        Ok(delivery_turn
            .answer(label, message, pushed, Some(pull))
            .into())
    };
    branch::check_whether_merged(delivery_turn, pull, head)?;
    let PullRequestState::Open(mergeability) = &pull.state else {
        let mut labels = ["merged", "ready", "opened"].into_iter();
        let label = labels.find(|label| delivery_turn.may_answer(label));
        return answer(
            label.unwrap_or_default(),
            format!("{} is merged.", pull.url),
        );
    };
    if !state.is_description_current {
        let text = messages::pull_request_text(delivery_turn);
        description::update(delivery_turn, forge, pull, &text.body).await?;
        state.is_description_current = true;
    }
    // The first version of this node's contract does not wait for CI.
    if delivery_turn.delivery == Delivery::PullRequest(1) {
        return answer("opened", format!("{} is open.", pull.url));
    }
    let branch = &delivery_turn.branch;
    let target = delivery_turn.source.branch.as_str();
    let [Some(target_tip), Some(branch_tip)] = delivery_turn.remote.tips([target, branch]).await?
    else {
        let reason = format!("the remote has lost {target} or {branch}");
        return Ok(PollOutcome::Wait(reason));
    };
    if branch_tip != *head {
        repository
            .fetch(delivery_turn.remote, branch, &branch_tip)
            .await?;
        let report =
            branch::merge_added_commits(delivery_turn, head, branch_tip, pushed, Some(pull));
        return Ok(report.await?.into());
    }
    if pull.head != *head {
        return Ok(PollOutcome::Wait(
            "the forge has not yet seen the push".into(),
        ));
    }
    let queue = match delivery_turn.delivery {
        Delivery::Merge(_) => forge.queue(pull).await?,
        _ => MergeQueue::None,
    };
    if merge_queue::is_in_queue(delivery_turn, pushed, queue, state).await {
        return Ok(PollOutcome::Wait(merge_queue::IN_QUEUE.into()));
    }
    if state.merges_cleanly_with.as_ref() != Some(&target_tip) {
        branch::fetch_target(delivery_turn.run, Some(target_tip.clone())).await?;
    }
    let polled = PolledPullRequest {
        forge,
        pull,
        mergeability,
        delivery_state: pushed.clone(),
        is_behind_target: !repository.descends_from(head, &target_tip).await?,
        target_tip,
    };
    // Conflicts come first, since a forge may run no CI on a pull request that has one.
    match check_conflicts(delivery_turn, &polled, state).await? {
        Some(outcome) => Ok(outcome),
        None => decide(delivery_turn, polled, queue, state).await,
    }
}

/// Returns an outcome if the pull request cannot be merged into its target as it is.
async fn check_conflicts(
    delivery_turn: &DeliveryTurn<'_>,
    polled: &PolledPullRequest<'_>,
    state: &mut PollState,
) -> Result<Option<PollOutcome>> {
    let repository = &delivery_turn.run.repository;
    let tip = &polled.target_tip;
    let mut has_conflicts = *polled.mergeability == Mergeability::Conflicting;
    if polled.is_behind_target && state.merges_cleanly_with.as_ref() != Some(tip) {
        let merge = repository.merge(&polled.delivery_state.head, tip).await?;
        // If the connection drops during a merge, Gitea updates the target but leaves the pull
        // request open. Asking again would merge it twice.
        if merge.conflicts.is_empty() && merge.tree == repository.tree_of(tip).await? {
            let reason = format!(
                "{} has this change already, and the forge does not show {} as merged; close it",
                delivery_turn.source.branch, polled.pull.url
            );
            return Ok(Some(PollOutcome::WaitForPerson(reason)));
        }
        has_conflicts |= !merge.conflicts.is_empty();
    }
    if polled.is_behind_target && has_conflicts {
        let why = "The pull request conflicts with its target.";
        let outcome = branch::return_for_repair(delivery_turn, polled, "conflict", why);
        return Ok(Some(outcome.await?));
    }
    state.merges_cleanly_with = Some(tip.clone());
    Ok(None)
}

/// Decides, from CI and the review comments, what happens to a pull request without conflicts.
async fn decide(
    delivery_turn: &DeliveryTurn<'_>,
    mut polled: PolledPullRequest<'_>,
    queue: MergeQueue,
    state: &mut PollState,
) -> Result<PollOutcome> {
    let ci = ci::status(delivery_turn, &mut polled, state).await?;
    let comments = feedback::take_new_comments(delivery_turn, &mut polled, state).await?;
    let pull = polled.pull;
    let recorded = &polled.delivery_state;
    let answer = |label, message| {
        Ok(delivery_turn
            .answer(label, message, recorded, Some(pull))
            .into())
    };
    let is_verified = matches!(ci, CiStatus::Green(_));
    if !comments.is_empty() {
        let message = feedback::to_markdown(&pull.url, &comments);
        let (label, message) = match ci {
            CiStatus::Red(failures) => ("ci_failed", format!("{failures}\n{message}")),
            _ => (Delivery::REPAIR, message),
        };
        let report = delivery_turn.answer(label, message, recorded, Some(pull));
        return Ok(Report { comments, ..report }.into());
    }
    let ci_summary = match ci {
        CiStatus::Red(failures) => return answer("ci_failed", failures),
        CiStatus::Undecided(reason) => return Ok(PollOutcome::Wait(reason)),
        CiStatus::NeedsPerson(reason) => return Ok(PollOutcome::WaitForPerson(reason)),
        CiStatus::Green(summary) | CiStatus::Unverified(summary) => summary,
    };
    let ready = format!("{} is ready. {ci_summary}", pull.url);
    match polled.mergeability {
        Mergeability::Conflicting => {
            let reason = "the forge reports a conflict that Git does not find";
            Ok(PollOutcome::Wait(reason.into()))
        }
        Mergeability::Unknown(status) => {
            let reason = format!("the forge's merge status is `{status}`");
            Ok(PollOutcome::Wait(reason))
        }
        _ if matches!(delivery_turn.delivery, Delivery::Merge(_)) => {
            let green_summary = is_verified.then_some(ci_summary.as_str());
            merge::merge(delivery_turn, &polled, queue, green_summary, state).await
        }
        Mergeability::Blocked(status) | Mergeability::Restricted(status) => {
            let message = format!("{ready} A person or a rule holds its merge: `{status}`.");
            answer("ready", message)
        }
        Mergeability::Mergeable | Mergeability::Behind => answer("ready", ready),
    }
}
