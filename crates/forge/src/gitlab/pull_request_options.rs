//! Adds labels and reviewers to a merge request on GitLab.

use async_trait::async_trait;
use reqwest::Method;
use serde_json::json;
use zeroshot_error::Context;

use super::GitLab;
use crate::error::{Result, ignore_statuses};
use crate::replies::gitlab::{Label, MergeRequest, User};
use crate::{LabelsAndReviewers, PullRequest, encoded};

impl GitLab {
    /// Returns the id of the project's member with this username.
    async fn member_id(&self, name: &str) -> Result<Option<i64>> {
        let path = format!("{}/members/all?query={}", self.project_path, encoded(name));
        let members: Vec<User> = self.api.get_all_pages(&path, None).await?;
        let member = members
            .iter()
            .find(|user| user.username.eq_ignore_ascii_case(name));
        Ok(member.map(|user| user.id))
    }
}

#[async_trait]
impl LabelsAndReviewers for GitLab {
    async fn has_label(&self, name: &str) -> Result<bool> {
        // The list includes the labels of the project's groups.
        let path = format!("{}/labels?search={}", self.project_path, encoded(name));
        let labels = ignore_statuses(&[403], self.api.get_all_pages::<Label>(&path, None).await)?;
        Ok(labels.is_none_or(|labels| labels.iter().any(|label| label.name == name)))
    }

    async fn add_labels(&self, pull: &PullRequest, names: &[&str]) -> Result<()> {
        // A label's name cannot contain a comma.
        let request = json!({"add_labels": names.join(",")});
        let path = self.merge_request_path(pull.number);
        self.api.send(Method::PUT, &path, request).await
    }

    async fn has_reviewer(&self, name: &str) -> Result<bool> {
        Ok(self.member_id(name).await?.is_some())
    }

    async fn request_reviews(&self, pull: &PullRequest, names: &[&str]) -> Result<()> {
        // The request replaces the reviewers, so it repeats those who are there already.
        let present = pull.reply::<MergeRequest>()?.reviewers.unwrap_or_default();
        let mut ids = Vec::from_iter(present.iter().map(|user| user.id));
        for name in names {
            let id = self.member_id(name).await?;
            let id = id.with_context(|| format!("`{name}` is not a member of the project"))?;
            if !ids.contains(&id) {
                ids.push(id);
            }
        }
        let path = self.merge_request_path(pull.number);
        self.api
            .send(Method::PUT, &path, json!({"reviewer_ids": ids}))
            .await
    }
}
