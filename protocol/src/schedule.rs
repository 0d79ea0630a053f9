//! Schedules: the times, called ticks, at which a trigger starts a run.

use std::time::Duration;

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};
use jiff::ZonedDateTime;
use jiff::tz::TimeZone;

use crate::text::single_line;
use crate::time::Timestamp;

const MAX_EXPRESSION_BYTES: usize = 256;
const MIN_INTERVAL: Duration = Duration::from_secs(1);
const MAX_INTERVAL: Duration = Duration::from_secs(366 * 24 * 3600);

pub enum Schedule {
    Cron(Box<Cron>, TimeZone),
    Every(Duration),
}

#[derive(Debug, thiserror::Error)]
pub enum ScheduleError {
    #[error(
        "{expression:?} is not a cron expression: {cause}. Give five fields, for the minute, hour, \
         day, month and weekday, such as `30 4 * * 1-5`"
    )]
    Expression { expression: String, cause: String },
    #[error("{0:?} is not a time zone; give a name such as `Europe/Berlin` or `UTC`")]
    TimeZone(String),
    #[error("no date matches the cron expression {0:?}; check its day and month")]
    NoTicks(String),
    #[error("an interval must be from one second to one year")]
    Interval,
}

/// Fails unless `interval` can be the time between two ticks, or between two polls.
pub fn check_interval(interval: Duration) -> Result<Duration, ScheduleError> {
    let is_allowed = (MIN_INTERVAL..=MAX_INTERVAL).contains(&interval);
    is_allowed
        .then_some(interval)
        .ok_or(ScheduleError::Interval)
}

impl Schedule {
    pub fn cron(expression: &str, time_zone: &str) -> Result<Self, ScheduleError> {
        let invalid = |cause: String| ScheduleError::Expression {
            expression: single_line(expression, 80),
            cause: cause.trim_end_matches('.').into(),
        };
        if expression.len() > MAX_EXPRESSION_BYTES {
            return Err(invalid(format!("it is over {MAX_EXPRESSION_BYTES} bytes")));
        }
        let fields = expression.split_whitespace().count();
        if fields != 5 && !expression.trim_start().starts_with('@') {
            return Err(invalid(format!("it has {fields} fields")));
        }
        let parser = CronParser::builder()
            .seconds(Seconds::Disallowed)
            .year(Year::Disallowed)
            // With this rule, `30 2,14 * * *` also survives a change of the clock.
            .fixed_time_rule(FixedTimeRule::NoWildcard)
            .build();
        let cron = parser
            .parse(expression)
            .map_err(|cause| invalid(cause.to_string()))?;
        let zone = TimeZone::get(time_zone.trim())
            .ok()
            .filter(|zone| !zone.is_unknown())
            .ok_or_else(|| ScheduleError::TimeZone(single_line(time_zone, 80)))?;
        let schedule = Self::Cron(Box::new(cron), zone);
        match schedule.after(Timestamp::now()) {
            Some(_) => Ok(schedule),
            None => Err(ScheduleError::NoTicks(expression.into())),
        }
    }

    /// Returns the first tick after `time`. An interval is counted from `time`.
    pub fn after(&self, time: Timestamp) -> Option<Timestamp> {
        match self {
            Self::Every(interval) => Some(time.plus(*interval)),
            Self::Cron(cron, zone) => {
                let next = cron.find_next_occurrence(&in_zone(time, zone)?, false);
                Some(Timestamp(next.ok()?.timestamp().as_millisecond()))
            }
        }
    }

    /// Returns the last tick that is not after `now`. `due` must be such a tick.
    pub fn latest(&self, due: Timestamp, now: Timestamp) -> Timestamp {
        match self {
            Self::Every(interval) => {
                let interval = Timestamp(0).plus(*interval).0;
                Timestamp(now.0 - (now.0 - due.0) % interval)
            }
            Self::Cron(cron, zone) => in_zone(now, zone)
                .and_then(|now| cron.find_previous_occurrence(&now, true).ok())
                .map_or(due, |tick| {
                    due.max(Timestamp(tick.timestamp().as_millisecond()))
                }),
        }
    }
}

