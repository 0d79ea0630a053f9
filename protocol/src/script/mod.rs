//! Makes a failed command fail its shell script, also where `bash -e` would go on.
//!
//! A plan holds a script as its author wrote it. The executor rewrites it just before it runs, so
//! stored plans and their digests are unaffected. Admission refuses a gate or a linter for which no
//! rewrite is sure to be what the author meant.

mod linter;
mod strict;
mod syntax;
mod traps;
mod uses;

use std::fmt;

use crate::command::{Argument, BASH};
use crate::constraints::Linter;
use crate::plan::Binding;
use crate::text::single_line;

/// Linux passes no longer argument to a program.
const MAX_REWRITTEN_BYTES: usize = (128 << 10) - 1;
const MAX_SHOWN_BYTES: usize = 80;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Purpose {
    /// The exit status is a verdict, so whatever may be a failure counts as one.
    Gate,
    /// Any other script. What may be a condition, such as `[ -f x ] && rm x`, stays one.
    Step,
}

/// A place in a script where a failure could go unnoticed.
#[derive(Debug, Clone, PartialEq)]
pub struct Problem {
    pub script: String,
    /// In bytes, from the start of the script.
    pub offset: usize,
    message: String,
}

/// Returns the script of a command that `Argument::in_bash` made.
pub fn script_of(command: &[Argument]) -> Option<&str> {
    let (script, shell) = command.split_last()?;
    shell
        .iter()
        .map(Argument::as_str)
        .eq(BASH)
        .then_some(script.as_str())
}

/// Returns the script with a check added wherever `bash -e` would lose a failure. It keeps its line
/// numbers. A script that cannot be parsed is returned unchanged, for bash to judge.
pub fn rewrite(script: &str, purpose: Purpose) -> String {
    strict::rewrite(script, purpose).script
}

/// Returns the words to run for a command, with its script rewritten if it has one.
pub fn command_line(command: &[Argument], purpose: Purpose) -> Vec<String> {
    match script_of(command) {
        Some(script) => BASH
            .map(String::from)
            .into_iter()
            .chain([rewrite(script, purpose)])
            .collect(),
        None => command.iter().map(ToString::to_string).collect(),
    }
}

/// Finds the first reason to refuse one of a node's scripts.
pub fn check_binding(binding: &Binding, is_verifier: bool) -> Result<(), Problem> {
    match binding {
        Binding::Script { command, gate, .. } => {
            check_command(command, Purpose::of_node(*gate, is_verifier))
        }
        Binding::Tests(gate) => check_command(&gate.command, Purpose::Gate),
        Binding::Constraints(constraints) => constraints.linters.iter().try_for_each(check_linter),
        _ => Ok(()),
    }
}

/// Refuses a linter in which one command's findings could keep another command from running.
pub fn check_linter(linter: &Linter) -> Result<(), Problem> {
    linter::check(linter)?;
    check_command(&linter.command, Purpose::Step)
}

/// Finds the first reason to refuse a command that has this purpose.
pub fn check_command(command: &[Argument], purpose: Purpose) -> Result<(), Problem> {
    let Some(script) = script_of(command) else {
        return Ok(());
    };
    let rewritten = strict::rewrite(script, purpose);
    if rewritten.script.len() > MAX_REWRITTEN_BYTES {
        return Err(Problem::new(
            script,
            0,
            "the script is too long; put it in a file, and run that",
        ));
    }
    rewritten
        .problem
        .filter(|_| purpose == Purpose::Gate)
        .map_or(Ok(()), Err)
}

impl Purpose {
    pub fn of_node(answers_by_status: bool, is_verifier: bool) -> Self {
        if answers_by_status && is_verifier {
            Self::Gate
        } else {
            Self::Step
        }
    }
}

impl Problem {
    fn new(script: &str, offset: usize, message: impl Into<String>) -> Self {
        let offset = script.floor_char_boundary(offset);
        Self {
            script: script.into(),
            offset,
            message: message.into(),
        }
    }

    /// The script's text from the problem to the end of its line.
    pub fn code(&self) -> &str {
        self.script[self.offset..]
            .lines()
            .next()
            .unwrap_or_default()
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = self.script[..self.offset].matches('\n').count() + 1;
        let code = single_line(self.code(), MAX_SHOWN_BYTES);
        write!(
            formatter,
            "on line {line} of the script, at `{code}`: {}",
            self.message
        )
    }
}

impl std::error::Error for Problem {}

#[cfg(test)]
mod tests;
