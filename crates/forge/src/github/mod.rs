//! Implements `Forge` for GitHub and GitHub Enterprise Server.

mod body_history;
mod check_runs;
mod ci;
mod graphql;
mod merging;
mod reviews;
pub mod version;

use async_trait::async_trait;
use serde_json::json;
use url::Url;
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::source::Branch;

use self::graphql::unanswered;
use crate::api::Api;
use crate::common::{self, GitHubCompatibleApi};
use crate::error::{Error, Result, ignore_statuses, none_if_absent};
use crate::replies::common::{Label, PullRequest as PullReply};
use crate::replies::github::{Comparison, Rule};
use crate::replies::github_graphql::MergeCommits;
use crate::{
    LabelsAndReviewers, Mergeability, PullRequest, PullRequests, TitleAndBody, commit, encoded,
};

const MERGE_COMMITS: &str = "mergeCommit { oid } potentialMergeCommit { oid }";

pub struct GitHub {
    common: GitHubCompatibleApi,
    graphql_url: String,
}

impl AsRef<GitHubCompatibleApi> for GitHub {
    fn as_ref(&self) -> &GitHubCompatibleApi {
        &self.common
    }
}

impl GitHub {
    pub async fn open(mut api: Api, repository: &str) -> Result<Self> {
        let graphql_url = format!("{}/graphql", api.root.trim_end_matches("/v3"));
        let repository = version::negotiate(&mut api, &format!("/repos/{repository}")).await?;
        Ok(Self {
            common: GitHubCompatibleApi::new(api, repository)?,
            graphql_url,
        })
    }

    /// Returns the rules of all rulesets that apply to a branch.
    async fn rules(&self, base: &str) -> Result<Vec<Rule>> {
        let rules = self
            .common
            .api
            .get_all_pages(&format!("/rules/branches/{}", encoded(base)), None)
            .await;
        // Older servers answer 404, and a free private repository is told to upgrade its plan.
        let is_free_plan = |error: &Error| {
            let message = error.refusal(&[403]);
            message.is_some_and(|message| message.contains("Upgrade to"))
        };
        if rules.as_ref().is_err_and(is_free_plan) {
            return Ok(Vec::new());
        }
        Ok(none_if_absent(&[404], rules)?.unwrap_or_default())
    }

    /// Returns the commit that has merged a pull request, or else its trial merge.
    async fn merge_commit(&self, number: u64, is_merged: bool) -> Result<Option<String>> {
        let commits: MergeCommits = self
            .query_pull(number, MERGE_COMMITS, None)
            .await?
            .map_err(|errors| unanswered("what the merge commit is", &errors))?;
        let commit = if is_merged {
            commits.merge_commit
        } else {
            commits.potential_merge_commit
        };
        Ok(commit.map(|commit| commit.oid))
    }
}

#[async_trait]
impl PullRequests for GitHub {
    fn page(&self) -> &Url {
        &self.common.page
    }

    async fn check_permissions(&self, _: &Branch, _: bool) -> Result<()> {
        self.common.check_pull_permission().await
    }

    async fn find_pull(&self, branch: &str) -> Result<Option<u64>> {
        let head = encoded(&format!("{}:{branch}", self.common.repository.owner.login));
        Ok(common::latest_pull_number(
            &self
                .common
                .api
                .get_all_pages(&format!("/pulls?state=all&head={head}"), None)
                .await?,
            branch,
        ))
    }

    async fn open_pull(
        &self,
        branch: &str,
        base: &Branch,
        text: &TitleAndBody,
        is_draft: bool,
    ) -> Result<u64> {
        let TitleAndBody { title, body } = text;
        let pull =
            json!({"head": branch, "base": base, "title": title, "body": body, "draft": is_draft});
        self.common.open_pull(pull).await
    }

    async fn update_description(&self, number: u64, body: &str) -> Result<()> {
        self.common.update_description(number, body).await
    }

    async fn pull(&self, number: u64) -> Result<PullRequest> {
        let (mut pull, mut raw) = self.common.read_pull(number).await?;
        let has_merge_commit = pull.merged || pull.mergeable == Some(true);
        if has_merge_commit && raw.get("merge_commit_sha").is_none() {
            pull.merge_commit_sha = self.merge_commit(number, pull.merged).await?;
            if let Some(fields) = raw.as_object_mut() {
                fields.insert("merge_commit_sha".into(), json!(pull.merge_commit_sha));
            }
        }
        common::pull_request(number, pull, raw, mergeability)
    }

    async fn recently_merged_head(&self) -> Result<Option<ObjectId>> {
        self.common.recently_merged_head().await
    }

    async fn fork_point(&self, pull: &PullRequest) -> Result<ObjectId> {
        let base = commit(pull.reply::<PullReply>()?.base.sha.as_deref())?;
        let path = format!("/compare/{base}...{}?per_page=1", pull.head);
        let comparison: Comparison = self.common.api.get(&path).await?;
        commit(Some(&comparison.merge_base_commit.sha))
    }
}

#[async_trait]
impl LabelsAndReviewers for GitHub {
    async fn has_label(&self, name: &str) -> Result<bool> {
        let labels = self
            .common
            .api
            .get_all_pages::<Label>("/labels", None)
            .await;
        let is_match = |label: &Label| label.name.to_lowercase() == name.to_lowercase();
        Ok(ignore_statuses(&[403, 404], labels)?.is_none_or(|labels| labels.iter().any(is_match)))
    }

    async fn add_labels(&self, pull: &PullRequest, names: &[&str]) -> Result<()> {
        self.common.add_labels(pull, names).await
    }

    async fn has_reviewer(&self, name: &str) -> Result<bool> {
        if let Some((owner, team)) = name.split_once('/') {
            return self.common.has_team(owner, team).await;
        }
        // A user's `/permission` would not tell, since anyone may read a public repository.
        let path = format!("/collaborators/{}", encoded(name));
        match self.common.api.get_without_body(&path).await {
            // A token that may not ask gets 403.
            Ok(()) | Err(Error::Refused { status: 403, .. }) => Ok(true),
            Err(Error::Refused { status: 404, .. }) => Ok(false),
            Err(error) => Err(error),
        }
    }

    async fn request_reviews(&self, pull: &PullRequest, names: &[&str]) -> Result<()> {
        self.common.request_reviews(pull, names).await
    }
}

/// Treats a pull request as mergeable only if anyone could merge it. An admin's token could also
/// merge in the other states.
fn mergeability(pull: &PullReply) -> Mergeability {
    match pull.mergeable_state.as_deref().unwrap_or("unknown") {
        _ if pull.mergeable == Some(false) => Mergeability::Conflicting,
        _ if pull.mergeable.is_none() => Mergeability::Unknown("unknown".into()),
        _ if pull.draft => Mergeability::Blocked("draft".into()),
        // `unstable` means that a check which is not required has not passed. The delivery judges
        // the checks itself.
        "clean" | "has_hooks" | "unstable" => Mergeability::Mergeable,
        "behind" => Mergeability::Behind,
        "dirty" => Mergeability::Conflicting,
        state @ "draft" => Mergeability::Blocked(state.into()),
        state @ "blocked" => Mergeability::Restricted(state.into()),
        state => Mergeability::Unknown(state.into()),
    }
}
