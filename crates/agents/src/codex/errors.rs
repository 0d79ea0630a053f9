//! Interprets Codex's errors, which it reports only as text.

use std::sync::LazyLock;
use std::time::{Duration, UNIX_EPOCH};

use regex::Regex;
use zeroshot_protocol::time::Timestamp;

use crate::error_wording::has_phrase;
use crate::event::{Event, number_after};
use crate::provider_error::{Cause, MAX_CLI_RETRIES};
use crate::reset_time::ResetTime;

const OUTAGE_PHRASES: [&str; 6] = [
    "high demand",
    "at capacity",
    "capacity unavailable",
    "connection failed",
    "server overloaded",
    "stream disconnected",
];
const WEBSOCKET_PHRASES: [&str; 3] = ["url: ws://", "url: wss://", "websocket"];
const MONTHS: [&str; 12] = [
    "Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec",
];

/// Parses an error after which Codex may retry. A rate limit ends the turn at once, because Codex
/// would wait it out without reporting for how long.
pub fn parse_error(message: String) -> Vec<Event> {
    let attempt = number_after(&message, "Reconnecting... ");
    // When a WebSocket cannot be opened, Codex goes on over HTTP.
    let cause = classify(&message).filter(|_| !has_phrase(&message, &WEBSOCKET_PHRASES));
    match cause {
        Some(cause) if cause != Cause::Outage || attempt > Some(MAX_CLI_RETRIES) => {
            parse_failure(message)
        }
        _ if attempt.is_some() => vec![Event::retry_notice(&message)],
        _ => vec![Event::Notice(message)],
    }
}

/// Parses an error that ends the turn.
pub fn parse_failure(message: String) -> Vec<Event> {
    let mut events = Vec::from_iter(parse_reset_time(&message).map(Event::LimitResetsAt));
    events.push(Event::failure(classify(&message), message));
    events
}

fn classify(message: &str) -> Option<Cause> {
    let lowercase = message.to_lowercase();
    let status = number_after(&lowercase, "unexpected status ")
        .or_else(|| number_after(&lowercase, "last status: "));
    Cause::of(status, message, has_phrase(message, &OUTAGE_PHRASES))
}

/// Parses "try again at 4:46 PM", or "try again at Jan 4th, 2027 4:46 PM".
fn parse_reset_time(message: &str) -> Option<ResetTime> {
    static TIME: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = concat!(
            r"[Tt]ry again at (?:(?<month>[A-Za-z]{3}) (?<day>[0-9]{1,2})[a-z]{2}, ",
            r"(?<year>[0-9]{4}) )?(?<hour>[0-9]{1,2}):(?<minute>[0-9]{2}) (?<half>[AP])M",
        );
        Regex::new(pattern).expect("the pattern is valid")
    });
    let time = TIME.captures(message)?;
    let day = match time.name("month") {
        Some(month) => Some(days_since_epoch(
            &time["year"],
            month.as_str(),
            &time["day"],
        )?),
        None => None,
    };
    let afternoon = if &time["half"] == "P" { 12 } else { 0 };
    let hour = time["hour"].parse::<u64>().ok()? % 12 + afternoon;
    // Codex drops the seconds, so the limit may last until the end of the minute.
    let minute = time["minute"].parse::<u64>().ok()? + 1;
    Some(ResetTime::Local {
        day,
        time_of_day: Duration::from_secs(hour * 3600 + minute * 60),
    })
}

fn days_since_epoch(year: &str, month_name: &str, day: &str) -> Option<i64> {
    let month = MONTHS.iter().position(|name| *name == month_name)? + 1;
    let midnight = humantime::parse_rfc3339(&format!("{year}-{month:02}-{day:0>2}T00:00:00Z"));
    let since_epoch = midnight.ok()?.duration_since(UNIX_EPOCH).ok()?;
    Some(Timestamp(0).plus(since_epoch).day())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::reset_time::UtcOffset;

    #[test]
    fn a_reset_time_is_read_on_the_clock_of_codex() {
        // This is 2027-01-02 at 23:00 UTC.
        let now = Timestamp(1_798_930_800_000);
        for (ending, offset, minutes) in [
            ("Try again at 11:29 PM.", "+0000", Some(30)),
            ("or try again at 12:09 PM.", "+0900", Some(250)),
            ("Try again at Jan 3rd, 2027 12:00 AM.", "-0330", Some(271)),
            ("Try again at 9:00 AM.", "+0000", None),
            ("Try again at 11:29 PM.", "", None),
            ("Try again at Feb 31st, 2027 1:00 AM.", "+0000", None),
            ("Try again later.", "+0000", None),
        ] {
            let reset = parse_reset_time(&format!("You’ve hit your usage limit. {ending}"));
            let delay = reset.and_then(|reset| reset.delay(now, UtcOffset::parse(offset)));
            assert_eq!(delay.map(|delay| delay.as_secs() / 60), minutes, "{ending}");
        }
    }

    #[test]
    fn a_refused_websocket_is_not_the_providers_answer() {
        for status in ["403 Forbidden", "502 Bad Gateway"] {
            let message =
                format!("Reconnecting... 5/5 (unexpected status {status}: no, url: wss://a/v1)");
            assert_eq!(
                parse_error(message.clone()),
                [Event::retry_notice(&message)]
            );
        }
    }
}
