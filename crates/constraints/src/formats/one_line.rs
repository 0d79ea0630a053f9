//! The format `path:line:column: message`, in which the column is optional. It is the default of
//! mypy, flake8, golangci-lint, RuboCop and most compilers.

use super::{Cursor, Report, finding};
use crate::pattern::{Pattern, pattern};

/// How many lines a wrapped message and its excerpt may have.
const MAX_WRAPPED_LINES: usize = 16;

/// The end of a range may follow the column.
static FINDING: Pattern = pattern!(
    r"^(?<path>[^\s:|](?:[^:|]|:[^\s0-9:|])*)",
    r":(?<line>[0-9]+)(?::(?<column>[0-9]+)(?::[0-9]+:[0-9]+)?)?:\s+(?<message>\S.*)$",
);
/// mypy gives no line for an error that concerns a whole file.
static FILE_FINDING: Pattern = pattern!(r"^(?<path>[^\s:][^:]*\.pyi?): (?<message>error: .*)$");
static UNDERLINE: Pattern = pattern!(r"^\s*\^[~^]*$");
/// ShellCheck's `--format gcc` calls its mildest findings notes.
static SHELLCHECK_CODE: Pattern = pattern!(r"\[SC[0-9]+\]$");

pub fn read(lines: &mut Cursor<'_>, report: &mut Report) -> Option<()> {
    let line = lines.next()?;
    let found = FINDING
        .captures(line)
        .filter(|found| looks_like_path(&found["path"]))
        .or_else(|| FILE_FINDING.captures(line))?;
    let mut message = found["message"].to_owned();
    // `mypy --pretty` wraps an error, at a place that depends on the line's number.
    let may_wrap = message.starts_with("error:");
    let excerpt = take_excerpt(lines, if may_wrap { MAX_WRAPPED_LINES } else { 1 });
    if let Some((_, wrapped)) = excerpt.split_last() {
        message = [&[&*message], wrapped].concat().join(" ");
    }
    if message.ends_with(" (typecheck)") {
        report.fail("stopped early, because the code does not compile");
    }
    if !is_note(&message) || SHELLCHECK_CODE.is_match(&message) {
        report
            .findings
            .push(finding(&found["path"], &found, message));
    }
    Some(())
}

/// Returns true for a remark that belongs to another finding.
pub fn is_note(message: &str) -> bool {
    message.starts_with("note:") || message.starts_with("help:")
}

/// Tells a path from the start of a timestamp, such as the `12` of `12:30:45: started`.
fn looks_like_path(text: &str) -> bool {
    text.contains(['.', '/']) || !text.ends_with(|last: char| last.is_ascii_digit())
}

/// Moves past an underlined excerpt, if one follows, and returns the lines above the underline.
fn take_excerpt<'a>(lines: &mut Cursor<'a>, max_lines: usize) -> Vec<&'a str> {
    let mut ahead = lines.clone();
    let mut excerpt = Vec::new();
    while excerpt.len() <= max_lines
        && let Some(line) = ahead.next()
    {
        if UNDERLINE.is_match(line) {
            *lines = ahead;
            return excerpt;
        }
        // The underlined line is source, whatever it looks like. Any other may be the next finding.
        if excerpt.last().is_some_and(|last| FINDING.is_match(last)) {
            break;
        }
        excerpt.push(line);
    }
    Vec::new()
}
