//! Asks the forge to merge a green pull request. Only a later poll can tell that it has happened.

use std::time::{Duration, Instant};

use zeroshot_error::Result;
use zeroshot_forge::{MergeOutcome, MergeQueue, Mergeability};

use super::delivery_turn::{DeliveryTurn, PollOutcome};
use super::poll_state::{PollState, PolledPullRequest};
use super::{approvals, branch, messages};

pub const IN_QUEUE: &str = "the pull request is in the merge queue";

/// Returns true while the pull request is in the merge queue, and for `grace` afterwards. It leaves
/// the queue a moment before it shows as merged.
pub fn is_in_queue(state: &mut PollState, queue: MergeQueue, grace: Duration) -> bool {
    if queue == MergeQueue::Queued {
        state.queued_at = Some(Instant::now());
        return true;
    }
    state.queued_at.is_some_and(|at| at.elapsed() < grace)
}

/// Merges unless something blocks that. `ci_summary` says why CI counts as green.
pub async fn merge(
    delivery_turn: &DeliveryTurn<'_>,
    polled: &PolledPullRequest<'_>,
    queue: MergeQueue,
    ci_summary: &str,
    state: &mut PollState,
) -> Result<PollOutcome> {
    let PolledPullRequest { forge, pull, .. } = polled;
    if state.queued_at.is_some() {
        let why = "The merge queue dropped the pull request. Its checks may fail together with \
                   newer work.";
        return branch::return_for_repair(delivery_turn, polled, "ci_failed", why).await;
    }
    for reviewer in forge.blocking_reviewers(pull.number).await? {
        if state.may_write(*forge, &reviewer).await? {
            let name = reviewer.name;
            let reason = format!("{name} has requested changes, and not yet approved");
            return Ok(PollOutcome::WaitForPerson(reason));
        }
    }
    match polled.mergeability {
        Mergeability::Blocked(status) => {
            let reason = format!("a person or a rule holds the merge: `{status}`");
            return Ok(PollOutcome::WaitForPerson(reason));
        }
        Mergeability::Behind if queue == MergeQueue::None => {
            return update_branch(delivery_turn, polled).await;
        }
        _ => {}
    }
    for rule in forge.approval_rules(pull).await? {
        if let Some(reason) = approvals::blocking_reason(&delivery_turn.run.spec, &rule) {
            return Ok(PollOutcome::WaitForPerson(reason));
        }
    }
    let method = forge.merge_method(pull, queue).await?;
    let text = messages::commit_text(delivery_turn);
    let intent = format!("Asking the forge to merge {}.", pull.url);
    let reason = match delivery_turn
        .write(intent, forge.merge(pull, method, &text))
        .await?
    {
        MergeOutcome::Behind => return update_branch(delivery_turn, polled).await,
        MergeOutcome::Refused(why) => format!("the forge does not merge it yet: {why}"),
        MergeOutcome::Requested => {
            let message = format!("{ci_summary} Asked to merge {}.", pull.head);
            delivery_turn.log(message).await;
            if queue == MergeQueue::NotQueued {
                state.queued_at = Some(Instant::now());
                IN_QUEUE.into()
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
