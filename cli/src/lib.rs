//! The `zeroshot` command.
//!
//! Start in `commands`, which has one module for each subcommand. Most commands resolve their
//! flags to a `target::Target`, call one JSON-RPC method on it, and print the result through
//! `output::Output`. A `Target` is either a server or, if none is named, this machine's own runs,
//! which `local` manages.

mod args;
mod commands;
mod commit_identity;
mod credentials;
mod directories;
mod error;
mod excerpt;
mod files;
mod follow;
mod format;
mod git;
mod live_view;
mod local;
mod output;
mod patch;
mod profiles;
mod request_text;
mod result_text;
mod run_id;
mod run_progress;
mod secrets;
mod settings;
mod successor;
mod target;
mod target_registry;

use std::ffi::OsString;
use std::process::ExitCode;

use crate::commands::Cli;

/// Runs the command that the process's arguments name, and returns its exit status.
pub fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().collect();
    // Every job has a supervisor or a forwarder. They bypass the argument parser, because building
    // the tree of commands would double their start-up time and their memory.
    if let [_, command, job_directory] = &arguments[..]
        && command == zeroshot_sandbox::SUPERVISE
    {
        return zeroshot_sandbox::supervise(job_directory.as_ref())
            .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    if let [_, command, rest @ ..] = &arguments[..]
        && command == zeroshot_sandbox::FORWARD
    {
        let words = Vec::from_iter(rest.iter().filter_map(|word| word.to_str()));
        return zeroshot_sandbox::forward(&words).map_or_else(
            |cause| error::report(&cause.into()).into(),
            |()| ExitCode::SUCCESS,
        );
    }
    match parse_and_execute(&arguments) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => error::report(&error).into(),
    }
}

fn parse_and_execute(arguments: &[OsString]) -> anyhow::Result<()> {
    match settings::parse::<Cli>(arguments) {
        Ok(cli) => cli.execute(),
        // Clap returns the text of `--help` and `--version` as an error.
        Err(error) => match error.downcast_ref::<clap::Error>() {
            Some(help) if !help.use_stderr() => Ok(help.print()?),
            _ => Err(error),
        },
    }
}
