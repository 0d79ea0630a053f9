//! Merges a merge request on GitLab, directly or through the merge train.

use async_trait::async_trait;
use reqwest::Method;
use serde_json::json;

use super::GitLab;
use crate::error::{Result, none_if_absent};
use crate::replies::gitlab::TrainEntry;
use crate::{
    MergeMethod, MergeOutcome, MergeQueue, Merging, PullRequest, QueueRemoval, TitleAndBody,
};

/// How the system note about a removal begins. It goes on with a reason unless a person did it.
const REMOVAL_NOTE: &str = "removed this merge request from the merge train";

impl GitLab {
    fn train_path(&self, pull: &PullRequest) -> String {
        format!(
            "{}/merge_trains/merge_requests/{}",
            self.project_path, pull.number
        )
    }
}

#[async_trait]
impl Merging for GitLab {
    async fn queue(&self, pull: &PullRequest) -> Result<MergeQueue> {
        if self.project.merge_trains_enabled != Some(true) {
            return Ok(MergeQueue::None);
        }
        Ok(none_if_absent(
            &[404],
            self.api.get::<TrainEntry>(&self.train_path(pull)).await,
        )?
        .map_or(MergeQueue::NotQueued, |_| MergeQueue::Queued))
    }

    async fn merge_method(&self, _: &PullRequest, queue: MergeQueue) -> Result<MergeMethod> {
        // The project's own settings decide how it merges.
        Ok(if queue == MergeQueue::NotQueued {
            MergeMethod::Enqueue
        } else {
            MergeMethod::Direct("merge")
        })
    }

    async fn merge(
        &self,
        pull: &PullRequest,
        method: MergeMethod,
        text: &TitleAndBody,
    ) -> Result<MergeOutcome> {
        let TitleAndBody { title, body } = text;
        let squash = self.project.squash_option.as_deref() != Some("never");
        let (method, path) = match method {
            MergeMethod::Enqueue => (Method::POST, self.train_path(pull)),
            MergeMethod::Direct(_) => (
                Method::PUT,
                format!("{}/merge", self.merge_request_path(pull.number)),
            ),
        };
        let request = json!({
            "sha": pull.head,
            "squash": squash,
            "squash_commit_message": format!("{title}\n\n{body}"),
        });
        match self.api.send(method, &path, request).await {
            Ok(()) => Ok(MergeOutcome::Requested),
            // GitLab gives 401 for a valid token that may not merge.
            Err(error) if error.refusal(&[401]).is_some() => {
                Err(error.context(format!("the token may not merge into {}", pull.base)))
            }
            Err(error) => error
                .refusal(&[400, 405, 406, 409, 422])
                .map(|message| MergeOutcome::Refused(message.into()))
                .ok_or(error),
        }
    }

    /// A merge train is a kind of auto-merge, and this cancels every kind.
    async fn dequeue(&self, pull: &PullRequest) -> Result<()> {
        let path = format!(
            "{}/cancel_merge_when_pipeline_succeeds",
            self.merge_request_path(pull.number)
        );
        self.api.send(Method::POST, &path, json!({})).await
    }

    async fn queue_removal(&self, pull: &PullRequest) -> Result<QueueRemoval> {
        let notes = self.notes(pull.number).await?;
        let mut system_notes = notes.iter().filter(|note| note.system).rev();
        let ending = system_notes.find_map(|note| note.body.strip_prefix(REMOVAL_NOTE));
        Ok(
            match ending.map(|ending| ending.strip_prefix(" because ")) {
                Some(None) => QueueRemoval::ByPerson,
                reason => QueueRemoval::Dropped(reason.flatten().map(Into::into)),
            },
        )
    }
}
