//! What a constraints gate holds a change to.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::graph::{Count, NonEmpty};
use crate::plan::{Argument, Connections, Workspace};
use crate::text::{checked_text, is_printable};

checked_text!(
    Pattern,
    "one line of a `.gitignore`, 1,024 characters at most",
    |text| { is_printable(text, 1024) && !text.trim().is_empty() && !text.starts_with('#') }
);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Constraints {
    /// The change may add no finding of theirs.
    #[serde(default)]
    pub linters: Vec<Linter>,
    /// Files that it may not add, change or delete.
    #[serde(default)]
    pub protect: Vec<Pattern>,
    /// Files that it may add, and may not change or delete.
    #[serde(default)]
    pub protect_existing: Vec<Pattern>,
    /// The most lines that it may add and remove, together.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_lines: Option<Count>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_files: Option<Count>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workspace: Option<Workspace>,
    #[serde(default)]
    pub connections: Connections,
}

/// A program, run without a shell. It prints SARIF, or lines like `path:line:column: message`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Linter {
    pub command: NonEmpty<Argument>,
    /// The exit statuses that mean "there are findings"; by default 1. Any other but 0 is a crash.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_codes: Option<Vec<u8>>,
}

impl Constraints {
    pub fn is_empty(&self) -> bool {
        self.linters.is_empty()
            && self.protect.is_empty()
            && self.protect_existing.is_empty()
            && self.max_lines.or(self.max_files).is_none()
    }
}
