//! The default format of rustc, Clippy and ruff: a message, and `--> path:line:column` under it.

use super::one_line::is_note;
use super::{Cursor, Report, finding};
use crate::pattern::{Pattern, pattern};

static ARROW: Pattern = pattern!(r"^\s*--> (?<path>.+):(?<line>[0-9]+):(?<column>[0-9]+)$");

pub fn read(lines: &mut Cursor<'_>, report: &mut Report) -> Option<()> {
    let message = lines
        .next()
        .map(str::trim)
        .filter(|line| !line.is_empty())?;
    let location = ARROW.captures(lines.next()?)?;
    if !is_note(message) {
        report
            .findings
            .push(finding(&location["path"], &location, message));
    }
    Some(())
}
