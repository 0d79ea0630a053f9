//! The replies that only Gitea gives.

use std::collections::HashMap;

use serde::Deserialize;

use super::common::{Comment, Commit, Permission, User};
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
pub struct Team {
    pub units_map: Option<HashMap<String, Permission>>,
}

#[derive(Deserialize)]
pub struct InlineComment {
    #[serde(flatten)]
    pub comment: Comment,
    pub resolver: Option<User>,
    pub path: Option<String>,
    pub position: Option<u64>,
}

#[derive(Deserialize)]
pub struct WorkflowRun {
    pub id: u64,
}

#[derive(Deserialize)]
pub struct Job {
    pub id: u64,
    pub name: String,
    pub conclusion: Option<String>,
}
