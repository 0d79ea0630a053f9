//! Implements `Forge` for Gitea and Forgejo.

use std::collections::BTreeMap;

use async_trait::async_trait;
use reqwest::Method;
use serde::de::IgnoredAny;
use serde_json::json;
use url::Url;
use zeroshot_error::{Context, bail, ensure};
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::issue_url::IssueUrl;
use zeroshot_protocol::source::Branch;

use crate::api::Api;
use crate::common::{self, GitHubCompatibleApi};
use crate::error::{Result, explain_refusal, ignore_statuses, none_if_absent};
use crate::replies::common::{
    CommitStatus, ListedPull, PullRequest as PullReply, ReviewState, User,
};
use crate::replies::gitea::{self as reply, InlineComment, Job, Reference, Team, WorkflowRun};
use crate::{
    Approval, ApprovalRule, Author, Check, Comment, Forge, MergeMethod, MergeOutcome, MergeQueue,
    Mergeability, PullRequest, PullRequestState, TitleAndBody, commit, location,
};

pub struct Gitea {
    common: GitHubCompatibleApi,
}

impl Gitea {
    pub async fn open(api: Api, repository: &str) -> Result<Self> {
        Ok(Self {
            common: GitHubCompatibleApi::open(api, repository).await?,
        })
    }

    /// Finds the job behind a status of Gitea Actions, which is named `WORKFLOW / JOB (EVENT)`.
    async fn failed_job(&self, check: &Check, commit: &ObjectId) -> Result<Option<Job>> {
        let api = &self.common.api;
        let runs: Vec<WorkflowRun> = api
            .get_all_pages(
                &format!("/actions/runs?head_sha={commit}"),
                Some("workflow_runs"),
            )
            .await?;
        for run in runs {
            let jobs = api
                .get_all_pages(&format!("/actions/runs/{}/jobs", run.id), Some("jobs"))
                .await;
            let is_match = |job: &Job| {
                job.conclusion.as_deref() == Some("failure")
                    && check.name.contains(&format!("/ {} (", job.name))
            };
            if let Some(job) = ignore_statuses(&[403, 404], jobs)?
                .into_iter()
                .flatten()
                .find(is_match)
            {
                return Ok(Some(job));
            }
        }
        Ok(None)
    }
}

#[async_trait]
impl Forge for Gitea {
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
                    .branch::<reply::Branch>(base)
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

    async fn open_pull(&self, branch: &str, base: &Branch, text: &TitleAndBody) -> Result<u64> {
        self.common.open_pull(branch, base, text).await
    }

    async fn update_description(&self, number: u64, body: &str) -> Result<()> {
        self.common.update_description(number, body).await
    }

