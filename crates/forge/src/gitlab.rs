//! GitLab.

use std::collections::BTreeMap;

use anyhow::{Context, ensure};
use async_trait::async_trait;
use reqwest::Method;
use serde_json::{Value, json};
use url::Url;
use zeroshot_protocol::discussion::Discussion;
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::source::Branch;

use super::api::{Api, decode, ignore_statuses, refusal, unless_absent};
use super::replies::gitlab::{
    self as reply, Bridge, Grant, Issue, Job, ListedMergeRequest, Member, MergeRequest, Note,
    Pipeline, Project, ProtectedBranch, TrainEntry,
};
use super::{
    Approval, ApprovalRule, Author, Check, CheckResult, Comment, Forge, MergeMethod, MergeOutcome,
    PullRequest, Queue, Standing, State, Text, commit, encoded, place, summary,
};

const DEVELOPER: u64 = 30;
const MAX_PIPELINES: usize = 200;

pub struct GitLab {
    api: Api,
    project: Project,
    /// By its number, since a write does not follow a move.
    own: String,
    page: Url,
}

impl GitLab {
    pub async fn open(api: Api, encoded_path: &str) -> anyhow::Result<Self> {
        let project: Project = api.get(&format!("/projects/{encoded_path}")).await?;
        let page = project
            .web_url
            .parse()
            .context("its answer is no project")?;
        Ok(Self {
            own: format!("/projects/{}", project.id),
            api,
            project,
            page,
        })
    }

    fn request(&self, number: u64) -> String {
        format!("{}/merge_requests/{number}", self.own)
    }

    fn notes(&self, on: &Discussion) -> String {
        format!(
            "{}/{}/{}/notes",
            self.own,
            if on.is_pull {
                "merge_requests"
            } else {
                "issues"
            },
            on.number
        )
    }

    fn train(&self, pull: &PullRequest) -> String {
        format!("{}/merge_trains/merge_requests/{}", self.own, pull.number)
    }

