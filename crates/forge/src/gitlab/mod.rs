//! Implements `Forge` for GitLab.

mod activity;
mod ci;
mod merging;
mod notes;
mod pull_request_options;

use async_trait::async_trait;
use reqwest::Method;
use serde_json::{Value, json};
use url::Url;
use zeroshot_error::{Context, ensure};
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::source::Branch;

use crate::api::{Api, decode};
use crate::error::{Result, ignore_statuses};
use crate::replies::gitlab::{
    self as reply, Grant, Issue, ListedMergeRequest, MergeRequest, Project, ProtectedBranch,
};
use crate::{
    Mergeability, PullRequest, PullRequestState, PullRequests, TitleAndBody, commit, encoded,
};

const DEVELOPER: u64 = 30;

pub struct GitLab {
    api: Api,
    project: Project,
    /// The project's API path. It uses the id, because writes are not redirected after a rename.
    project_path: String,
    page: Url,
}

impl GitLab {
    pub async fn open(api: Api, encoded_path: &str) -> Result<Self> {
        let project: Project = api.get(&format!("/projects/{encoded_path}")).await?;
        let page = project
            .web_url
            .parse()
            .ok()
            .context("the forge's reply has no valid URL for the project")?;
        Ok(Self {
            project_path: format!("/projects/{}", project.id),
            api,
            project,
            page,
        })
    }

    fn merge_request_path(&self, number: u64) -> String {
        format!("{}/merge_requests/{number}", self.project_path)
    }
}

#[async_trait]
impl PullRequests for GitLab {
    fn page(&self) -> &Url {
        &self.page
    }

    async fn check_permissions(&self, base: &Branch, will_merge: bool) -> Result<()> {
        ensure!(
            self.project.archived != Some(true),
            "the project is archived"
        );
        let permissions = self.project.permissions.iter();
        let memberships = permissions.flat_map(|all| [&all.project_access, &all.group_access]);
        // A member through a shared group, or an admin, has neither.
        let level = memberships
            .flatten()
            .map(|member| member.access_level)
            .max();
        ensure!(
            level.is_none_or(|level| level >= DEVELOPER),
            "the token's role is below Developer"
        );
        self.api
            .check_may_post(
                &format!("{}/merge_requests", self.project_path),
                "open merge requests; give it the scope `api`",
            )
            .await?;
        if will_merge && level == Some(DEVELOPER) {
            let branch: reply::Branch = self
                .api
                .get(&format!(
                    "{}/repository/branches/{}",
                    self.project_path,
                    encoded(base.as_str())
                ))
                .await?;
            let rule = self
                .api
                .get::<ProtectedBranch>(&format!(
                    "{}/protected_branches/{}",
                    self.project_path,
                    encoded(base.as_str())
                ))
                .await;
            let is_personal = |grant: &Grant| grant.user_id.is_some() || grant.group_id.is_some();
            let has_grants = ignore_statuses(&[403, 404], rule)?
                .is_some_and(|rule| rule.merge_access_levels.iter().any(is_personal));
            ensure!(
                !branch.protected || branch.developers_can_merge || has_grants,
                "the token's role is Developer, which may not merge into {base}"
            );
        }
        Ok(())
    }

    async fn find_pull(&self, branch: &str) -> Result<Option<u64>> {
        let found: Vec<ListedMergeRequest> = self
            .api
            .get_all_pages(
                &format!(
                    "{}/merge_requests?state=all&source_branch={}",
                    self.project_path,
                    encoded(branch)
                ),
                None,
            )
            .await?;
        let own = found
            .iter()
            .filter(|request| request.source_project_id == Some(request.target_project_id));
        Ok(own.map(|request| request.iid).max())
    }

    async fn open_pull(
        &self,
        branch: &str,
        base: &Branch,
        text: &TitleAndBody,
        is_draft: bool,
    ) -> Result<u64> {
        let TitleAndBody { title, body } = text;
        let request = json!({
            "source_branch": branch,
            "target_branch": base,
            "title": if is_draft { format!("Draft: {title}") } else { title.clone() },
            "description": body,
            "remove_source_branch": self.project.remove_source_branch_after_merge == Some(true),
        });
        let path = format!("{}/merge_requests", self.project_path);
        Ok(self
            .api
            .post::<ListedMergeRequest>(&path, request)
            .await?
            .iid)
    }

    async fn update_description(&self, number: u64, body: &str) -> Result<()> {
        self.api
            .send(
                Method::PUT,
                &self.merge_request_path(number),
                json!({"description": body}),
            )
            .await
    }

    async fn pull(&self, number: u64) -> Result<PullRequest> {
        let path = self.merge_request_path(number);
        let raw: Value = self.api.get(&path).await?;
        let request: MergeRequest = decode(&path, &raw)?;
        let head = commit(request.sha.as_deref())?;
        let state = match request.state.as_str() {
            // A fast-forward makes no commit of its own.
            "merged" => PullRequestState::Merged(
                commit(request.merge_commit_sha.as_deref())
                    .or(commit(request.squash_commit_sha.as_deref()))
                    .unwrap_or(head.clone()),
            ),
            "closed" => PullRequestState::Closed,
            "opened" => PullRequestState::Open(mergeability(
                &request.detailed_merge_status.unwrap_or_default(),
            )),
            other => PullRequestState::Open(Mergeability::Unknown(other.into())),
        };
        Ok(PullRequest {
            number,
            url: request.web_url,
            text: text_of(request.issue),
            state,
            head,
            branch: request.source_branch,
            base: request.target_branch,
            is_from_fork: request.source_project_id != Some(self.project.id),
            author: request.author.map(|user| user.username),
            updated_at: request.updated_at,
            raw,
        })
    }

    async fn recently_merged_head(&self) -> Result<Option<ObjectId>> {
        let merged: Vec<ListedMergeRequest> = self
            .api
            .get(&format!(
                "{}/merge_requests?state=merged&per_page=1",
                self.project_path
            ))
            .await?;
        Ok(merged
            .first()
            .and_then(|request| commit(request.sha.as_deref()).ok()))
    }

    async fn fork_point(&self, pull: &PullRequest) -> Result<ObjectId> {
        commit(
            pull.reply::<MergeRequest>()?
                .diff_refs
                .and_then(|refs| refs.base_sha)
                .as_deref(),
        )
    }
}

fn mergeability(status: &str) -> Mergeability {
    const BLOCKED_STATUSES: &str = "not_approved draft_status merge_request_blocked merge_time \
        jira_association_missing security_policy_violations locked_paths locked_lfs_files \
        requested_changes discussions_not_resolved title_regex blocked_status policies_denied";
    match status {
        "mergeable" => Mergeability::Mergeable,
        "conflict" => Mergeability::Conflicting,
        "need_rebase" => Mergeability::Behind,
        _ if BLOCKED_STATUSES.split(' ').any(|known| known == status) => {
            Mergeability::Blocked(status.into())
        }
        _ => Mergeability::Unknown(status.into()),
    }
}

fn text_of(issue: Issue) -> TitleAndBody {
    TitleAndBody {
        title: issue.title,
        body: issue.description.unwrap_or_default(),
    }
}
