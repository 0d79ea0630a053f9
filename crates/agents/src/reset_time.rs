//! The time at which a usage limit resets, which a CLI may give on its own local clock.

use std::time::Duration;

use zeroshot_protocol::time::Timestamp;

const DAY_MILLISECONDS: i64 = 24 * 3600 * 1000;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ResetTime {
    Utc(Timestamp),
    /// A time on the CLI's clock. Without a `day`, counted from the epoch, it is today.
    Local {
        day: Option<i64>,
        time_of_day: Duration,
    },
}

/// How many seconds the CLI's clock is ahead of UTC.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct UtcOffset(i64);

impl UtcOffset {
    /// Parses an offset such as `+0530`.
    pub fn parse(text: &str) -> Option<Self> {
        let number = i64::from(text.trim().parse::<i16>().ok()?);
        Some(Self(number / 100 * 3600 + number % 100 * 60))
    }
}

impl ResetTime {
    /// Returns the time until the reset, or `None` if it has passed or cannot be known.
    pub fn delay(self, now: Timestamp, offset: Option<UtcOffset>) -> Option<Duration> {
        let delay = match self {
            Self::Utc(time) => time.since(now),
            Self::Local { day, time_of_day } => {
                let local_now = Timestamp(now.0 + offset?.0 * 1000);
                let midnight = Timestamp(day.unwrap_or(local_now.day()) * DAY_MILLISECONDS);
                midnight.plus(time_of_day).since(local_now)
            }
        };
        (!delay.is_zero()).then_some(delay)
    }
}
