//! What people add to a run's task after it was submitted.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::ids::RunId;
use crate::text::checked_text;
use crate::time::Timestamp;

/// Every agent's prompt has all additions, so their size is limited.
pub const MAX_ADDED_BYTES: usize = 256 << 10;
/// What an addition takes in a prompt beside its text.
const OVERHEAD_BYTES: usize = 256;

checked_text!(
    /// What a person says to a run's agents.
    Words,
    "a message with visible text, of 32 KiB at most and without NUL",
    |text| !text.trim().is_empty() && !text.contains('\0') && text.len() <= 32 << 10
);

/// An addition to a run's task. Every later agent sees it, also in the runs that follow.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Addition {
    pub kind: AdditionKind,
    /// The name of an API key, of the user of a local run, or of an account on the forge.
    pub author: String,
    pub at: Timestamp,
    pub text: String,
    /// The question that an answer is for, or the place that a maintainer has commented on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub about: Option<String>,
}

/// How an addition has reached the run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum AdditionKind {
    /// With `run/continue`.
    FollowUp,
    /// With `run/continue`, after an agent's question.
    Answer,
    /// With `run/steer`.
    Steering,
    /// With `run/reject`.
    Rejection,
    /// As a maintainer's comment on the pull request.
    Comment,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Steer {
    pub run_id: RunId,
    pub words: Words,
}

/// The confirmation that a run has taken a person's words or verdict.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Acknowledged {
    pub run_id: RunId,
    /// True if the same person had done the same before, so that this call changed nothing.
    pub is_repeat: bool,
}

impl AdditionKind {
    /// Returns true if the addition's author counts as an author of the task. Judging the work does
    /// not make a person one.
    pub fn is_authorship(self) -> bool {
        matches!(self, Self::FollowUp | Self::Answer | Self::Steering)
    }
}

impl Addition {
    pub fn new(kind: AdditionKind, author: impl ToString, text: String, at: Timestamp) -> Self {
        Self {
            kind,
            author: author.to_string(),
            at,
            text,
            about: None,
        }
    }

    /// Returns a heading for the addition, such as "Steering from ada".
    pub fn heading(&self) -> String {
        let author = &self.author;
        match self.kind {
            AdditionKind::FollowUp => format!("A follow-up from {author}"),
            AdditionKind::Answer => format!("An answer from {author}"),
            AdditionKind::Steering => format!("Steering from {author}"),
            AdditionKind::Rejection => format!("A rejection by {author}"),
            AdditionKind::Comment => format!("A comment on the pull request from {author}"),
        }
    }

    /// Returns true if both say the same, whenever they were added.
    pub fn repeats(&self, other: &Self) -> bool {
        (self.kind, &self.author, &self.text, &self.about)
            == (other.kind, &other.author, &other.text, &other.about)
    }

    /// Returns true if this addition fits into a task that has the `earlier` ones.
    pub fn fits_after(&self, earlier: &[Self]) -> bool {
        let bytes = |addition: &Self| {
            OVERHEAD_BYTES + addition.text.len() + addition.about.as_ref().map_or(0, String::len)
        };
        earlier.iter().chain([self]).map(bytes).sum::<usize>() <= MAX_ADDED_BYTES
    }
}
