//! An agent whose provider is down or out of quota. Another is asked, or else the node waits.

use zeroshot_ledger::{Conversation, Decision, Parking};
use zeroshot_protocol::ending::Failure;
use zeroshot_protocol::time::Timestamp;

use super::Run;
use super::execution::Execution;

impl Run {
    pub(super) fn fall_back(&mut self, at: Timestamp, mut execution: Execution, parking: &Parking) {
        let Execution {
            turn, waits, rules, ..
        } = &mut execution;
        let (id, node, present) = (
            turn.id.execution,
            turn.node.clone(),
            turn.conversation.choice,
        );
        waits.retain(|_, wait| !parking.follows_work || wait.until > at);
        waits.insert(present, parking.clone());
        // The first that has not been asked, or else the one that is back soonest.
        let next = (0..rules.agents.len())
            .filter(|choice| waits.get(choice).is_none_or(|wait| !wait.is_too_late))
            .min_by_key(|choice| waits.get(choice).map(|wait| wait.until));
        let Some(next) = next else {
            let message = format!(
                "{}. Waiting for it would pass the target's `--park-limit`; resume later",
                parking.reason
            );
            return self.fail(execution, Failure::crash(message));
        };
        (turn.parking, turn.was_interrupted) = (waits.get(&next).cloned(), true);
        if next != present {
            self.meter.close(id, false);
            let opened_by = turn.conversation.opened_by;
            turn.conversation = Conversation {
                opened_by,
                choice: next,
                ..Conversation::default()
            };
            self.decisions.push(Decision::FallBack {
                execution: id,
                node: node.clone(),
                agent: rules.agents[next].clone(),
                reason: parking.reason.clone(),
            });
        }
        if let Some(parking) = turn
            .parking
            .clone()
            .filter(|wait| next == present || wait.until > at)
        {
            self.decisions.push(Decision::Park {
                execution: id,
                node,
                parking,
            });
        }
        self.next_turn(execution);
    }
}
