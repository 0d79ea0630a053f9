//! The replies that only GitHub gives.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::common::{Comment, Commit};
use super::nullable;

#[derive(Deserialize)]
pub struct Branch {
    pub protected: bool,
    pub protection: Option<Protection>,
}

#[derive(Deserialize)]
pub struct Protection {
    pub required_status_checks: Option<ProtectedChecks>,
}

#[derive(Deserialize)]
pub struct ProtectedChecks {
    pub contexts: Vec<String>,
    pub enforcement_level: Option<String>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Rule {
    RequiredStatusChecks {
        parameters: StatusChecksRule,
    },
    PullRequest {
        parameters: PullRequestRule,
    },
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
pub struct StatusChecksRule {
    pub required_status_checks: Vec<RequiredCheck>,
}

#[derive(Deserialize)]
pub struct RequiredCheck {
    pub context: String,
}

#[derive(Deserialize)]
pub struct PullRequestRule {
    pub required_approving_review_count: usize,
    pub require_code_owner_review: bool,
    pub allowed_merge_methods: Option<Vec<String>>,
}

#[derive(Deserialize)]
pub struct Comparison {
    pub merge_base_commit: Commit,
}

/// How far a check run or a workflow run has come.
#[derive(Deserialize)]
pub struct Progress {
    pub status: String,
    pub conclusion: Option<String>,
}

#[derive(Deserialize)]
pub struct CheckRun {
    pub id: u64,
    pub name: String,
    #[serde(flatten)]
    pub progress: Progress,
    #[serde(deserialize_with = "nullable")]
    pub check_suite: Option<CheckSuite>,
    pub html_url: Option<String>,
    #[serde(default)]
    pub output: CheckOutput,
}

#[derive(Deserialize)]
pub struct CheckSuite {
    pub id: u64,
}

#[derive(Default, Deserialize)]
pub struct CheckOutput {
    pub title: Option<String>,
    pub summary: Option<String>,
}

#[derive(Deserialize)]
pub struct WorkflowRun {
    pub id: u64,
    pub run_attempt: Option<u64>,
    pub name: Option<String>,
    #[serde(flatten)]
    pub progress: Progress,
    pub workflow_id: u64,
    pub event: String,
    pub check_suite_id: Option<u64>,
    pub html_url: Option<String>,
}

/// A job of GitHub Actions. It has the same id as its check run.
#[derive(Deserialize)]
pub struct Job {
    pub id: u64,
    pub name: String,
    #[serde(flatten)]
    pub progress: Progress,
    pub html_url: Option<String>,
    pub steps: Option<Vec<IgnoredAny>>,
}

#[derive(Deserialize)]
pub struct Annotation {
    pub path: String,
    pub start_line: u64,
    pub message: Option<String>,
}

#[derive(Deserialize)]
pub struct InlineComment {
    #[serde(flatten)]
    pub comment: Comment,
    #[serde(default)]
    pub node_id: String,
    /// The first comment of the thread, if this is a reply.
    pub in_reply_to_id: Option<u64>,
    pub pull_request_review_id: Option<u64>,
    pub path: Option<String>,
    pub line: Option<u64>,
    pub original_line: Option<u64>,
}

#[derive(Deserialize)]
pub struct Installation {
    pub id: u64,
}

#[derive(Deserialize)]
pub struct InstallationToken {
    pub token: String,
    pub expires_at: String,
}
