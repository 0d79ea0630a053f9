//! Prints a command's results: as text on a terminal, and otherwise as one JSON value per line.

use std::fmt::Display;
use std::io::{self, ErrorKind, IsTerminal, Write};

use serde::Serialize;
use zeroshot_protocol::json;

/// The output format, as chosen by `--json`, `--text` and whether stdout is a terminal.
#[derive(Clone, Copy)]
pub struct Output {
    /// Whether results are printed as text for people, and not as JSON.
    pub is_text: bool,
    /// Whether `--json` was given. A command whose result is a file, such as a patch, prints JSON
    /// only then, and not merely because its output is piped.
    pub has_json_flag: bool,
    is_silent: bool,
}

/// The reader of stdout has gone away, as `head` does once it has read enough.
#[derive(Debug, thiserror::Error)]
#[error("the output is closed")]
pub struct OutputClosed;

impl Output {
    pub fn new(has_json_flag: bool, has_text_flag: bool) -> Self {
        Self {
            is_text: has_text_flag || (!has_json_flag && io::stdout().is_terminal()),
            has_json_flag,
            is_silent: false,
        }
    }

    /// Returns an output that shows nothing, for a command that does its work through another.
    pub fn silent() -> Self {
        Self {
            is_text: false,
            has_json_flag: false,
            is_silent: true,
        }
    }

    /// Returns true if the output is text on a terminal that can redraw its lines.
    pub fn supports_live_view(self) -> bool {
        self.is_text
            && io::stdout().is_terminal()
            && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
    }

    /// Prints `value` as JSON, or as the text that `to_text` makes of it.
    pub fn show<T: Serialize>(
        self,
        value: &T,
        to_text: impl FnOnce(&T) -> String,
    ) -> anyhow::Result<()> {
        if self.is_silent {
            Ok(())
        } else if self.is_text {
            print_line(to_text(value))
        } else {
            print_json(value)
        }
    }
}

pub fn print_line(text: impl Display) -> anyhow::Result<()> {
    check_write(writeln!(io::stdout(), "{text}"))
}

pub fn print_json(value: &impl Serialize) -> anyhow::Result<()> {
    print_line(json::to_string(value))
}

pub fn print_bytes(bytes: &[u8]) -> anyhow::Result<()> {
    check_write(io::stdout().write_all(bytes))
}

fn check_write(result: io::Result<()>) -> anyhow::Result<()> {
    match result {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Err(OutputClosed.into()),
        result => Ok(result?),
    }
}

/// Prints a remark to stderr, where a script can ignore it.
pub fn note(text: impl Display) {
    let _ = writeln!(io::stderr(), "{text}");
}

/// Prints a warning to stderr, unless errors are reported as JSON. A program that asks for those
/// parses all of stderr as one error.
pub fn warn(text: impl Display) {
    if !errors_are_json() {
        note(text);
    }
}

pub fn errors_are_json() -> bool {
    std::env::var_os("ZEROSHOT_ERROR_FORMAT").is_some_and(|format| format == "json")
}