/// Drops the fraction of a second, so that every server computes the same tick.
fn in_zone(time: Timestamp, zone: &TimeZone) -> Option<ZonedDateTime> {
    let time = jiff::Timestamp::from_second(time.0.div_euclid(1000)).ok()?;
    Some(time.to_zoned_datetime(zone.clone()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::DateTime;

    fn time(text: &str) -> Timestamp {
        DateTime::try_from(text.to_owned()).unwrap().0
    }

    fn ticks(expression: &str, zone: &str, after: &str, count: usize) -> Vec<String> {
        let schedule = Schedule::cron(expression, zone).unwrap();
        let ticks = std::iter::successors(Some(time(after)), |tick| schedule.after(*tick));
        let ticks = ticks.skip(1).take(count);
        ticks.map(|tick| tick.to_string()[5..16].into()).collect()
    }

    #[test]
    fn weekdays_are_numbered_as_in_standard_cron() {
        let friday_noon = "2027-01-01T12:00:00.5Z";
        let days = ticks("0 9 * * 1-5", "UTC", friday_noon, 6);
        assert_eq!(days[0], "01-04T09:00");
        assert_eq!(days[4..], ["01-08T09:00", "01-11T09:00"]);
        for sunday in ["0 9 * * 0", "0 9 * * 7", " 0  9 * *\tsun "] {
            assert_eq!(ticks(sunday, "utc", friday_noon, 1), ["01-03T09:00"]);
        }
        assert_eq!(
            ticks("0 9 5 * 1", "UTC", friday_noon, 2),
            ["01-04T09:00", "01-05T09:00"]
        );
    }

    #[test]
    fn a_daily_time_that_the_clock_skips_or_repeats_has_one_tick() {
        let berlin = |expression, after| ticks(expression, "Europe/Berlin", after, 3);
        assert_eq!(
            berlin("30 2 * * *", "2027-03-26T12:00:00Z"),
            ["03-27T01:30", "03-28T01:00", "03-29T00:30"]
        );
        assert_eq!(
            berlin("30 2 * * *", "2027-10-29T12:00:00Z"),
            ["10-30T00:30", "10-31T00:30", "11-01T01:30"]
        );
        assert_eq!(
            berlin("30 2,14 * * *", "2027-10-30T20:00:00Z"),
            ["10-31T00:30", "10-31T13:30", "11-01T01:30"]
        );
    }

    #[test]
    fn the_latest_tick_is_one_that_counting_forward_reaches() {
        let random = &mut fastrand::Rng::with_seed(1);
        for expression in ["30 2 * * *", "*/20 * * * *", "15 1-3 * * *", "0 */2 * * *"] {
            let schedule = Schedule::cron(expression, "Europe/Berlin").unwrap();
            for start in ["2027-03-27T00:00:00Z", "2027-10-30T00:00:00Z"].repeat(100) {
                let due = schedule.after(time(start)).unwrap();
                let now = Timestamp(due.0 + random.i64(0..36 * 3_600_000));
                let all = std::iter::successors(Some(due), |tick| schedule.after(*tick));
                let expected = all.take_while(|tick| *tick <= now).last();
                let latest = schedule.latest(due, now);
                assert_eq!(Some(latest), expected, "{expression} at {now}");
            }
        }
        let every = Schedule::Every(Duration::from_secs(2));
        assert_eq!(every.latest(Timestamp(500), Timestamp(7000)).0, 6500);
    }

    #[test]
    fn a_bad_schedule_is_refused_with_its_cause() {
        for (expression, zone, cause) in [
            ("0 0 9 * * *", "UTC", "it has 6 fields"),
            ("", "UTC", "it has 0 fields"),
            ("61 9 * * *", "UTC", "not a cron expression"),
            ("*/0 9 * * *", "UTC", "not a cron expression"),
            ("é 9 * * *", "UTC", "not a cron expression"),
            ("@reboot", "UTC", "not a cron expression"),
            ("0 9 30 2 *", "UTC", "no date matches"),
            ("0 9 * * *", "Europe/Berln", "not a time zone"),
            ("0 9 * * *", "Etc/Unknown", "not a time zone"),
        ] {
            let error = Schedule::cron(expression, zone).err().unwrap().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
