//! The groups of flags that several commands share.

mod commit;
mod delivery;
mod environment;
mod limits;
mod owner_scope;
mod process;
mod rights;
mod target;
mod words;

use anyhow::Context;
use serde::de::DeserializeOwned;
use zeroshot_protocol::time::{DateTime, Timestamp};

pub use self::commit::CommitArgs;
pub use self::delivery::DeliveryArgs;
pub use self::environment::EnvironmentArgs;
pub use self::limits::{BudgetArgs, DailyLimitArgs};
pub use self::owner_scope::OwnerScopeArgs;
pub use self::process::{ProcessArgs, admit, print_warnings, template_parser};
pub use self::rights::{RightsArgs, RuleArgs};
pub use self::target::{RunIdArgs, TargetArgs, TargetOrFileArgs};
pub use self::words::{WordsArg, text_or_stdin};

/// Parses a flag's value as the enum variant that has this name in JSON.
pub fn parse_variant<T: DeserializeOwned>(name: &str) -> serde_json::Result<T> {
    serde_json::from_value(name.into())
}

/// Parses a time in the past: an age such as `30d`, a date in UTC, or a time in RFC 3339.
pub fn parse_past_time(text: &str) -> anyhow::Result<Timestamp> {
    if let Ok(age) = humantime::parse_duration(text) {
        return Ok(Timestamp::now().minus(age));
    }
    let mut times = [text.to_owned(), format!("{text}T00:00:00Z")]
        .into_iter()
        .flat_map(DateTime::try_from);
    Ok(times
        .next()
        .context("give an age such as 30d, or a date such as 2027-01-31")?
        .0)
}
