//! Implements `Forge` for Gitea and Forgejo.

mod body_history;
mod ci;
mod merging;
mod reviews;

use async_trait::async_trait;
use serde::de::IgnoredAny;
use serde_json::json;
use url::Url;
use zeroshot_error::ensure;
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::source::Branch;

use crate::api::Api;
use crate::common::{self, GitHubCompatibleApi};
use crate::error::{Error, Result, explain_refusal, ignore_statuses};
use crate::replies::common::{Label, ListedPull, PullRequest as PullReply, User};
use crate::replies::gitea::{self as reply, Reference};
use crate::{
    LabelsAndReviewers, Mergeability, PullRequest, PullRequestState, PullRequests, TitleAndBody,
    commit, encoded,
};

pub struct Gitea {
    common: GitHubCompatibleApi,
    /// The API's own root, for what is outside the repository.
    api_root: String,
}

impl AsRef<GitHubCompatibleApi> for Gitea {
    fn as_ref(&self) -> &GitHubCompatibleApi {
        &self.common
    }
}

impl Gitea {
    pub async fn open(api: Api, repository: &str) -> Result<Self> {
        let repository = api.get(&format!("/repos/{repository}")).await?;
        Ok(Self {
            api_root: api.root.clone(),
            common: GitHubCompatibleApi::new(api, repository)?,
        })
    }

    /// Returns true if the repository belongs to an organization. Only then does it have teams.
    async fn is_in_organization(&self) -> Result<bool> {
        match self.common.api.get::<IgnoredAny>("/teams").await {
            Ok(_) | Err(Error::Refused { status: 403, .. }) => Ok(true),
            Err(Error::Refused { status: 405, .. }) => Ok(false),
            Err(error) => Err(error),
        }
    }
}

#[async_trait]
impl PullRequests for Gitea {
    fn page(&self) -> &Url {
        &self.common.page
    }

    async fn check_permissions(&self, base: &Branch, will_merge: bool) -> Result<()> {
        // Gitea lets a read-only user pass a dry-run push, so the permission is checked here.
        let may_push = self
            .common
            .repository
            .permissions
            .as_ref()
            .and_then(|rights| rights.push);
        ensure!(may_push != Some(false), "the token's user may only read");
        self.common.check_pull_permission().await?;
        let comments = self
            .common
            .api
            .get::<IgnoredAny>("/issues/comments?limit=1")
            .await;
        explain_refusal(
            comments,
            "the token may not read comments; give it the scope `write:issue`",
        )?;
        ensure!(
            !will_merge
                || self
                    .common
                    .branch::<reply::Branch>(base.as_str())
                    .await?
                    .user_can_merge
                    != Some(false),
            "the token's user may not merge into {base}"
        );
        Ok(())
    }

    async fn find_pull(&self, branch: &str) -> Result<Option<u64>> {
        // Gitea cannot filter by branch. If the run's pull request was closed before the run
        // recorded it, it is among the most recently updated.
        let mut pulls = self
            .common
            .api
            .get_all_pages("/pulls?state=open", None)
            .await?;
        let closed: Vec<ListedPull> = self
            .common
            .api
            .get("/pulls?state=closed&sort=recentupdate&limit=50")
            .await?;
        pulls.extend(closed);
        Ok(common::latest_pull_number(&pulls, branch))
    }

    async fn open_pull(
        &self,
        branch: &str,
        base: &Branch,
        text: &TitleAndBody,
        is_draft: bool,
    ) -> Result<u64> {
        let title = format!("{}{}", if is_draft { "WIP: " } else { "" }, text.title);
        let pull = json!({"head": branch, "base": base, "title": title, "body": text.body});
        self.common.open_pull(pull).await
    }

    async fn update_description(&self, number: u64, body: &str) -> Result<()> {
        self.common.update_description(number, body).await
    }

    async fn pull(&self, number: u64) -> Result<PullRequest> {
        let (reply, raw) = self.common.read_pull(number).await?;
        let mut pull = common::pull_request(number, reply, raw, mergeability)?;
        // After a merge, Gitea's `head` field still follows the branch.
        if let PullRequestState::Merged(_) = pull.state {
            let refs: Vec<Reference> = self
                .common
                .api
                .get(&format!("/git/refs/pull/{number}/head"))
                .await?;
            pull.head = commit(refs.first().map(|head| head.object.sha.as_str()))?;
        }
        Ok(pull)
    }

    async fn recently_merged_head(&self) -> Result<Option<ObjectId>> {
        self.common.recently_merged_head().await
    }

    async fn fork_point(&self, pull: &PullRequest) -> Result<ObjectId> {
        commit(pull.reply::<PullReply>()?.merge_base.as_deref())
    }
}

#[async_trait]
impl LabelsAndReviewers for Gitea {
    async fn has_label(&self, name: &str) -> Result<bool> {
        let api = &self.common.api;
        let is_among = |labels: Vec<Label>| labels.iter().any(|label| label.name == name);
        if is_among(api.get_all_pages("/labels", None).await?) {
            return Ok(true);
        }
        if !self.is_in_organization().await? {
            return Ok(false);
        }
        // Reading the organization's labels needs a scope that a delivery does not.
        let owner = encoded(&self.common.repository.owner.login);
        let path = format!("{}/orgs/{owner}/labels", self.api_root);
        Ok(
            ignore_statuses(&[403, 404], api.get_all_pages(&path, None).await)?
                .is_none_or(is_among),
        )
    }

    async fn add_labels(&self, pull: &PullRequest, names: &[&str]) -> Result<()> {
        self.common.add_labels(pull, names).await?;
        // Gitea passes over a name that it does not know.
        let path = format!("/issues/{}/labels", pull.number);
        let labels: Vec<Label> = self.common.api.get(&path).await?;
        for name in names {
            let is_added = labels.iter().any(|label| label.name == *name);
            ensure!(is_added, "the repository has no label `{name}`");
        }
        Ok(())
    }

    async fn has_reviewer(&self, name: &str) -> Result<bool> {
        if let Some((owner, team)) = name.split_once('/') {
            return Ok(self.is_in_organization().await? && self.common.has_team(owner, team).await?);
        }
        let users = ignore_statuses(&[403], self.common.api.get::<Vec<User>>("/reviewers").await)?;
        Ok(users.is_none_or(|users| {
            users
                .iter()
                .any(|user| user.login.eq_ignore_ascii_case(name))
        }))
    }

    async fn request_reviews(&self, pull: &PullRequest, names: &[&str]) -> Result<()> {
        self.common.request_reviews(pull, names).await
    }
}

/// Gitea's `mergeable` is false both for a conflict and while it looks for one. Its branch rules
/// show only when it refuses a merge.
fn mergeability(pull: &PullReply) -> Mergeability {
    match (pull.draft, pull.mergeable == Some(true)) {
        (true, _) => Mergeability::Blocked("draft".into()),
        (_, true) => Mergeability::Mergeable,
        _ => Mergeability::Unknown("not mergeable".into()),
    }
}
