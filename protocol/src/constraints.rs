//! The rules that a constraints gate enforces on a change.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::command::Argument;
use crate::graph::{Count, NonEmpty};
use crate::secrets::Connections;
use crate::text::{checked_text, is_printable};
use crate::workspace::Workspace;

checked_text!(
    /// A pattern that matches file paths.
    Pattern,
    "one line of a `.gitignore`, 1,024 characters at most",
    |text| is_printable(text, 1024) && !text.trim().is_empty() && !text.starts_with('#')
);

/// The rules of a constraints gate.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Constraints {
    /// The linters to run. The change must not add a finding of any of them.
    #[serde(default)]
    pub linters: Vec<Linter>,
    /// Files that the change must not add, modify or delete.
    #[serde(default)]
    pub protect: Vec<Pattern>,
    /// Files that the change may add, but must not modify or delete.
    #[serde(default)]
    pub protect_existing: Vec<Pattern>,
    /// The maximum number of added and removed lines, counted together.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_lines: Option<Count>,
    /// The maximum number of changed files.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_files: Option<Count>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workspace: Option<Workspace>,
    /// The secrets that the linters are given.
    #[serde(default)]
    pub connections: Connections,
}

/// A linter. Its command runs without a shell, and prints SARIF, lines like
/// `path:line:column: message`, or the default format of a common linter.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Linter {
    pub command: NonEmpty<Argument>,
    /// The exit statuses that mean "there are findings"; the default is 1, and also 2 for tsc.
    /// Any other status except 0 is a crash.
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
