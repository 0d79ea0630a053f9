//! The settings of a server. Each flag of `target serve` can also be given as an environment
//! variable or as a key in a TOML file, on every command that has that flag. A flag takes
//! precedence over a variable, and a variable over the file.

pub mod adapters;
mod config_file;
mod logging;
mod oidc;
mod server;
mod traces;

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Context;
use clap::builder::BoolishValueParser;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, Parser};

use self::config_file::FileValues;
pub use self::logging::LogFormat;
pub use self::server::{ImageArgs, RunSettingsArgs, SandboxArgs, ServerArgs, StorageArgs, TlsArgs};

/// The id of the flag that names the TOML file.
const CONFIG_FLAG: &str = "config";

/// Parses a command line, and takes missing settings from the environment and the TOML file.
///
/// The arguments are parsed twice: first to find `--config`, and then with the file's values as
/// the flags' defaults.
pub fn parse<Cli: Parser>(arguments: &[OsString]) -> anyhow::Result<Cli> {
    let parse_with =
        |values| add_fallbacks(Cli::command(), &values).try_get_matches_from(arguments);
    let mut matches = parse_with(FileValues::new())?;
    if let Some(file) = config_path(&matches) {
        let values = config_file::read(file)
            .with_context(|| format!("cannot read the settings in {}", file.display()))?;
        matches = parse_with(values)?;
    }
    Ok(Cli::from_arg_matches(&matches)?)
}

fn config_path(matches: &ArgMatches) -> Option<&PathBuf> {
    match matches.subcommand() {
        Some((_, subcommand)) => config_path(subcommand),
        None => matches.try_get_one(CONFIG_FLAG).ok()?,
    }
}

/// Returns a command whose flags are exactly the settings.
fn settings_command() -> Command {
    ServerArgs::augment_args(Command::new("settings").no_binary_name(true))
}

fn has_flag(command: &Command, id: &str) -> bool {
    command.get_arguments().any(|flag| flag.get_id() == id)
}

/// Gives each setting its environment variable and its value from the file, in every subcommand
/// that takes `--config`.
fn add_fallbacks(command: Command, file_values: &FileValues) -> Command {
    if !has_flag(&command, CONFIG_FLAG) {
        return command.mut_subcommands(|subcommand| add_fallbacks(subcommand, file_values));
    }
    let settings = settings_command();
    command.mut_args(|mut flag| {
        let id = flag.get_id().to_string();
        if !has_flag(&settings, &id) {
            return flag;
        }
        let variable = format!("ZEROSHOT_{}", id.to_uppercase());
        // Docker Compose passes an empty string for a variable that is not set.
        if env::var_os(&variable).is_none_or(|value| !value.is_empty()) {
            flag = flag.env(variable).hide_env_values(true);
        }
        if is_switch(&flag) {
            flag = flag.value_parser(BoolishValueParser::new());
        }
        match file_values.get(&id) {
            Some(values) => flag.default_values(values.clone()),
            None => flag,
        }
    })
}

/// Returns true if the flag takes no value.
fn is_switch(flag: &Arg) -> bool {
    matches!(flag.get_action(), ArgAction::SetTrue)
}
