//! Merges a pull request on Gitea, which has no merge queue.

use async_trait::async_trait;
use reqwest::Method;
use serde_json::json;
use zeroshot_error::{Context, bail};

use super::Gitea;
use crate::error::Result;
use crate::{
    MergeMethod, MergeOutcome, MergeQueue, Merging, PullRequest, QueueRemoval, TitleAndBody,
};

#[async_trait]
impl Merging for Gitea {
    async fn queue(&self, _: &PullRequest) -> Result<MergeQueue> {
        Ok(MergeQueue::None)
    }

    async fn merge_method(&self, _: &PullRequest, _: MergeQueue) -> Result<MergeMethod> {
        let styles = [
            ("squash", "allow_squash_merge"),
            ("merge", "allow_merge_commits"),
            ("fast-forward-only", "allow_fast_forward_only_merge"),
            ("rebase", "allow_rebase"),
            ("rebase-merge", "allow_rebase_explicit"),
        ];
        let repository = &self.common.repository;
        let allowed = styles
            .into_iter()
            .find(|(_, setting)| repository.setting(setting) == Some(true));
        Ok(MergeMethod::Direct(
            allowed.context("the repository allows no way to merge")?.0,
        ))
    }

    async fn merge(
        &self,
        pull: &PullRequest,
        method: MergeMethod,
        text: &TitleAndBody,
    ) -> Result<MergeOutcome> {
        let TitleAndBody { title, body } = text;
        let repository = &self.common.repository;
        let deletes_branch = repository.setting("default_delete_branch_after_merge") == Some(true);
        let MergeMethod::Direct(style) = method else {
            bail!("Gitea has no merge queue");
        };
        let request = json!({
            "Do": style,
            "head_commit_id": pull.head,
            "MergeTitleField": format!("{title} (#{})", pull.number),
            "MergeMessageField": body,
            "delete_branch_after_merge": deletes_branch,
        });
        let Err(error) = self
            .common
            .api
            .send(
                Method::POST,
                &format!("/pulls/{}/merge", pull.number),
                request,
            )
            .await
        else {
            return Ok(MergeOutcome::Requested);
        };
        match error.refusal(&[405, 409]).map(str::to_owned) {
            Some(why) if why.contains("behind the base") => Ok(MergeOutcome::Behind),
            // Gitea is still checking the pull request, or the branch has moved.
            Some(why) if why.contains("try again later") || error.refusal(&[409]).is_some() => {
                Ok(MergeOutcome::Refused(why))
            }
            // A rule of the branch is not met.
            Some(why) => Ok(MergeOutcome::Blocked(why)),
            None => Err(error),
        }
    }

    async fn dequeue(&self, _: &PullRequest) -> Result<()> {
        Ok(())
    }

    async fn queue_removal(&self, _: &PullRequest) -> Result<QueueRemoval> {
        bail!("Gitea has no merge queue")
    }
}
