//! ESLint's default format, "stylish": each file's path, a table of its findings, and at the end a
//! summary.

use super::{Cursor, Report, finding};
use crate::pattern::{Pattern, pattern};

/// The padding between the columns depends on the other rows. A syntax error has no rule.
static ROW: Pattern = pattern!(
    r"^\s+(?<line>[0-9]+):(?<column>[0-9]+)\s+(?<severity>error|warning)\s+",
    r"(?<text>.*?)(?:\s{2,}(?<rule>\S+))?$",
);

pub fn read(lines: &mut Cursor<'_>, report: &mut Report) -> Option<()> {
    let mut path = lines.next().filter(|_| is_row_next(lines))?;
    let is_absolute = path.starts_with('/');
    while let Some(line) = lines.peek() {
        if line.starts_with('✖') {
            return Some(());
        }
        lines.next();
        if let Some(row) = ROW.captures(line) {
            let mut message = format!("{}: {}", &row["severity"], &row["text"]);
            if let Some(rule) = row.name("rule") {
                message += &format!(" ({})", rule.as_str());
            }
            report.findings.push(finding(path, &row, message));
        } else if is_row_next(lines) && line.starts_with('/') == is_absolute {
            // Any other line continues a message.
            path = line;
        }
    }
    report.fail("printed a list of findings that lacks its end");
    Some(())
}

fn is_row_next(lines: &Cursor<'_>) -> bool {
    lines.peek().is_some_and(|line| ROW.is_match(line))
}
