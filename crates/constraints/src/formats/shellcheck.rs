//! ShellCheck's default format: `In path line 1:`, that line, and the findings that point into it.

use super::{Cursor, Report, finding};
use crate::findings::Finding;
use crate::pattern::{Pattern, pattern};

static HEADING: Pattern = pattern!(r"^In (?<path>.+) line (?<line>[0-9]+):$");
static COMMENT: Pattern = pattern!(r"^(?<indent>\s*)\^[-^]* (?<message>SC[0-9]+\b.*)$");

pub fn read(lines: &mut Cursor<'_>, report: &mut Report) -> Option<()> {
    let heading = HEADING.captures(lines.next()?)?;
    let _source = lines.next();
    COMMENT.find(lines.peek()?)?;
    while let Some(comment) = lines.peek().and_then(|line| COMMENT.captures(line)) {
        lines.next();
        report.findings.push(Finding {
            column: comment["indent"].len() + 1,
            ..finding(&heading["path"], &heading, &comment["message"])
        });
    }
    lines.skip_while_line(str::is_empty);
    if lines.peek() == Some("Did you mean:") {
        lines.skip_while_line(|line| !line.is_empty());
    }
    Some(())
}
