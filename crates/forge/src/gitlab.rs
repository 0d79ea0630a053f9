//! Implements `Forge` for GitLab.

use std::collections::BTreeMap;

use async_trait::async_trait;
use reqwest::Method;
use serde_json::{Value, json};
use url::Url;
use zeroshot_error::{Context, ensure};
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::issue_url::IssueUrl;
use zeroshot_protocol::source::Branch;

use crate::api::{Api, decode};
use crate::error::{Error, Result, ignore_statuses, none_if_absent};
use crate::replies::gitlab::{
    self as reply, Bridge, Grant, Issue, Job, ListedMergeRequest, Member, MergeRequest, Note,
    Pipeline, Project, ProtectedBranch, TrainEntry,
};
use crate::{
    Approval, ApprovalRule, Author, Check, CheckResult, Comment, Forge, MergeMethod, MergeOutcome,
    MergeQueue, Mergeability, PullRequest, PullRequestState, TitleAndBody, commit, encoded,
    location, summary,
};

const DEVELOPER: u64 = 30;
const MAX_PIPELINES: usize = 200;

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

    fn notes_path(&self, issue_url: &IssueUrl) -> String {
        format!("{}/{}/notes", self.project_path, discussion_path(issue_url))
    }

    fn train_path(&self, pull: &PullRequest) -> String {
        format!(
            "{}/merge_trains/merge_requests/{}",
            self.project_path, pull.number
        )
    }

    /// Returns the latest pipeline of each ref. The merge request's own pipeline is included if it
    /// ran on a trial merge of `head`.
    async fn pipelines(
        &self,
        head: &ObjectId,
        pull: Option<&PullRequest>,
    ) -> Result<Vec<Pipeline>> {
        let mut pipelines: Vec<Pipeline> = self
            .api
            .get_all_pages(&format!("{}/pipelines?sha={head}", self.project_path), None)
            .await?;
        if let Some(pull) = pull.filter(|pull| pull.raw.get("head_pipeline").is_none()) {
            return Err(Error::unexpected_reply(
                &pull.url,
                "it lacks `head_pipeline`",
            ));
        }
        let request = pull.map(PullRequest::reply::<MergeRequest>).transpose()?;
        let own = request.and_then(|request| request.head_pipeline);
        if let Some(own) = own.filter(|own| own.sha != head.as_str()) {
            let path = format!(
                "{}/repository/commits/{}",
                self.project_path,
                commit(Some(&own.sha))?
            );
            let trial: Option<reply::Commit> = none_if_absent(&[404], self.api.get(&path).await)?;
            if trial.is_some_and(|trial| trial.parent_ids.contains(&head.to_string())) {
                pipelines.push(own);
            }
        }
        pipelines.sort_by_key(|pipeline| pipeline.id);
        let by_ref = pipelines.into_iter().map(|pipeline| {
            let is_external = pipeline.source.as_deref() == Some("external");
            ((pipeline.reference.clone(), is_external), pipeline)
        });
        Ok(by_ref.collect::<BTreeMap<_, _>>().into_values().collect())
    }
}

#[async_trait]
impl Forge for GitLab {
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

