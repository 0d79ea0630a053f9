//! Timestamps, in the form that the API and the database use.

use std::fmt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text::InvalidValue;

const DAY_MILLISECONDS: i64 = 24 * 3600 * 1000;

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

    pub fn minus(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(Self(0).plus(duration).0))
    }

    /// Drops the fraction of a second.
    pub fn whole_seconds(self) -> Self {
        Self(self.0 - self.0.rem_euclid(1000))
    }

    /// Returns the number of whole days since the epoch, in UTC.
    pub fn day(self) -> i64 {
        self.0.div_euclid(DAY_MILLISECONDS)
    }

    /// Returns the start of a day, which is counted as in `day`.
    pub fn of_day(day: i64) -> Self {
        Self(day.saturating_mul(DAY_MILLISECONDS))
    }

    /// Returns the date in UTC, such as `2027-01-31`.
    pub fn date(self) -> String {
        let time = DateTime(self).to_string();
        time.split('T').next().unwrap_or_default().into()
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

/// A time in RFC 3339, such as `2027-01-31T09:00:00Z`.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(try_from = "String", into = "String")]
pub struct DateTime(pub Timestamp);

impl TryFrom<String> for DateTime {
    type Error = InvalidValue;

    fn try_from(text: String) -> Result<Self, InvalidValue> {
        const RULE: &str = "a time with its offset, such as `2027-01-31T09:00:00Z`";
        let time: jiff::Timestamp = text.parse().map_err(|_| InvalidValue::new(text, RULE))?;
        Ok(Self(Timestamp(time.as_millisecond())))
    }
}

impl From<DateTime> for String {
    fn from(time: DateTime) -> Self {
        let time = jiff::Timestamp::from_second(time.0.0.div_euclid(1000));
        time.unwrap_or(jiff::Timestamp::MAX).to_string()
    }
}

impl fmt::Display for DateTime {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&String::from(*self))
    }
}
