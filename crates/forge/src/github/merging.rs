//! Merges a pull request on GitHub, directly or through the merge queue.

use async_trait::async_trait;
use reqwest::Method;
use serde_json::json;
use zeroshot_error::Context;

use super::GitHub;
use super::graphql::unanswered;
use crate::error::{Error, Result};
use crate::replies::common::PullRequest as PullReply;
use crate::replies::github::Rule;
use crate::replies::github_graphql::{QueueState, QueueTimeline};
use crate::{
    MergeMethod, MergeOutcome, MergeQueue, Mergeability, Merging, PullRequest, PullRequestState,
    QueueRemoval, TitleAndBody,
};

const QUEUE: &str = "isMergeQueueEnabled isInMergeQueue";
const LAST_REMOVAL: &str = "timelineItems(last: 1, itemTypes: [REMOVED_FROM_MERGE_QUEUE_EVENT]) \
    { nodes { ... on RemovedFromMergeQueueEvent { reason } } }";
const ENQUEUE: &str = "mutation($id: ID!, $head: GitObjectID!) \
    { enqueuePullRequest(input: {pullRequestId: $id, expectedHeadOid: $head}) \
    { clientMutationId } }";
const DEQUEUE: &str =
    "mutation($id: ID!) { dequeuePullRequest(input: {id: $id}) { clientMutationId } }";

#[async_trait]
impl Merging for GitHub {
    async fn queue(&self, pull: &PullRequest) -> Result<MergeQueue> {
        match self
            .query_pull::<QueueState>(pull.number, QUEUE, None)
            .await?
        {
            Ok(state) if state.is_in_merge_queue => Ok(MergeQueue::Queued),
            Ok(state) if state.is_merge_queue_enabled => Ok(MergeQueue::NotQueued),
            Ok(_) => Ok(MergeQueue::None),
            // This server is older than merge queues.
            Err(errors) if errors.contains("'isMergeQueueEnabled' doesn't exist") => {
                Ok(MergeQueue::None)
            }
            Err(errors) => Err(unanswered("if it has a merge queue", &errors)),
        }
    }

    async fn merge_method(&self, pull: &PullRequest, queue: MergeQueue) -> Result<MergeMethod> {
        if queue == MergeQueue::NotQueued {
            return Ok(MergeMethod::Enqueue);
        }
        let rules = self.rules(&pull.base).await?;
        let methods = [
            ("squash", "allow_squash_merge"),
            ("merge", "allow_merge_commit"),
            ("rebase", "allow_rebase_merge"),
        ];
        let is_allowed = |(method, setting): &(&str, &str)| {
            let mut lists = rules.iter().filter_map(|rule| match rule {
                Rule::PullRequest { parameters } => parameters.allowed_merge_methods.as_ref(),
                _ => None,
            });
            self.common.repository.setting(setting) != Some(false)
                && lists.all(|allowed| allowed.iter().any(|name| name == method))
        };
        let (method, _) = methods
            .into_iter()
            .find(is_allowed)
            .context("the repository allows no way to merge")?;
        Ok(MergeMethod::Direct(method))
    }

    async fn merge(
        &self,
        pull: &PullRequest,
        method: MergeMethod,
        text: &TitleAndBody,
    ) -> Result<MergeOutcome> {
        let TitleAndBody { title, body } = text;
        let MergeMethod::Direct(method) = method else {
            let id = pull.reply::<PullReply>()?.node_id;
            let reply = self
                .graphql(ENQUEUE, json!({"id": id, "head": pull.head}))
                .await?;
            return Ok(match (reply, &pull.state) {
                (Ok(_), _) => MergeOutcome::Requested,
                (Err(why), PullRequestState::Open(Mergeability::Restricted(_))) => {
                    MergeOutcome::Blocked(why)
                }
                (Err(why), _) => MergeOutcome::Refused(why),
            });
        };
        let title = format!("{title} (#{})", pull.number);
        let request = json!({
            "sha": pull.head,
            "merge_method": method,
            "commit_title": title,
            "commit_message": body,
        });
        match self
            .common
            .api
            .send(
                Method::PUT,
                &format!("/pulls/{}/merge", pull.number),
                request,
            )
            .await
        {
            Ok(()) => Ok(MergeOutcome::Requested),
            Err(error) => error
                .refusal(&[405, 409])
                .map(|message| MergeOutcome::Refused(message.into()))
                .ok_or(error),
        }
    }

    async fn dequeue(&self, pull: &PullRequest) -> Result<()> {
        let id = pull.reply::<PullReply>()?.node_id;
        let reply = self.graphql(DEQUEUE, json!({"id": id})).await?;
        reply.map(drop).map_err(Error::unavailable)
    }

    async fn queue_removal(&self, pull: &PullRequest) -> Result<QueueRemoval> {
        let timeline: QueueTimeline = self
            .query_pull(pull.number, LAST_REMOVAL, None)
            .await?
            .map_err(|errors| unanswered("why the pull request left the merge queue", &errors))?;
        let last = timeline.timeline_items.nodes.into_iter().next_back();
        let reason = last
            .and_then(|event| event.reason)
            .map(|reason| reason.to_lowercase());
        Ok(match reason.as_deref() {
            Some("manual" | "queue_cleared") => QueueRemoval::ByPerson,
            _ => QueueRemoval::Dropped(reason),
        })
    }
}
