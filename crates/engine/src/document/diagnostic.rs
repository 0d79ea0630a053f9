//! A message about a position in a file, which can be printed for people or serialised as JSON.

use std::fmt;

use serde::Serialize;
use zeroshot_protocol::text::{Name, single_line};

const MAX_MESSAGE_BYTES: usize = 1000;
/// The most characters of a line that an excerpt shows.
const MAX_EXCERPT_CHARS: usize = 100;
/// The most characters before the position that the excerpt of a longer line shows.
const MAX_EXCERPT_CHARS_BEFORE: usize = 40;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Error,
    Warning,
}

/// An error or a warning, with the line of the file that it is about.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Diagnostic {
    pub severity: Severity,
    pub code: &'static str,
    pub node: Option<Name>,
    pub message: String,
    pub file: String,
    /// The line number, counted from 1.
    pub line: usize,
    /// The column in characters, counted from 1.
    pub column: usize,
    /// The line, or the part of a long line around the position.
    pub excerpt: String,
    /// How many characters of the excerpt come before the position.
    #[serde(skip)]
    caret_indent: usize,
}

/// All the errors that were found. There is at least one.
#[derive(Debug, thiserror::Error)]
pub struct Diagnostics(pub Vec<Diagnostic>);

impl Diagnostic {
    /// Creates an error at the byte `offset` in `text`, which is the content of `file`.
    pub(super) fn new(
        code: &'static str,
        message: &str,
        file: &str,
        text: &str,
        offset: usize,
    ) -> Self {
        let (before, after) = text.split_at(text.floor_char_boundary(offset));
        let line_start = before.rfind('\n').map_or(0, |newline| newline + 1);
        let line_before = &before[line_start..];
        let line_after = after
            .chars()
            .take_while(|next| *next != '\n')
            .take(MAX_EXCERPT_CHARS + 1);
        let chars_before = line_before.chars().count();
        let is_long = chars_before + line_after.clone().count() > MAX_EXCERPT_CHARS;
        let caret_indent = if is_long {
            chars_before.min(MAX_EXCERPT_CHARS_BEFORE)
        } else {
            chars_before
        };
        let excerpt = line_before
            .chars()
            .skip(chars_before - caret_indent)
            .chain(line_after)
            .take(MAX_EXCERPT_CHARS)
            .map(|next| if next.is_control() { ' ' } else { next })
            .collect();
        Self {
            severity: Severity::Error,
            code,
            node: None,
            message: single_line(message, MAX_MESSAGE_BYTES),
            file: file.into(),
            line: before.matches('\n').count() + 1,
            column: chars_before + 1,
            excerpt,
            caret_indent,
        }
    }

    pub fn with_node(self, node: Option<Name>) -> Self {
        Self { node, ..self }
    }

    pub fn into_warning(self) -> Self {
        Self {
            severity: Severity::Warning,
            ..self
        }
    }
}

impl From<Diagnostic> for Diagnostics {
    fn from(diagnostic: Diagnostic) -> Self {
        Self(vec![diagnostic])
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let severity = match self.severity {
            Severity::Error => "error",
            Severity::Warning => "warning",
        };
        write!(formatter, "{severity}[{}]", self.code)?;
        if let Some(node) = &self.node {
            write!(formatter, " in `{node}`")?;
        }
        writeln!(formatter, ": {}", self.message)?;

        let line = self.line;
        let margin = " ".repeat(line.to_string().len());
        writeln!(
            formatter,
            "{margin}--> {}:{line}:{}",
            self.file, self.column
        )?;
        writeln!(formatter, "{line} | {}", self.excerpt)?;
        write!(formatter, "{margin} | {}^", " ".repeat(self.caret_indent))
    }
}

impl fmt::Display for Diagnostics {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let count = self.0.len();
        let noun = if count == 1 { "fault" } else { "faults" };
        write!(formatter, "found {count} {noun}")?;
        for diagnostic in &self.0 {
            write!(formatter, "\n\n{diagnostic}")?;
        }
        Ok(())
    }
}
