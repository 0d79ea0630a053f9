//! Asks the forge to merge a green pull request. Only a later poll can tell that it has happened.

use std::time::Instant;

use zeroshot_error::Result;
use zeroshot_forge::{MergeOutcome, MergeQueue, Mergeability, TitleAndBody};

use super::delivery_turn::{DeliveryTurn, PollOutcome};
use super::poll_state::{BlockedMerge, PollState, PolledPullRequest};
use super::{approvals, branch, merge_queue, messages};

/// A merge that a rule has blocked is asked for again when the pull request changes, or after this
/// many grace periods. A change of the rule itself does not show on the pull request.
const BLOCKED_GRACE_PERIODS: u32 = 5;

/// Merges unless something blocks that. `ci_summary` says why CI counts as green. It is `None`
/// if some checks are unverified, and then the merge is only prepared.
pub async fn merge(
    delivery_turn: &DeliveryTurn<'_>,
    polled: &PolledPullRequest<'_>,
    queue: MergeQueue,
    ci_summary: Option<&str>,
    state: &mut PollState,
) -> Result<PollOutcome> {
    let PolledPullRequest { forge, pull, .. } = polled;
    if state.queued_at.is_some() {
        return merge_queue::handle_removal(delivery_turn, polled).await;
    }
    for reviewer in forge.blocking_reviewers(pull.number).await? {
        if state.may_write(*forge, &reviewer).await? {
            let name = reviewer.name;
            let reason = format!("{name} has requested changes, and not yet approved");
            return Ok(PollOutcome::WaitForPerson(reason));
        }
    }
    match polled.mergeability {
        // The queue itself may be the restriction, and it enforces every other rule.
        Mergeability::Restricted(_) if queue == MergeQueue::NotQueued => {}
        Mergeability::Blocked(status) | Mergeability::Restricted(status) => {
            let reason = format!("a person or a rule holds the merge: `{status}`");
            return Ok(PollOutcome::WaitForPerson(reason));
        }
        Mergeability::Behind if queue == MergeQueue::None => {
            return update_branch(delivery_turn, polled).await;
        }
        _ => {}
    }
    // A merge queue would enforce only the checks that are required.
    let Some(ci_summary) = ci_summary else {
        let reason = "the checks of other Apps are unverified, because the token cannot read them; \
            merge the pull request yourself, or resume the run with a classic token or a GitHub \
            App";
        return Ok(PollOutcome::WaitForPerson(reason.into()));
    };
    for rule in forge.approval_rules(pull).await? {
        if let Some(reason) = approvals::blocking_reason(
            &delivery_turn.run.spec,
            &delivery_turn.turn.coauthor_logins,
            &rule,
        ) {
            return Ok(PollOutcome::WaitForPerson(reason));
        }
    }
    let retry_delay = delivery_turn.run.machine.limits.check_grace * BLOCKED_GRACE_PERIODS;
    if let Some(blocked) = &state.blocked_merge
        && blocked.pull_updated_at == pull.updated_at
        && blocked.at.elapsed() < retry_delay
    {
        return Ok(PollOutcome::WaitForPerson(blocked.reason.clone()));
    }
    let method = forge.merge_method(pull, queue).await?;
    // The title is the pull request's, which a maintainer may have corrected.
    let text = TitleAndBody {
        title: pull.text.title.clone(),
        ..messages::commit_text(delivery_turn)
    };
    let intent = format!("Asking the forge to merge {}.", pull.url);
    let reason = match delivery_turn
        .write(intent, forge.merge(pull, method, &text))
        .await?
    {
        MergeOutcome::Behind => return update_branch(delivery_turn, polled).await,
        MergeOutcome::Refused(why) => format!("the forge does not merge it yet: {why}"),
        MergeOutcome::Blocked(why) => {
            let reason = format!("a person or a rule holds the merge: {why}");
            state.blocked_merge = Some(BlockedMerge {
                reason: reason.clone(),
                at: Instant::now(),
                pull_updated_at: pull.updated_at.clone(),
            });
            return Ok(PollOutcome::WaitForPerson(reason));
        }
        MergeOutcome::Requested => {
            let message = format!("{ci_summary} Asked to merge {}.", pull.head);
            delivery_turn.log(message).await;
            if queue == MergeQueue::NotQueued {
                merge_queue::record_queued(delivery_turn, &polled.delivery_state, state).await;
                merge_queue::IN_QUEUE.into()
            } else {
                "the forge has yet to confirm the merge".into()
            }
        }
    };
    Ok(PollOutcome::Wait(reason))
}

/// Handles a forge that merges only a branch which is up to date with its target.
async fn update_branch(
    delivery_turn: &DeliveryTurn<'_>,
    polled: &PolledPullRequest<'_>,
) -> Result<PollOutcome> {
    if !polled.is_behind_target {
        let reason = "the forge says that the pull request is behind its target";
        return Ok(PollOutcome::Wait(reason.into()));
    }
    let why = "The forge merges only what is up to date with its target.";
    branch::return_for_repair(delivery_turn, polled, "conflict", why).await
}
