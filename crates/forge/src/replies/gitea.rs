//! The replies that only Gitea gives.

use serde::Deserialize;

use super::common::{Comment, Commit, User};
use super::nullable;

#[derive(Deserialize)]
pub struct Branch {
    pub enable_status_check: bool,
    #[serde(deserialize_with = "nullable")]
    pub status_check_contexts: Option<Vec<String>>,
    pub required_approvals: usize,
    pub user_can_merge: Option<bool>,
}

#[derive(Deserialize)]
pub struct Reference {
    pub object: Commit,
}

#[derive(Deserialize)]
pub struct InlineComment {
    #[serde(flatten)]
    pub comment: Comment,
    pub resolver: Option<User>,
    pub path: Option<String>,
    position: Option<u64>,
    original_position: Option<u64>,
}

impl InlineComment {
    /// Returns the line on the new side of the diff, or else on the old. The other side has 0.
    pub fn line(&self) -> Option<u64> {
        let lines = [self.position, self.original_position];
        lines.into_iter().flatten().find(|line| *line > 0)
    }
}

#[derive(Deserialize)]
pub struct Count {
    pub total_count: u64,
}

#[derive(Deserialize)]
pub struct WorkflowRun {
    pub id: u64,
    pub html_url: String,
}

#[derive(Deserialize)]
pub struct Job {
    pub id: u64,
    pub name: String,
    status: Option<String>,
    /// Only Gitea has it. Forgejo has the result in `status`.
    conclusion: Option<String>,
}

impl Job {
    pub fn has_failed(&self) -> bool {
        self.conclusion.as_deref().or(self.status.as_deref()) == Some("failure")
    }
}

/// The versions of an issue's body.
#[derive(Deserialize)]
pub struct ContentHistory {
    #[serde(deserialize_with = "super::nullable")]
    pub results: Option<Vec<ContentVersion>>,
}

#[derive(Deserialize)]
pub struct ContentVersion {
    /// HTML that says who saved the version, and when.
    pub name: String,
}
