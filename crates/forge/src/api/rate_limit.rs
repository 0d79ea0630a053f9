//! Obeys a forge's rate limits: no call is made until the wait that it asks for is over.

use std::time::Duration;

use reqwest::header::HeaderMap;
use zeroshot_protocol::time::Timestamp;

use super::{header_number, header_text};
use crate::error::{Error, Result};

/// GitHub asks clients to wait this long after a limit that names no time, and longer if it recurs.
const FIRST_DELAY: Duration = Duration::from_secs(60);
const MAX_DELAY: Duration = Duration::from_secs(3600);
/// A limit recurs if it comes this soon after the last wait. A successful call does not show that
/// the limit is over, because only some of a poll's calls may be refused.
const RECURRENCE: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct RateLimit {
    until: Timestamp,
    /// The last wait for which the forge named no time.
    backoff: Duration,
}

impl RateLimit {
    /// Fails while the wait lasts.
    pub fn check(&self, now: Timestamp) -> Result<()> {
        if now < self.until {
            return Err(self.error(now));
        }
        Ok(())
    }

    /// Begins a wait, and returns the error for the call that was refused.
    pub fn reach(&mut self, stated_delay: Option<Duration>, now: Timestamp) -> Error {
        if now.since(self.until) > RECURRENCE {
            self.backoff = Duration::ZERO;
        }
        let delay = stated_delay.unwrap_or_else(|| {
            self.backoff = (self.backoff * 2).clamp(FIRST_DELAY, MAX_DELAY);
            self.backoff
        });
        self.until = now.plus(delay);
        self.error(now)
    }

    fn error(&self, now: Timestamp) -> Error {
        Error::Unavailable {
            reason: "the forge's rate limit is reached".into(),
            retry_after: self.until.since(now),
        }
    }
}

/// Returns how long the forge asks a client to wait.
pub fn stated_delay(headers: &HeaderMap) -> Option<Duration> {
    if let Some(seconds) = header_number(headers, "retry-after") {
        return Some(Duration::from_secs(seconds));
    }
    let is_exhausted = header_text(headers, "x-ratelimit-remaining") == Some("0");
    let reset = header_number(headers, "x-ratelimit-reset").filter(|_| is_exhausted)?;
    let reset_at = Timestamp(0).plus(Duration::from_secs(reset));
    Some(reset_at.since(Timestamp::now()))
}

#[cfg(test)]
mod tests {
    use zeroshot_error::Classified;

    use super::*;

    #[test]
    fn a_wait_with_no_stated_time_doubles_while_the_limit_recurs() {
        let mut limit = RateLimit::default();
        let mut now = Timestamp::now();
        for minutes in [1, 2, 4, 8, 16, 32, 60, 60] {
            let delay = limit.reach(None, now).retry_after();
            assert_eq!(delay.as_secs(), minutes * 60);
            assert!(limit.check(now.plus(delay / 2)).is_err());
            now = now.plus(delay);
            assert!(limit.check(now).is_ok());
        }
        let later = now.plus(RECURRENCE * 2);
        assert_eq!(limit.reach(None, later).retry_after(), FIRST_DELAY);
        let stated = Duration::from_secs(3000);
        assert_eq!(limit.reach(Some(stated), later).retry_after(), stated);
    }
}
