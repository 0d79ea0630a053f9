//! Errors from a model's provider, and the decision whether and when to retry the turn.
//!
//! After a rate limit or an outage the turn is parked, and retried after a delay. Refused
//! credentials fail it at once. This module computes the delay. The engine's `run::fallback` then
//! waits or switches to another agent, and the executor's `nodes::agent` sleeps.

use std::time::Duration;

use zeroshot_ledger::{Outcome, Parking};
use zeroshot_protocol::ending::NodeError;
use zeroshot_protocol::time::Timestamp;

use crate::error_wording;

/// How many quick retries a CLI may make during an outage before the turn is parked.
pub const MAX_CLI_RETRIES: u64 = 3;
pub const MIN_RETRY_DELAY: Duration = Duration::from_secs(5);
const MAX_BACKOFF: Duration = Duration::from_secs(600);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    Credentials,
    /// A rate limit or a usage limit.
    Limit,
    Outage,
}

#[derive(Debug, Clone, PartialEq)]
pub struct ProviderError {
    pub cause: Cause,
    pub message: String,
    /// How long the provider asks clients to wait before they retry.
    pub reset_in: Option<Duration>,
}

impl Cause {
    /// Returns the cause of a failed call, or `None` if waiting would not help. Without a status,
    /// `seems_outage` says whether the CLI's own wording points to an outage.
    pub fn of(status: Option<u64>, message: &str, seems_outage: bool) -> Option<Self> {
        match status {
            Some(401 | 429) => status.and_then(Self::from_status),
            // Providers report a spending limit with 400 or 403 too, and an overflow with 500.
            _ if error_wording::is_spending_limit(message) => Some(Self::Limit),
            None if error_wording::is_rate_limit(message) => Some(Self::Limit),
            _ if error_wording::is_context_overflow(message) => None,
            Some(status) => Self::from_status(status),
            None => seems_outage.then_some(Self::Outage),
        }
    }

    pub fn from_status(status: u64) -> Option<Self> {
        match status {
            401 | 403 => Some(Self::Credentials),
            402 | 429 => Some(Self::Limit),
            408 | 500..=599 => Some(Self::Outage),
            _ => None,
        }
    }
}

impl ProviderError {
    /// Returns the outcome of the turn that met this error.
    ///
    /// `previous` is the wait that preceded the turn. It counts toward the backoff and toward
    /// `park_timeout`, unless the agent `has_progressed` since.
    pub fn outcome(
        &self,
        now: Timestamp,
        previous: Option<&Parking>,
        has_progressed: bool,
        park_timeout: Duration,
    ) -> Outcome {
        let reason = match self.cause {
            Cause::Limit => format!("the provider's limit is reached: {}", self.message),
            Cause::Outage => format!("the provider is unavailable: {}", self.message),
            Cause::Credentials => {
                let message = format!(
                    "the provider refuses the credentials; fix them, then resume the run. {}",
                    self.message
                );
                return Outcome::failed(NodeError::Refusal, message);
            }
        };
        let since = previous
            .filter(|_| !has_progressed)
            .map_or(now, |previous| previous.since);
        // Each delay equals the time that has been waited so far, so the delays double.
        let backoff = now.since(since).min(MAX_BACKOFF);
        let until = now.plus(self.reset_in.unwrap_or(backoff).max(MIN_RETRY_DELAY));
        Outcome::Parked(Parking {
            reason,
            since,
            until,
            agent_made_progress: has_progressed,
            exceeds_park_limit: until.since(since) > park_timeout,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn without_a_reset_time_delays_double_up_to_a_maximum_until_the_timeout() {
        let error = ProviderError {
            cause: Cause::Outage,
            message: String::new(),
            reset_in: None,
        };
        let park_timeout = Duration::from_secs(2000);
        let mut now = Timestamp(0);
        let mut previous = None;
        let mut delays = Vec::new();
        while let Outcome::Parked(parking) =
            error.outcome(now, previous.as_ref(), false, park_timeout)
            && !parking.exceeds_park_limit
        {
            delays.push(parking.until.since(now).as_secs());
            now = parking.until;
            previous = Some(parking);
        }
        assert_eq!(delays, [5, 5, 10, 20, 40, 80, 160, 320, 600, 600]);
    }
}
