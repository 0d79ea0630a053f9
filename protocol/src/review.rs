//! The changed files that a verifier is told about, as `$ZEROSHOT_REVIEW` lists them.

use serde::Serialize;

#[derive(Debug, PartialEq, Serialize)]
pub struct Change {
    pub status: Status,
    pub path: String,
    /// Where a renamed file was.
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
