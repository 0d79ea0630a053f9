//! Reads a linter's output, in any mix of the known formats.
//!
//! Each format has a function that reads one block, such as a finding with its excerpt of the
//! source. A block is consumed whole, so quoted source is never mistaken for a finding.

mod eslint;
mod one_line;
mod rustc;
mod sarif;
mod shellcheck;
mod summary;
mod tsc;

use std::path::Path;

use regex::Captures;

use crate::findings::Finding;

/// Reads the block that `lines` begin with into the report. It returns `None`, and leaves the
/// report unchanged, if the block has another format.
type BlockReader = fn(&mut Cursor<'_>, &mut Report) -> Option<()>;

/// The formats in the order in which they are tried, from the most specific.
const FORMATS: [BlockReader; 6] = [
    summary::read,
    tsc::read,
    shellcheck::read,
    eslint::read,
    one_line::read,
    rustc::read,
];

/// What was read from a linter's output.
#[derive(Default)]
pub struct Report {
    pub findings: Vec<Finding>,
    /// The highest number of findings that a summary gives.
    pub stated_count: usize,
    /// The statuses, besides 1, with which this linter reports findings.
    pub exit_codes: Vec<u8>,
    /// Why the findings may be incomplete. It completes a sentence that begins with "The linter".
    pub failure: Option<String>,
}

impl Report {
    fn fail(&mut self, failure: impl Into<String>) {
        self.failure.get_or_insert(failure.into());
    }

    /// Notes the failures that show only in the whole output. `unread` are the lines of both
    /// streams that belong to no known format.
    pub fn finish<'a>(&mut self, mut unread: impl Iterator<Item = &'a str>) {
        if tsc::has_only_syntax_errors(&self.findings) {
            self.fail(tsc::STOPPED_AT_SYNTAX_ERROR);
        }
        if unread.any(sarif::is_part_of_log) {
            self.fail("printed SARIF that cannot be read; have it print only the whole log");
        }
    }

    /// Reads stdout, and returns the lines that belong to no known format.
    pub fn read_stdout<'a>(&mut self, text: &'a str, directory: &Path) -> Vec<&'a str> {
        self.read(text, directory, sarif::starts_json)
    }

    /// Like `read_stdout`, but passes over JSON other than SARIF, because tools log in JSON there.
    pub fn read_stderr<'a>(&mut self, text: &'a str, directory: &Path) -> Vec<&'a str> {
        self.read(text, directory, sarif::starts_log)
    }

    fn read<'a>(
        &mut self,
        text: &'a str,
        directory: &Path,
        is_sarif: fn(&str) -> bool,
    ) -> Vec<&'a str> {
        let mut unread = Vec::new();
        let mut lines = Cursor(text.trim_start_matches('\u{feff}'));
        while !lines.0.is_empty() {
            // Indented JSON that is not SARIF may be a part of some other message.
            if is_sarif(lines.0) || sarif::starts_log(lines.0.trim_start_matches([' ', '\t'])) {
                lines.0 = sarif::read(lines.0, directory, self);
            } else if !FORMATS
                .iter()
                .any(|format| self.try_format(*format, &mut lines))
            {
                unread.extend(lines.next().filter(|line| !line.is_empty()));
            }
        }
        unread
    }

    /// Returns true, and moves past the block, if the next block has this format.
    fn try_format(&mut self, format: BlockReader, lines: &mut Cursor<'_>) -> bool {
        let mut attempt = lines.clone();
        let is_read = format(&mut attempt, self).is_some();
        if is_read {
            *lines = attempt;
        }
        is_read
    }
}

/// The text that is left to read. It yields lines without their trailing white space.
#[derive(Clone)]
struct Cursor<'a>(&'a str);

impl<'a> Iterator for Cursor<'a> {
    type Item = &'a str;

    fn next(&mut self) -> Option<&'a str> {
        if self.0.is_empty() {
            return None;
        }
        let (line, rest) = self.0.split_once('\n').unwrap_or((self.0, ""));
        self.0 = rest;
        Some(line.trim_end())
    }
}

impl<'a> Cursor<'a> {
    fn peek(&self) -> Option<&'a str> {
        self.clone().next()
    }

    fn skip_while_line(&mut self, belongs_to_block: impl Fn(&str) -> bool) {
        while self.peek().is_some_and(&belongs_to_block) {
            self.next();
        }
    }
}

/// Builds a finding at the `line` and `column` that a pattern captured. Either may be missing.
fn finding(path: &str, position: &Captures, message: impl Into<String>) -> Finding {
    let number = |group| position.name(group)?.as_str().parse().ok();
    Finding {
        path: path.into(),
        line: number("line").unwrap_or(0),
        column: number("column").unwrap_or(0),
        message: message.into(),
    }
}
