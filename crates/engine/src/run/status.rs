//! Builds the status of a run that clients see.

use zeroshot_protocol::status::{ActiveExecution, Metadata, Parked, Status, TokenUsage};

use super::execution::{Execution, Wait};
use super::{Run, Stage};

/// The most executions that a status lists. This keeps it within the 64 KiB that the released
/// client reads.
const MAX_LISTED_EXECUTIONS: usize = 256;

impl Run {
    pub fn status(&self) -> Status {
        match (self.stage, &self.result) {
            (Stage::Queued, _) => Status::Admitted,
            (Stage::Finished, Some(result)) => Status::Finished {
                terminal_result: result.clone(),
                metadata: self.metadata(),
            },
            _ if self.is_stopping => Status::Stopping {
                active_executions: self.active_executions(),
            },
            _ => Status::Running {
                active_executions: self.active_executions(),
            },
        }
    }

    /// Returns the executions whose current turn had to wait for a provider or a forge, even if
    /// that wait is over.
    pub fn parked(&self) -> Vec<Parked> {
        self.live
            .values()
            .filter_map(to_parked)
            .take(MAX_LISTED_EXECUTIONS)
            .collect()
    }

    fn active_executions(&self) -> Vec<ActiveExecution> {
        self.live
            .values()
            .map(|execution| &execution.turn)
            .take(MAX_LISTED_EXECUTIONS)
            .map(|turn| ActiveExecution {
                execution: turn.id.execution,
                node: turn.node.clone(),
            })
            .collect()
    }

    fn metadata(&self) -> Option<Metadata> {
        let usage = self.meter.total()?;
        let token_usage = TokenUsage {
            tokens: usage.tokens,
            complete: usage.complete,
        };
        Some(Metadata { token_usage })
    }
}

fn to_parked(execution: &Execution) -> Option<Parked> {
    let turn = &execution.turn;
    let wait = match &turn.parking {
        Some(parking) => Wait {
            reason: parking.reason.clone(),
            until: parking.until,
            needs_person: false,
        },
        None => execution.forge_wait.clone()?,
    };
    Some(Parked {
        execution: turn.id.execution,
        node: turn.node.clone(),
        reason: wait.reason,
        until: wait.until,
        needs_person: wait.needs_person,
    })
}