    /// The latest of each ref, and the request's own if that ran on a trial merge of this head.
    async fn pipelines(
        &self,
        head: &ObjectId,
        pull: Option<&PullRequest>,
    ) -> anyhow::Result<Vec<Pipeline>> {
        let mut pipelines: Vec<Pipeline> = self
            .api
            .all(&format!("{}/pipelines?sha={head}", self.own), None)
            .await?;
        let request = pull.map(PullRequest::reply::<MergeRequest>).transpose()?;
        let own = request.and_then(|request| request.head_pipeline);
        if let Some(own) = own.filter(|own| own.sha != head.as_str()) {
            let path = format!(
                "{}/repository/commits/{}",
                self.own,
                commit(Some(&own.sha))?
            );
            let trial: Option<reply::Commit> = unless_absent(&[404], self.api.get(&path).await)?;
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

    async fn check_rights(&self, base: &Branch, is_to_merge: bool) -> anyhow::Result<()> {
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
            .probe(
                &format!("{}/merge_requests", self.own),
                "open merge requests; give it the scope `api`",
            )
            .await?;
        if is_to_merge && level == Some(DEVELOPER) {
            let branch: reply::Branch = self
                .api
                .get(&format!(
                    "{}/repository/branches/{}",
                    self.own,
                    encoded(base.as_str())
                ))
                .await?;
            let rule = self
                .api
                .get::<ProtectedBranch>(&format!(
                    "{}/protected_branches/{}",
                    self.own,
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

    async fn find_pull(&self, branch: &str) -> anyhow::Result<Option<u64>> {
        let found: Vec<ListedMergeRequest> = self
            .api
            .all(
                &format!(
                    "{}/merge_requests?state=all&source_branch={}",
                    self.own,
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
        Text { title, body }: &Text,
    ) -> anyhow::Result<u64> {
        let request = json!({
            "source_branch": branch,
            "target_branch": base,
            "title": title,
            "description": body,
            "remove_source_branch": self.project.remove_source_branch_after_merge == Some(true),
        });
        let path = format!("{}/merge_requests", self.own);
        Ok(self
            .api
            .post::<ListedMergeRequest>(&path, request)
            .await?
            .iid)
    }

    async fn describe_pull(&self, number: u64, body: &str) -> anyhow::Result<()> {
        self.api
            .send(
                Method::PUT,
                &self.request(number),
                json!({"description": body}),
            )
            .await
    }

    async fn pull(&self, number: u64) -> anyhow::Result<PullRequest> {
        let path = self.request(number);
        let raw: Value = self.api.get(&path).await?;
        let request: MergeRequest = decode(&path, &raw)?;
        let head = commit(request.sha.as_deref())?;
        let state = match request.state.as_str() {
            // A fast-forward makes no commit of its own.
            "merged" => State::Merged(
                commit(request.merge_commit_sha.as_deref())
                    .or(commit(request.squash_commit_sha.as_deref()))
                    .unwrap_or(head.clone()),
            ),
            "closed" => State::Closed,
            "opened" => State::Open(standing(&request.detailed_merge_status.unwrap_or_default())),
            other => State::Open(Standing::Unsettled(other.into())),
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

    async fn merged_head(&self) -> anyhow::Result<Option<ObjectId>> {
        let merged: Vec<ListedMergeRequest> = self
            .api
            .get(&format!(
                "{}/merge_requests?state=merged&per_page=1",
                self.own
            ))
            .await?;
        Ok(merged
            .first()
            .and_then(|request| commit(request.sha.as_deref()).ok()))
    }

    async fn fork_point(&self, pull: &PullRequest) -> anyhow::Result<ObjectId> {
        commit(
            pull.reply::<MergeRequest>()?
                .diff_refs
                .and_then(|refs| refs.base_sha)
                .as_deref(),
        )
    }

    async fn checks(
        &self,
        head: &ObjectId,
        pull: Option<&PullRequest>,
    ) -> anyhow::Result<Vec<Check>> {
        // With CI turned off, these are forbidden.
        let has_ci = self.project.builds_access_level.as_deref() != Some("disabled");
        let mut pipelines = if has_ci {
            self.pipelines(head, pull).await?
        } else {
            Vec::new()
        };
        let (mut checks, mut seen) = (Vec::new(), 0);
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
            let jobs: Vec<Job> = self.api.all(&format!("{path}/jobs"), None).await?;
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
            // A child can fail under a parent that is green. Another project's pipeline counts only through its bridge.
            let bridges: Vec<Bridge> = self.api.all(&format!("{path}/bridges"), None).await?;
            let children = bridges
                .into_iter()
                .filter(|bridge| !bridge.allow_failure)
                .filter_map(|bridge| bridge.downstream_pipeline);
            let is_own = |child: &Pipeline| child.project_id.is_none_or(|id| id == self.project.id);
            pipelines.extend(children.filter(is_own));
        }
        // These are the jobs once more, and what other systems report.
        let statuses = unless_absent(
            &[403],
            self.api
                .all(
                    &format!("{}/repository/commits/{head}/statuses", self.own),
                    None,
                )
                .await,
        )?;
        let others = statuses
            .iter()
            .flatten()
            .map(check)
            .filter(|status| checks.iter().all(|job| job.name != status.name));
        checks.extend(others.collect::<Vec<_>>());
        Ok(checks)
    }

    async fn required_checks(&self, _: &Branch) -> anyhow::Result<Vec<String>> {
        Ok(Vec::from_iter(
            (self.project.only_allow_merge_if_pipeline_succeeds == Some(true))
                .then(|| "pipeline *".into()),
        ))
    }

    async fn log(&self, check: &Check, _: &ObjectId) -> anyhow::Result<Option<String>> {
        match &check.job {
            Some(trace) => self.api.tail(trace).await,
            None => Ok(None),
        }
    }

    async fn feedback(&self, number: u64) -> anyhow::Result<Vec<Comment>> {
        let mut notes: Vec<Note> = self
            .api
            .all(&format!("{}/notes", self.request(number)), None)
            .await?;
        notes.retain(|note| !note.system && note.resolved != Some(true));
        notes.sort_by_key(|note| note.id);
        Ok(notes
            .into_iter()
            .map(|note| comment(note, &format!("{}/-/merge_requests/{number}", self.page)))
            .collect())
    }

    async fn may_write(&self, author: &Author) -> anyhow::Result<bool> {
        let member = self
            .api
            .get::<Member>(&format!("{}/members/all/{}", self.own, author.id))
            .await;
        let member = unless_absent(&[404], member)?;
        Ok(member.is_some_and(|member| member.access_level >= DEVELOPER && !member.bot))
    }

    async fn blocking_reviewers(&self, _: u64) -> anyhow::Result<Vec<Author>> {
        Ok(Vec::new())
    }

    async fn approval_rules(&self, pull: &PullRequest) -> anyhow::Result<Vec<ApprovalRule>> {
        let path = format!("{}/approval_state", self.request(pull.number));
        // The free edition cannot require approvals.
        let state: Option<reply::ApprovalState> = unless_absent(&[404], self.api.get(&path).await)?;
        let rules = state.into_iter().flat_map(|state| state.rules);
        // GitLab waives a rule that nobody can meet, and reports any other unmet one as `not_approved`.
        let met = rules.filter(|rule| rule.approved_by.len() >= rule.approvals_required);
        let approval = |user: reply::User| Approval {
            login: user.username,
            is_stale: false,
        };
        Ok(met
            .map(|rule| ApprovalRule {
                required: rule.approvals_required,
                approvals: rule.approved_by.into_iter().map(approval).collect(),
            })
            .collect())
    }

    async fn queue(&self, pull: &PullRequest) -> anyhow::Result<Queue> {
        if self.project.merge_trains_enabled != Some(true) {
            return Ok(Queue::None);
        }
        Ok(
            unless_absent(&[404], self.api.get::<TrainEntry>(&self.train(pull)).await)?
                .map_or(Queue::Outside, |_| Queue::Inside),
        )
    }

    async fn merge_method(&self, _: &PullRequest, queue: Queue) -> anyhow::Result<MergeMethod> {
        // The project's own settings decide how it merges.
        Ok(if queue == Queue::Outside {
            MergeMethod::Enqueue
        } else {
            MergeMethod::Direct("merge")
        })
    }

    async fn merge(
        &self,
        pull: &PullRequest,
        method: MergeMethod,
        Text { title, body }: &Text,
    ) -> anyhow::Result<MergeOutcome> {
        let squash = self.project.squash_option.as_deref() != Some("never");
        let (method, path) = match method {
            MergeMethod::Enqueue => (Method::POST, self.train(pull)),
            MergeMethod::Direct(_) => (Method::PUT, format!("{}/merge", self.request(pull.number))),
        };
        let asked = json!({"sha": pull.head, "squash": squash, "squash_commit_message": format!("{title}\n\n{body}")});
        match self.api.send(method, &path, asked).await {
            Ok(()) => Ok(MergeOutcome::Asked),
            // With a valid token too.
            Err(error) if refusal(&error, &[401]).is_some() => {
                Err(error.context(format!("the token may not merge into {}", pull.base)))
            }
            Err(error) => refusal(&error, &[400, 405, 406, 409, 422])
                .map(|refused| MergeOutcome::Refused(refused.message.clone()))
                .ok_or(error),
        }
    }

    /// A merge train is a kind of auto-merge, and this cancels every kind.
    async fn dequeue(&self, pull: &PullRequest) -> anyhow::Result<()> {
        let path = format!(
            "{}/cancel_merge_when_pipeline_succeeds",
            self.request(pull.number)
        );
        self.api.send(Method::POST, &path, json!({})).await
    }

    async fn issue(&self, number: u64) -> anyhow::Result<Text> {
        Ok(text_of(
            self.api
                .get(&format!("{}/issues/{number}", self.own))
                .await?,
        ))
    }

    async fn comments(&self, on: &Discussion) -> anyhow::Result<Vec<Comment>> {
        let page = format!(
            "{}/-/{}/{}",
            self.page,
            if on.is_pull {
                "merge_requests"
            } else {
                "issues"
            },
            on.number
        );
        Ok(self
            .api
            .all(&self.notes(on), None)
            .await?
            .into_iter()
            .map(|note| comment(note, &page))
            .collect())
    }

    async fn check_right_to_comment(&self, on: &Discussion) -> anyhow::Result<()> {
        self.api
            .probe(&self.notes(on), "comment there; give it the scope `api`")
            .await
    }

    async fn comment(&self, on: &Discussion, body: &str) -> anyhow::Result<()> {
        self.api
            .send(Method::POST, &self.notes(on), json!({"body": body}))
            .await
    }
}

fn standing(status: &str) -> Standing {
    const BY_PEOPLE: &str = "not_approved draft_status merge_request_blocked merge_time jira_association_missing \
        security_policy_violations locked_paths locked_lfs_files requested_changes discussions_not_resolved \
        title_regex blocked_status policies_denied";
    match status {
        "mergeable" => Standing::Mergeable,
        "conflict" => Standing::Conflicting,
        "need_rebase" => Standing::Behind,
        _ if BY_PEOPLE.split(' ').any(|known| known == status) => Standing::Held(status.into()),
        _ => Standing::Unsettled(status.into()),
    }
}

/// A job that is skipped or manual holds nothing up by itself. If it does, its pipeline says so.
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
    // Those of access tokens, such as `project_7_bot_1a2b`.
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
        place: note
            .position
            .and_then(|position| place(position.new_path, position.new_line)),
        body: note.body,
    }
}

fn text_of(issue: Issue) -> Text {
    Text {
        title: issue.title,
        body: issue.description.unwrap_or_default(),
    }
}
