//! The TypeScript compiler's formats: `path(line,column): error TS1: message`, and with `--pretty`,
//! `path:line:column - error TS1: message` above an excerpt.

use super::{Cursor, Report, finding};
use crate::pattern::{Pattern, pattern};

/// The status with which tsc reports errors that did not keep it from writing its output.
const ERRORS_WITH_OUTPUT: u8 = 2;
/// The parser's errors. After any of them, tsc checks no types in the whole project.
const SYNTAX_ERRORS: [&str; 10] = [
    "1002", "1003", "1005", "1010", "1109", "1110", "1127", "1128", "1161", "1434",
];

static PLAIN: Pattern = pattern!(
    r"^(?<path>\S.*?)\((?<line>[0-9]+),(?<column>[0-9]+)\): ",
    r"(?<message>(?:error|warning) TS(?<code>[0-9]+): .*)$",
);
static PRETTY: Pattern = pattern!(
    r"^(?<path>\S.*?):(?<line>[0-9]+):(?<column>[0-9]+) - ",
    r"(?<message>(?:error|warning) TS(?<code>[0-9]+): .*)$",
);
static PROJECT_ERROR: Pattern = pattern!(r"^error TS[0-9]+: ");
/// A blank or indented line, or a line of an excerpt.
static DETAIL: Pattern = pattern!(r"^(?:\s|[0-9]+(?: |$)|\.\.\.|$)");

pub fn read(lines: &mut Cursor<'_>, report: &mut Report) -> Option<()> {
    let line = lines.next()?;
    if PROJECT_ERROR.is_match(line) {
        report.fail("could not load the project");
        return Some(());
    }
    let found = if let Some(found) = PLAIN.captures(line) {
        lines.skip_while_line(|line| line.starts_with(' '));
        found
    } else {
        let found = PRETTY.captures(line)?;
        lines.skip_while_line(|line| DETAIL.is_match(line));
        found
    };
    if SYNTAX_ERRORS.contains(&&found["code"]) {
        report.fail("stopped early, at a syntax error");
    } else if found["path"].ends_with(".json") {
        report.fail("stopped early, at an error in its configuration");
    }
    report
        .findings
        .push(finding(&found["path"], &found, &found["message"]));
    report.exit_codes = vec![ERRORS_WITH_OUTPUT];
    Some(())
}
