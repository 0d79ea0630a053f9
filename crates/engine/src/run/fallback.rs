//! Handles an agent whose provider is unavailable, rate-limited or out of quota. The execution
//! switches to a fallback agent, or is parked until an agent is available again.

use zeroshot_ledger::{Conversation, Decision, Parking};
use zeroshot_protocol::ending::Failure;
use zeroshot_protocol::time::Timestamp;

use super::Run;
use super::execution::Execution;

impl Run {
    /// Decides the next turn after the current agent reported `parking`, which says how long its
    /// provider is unavailable. This uses up no attempt and no correction.
    pub(super) fn fall_back_or_park(
        &mut self,
        now: Timestamp,
        mut execution: Execution,
        parking: &Parking,
    ) {
        let current = execution.turn.conversation.agent_index;
        // If the agent made progress first, this is a new outage, and expired waits are forgotten.
        if parking.agent_made_progress {
            execution.provider_waits.retain(|_, wait| wait.until > now);
        }
        execution.provider_waits.insert(current, parking.clone());
        let Some(next) = next_agent(&execution) else {
            let message = format!(
                "{}. Waiting for it would pass the target's `--park-limit`; resume later",
                parking.reason
            );
            self.fail_execution(execution, Failure::crash(message));
            return;
        };

        let turn = &mut execution.turn;
        let id = turn.id.execution;
        turn.parking = execution.provider_waits.get(&next).cloned();
        turn.was_interrupted = true;
        if next != current {
            self.meter.close(id);
            turn.conversation = Conversation {
                opened_by: turn.conversation.opened_by,
                agent_index: next,
                ..Conversation::default()
            };
            self.decisions.push(Decision::FallBack {
                execution: id,
                node: turn.node.clone(),
                agent: execution.config.agent_labels[next].clone(),
                reason: parking.reason.clone(),
            });
        }
        if let Some(wait) = &turn.parking
            && (next == current || wait.until > now)
        {
            self.decisions.push(Decision::Park {
                execution: id,
                node: turn.node.clone(),
                parking: wait.clone(),
            });
        }
        self.start_next_turn(execution);
    }
}

/// Returns the index of the first agent that has no wait, or else of the one whose wait ends first.
/// Returns `None` if every agent's wait is longer than the target allows.
fn next_agent(execution: &Execution) -> Option<usize> {
    let waits = &execution.provider_waits;
    (0..execution.config.agent_labels.len())
        .filter(|agent| waits.get(agent).is_none_or(|wait| !wait.exceeds_park_limit))
        // `None` sorts before every time.
        .min_by_key(|agent| waits.get(agent).map(|wait| wait.until))
}
