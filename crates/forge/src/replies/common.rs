//! The replies that GitHub and Gitea have in common.

use std::collections::HashMap;

use serde::Deserialize;
use zeroshot_protocol::time::DateTime;

use super::nullable;

#[derive(Deserialize)]
pub struct Repository {
    pub name: String,
    pub full_name: String,
    pub html_url: String,
    pub owner: Owner,
    pub private: Option<bool>,
    pub archived: Option<bool>,
    pub has_pull_requests: Option<bool>,
    pub permissions: Option<RepositoryPermissions>,
    /// The rest, which has the merge settings. Each forge names those in its own way.
    #[serde(flatten)]
    settings: serde_json::Map<String, serde_json::Value>,
}

impl Repository {
    /// Returns `None` if the forge does not show the setting to this token.
    pub fn setting(&self, name: &str) -> Option<bool> {
        self.settings.get(name)?.as_bool()
    }
}

#[derive(Deserialize)]
pub struct Owner {
    pub login: String,
}

#[derive(Deserialize)]
pub struct RepositoryPermissions {
    pub push: Option<bool>,
}

#[derive(Clone, Deserialize)]
pub struct User {
    /// Gitea's built-in users have negative ids.
    pub id: i64,
    pub login: String,
    #[serde(rename = "type")]
    pub kind: Option<String>,
}

#[derive(Deserialize)]
pub struct Collaborator {
    pub permission: Permission,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Permission {
    None,
    Read,
    Triage,
    Write,
    Maintain,
    Admin,
    Owner,
}

impl Permission {
    pub fn may_write(self) -> bool {
        matches!(
            self,
            Self::Write | Self::Maintain | Self::Admin | Self::Owner
        )
    }
}

#[derive(Deserialize)]
pub struct Team {
    pub name: String,
    /// Only GitHub has it.
    pub slug: Option<String>,
    /// Only Gitea has it.
    pub units_map: Option<HashMap<String, Permission>>,
}

#[derive(Deserialize)]
pub struct Label {
    pub name: String,
}

#[derive(Deserialize)]
pub struct Issue {
    pub title: String,
    pub body: Option<String>,
}

/// An issue or a pull request, with the fields that a trigger reads.
#[derive(Deserialize)]
pub struct IssueDetails {
    #[serde(flatten)]
    pub issue: Issue,
    pub html_url: String,
    #[serde(deserialize_with = "nullable")]
    pub user: Option<User>,
    pub labels: Vec<Label>,
    pub state: PullState,
    pub created_at: DateTime,
    pub updated_at: DateTime,
}

/// One entry of an issue's timeline. Each kind has different fields.
#[derive(Deserialize)]
pub struct TimelineEntry {
    /// The alias is Gitea's name.
    #[serde(default, alias = "type")]
    pub event: String,
    pub id: Option<u64>,
    pub html_url: Option<String>,
    pub user: Option<User>,
    /// Only GitHub has it.
    pub actor: Option<User>,
    pub body: Option<String>,
    pub label: Option<Label>,
    pub created_at: Option<DateTime>,
    pub updated_at: Option<DateTime>,
}

#[derive(Deserialize)]
pub struct CreatedPull {
    pub number: u64,
}

#[derive(Deserialize)]
pub struct ListedPull {
    pub number: u64,
    pub head: PullBranch,
    pub base: PullBranch,
    pub merged_at: Option<String>,
}

#[derive(Deserialize)]
pub struct PullRequest {
    pub html_url: String,
    pub title: String,
    pub body: Option<String>,
    pub state: PullState,
    pub head: PullBranch,
    pub base: PullBranch,
    pub user: Option<Owner>,
    pub updated_at: Option<String>,
    pub merged: bool,
    /// While the pull request is open, this is only a trial merge. GitHub's API lacks it from
    /// version 2026-03-10.
    pub merge_commit_sha: Option<String>,
    pub mergeable: Option<bool>,
    #[serde(default)]
    pub draft: bool,
    /// Only GitHub has it.
    pub mergeable_state: Option<String>,
    /// Only GitHub has it.
    pub node_id: Option<String>,
    /// Only Gitea has it.
    pub merge_base: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PullState {
    Open,
    Closed,
}

#[derive(Deserialize)]
pub struct PullBranch {
    #[serde(rename = "ref")]
    pub name: String,
    pub label: Option<String>,
    pub sha: Option<String>,
    /// It is `null` once a fork has been deleted.
    #[serde(deserialize_with = "nullable")]
    pub repo: Option<RepositoryName>,
}

#[derive(PartialEq, Deserialize)]
pub struct RepositoryName {
    pub full_name: String,
}

#[derive(Deserialize)]
pub struct Comment {
    pub id: u64,
    pub html_url: Option<String>,
    /// It is `null` for a deleted account, and for a review that Gitea requests from a team.
    #[serde(deserialize_with = "nullable")]
    pub user: Option<User>,
    #[serde(deserialize_with = "nullable")]
    pub body: Option<String>,
    pub created_at: Option<DateTime>,
    pub updated_at: Option<DateTime>,
    /// A review has it in place of `created_at`.
    pub submitted_at: Option<DateTime>,
}

#[derive(Deserialize)]
pub struct Review {
    #[serde(flatten)]
    pub comment: Comment,
    pub state: ReviewState,
    /// Only Gitea has it.
    #[serde(default)]
    pub dismissed: bool,
    /// Only Gitea has it.
    pub comments_count: Option<u64>,
    /// Whether the reviewer's approval counts for the branch's rule. Only Gitea has it.
    #[serde(default)]
    pub official: bool,
    /// Whether the files have changed since. Only Gitea has it.
    #[serde(default)]
    pub stale: bool,
}

/// The aliases are Gitea's names.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum ReviewState {
    Approved,
    #[serde(alias = "REQUEST_CHANGES")]
    ChangesRequested,
    #[serde(alias = "COMMENT")]
    Commented,
    Dismissed,
    Pending,
    RequestReview,
}

#[derive(Deserialize)]
pub struct CommitStatus {
    pub id: u64,
    pub context: String,
    /// The alias is Gitea's name.
    #[serde(alias = "status")]
    pub state: String,
    pub description: Option<String>,
    pub target_url: Option<String>,
}

#[derive(Deserialize)]
pub struct Commit {
    pub sha: String,
}
