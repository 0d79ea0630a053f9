//! The answers of GitHub's GraphQL API.

use serde::Deserialize;
use zeroshot_protocol::time::DateTime;

use super::nullable;

#[derive(Deserialize)]
pub struct Answer {
    #[serde(default)]
    pub data: serde_json::Value,
    #[serde(default)]
    pub errors: Vec<Problem>,
}

#[derive(Deserialize)]
pub struct Problem {
    #[serde(rename = "type")]
    pub kind: Option<String>,
    pub message: String,
}

#[derive(Deserialize)]
pub struct PullData<T> {
    pub repository: PullRepository<T>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PullRepository<T> {
    pub pull_request: T,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct QueueState {
    pub is_merge_queue_enabled: bool,
    pub is_in_merge_queue: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BaseRules {
    pub base_ref: BaseRef,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BaseRef {
    #[serde(deserialize_with = "nullable")]
    pub ref_update_rule: Option<RefUpdateRule>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RefUpdateRule {
    #[serde(deserialize_with = "nullable")]
    pub required_approving_review_count: Option<usize>,
    pub requires_code_owner_reviews: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MergeCommits {
    pub merge_commit: Option<Commit>,
    pub potential_merge_commit: Option<Commit>,
}

#[derive(Deserialize)]
pub struct Commit {
    pub oid: String,
}

#[derive(Deserialize)]
pub struct Nodes<T> {
    pub nodes: Vec<T>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct QueueTimeline {
    pub timeline_items: Nodes<RemovalEvent>,
}

#[derive(Deserialize)]
pub struct RemovalEvent {
    pub reason: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReviewThreads {
    pub review_threads: ThreadPage,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ThreadPage {
    pub page_info: PageInfo,
    pub nodes: Vec<Thread>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PageInfo {
    pub has_next_page: bool,
    pub end_cursor: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Thread {
    pub is_resolved: bool,
    pub comments: Nodes<ThreadComment>,
}

#[derive(Deserialize)]
pub struct ThreadComment {
    pub id: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Edited {
    #[serde(deserialize_with = "super::nullable")]
    pub last_edited_at: Option<DateTime>,
}