    async fn open_pull(&self, branch: &str, base: &Branch, text: &TitleAndBody) -> Result<u64> {
        let TitleAndBody { title, body } = text;
        let request = json!({
            "source_branch": branch,
            "target_branch": base,
            "title": title,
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

    async fn checks(&self, head: &ObjectId, pull: Option<&PullRequest>) -> Result<Vec<Check>> {
        // With CI turned off, GitLab refuses to list pipelines and statuses.
        let has_ci = self.project.builds_access_level.as_deref() != Some("disabled");
        let mut pipelines = if has_ci {
            self.pipelines(head, pull).await?
        } else {
            Vec::new()
        };
        let mut checks = Vec::new();
        let mut seen = 0;
        while let Some(pipeline) = pipelines.pop() {
            seen += 1;
            ensure!(
                seen <= MAX_PIPELINES,
                "the commit has over {MAX_PIPELINES} pipelines"
            );
            let project = format!(
                "/projects/{}",
                pipeline.project_id.unwrap_or(self.project.id)
            );
            let path = format!("{project}/pipelines/{}", pipeline.id);
            let jobs: Vec<Job> = self
                .api
                .get_all_pages(&format!("{path}/jobs"), None)
                .await?;
            checks.extend(jobs.iter().map(|job| Check {
                job: Some(format!("{project}/jobs/{}/trace", job.id)),
                ..check(job)
            }));
            checks.push(Check {
                name: format!("pipeline {}", pipeline.id),
                result: result(&pipeline.status),
                summary: summary(&[&pipeline.web_url]),
                job: None,
            });
            // A child pipeline can fail although its parent is green. Another project's pipeline
            // counts only through its bridge job.
            let bridges: Vec<Bridge> = self
                .api
                .get_all_pages(&format!("{path}/bridges"), None)
                .await?;
            let children = bridges
                .into_iter()
                .filter(|bridge| !bridge.allow_failure)
                .filter_map(|bridge| bridge.downstream_pipeline);
            let is_own = |child: &Pipeline| child.project_id.is_none_or(|id| id == self.project.id);
            pipelines.extend(children.filter(is_own));
        }
        // The statuses repeat the jobs, and add what other systems report.
        let path = format!("{}/repository/commits/{head}/statuses", self.project_path);
        let expected_refusals: &[u16] = if has_ci { &[] } else { &[403] };
        let statuses =
            none_if_absent(expected_refusals, self.api.get_all_pages(&path, None).await)?;
        let others = statuses
            .iter()
            .flatten()
            .map(check)
            .filter(|status| checks.iter().all(|job| job.name != status.name));
        checks.extend(others.collect::<Vec<_>>());
        Ok(checks)
    }

    async fn required_checks(&self, _: &Branch) -> Result<Vec<String>> {
        Ok(Vec::from_iter(
            (self.project.only_allow_merge_if_pipeline_succeeds == Some(true))
                .then(|| "pipeline *".into()),
        ))
    }

    async fn log(&self, check: &Check, _: &ObjectId) -> Result<Option<String>> {
        match &check.job {
            Some(trace) => self.api.tail(trace).await,
            None => Ok(None),
        }
    }

    async fn feedback(&self, number: u64) -> Result<Vec<Comment>> {
        let mut notes: Vec<Note> = self
            .api
            .get_all_pages(&format!("{}/notes", self.merge_request_path(number)), None)
            .await?;
        notes.retain(|note| !note.system && note.resolved != Some(true));
        notes.sort_by_key(|note| note.id);
        Ok(notes
            .into_iter()
            .map(|note| comment(note, &format!("{}/-/merge_requests/{number}", self.page)))
            .collect())
    }

    async fn may_write(&self, author: &Author) -> Result<bool> {
        let member = self
            .api
            .get::<Member>(&format!("{}/members/all/{}", self.project_path, author.id))
            .await;
        let member = none_if_absent(&[404], member)?;
        Ok(member.is_some_and(|member| member.access_level >= DEVELOPER && !member.bot))
    }

    async fn blocking_reviewers(&self, _: u64) -> Result<Vec<Author>> {
        Ok(Vec::new())
    }

    async fn approval_rules(&self, pull: &PullRequest) -> Result<Vec<ApprovalRule>> {
        let path = format!("{}/approval_state", self.merge_request_path(pull.number));
        // The free edition cannot require approvals.
        let state: Option<reply::ApprovalState> =
            none_if_absent(&[404], self.api.get(&path).await)?;
        let rules = state.into_iter().flat_map(|state| state.rules);
        // GitLab waives a rule that nobody can meet, and reports any other unmet one as
        // `not_approved`.
        let met = rules.filter(|rule| rule.approved_by.len() >= rule.approvals_required);
        let approval = |user: reply::User| Approval {
            login: user.username,
            is_stale: false,
        };
        Ok(met
            .map(|rule| ApprovalRule {
                required: rule.approvals_required,
                needs_particular_reviewer: false,
                approvals: rule.approved_by.into_iter().map(approval).collect(),
            })
            .collect())
    }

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

    async fn issue(&self, number: u64) -> Result<TitleAndBody> {
        Ok(text_of(
            self.api
                .get(&format!("{}/issues/{number}", self.project_path))
                .await?,
        ))
    }

    async fn comments(&self, issue_url: &IssueUrl) -> Result<Vec<Comment>> {
        let page = format!("{}/-/{}", self.page, discussion_path(issue_url));
        Ok(self
            .api
            .get_all_pages(&self.notes_path(issue_url), None)
            .await?
            .into_iter()
            .map(|note| comment(note, &page))
            .collect())
    }

    async fn check_comment_permission(&self, issue_url: &IssueUrl) -> Result<()> {
        self.api
            .check_may_post(
                &self.notes_path(issue_url),
                "comment there; give it the scope `api`",
            )
            .await
    }

    async fn comment(&self, issue_url: &IssueUrl, body: &str) -> Result<()> {
        self.api
            .send(
                Method::POST,
                &self.notes_path(issue_url),
                json!({"body": body}),
            )
            .await
    }
}

fn discussion_path(issue_url: &IssueUrl) -> String {
    if issue_url.is_pull_request {
        format!("merge_requests/{}", issue_url.number)
    } else {
        format!("issues/{}", issue_url.number)
    }
}

fn mergeability(status: &str) -> Mergeability {
    const BLOCKED_STATUSES: &str = "not_approved draft_status merge_request_blocked merge_time jira_association_missing \
        security_policy_violations locked_paths locked_lfs_files requested_changes discussions_not_resolved \
        title_regex blocked_status policies_denied";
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

/// Converts a job. A skipped or manual job does not block by itself. If it does block, its
/// pipeline's status says so.
fn check(job: &Job) -> Check {
    let result = match job.status.as_str() {
        "skipped" | "manual" => CheckResult::Skipped,
        "failed" | "canceled" if job.allow_failure => CheckResult::Skipped,
        status => result(status),
    };
    let summary = summary(&[
        &job.failure_reason,
        &job.description,
        &job.web_url,
        &job.target_url,
    ]);
    Check {
        name: job.name.clone(),
        result,
        summary,
        job: None,
    }
}

fn result(status: &str) -> CheckResult {
    match status {
        "success" => CheckResult::Passed,
        "failed" => CheckResult::Failed,
        "created" | "waiting_for_resource" | "preparing" | "pending" | "running" | "scheduled" => {
            CheckResult::Pending
        }
        other => CheckResult::Other(other.into()),
    }
}

fn comment(note: Note, page: &str) -> Comment {
    let name = note.author.username;
    // An access token has a user with a name such as `project_7_bot_1a2b`.
    let is_bot =
        (name.starts_with("project_") || name.starts_with("group_")) && name.contains("_bot");
    Comment {
        id: note.id.to_string(),
        url: format!("{page}#note_{}", note.id),
        author: Author {
            id: note.author.id,
            name,
            is_bot,
        },
        location: note
            .position
            .and_then(|position| location(position.new_path, position.new_line)),
        body: note.body,
    }
}

fn text_of(issue: Issue) -> TitleAndBody {
    TitleAndBody {
        title: issue.title,
        body: issue.description.unwrap_or_default(),
    }
}