    async fn pull(&self, number: u64) -> Result<PullRequest> {
        let mut pull = self.common.pull(number, mergeability).await?;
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

    async fn checks(&self, commit: &ObjectId, _: Option<&PullRequest>) -> Result<Vec<Check>> {
        let mut statuses: Vec<CommitStatus> = self
            .common
            .api
            .get_all_pages(&format!("/commits/{commit}/statuses"), None)
            .await?;
        statuses.sort_by_key(|status| status.id);
        let checks = statuses.iter().map(common::status);
        Ok(checks
            .map(|check| (check.name.clone(), check))
            .collect::<BTreeMap<_, _>>()
            .into_values()
            .collect())
    }

    async fn required_checks(&self, base: &Branch) -> Result<Vec<String>> {
        let branch: reply::Branch = self.common.branch(base).await?;
        let patterns = branch.status_check_contexts.unwrap_or_default();
        Ok(match branch.enable_status_check {
            true if patterns.is_empty() => vec!["*".into()],
            true => patterns,
            false => Vec::new(),
        })
    }

    async fn log(&self, check: &Check, commit: &ObjectId) -> Result<Option<String>> {
        match ignore_statuses(&[403, 404], self.failed_job(check, commit).await) {
            Ok(Some(Some(job))) => {
                self.common
                    .api
                    .tail(&format!("/actions/jobs/{}/logs", job.id))
                    .await
            }
            Err(error) if !error.is_unexpected_reply() => Err(error),
            // The check has failed, whether or not its log can be found.
            _ => Ok(None),
        }
    }

    async fn feedback(&self, number: u64) -> Result<Vec<Comment>> {
        let mut comments = self.common.comments(number).await?;
        for review in self.common.reviews(number).await? {
            if review.state == ReviewState::Pending || review.dismissed {
                continue;
            }
            if review.state != ReviewState::Approved {
                comments.push(common::comment("review-", &review.comment));
            }
            if review.comments_count != Some(0) {
                let path = format!("/pulls/{number}/reviews/{}/comments", review.comment.id);
                let inline: Vec<InlineComment> = self.common.api.get(&path).await?;
                let open = inline.into_iter().filter(|one| one.resolver.is_none());
                comments.extend(open.map(|one| Comment {
                    location: location(one.path, one.position),
                    ..common::comment("inline-", &one.comment)
                }));
            }
        }
        Ok(comments)
    }

    /// Only an admin may ask for another user's permission, so this starts from the possible
    /// assignees. Those are the writers, and the members of read-only teams.
    async fn may_write(&self, author: &Author) -> Result<bool> {
        let api = &self.common.api;
        let name = &author.name;
        let assignees: Vec<User> = api.get("/assignees").await?;
        if !assignees.iter().any(|user| user.id == author.id) {
            return Ok(false);
        }
        // A repository that belongs to a person has no teams.
        let teams =
            none_if_absent(&[405], api.get_all_pages("/teams", None).await)?.unwrap_or_default();
        let writes = |team: &Team| {
            let right = team
                .units_map
                .as_ref()
                .and_then(|units| units.get("repo.code"));
            right.is_some_and(|right| right.may_write())
        };
        if teams.iter().all(writes) {
            return Ok(true);
        }
        let permission = self.common.has_write_permission(author).await;
        let advice = format!(
            "cannot tell if {name}, who has commented, may write; make the token's user an admin \
             of the repository and resume, or run with `--no-pr-feedback`"
        );
        explain_refusal(permission, &advice)
    }

    async fn blocking_reviewers(&self, number: u64) -> Result<Vec<Author>> {
        self.common.blocking_reviewers(number).await
    }

    async fn approval_rules(&self, pull: &PullRequest) -> Result<Vec<ApprovalRule>> {
        let base = pull
            .base
            .parse()
            .map_err(zeroshot_error::Error::permanent)?;
        let branch: reply::Branch = self.common.branch(&base).await?;
        let reviews = self.common.approvals(pull.number).await?;
        let approvals = reviews
            .iter()
            .filter(|review| review.official)
            .map(|review| Approval {
                login: common::author(&review.comment).name,
                is_stale: review.stale,
            });
        Ok(vec![ApprovalRule {
            required: branch.required_approvals,
            needs_particular_reviewer: false,
            approvals: approvals.collect(),
        }])
    }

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
            Some(why) => Ok(MergeOutcome::Refused(why)),
            None => Err(error),
        }
    }

    async fn dequeue(&self, _: &PullRequest) -> Result<()> {
        Ok(())
    }

    async fn issue(&self, number: u64) -> Result<TitleAndBody> {
        self.common.issue(number).await
    }

    async fn comments(&self, issue_url: &IssueUrl) -> Result<Vec<Comment>> {
        self.common.comments(issue_url.number).await
    }

    async fn check_comment_permission(&self, issue_url: &IssueUrl) -> Result<()> {
        self.common.check_comment_permission(issue_url.number).await
    }

    async fn comment(&self, issue_url: &IssueUrl, body: &str) -> Result<()> {
        self.common.comment(issue_url.number, body).await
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
