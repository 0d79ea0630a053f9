//! Timestamps, in the form that the API and the database use.

use std::fmt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A time, in milliseconds since the Unix epoch.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub struct Timestamp(pub i64);

impl Timestamp {
    pub fn now() -> Self {
        let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH);
        Self(0).plus(since_epoch.unwrap_or_default())
    }

    pub fn plus(self, duration: Duration) -> Self {
        let milliseconds = duration.as_millis().try_into().unwrap_or(i64::MAX);
        Self(self.0.saturating_add(milliseconds))
    }

    /// Returns the number of whole days since the epoch, in UTC.
    pub fn day(self) -> i64 {
        self.0.div_euclid(24 * 3600 * 1000)
    }

    /// Returns the time that has passed since `earlier`, or zero if `earlier` is later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0).try_into().unwrap_or(0))
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_rfc3339_seconds(UNIX_EPOCH + self.since(Self(0))).fmt(formatter)
    }
}
