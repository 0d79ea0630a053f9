//! Trouble with the model's provider, and what becomes of the turn that met it.

use std::time::Duration;

use zeroshot_ledger::{Outcome, Parking};
use zeroshot_protocol::ending::NodeError;
use zeroshot_protocol::time::Timestamp;

/// A CLI is left to make this many quick retries of its own.
pub const MAX_OWN_RETRIES: u64 = 3;
pub const MIN_PARKING: Duration = Duration::from_secs(5);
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
    /// When the provider says to come back.
    pub reset_in: Option<Duration>,
}

impl Cause {
    pub fn of_status(status: u64) -> Option<Self> {
        match status {
            401 | 403 => Some(Self::Credentials),
            402 | 429 => Some(Self::Limit),
            408 | 500..=599 => Some(Self::Outage),
            _ => None,
        }
    }
}

impl ProviderError {
    /// `earlier` is the wait before this turn, which counts unless the turn `follows_work`.
    pub fn outcome(
        &self,
        now: Timestamp,
        earlier: Option<&Parking>,
        follows_work: bool,
        longest: Duration,
    ) -> Outcome {
        let reason = match self.cause {
            Cause::Limit => format!("the provider's limit is reached: {}", self.message),
            Cause::Outage => format!("the provider is unavailable: {}", self.message),
            Cause::Credentials => {
                let message = format!(
                    "the provider refuses the credentials; mend them and resume. {}",
                    self.message
                );
                return Outcome::failed(NodeError::Refusal, message);
            }
        };
        let since = earlier
            .filter(|_| !follows_work)
            .map_or(now, |earlier| earlier.since);
        // Waiting as long again as it has waited doubles the time between tries.
        let backoff = now.since(since).min(MAX_BACKOFF);
        let until = now.plus(self.reset_in.unwrap_or(backoff).max(MIN_PARKING));
        let is_too_late = until.since(since) > longest;
        Outcome::Parked(Parking {
            reason,
            since,
            until,
            follows_work,
            is_too_late,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn without_a_stated_reset_the_waits_double_up_to_a_bound_and_then_end() {
        let provider_error = ProviderError {
            cause: Cause::Outage,
            message: String::new(),
            reset_in: None,
        };
        let (mut now, mut earlier, mut waits) = (Timestamp(0), None, Vec::new());
        while let Outcome::Parked(parking) =
            provider_error.outcome(now, earlier.as_ref(), false, Duration::from_secs(2000))
            && !parking.is_too_late
        {
            waits.push(parking.until.since(now).as_secs());
            (now, earlier) = (parking.until, Some(parking));
        }
        assert_eq!(waits, [5, 5, 10, 20, 40, 80, 160, 320, 600, 600]);
    }
}
