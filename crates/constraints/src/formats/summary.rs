//! The line in which a linter counts its findings. It shows whether all of them were read.

use super::{Cursor, Report};
use crate::pattern::{Pattern, pattern};

static COUNT: Pattern = pattern!(
    // ESLint
    r"^(?:✖ )?([0-9]+) problems?(?: \(|$)",
    // mypy, ruff and tsc
    r"|^Found ([0-9]+) errors?(?:\.$| in )",
    // golangci-lint 2
    r"|^([0-9]+) issues:$",
    // RuboCop
    r"|^[0-9]+ files? inspected, ([0-9]+) offenses? detected",
);

pub fn read(lines: &mut Cursor<'_>, report: &mut Report) -> Option<()> {
    let line = lines.next()?;
    if line.starts_with("Found ") && line.ends_with("(errors prevented further checking)") {
        report.fail("stopped early");
        return Some(());
    }
    let (_, [count]) = COUNT.captures(line)?.extract();
    report.stated_count = report.stated_count.max(count.parse().unwrap_or(usize::MAX));
    Some(())
}
