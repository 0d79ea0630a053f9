//! GitLab's replies.

use serde::Deserialize;
use serde::de::IgnoredAny;
use zeroshot_protocol::time::DateTime;

use super::nullable;

/// Its settings are shown only to members, and some only in the paid editions.
#[derive(Deserialize)]
pub struct Project {
    pub id: u64,
    pub web_url: String,
    pub archived: Option<bool>,
    pub permissions: Option<Permissions>,
    pub builds_access_level: Option<String>,
    pub only_allow_merge_if_pipeline_succeeds: Option<bool>,
    pub allow_merge_on_skipped_pipeline: Option<bool>,
    pub merge_trains_enabled: Option<bool>,
    pub remove_source_branch_after_merge: Option<bool>,
    pub squash_option: Option<String>,
}

#[derive(Deserialize)]
pub struct Permissions {
    pub project_access: Option<Member>,
    pub group_access: Option<Member>,
}

#[derive(Deserialize)]
pub struct Member {
    pub access_level: u64,
}

#[derive(Deserialize)]
pub struct Account {
    #[serde(default)]
    pub bot: bool,
}

#[derive(Deserialize)]
pub struct Reviewer {
    pub user: User,
    pub state: String,
}

#[derive(Deserialize)]
pub struct Label {
    pub name: String,
}

#[derive(Deserialize)]
pub struct Branch {
    pub protected: bool,
    pub developers_can_merge: bool,
}

#[derive(Deserialize)]
pub struct ProtectedBranch {
    pub merge_access_levels: Vec<Grant>,
}

#[derive(Deserialize)]
pub struct Grant {
    pub user_id: Option<u64>,
    pub group_id: Option<u64>,
}

#[derive(Deserialize)]
pub struct Issue {
    pub title: String,
    pub description: Option<String>,
}

#[derive(Deserialize)]
pub struct ListedMergeRequest {
    pub iid: u64,
    pub sha: Option<String>,
    /// It is `null` once a fork has been deleted.
    #[serde(deserialize_with = "nullable")]
    pub source_project_id: Option<u64>,
    pub target_project_id: u64,
}

#[derive(Deserialize)]
pub struct MergeRequest {
    pub web_url: String,
    #[serde(flatten)]
    pub issue: Issue,
    pub state: String,
    pub detailed_merge_status: Option<String>,
    pub source_branch: String,
    pub target_branch: String,
    /// It is `null` once a fork has been deleted.
    pub source_project_id: Option<u64>,
    pub sha: Option<String>,
    pub merge_commit_sha: Option<String>,
    pub squash_commit_sha: Option<String>,
    pub author: Option<User>,
    pub reviewers: Option<Vec<User>>,
    pub updated_at: Option<String>,
    pub diff_refs: Option<DiffRefs>,
    /// It is left out for a token that may not read pipelines.
    pub head_pipeline: Option<Pipeline>,
}

#[derive(Deserialize)]
pub struct DiffRefs {
    pub base_sha: Option<String>,
}

#[derive(Deserialize)]
pub struct Commit {
    pub parent_ids: Vec<String>,
}

#[derive(Deserialize)]
pub struct Pipeline {
    pub id: u64,
    pub project_id: Option<u64>,
    pub sha: String,
    #[serde(rename = "ref", deserialize_with = "nullable")]
    pub reference: Option<String>,
    pub status: String,
    pub source: Option<String>,
    pub web_url: Option<String>,
}

/// A job, or a status that another system has posted.
#[derive(Deserialize)]
pub struct Job {
    pub id: u64,
    pub name: String,
    pub status: String,
    #[serde(default)]
    pub allow_failure: bool,
    /// Only a status has it.
    pub pipeline_id: Option<u64>,
    pub failure_reason: Option<String>,
    pub description: Option<String>,
    pub web_url: Option<String>,
    pub target_url: Option<String>,
}

#[derive(Deserialize)]
pub struct Bridge {
    #[serde(default)]
    pub allow_failure: bool,
    #[serde(deserialize_with = "nullable")]
    pub downstream_pipeline: Option<Pipeline>,
}

#[derive(Deserialize)]
pub struct Note {
    pub id: u64,
    pub body: String,
    pub author: User,
    pub system: bool,
    pub resolved: Option<bool>,
    pub position: Option<Position>,
    pub created_at: Option<DateTime>,
    pub updated_at: Option<DateTime>,
}

#[derive(Deserialize)]
pub struct User {
    pub id: i64,
    pub username: String,
}

#[derive(Deserialize)]
pub struct Position {
    pub new_path: Option<String>,
    pub new_line: Option<u64>,
    pub old_line: Option<u64>,
}

/// A merge request's entry in a merge train.
#[derive(Deserialize)]
pub struct TrainEntry {
    #[serde(rename = "merge_request")]
    _merge_request: IgnoredAny,
}

#[derive(Deserialize)]
pub struct ApprovalState {
    pub rules: Vec<ApprovalRule>,
}

#[derive(Deserialize)]
pub struct ApprovalRule {
    pub approvals_required: usize,
    pub approved_by: Vec<User>,
}

/// An issue or a merge request, with the fields that a trigger reads.
#[derive(Deserialize)]
pub struct IssueDetails {
    #[serde(flatten)]
    pub issue: Issue,
    pub web_url: String,
    #[serde(deserialize_with = "nullable")]
    pub author: Option<User>,
    pub labels: Vec<String>,
    pub state: String,
    pub created_at: DateTime,
    pub updated_at: DateTime,
}

#[derive(Deserialize)]
pub struct LabelEvent {
    pub id: u64,
    #[serde(deserialize_with = "nullable")]
    pub user: Option<User>,
    /// It is `null` once the label has been deleted.
    #[serde(deserialize_with = "nullable")]
    pub label: Option<EventLabel>,
    /// `add` or `remove`.
    pub action: String,
    pub created_at: DateTime,
}

#[derive(Deserialize)]
pub struct EventLabel {
    pub name: String,
}
