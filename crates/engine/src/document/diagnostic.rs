//! A message about a place in a file, for people and as JSON.

use std::fmt;

use serde::Serialize;
use zeroshot_protocol::text::{Name, single_line};

const MAX_MESSAGE_BYTES: usize = 1000;
/// Of a long line, the characters that are shown before the place and from it on.
const EXCERPT: (usize, usize) = (40, 60);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Error,
    Warning,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Diagnostic {
    pub severity: Severity,
    pub code: &'static str,
    pub node: Option<Name>,
    pub message: String,
    pub file: String,
    /// Both counted from 1, the column in characters.
    pub line: usize,
    pub column: usize,
    pub excerpt: String,
    /// How many characters of the excerpt lie before the place.
    #[serde(skip)]
    indent: usize,
}

/// At least one error, with all the others.
#[derive(Debug, thiserror::Error)]
pub struct Diagnostics(pub Vec<Diagnostic>);

impl Diagnostic {
    pub(super) fn new(
        code: &'static str,
        message: &str,
        file: &str,
        text: &str,
        offset: usize,
    ) -> Self {
        let (before, after) = text.split_at(text.floor_char_boundary(offset));
        let line = before.matches('\n').count();
        let before = &before[before.rfind('\n').map_or(0, |newline| newline + 1)..];
        let column = before.chars().count();
        let width = EXCERPT.0 + EXCERPT.1;
        let after = after
            .chars()
            .take_while(|next| *next != '\n')
            .take(width + 1);
        let is_long = column + after.clone().count() > width;
        let indent = if is_long {
            column.min(EXCERPT.0)
        } else {
            column
        };
        let first = before.char_indices().rev().take(indent).last();
        let shown = before[first.map_or(before.len(), |(first, _)| first)..]
            .chars()
            .chain(after)
            .take(width);
        Self {
            severity: Severity::Error,
            code,
            node: None,
            message: single_line(message, MAX_MESSAGE_BYTES),
            file: file.into(),
            line: line + 1,
            column: column + 1,
            excerpt: shown
                .map(|next| if next.is_control() { ' ' } else { next })
                .collect(),
            indent,
        }
    }

    pub fn of_node(self, node: Option<Name>) -> Self {
        Self { node, ..self }
    }

    pub fn as_warning(self) -> Self {
        Self {
            severity: Severity::Warning,
            ..self
        }
    }
}

impl From<Diagnostic> for Diagnostics {
    fn from(only: Diagnostic) -> Self {
        Self(vec![only])
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            code,
            message,
            file,
            line,
            column,
            excerpt,
            ..
        } = self;
        let severity = if self.severity == Severity::Error {
            "error"
        } else {
            "warning"
        };
        let node = self
            .node
            .as_ref()
            .map(|node| format!(" in `{node}`"))
            .unwrap_or_default();
        let (margin, indent) = (" ".repeat(line.to_string().len()), " ".repeat(self.indent));
        write!(
            formatter,
            "{severity}[{code}]{node}: {message}\n{margin}--> {file}:{line}:{column}\n\
             {line} | {excerpt}\n{margin} | {indent}^"
        )
    }
}

impl fmt::Display for Diagnostics {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let count = self.0.len();
        write!(
            formatter,
            "found {count} {}",
            if count == 1 { "fault" } else { "faults" }
        )?;
        self.0
            .iter()
            .try_for_each(|diagnostic| write!(formatter, "\n\n{diagnostic}"))
    }
}
