//! The changed files that a verifier is told about, in the file that `$ZEROSHOT_REVIEW` names.

use serde::Serialize;

#[derive(Debug, PartialEq, Serialize)]
pub struct Change {
    pub status: Status,
    pub path: String,
    /// The earlier path of a renamed file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Added,
    Modified,
    Deleted,
    Renamed,
}
