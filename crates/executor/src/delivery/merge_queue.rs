//! Follows a pull request through the forge's merge queue.

use std::time::Instant;

use zeroshot_error::Result;
use zeroshot_forge::{MergeQueue, QueueRemoval};
use zeroshot_ledger::{DeliveryState, Fact, QueueEntry};

use super::branch;
use super::delivery_turn::{DeliveryTurn, PollOutcome};
use super::poll_state::{PollState, PolledPullRequest};

pub const IN_QUEUE: &str = "the pull request is in the merge queue";

/// Returns true while the pull request is in the merge queue, and for one grace period afterwards.
/// It leaves the queue a moment before it shows as merged.
pub async fn is_in_queue(
    delivery_turn: &DeliveryTurn<'_>,
    pushed: &DeliveryState,
    queue: MergeQueue,
    state: &mut PollState,
) -> bool {
    let recorded = delivery_turn.turn.delivery_state.as_ref();
    if recorded.is_some_and(|recorded| recorded.queue_entry == Some(entry(delivery_turn, pushed))) {
        state.queued_at.get_or_insert_with(Instant::now);
    }
    if queue == MergeQueue::Queued {
        record_queued(delivery_turn, pushed, state).await;
        return true;
    }
    let grace = delivery_turn.run.machine.limits.check_grace;
    state.queued_at.is_some_and(|at| at.elapsed() < grace)
}

/// Records that the pull request is in the queue, so that its removal is noticed after a restart.
pub async fn record_queued(
    delivery_turn: &DeliveryTurn<'_>,
    pushed: &DeliveryState,
    state: &mut PollState,
) {
    if state.queued_at.is_none() {
        let updated = Fact::DeliveryUpdated {
            execution: delivery_turn.turn.id.execution,
            state: DeliveryState {
                queue_entry: Some(entry(delivery_turn, pushed)),
                ..pushed.clone()
            },
        };
        delivery_turn.run.events.emit_fact(updated).await;
    }
    state.queued_at = Some(Instant::now());
}

/// Handles a pull request that has left the queue and is still open.
pub async fn handle_removal(
    delivery_turn: &DeliveryTurn<'_>,
    polled: &PolledPullRequest<'_>,
) -> Result<PollOutcome> {
    match polled.forge.queue_removal(polled.pull).await? {
        QueueRemoval::ByPerson => {
            let reason = "someone has taken the pull request out of the merge queue; add it to the \
                queue again, or close it";
            Ok(PollOutcome::WaitForPerson(reason.into()))
        }
        QueueRemoval::Dropped(reason) => {
            let reason = reason.map(|reason| format!(" ({reason})"));
            let why = format!(
                "The merge queue dropped the pull request{}. Its checks may fail together with \
                 newer work.",
                reason.unwrap_or_default()
            );
            branch::return_for_repair(delivery_turn, polled, "ci_failed", &why).await
        }
    }
}

fn entry(delivery_turn: &DeliveryTurn<'_>, pushed: &DeliveryState) -> Box<QueueEntry> {
    Box::new(QueueEntry {
        run: delivery_turn.run.spec.run.clone(),
        head: pushed.head.clone(),
    })
}
