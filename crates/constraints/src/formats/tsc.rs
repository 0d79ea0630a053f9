//! The TypeScript compiler's formats: `path(line,column): error TS1: message`, and with `--pretty`,
//! `path:line:column - error TS1: message` above an excerpt.

use super::{Cursor, Report, finding};
use crate::findings::Finding;
use crate::pattern::{Pattern, pattern};

/// The status with which tsc reports errors that did not keep it from writing its output.
const ERRORS_WITH_OUTPUT: u8 = 2;
pub const STOPPED_AT_SYNTAX_ERROR: &str = "stopped early, at a syntax error";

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
    if found["code"].parse().is_ok_and(is_parser_error) {
        report.fail(STOPPED_AT_SYNTAX_ERROR);
    } else if found["path"].ends_with(".json") {
        report.fail("stopped early, at an error in its configuration");
    }
    report
        .findings
        .push(finding(&found["path"], &found, &found["message"]));
    report.exit_codes = vec![ERRORS_WITH_OUTPUT];
    Some(())
}

/// Returns true if tsc has reported errors, and none of them shows that it has checked types. The
/// codes from 1000 to 1999 are about syntax, and each version adds some.
pub fn has_only_syntax_errors(findings: &[Finding]) -> bool {
    static CODE: Pattern = pattern!(r"^error TS([0-9]+): ");
    let code = |finding: &Finding| CODE.captures(&finding.message)?[1].parse().ok();
    let mut codes = findings.iter().filter_map(code).peekable();
    codes.peek().is_some()
        && codes.all(|code| (1000..2000).contains(&code) && !is_checker_error(code))
}

/// Returns true for the parser's usual errors, and for TypeScript's syntax in a JavaScript file.
/// After any of them, tsc checks no types in the whole project.
fn is_parser_error(code: u32) -> bool {
    matches!(
        code,
        1002 | 1003 | 1005 | 1010 | 1109 | 1110 | 1124..=1132 | 1134..=1140 | 1160 | 1161 | 1185
            | 1434..=1443 | 1472 | 2657 | 2754 | 2809 | 2819 | 6188 | 6189 | 8002..=8006
            | 8008..=8013 | 8016 | 17002 | 17006..=17008 | 17014 | 17015 | 18009 | 18026
            | 18029 | 18030
    )
}

/// Returns true for the usual codes below 2000 that only the type checker gives.
fn is_checker_error(code: u32) -> bool {
    matches!(
        code,
        1013..=1022 | 1028..=1031 | 1035..=1040 | 1042..=1066 | 1089..=1108 | 1113..=1120 | 1149
            | 1155 | 1182..=1184 | 1192 | 1202 | 1203 | 1205 | 1208 | 1238..=1259 | 1261
            | 1270..=1272 | 1286 | 1287 | 1294 | 1295 | 1308 | 1323 | 1343 | 1345 | 1360..=1363
            | 1371 | 1375 | 1378 | 1431 | 1432 | 1444 | 1470 | 1471 | 1479 | 1484 | 1485
    )
}
