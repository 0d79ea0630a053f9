//! The groups of flags that several commands share.

mod commit;
mod delivery;
mod environment;
mod limits;
mod owner_scope;
mod process;
mod target;
mod words;

use serde::de::DeserializeOwned;

pub use self::commit::CommitArgs;
pub use self::delivery::DeliveryArgs;
pub use self::environment::EnvironmentArgs;
pub use self::limits::{BudgetArgs, DailyLimitArgs};
pub use self::owner_scope::OwnerScopeArgs;
pub use self::process::{ProcessArgs, admit, print_warnings, template_parser};
pub use self::target::{RunIdArgs, TargetArgs, TargetOrFileArgs};
pub use self::words::{WordsArg, text_or_stdin};

/// Parses a flag's value as the enum variant that has this name in JSON.
pub fn parse_variant<T: DeserializeOwned>(name: &str) -> serde_json::Result<T> {
    serde_json::from_value(name.into())
}
