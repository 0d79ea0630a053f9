//! Implements `Forge` for GitHub and GitHub Enterprise Server.

use std::collections::BTreeMap;

use async_trait::async_trait;
use reqwest::Method;
use serde_json::{Value, json};
use url::Url;
use zeroshot_error::Context;
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::issue_url::IssueUrl;
use zeroshot_protocol::source::Branch;

use crate::api::{Api, decode};
use crate::common::{self, GitHubCompatibleApi};
use crate::error::{Error, Result, ignore_statuses, none_if_absent};
use crate::replies::common::{PullRequest as PullReply, ReviewState};
use crate::replies::github::{
    self as reply, Annotation, BasePull, CheckRun, Comparison, GraphQl, InlineComment, Progress,
    PullData, QueuePull, Rule, WorkflowRun,
};
use crate::{
    Approval, ApprovalRule, Author, Check, CheckResult, Comment, Forge, MergeMethod, MergeOutcome,
    MergeQueue, Mergeability, PullRequest, TitleAndBody, commit, encoded, location, summary,
};

const QUEUE: &str = "query($owner: String!, $name: String!, $number: Int!) \
    { repository(owner: $owner, name: $name) \
    { pullRequest(number: $number) { isMergeQueueEnabled isInMergeQueue } } }";
/// Unlike the branch's protection rule itself, `refUpdateRule` needs no right to administer.
const REQUIRED_APPROVALS: &str = "query($owner: String!, $name: String!, $number: Int!) \
    { repository(owner: $owner, name: $name) { pullRequest(number: $number) \
    { baseRef { refUpdateRule { requiredApprovingReviewCount requiresCodeOwnerReviews } } } } }";
const ENQUEUE: &str = "mutation($id: ID!, $head: GitObjectID!) \
    { enqueuePullRequest(input: {pullRequestId: $id, expectedHeadOid: $head}) { clientMutationId } }";
const DEQUEUE: &str =
    "mutation($id: ID!) { dequeuePullRequest(input: {id: $id}) { clientMutationId } }";

pub struct GitHub {
    common: GitHubCompatibleApi,
    graphql: String,
}

impl GitHub {
    pub async fn open(api: Api, repository: &str) -> Result<Self> {
        let graphql = format!("{}/graphql", api.root.trim_end_matches("/v3"));
        Ok(Self {
            common: GitHubCompatibleApi::open(api, repository).await?,
            graphql,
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

    async fn checks_on(&self, commit: &ObjectId, workflows: &[WorkflowRun]) -> Result<Vec<Check>> {
        let api = &self.common.api;
        let runs = api
            .get_all_pages(&format!("/commits/{commit}/check-runs"), Some("check_runs"))
            .await?;
        // The reply's overall `state` is not used, because it says `pending` if there are none.
        let statuses = api
            .get_all_pages(&format!("/commits/{commit}/status"), Some("statuses"))
            .await?;
        let runs = latest(&runs, workflows).into_iter().map(|run| Check {
            name: run.name.clone(),
            result: result(&run.progress),
            summary: summary(&[&run.output.title, &run.output.summary, &run.html_url]),
            job: Some(run.id.to_string()),
        });
        Ok(runs.chain(statuses.iter().map(common::status)).collect())
    }

    /// Combines the branch's protection and all its rulesets into the strictest rule.
    async fn approval_rule(
        &self,
        pull: &PullRequest,
        approvals: Vec<Approval>,
    ) -> Result<ApprovalRule> {
        let data = self
            .graphql_request(REQUIRED_APPROVALS, self.variables_for(pull))
            .await?
            .map_err(|errors| {
                Error::unavailable(format!(
                    "the forge does not say how many approvals it requires: {errors}"
                ))
            })?;
        let base = decode::<PullData<BasePull>>(&self.graphql, &data)?
            .repository
            .pull_request
            .base_ref;
        let mut combined = ApprovalRule {
            required: 0,
            needs_particular_reviewer: false,
            approvals,
        };
        if let Some(protection) = base.ref_update_rule {
            combined.required = protection.required_approving_review_count.unwrap_or(0);
            combined.needs_particular_reviewer = protection.requires_code_owner_reviews;
        }
        for rule in self.rules(&pull.base).await? {
            if let Rule::PullRequest { parameters } = rule {
                let count = parameters.required_approving_review_count;
                combined.required = combined.required.max(count);
                combined.needs_particular_reviewer |= parameters.require_code_owner_review;
            }
        }
        Ok(combined)
    }

    fn variables_for(&self, pull: &PullRequest) -> Value {
        let repository = &self.common.repository;
        json!({"owner": repository.owner.login, "name": repository.name, "number": pull.number})
    }

    /// Sends a GraphQL request. Returns its data, or the messages of its errors.
    async fn graphql_request(
        &self,
        query: &str,
        variables: Value,
    ) -> Result<Result<Value, String>> {
        let request = json!({"query": query, "variables": variables});
        let answer: GraphQl = self.common.api.post(&self.graphql, request).await?;
        let errors: Vec<_> = answer
            .errors
            .into_iter()
            .map(|error| error.message)
            .collect();
        match answer.data {
            _ if !errors.is_empty() => Ok(Err(errors.join("; "))),
            data @ Value::Object(_) => Ok(Ok(data)),
            _ => Err(Error::unexpected_reply(
                &self.graphql,
                "it has neither data nor errors",
            )),
        }
    }
}

#[async_trait]
impl Forge for GitHub {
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

    async fn open_pull(&self, branch: &str, base: &Branch, text: &TitleAndBody) -> Result<u64> {
        self.common.open_pull(branch, base, text).await
    }

    async fn update_description(&self, number: u64, body: &str) -> Result<()> {
        self.common.update_description(number, body).await
    }

    async fn pull(&self, number: u64) -> Result<PullRequest> {
        self.common.pull(number, mergeability).await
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

    async fn checks(&self, head: &ObjectId, pull: Option<&PullRequest>) -> Result<Vec<Check>> {
        let workflows = self
            .common
            .api
            .get_all_pages(
                &format!("/actions/runs?head_sha={head}"),
                Some("workflow_runs"),
            )
            .await;
        let workflows = none_if_absent(&[403, 404], workflows)?.unwrap_or_default();
        let mut checks = self.checks_on(head, &workflows).await?;
        checks.extend(workflows.iter().filter_map(unfinished));
        let pull = pull.map(PullRequest::reply::<PullReply>).transpose()?;
        let trial = pull
            .filter(|pull| pull.mergeable == Some(true))
            .and_then(|pull| commit(pull.merge_commit_sha.as_deref()).ok());
        if let Some(trial) = trial {
            let on_trial = none_if_absent(&[404, 422], self.checks_on(&trial, &[]).await)?;
            checks.extend(on_trial.unwrap_or_default());
        }
        Ok(checks)
    }

    async fn required_checks(&self, base: &Branch) -> Result<Vec<String>> {
        // Unlike the branch's `protection` itself, this needs no right to administer.
        let branch: reply::Branch = self.common.branch(base).await?;
        if branch.protected && branch.protection.is_none() {
            return Err(Error::unexpected_reply(
                &format!("/branches/{base}"),
                "it lacks `protection`",
            ));
        }
        let mut names = branch
            .protection
            .and_then(|protection| protection.required_status_checks)
            .filter(|checks| checks.enforcement_level.as_deref() != Some("off"))
            .map_or(Vec::new(), |checks| checks.contexts);
        for rule in self.rules(base.as_str()).await? {
            if let Rule::RequiredStatusChecks { parameters } = rule {
                names.extend(
                    parameters
                        .required_status_checks
                        .into_iter()
                        .map(|one| one.context),
                );
            }
        }
        Ok(names.iter().map(|name| globset::escape(name)).collect())
    }

    async fn log(&self, check: &Check, _: &ObjectId) -> Result<Option<String>> {
        let Some(job) = &check.job else {
            return Ok(None);
        };
        if let Some(log) = self
            .common
            .api
            .tail(&format!("/actions/jobs/{job}/logs"))
            .await?
        {
            // After the last error, the log has only the runner's cleanup.
            let end = log
                .rfind("##[error]")
                .and_then(|start| Some(start + log[start..].find('\n')?));
            return Ok(Some(log[..end.unwrap_or(log.len())].into()));
        }
        let annotations = self
            .common
            .api
            .get_all_pages(&format!("/check-runs/{job}/annotations"), None)
            .await;
        if annotations.as_ref().is_err_and(Error::is_unexpected_reply) {
            // The check has failed, whether or not its annotations can be read.
            return Ok(None);
        }
        let line = |annotation: Annotation| {
            let message = annotation.message.unwrap_or_default();
            format!("{}:{}: {message}\n", annotation.path, annotation.start_line)
        };
        Ok(ignore_statuses(&[403, 404], annotations)?
            .map(|annotations| annotations.into_iter().map(line).collect()))
    }

    async fn feedback(&self, number: u64) -> Result<Vec<Comment>> {
        let mut comments = self.common.comments(number).await?;
        let reviews = self.common.reviews(number).await?;
        let asking = reviews.iter().filter(|review| {
            matches!(
                review.state,
                ReviewState::ChangesRequested | ReviewState::Commented
            )
        });
        comments.extend(asking.map(|review| common::comment("review-", &review.comment)));
        let inline: Vec<InlineComment> = self
            .common
            .api
            .get_all_pages(&format!("/pulls/{number}/comments"), None)
            .await?;
        let is_unsent = |id: u64| {
            reviews
                .iter()
                .any(|review| review.comment.id == id && review.state == ReviewState::Pending)
        };
        let sent = inline
            .into_iter()
            .filter(|one| !one.pull_request_review_id.is_some_and(is_unsent));
        comments.extend(sent.map(|one| Comment {
            location: location(one.path, one.line.or(one.original_line)),
            ..common::comment("inline-", &one.comment)
        }));
        Ok(comments)
    }

    async fn may_write(&self, author: &Author) -> Result<bool> {
        Ok(
            none_if_absent(&[404], self.common.has_write_permission(author).await)?
                .unwrap_or(false),
        )
    }

    async fn blocking_reviewers(&self, number: u64) -> Result<Vec<Author>> {
        self.common.blocking_reviewers(number).await
    }

    async fn approval_rules(&self, pull: &PullRequest) -> Result<Vec<ApprovalRule>> {
        let mut approvals = Vec::new();
        for review in self.common.approvals(pull.number).await? {
            let author = common::author(&review.comment);
            // An App is not a collaborator, but its approval counts.
            if author.is_bot || self.may_write(&author).await? {
                approvals.push(Approval {
                    login: author.name,
                    is_stale: false,
                });
            }
        }
        if approvals.is_empty() {
            return Ok(Vec::new());
        }
        Ok(vec![self.approval_rule(pull, approvals).await?])
    }

    async fn queue(&self, pull: &PullRequest) -> Result<MergeQueue> {
        let data = match self
            .graphql_request(QUEUE, self.variables_for(pull))
            .await?
        {
            Ok(data) => data,
            // This server is older than merge queues.
            Err(errors) if errors.contains("'isMergeQueueEnabled' doesn't exist") => {
                return Ok(MergeQueue::None);
            }
            Err(errors) => {
                let why = format!("the forge does not say if it has a merge queue: {errors}");
                return Err(Error::unavailable(why));
            }
        };
        let found = decode::<PullData<QueuePull>>(&self.graphql, &data)?
            .repository
            .pull_request;
        Ok(match found.is_merge_queue_enabled {
            _ if found.is_in_merge_queue => MergeQueue::Queued,
            true => MergeQueue::NotQueued,
            false => MergeQueue::None,
        })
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
                .graphql_request(ENQUEUE, json!({"id": id, "head": pull.head}))
                .await?;
            return Ok(reply.map_or_else(MergeOutcome::Refused, |_| MergeOutcome::Requested));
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
        let reply = self.graphql_request(DEQUEUE, json!({"id": id})).await?;
        reply.map(drop).map_err(Error::unavailable)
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

/// Treats a pull request as mergeable only if anyone could merge it. An admin's token could also
/// merge in the other states.
fn mergeability(pull: &PullReply) -> Mergeability {
    match pull.mergeable_state.as_deref().unwrap_or("unknown") {
        _ if pull.mergeable == Some(false) => Mergeability::Conflicting,
        _ if pull.mergeable.is_none() => Mergeability::Unknown("unknown".into()),
        _ if pull.draft => Mergeability::Blocked("draft".into()),
        "clean" | "has_hooks" => Mergeability::Mergeable,
        "behind" => Mergeability::Behind,
        "dirty" => Mergeability::Conflicting,
        state @ ("blocked" | "draft") => Mergeability::Blocked(state.into()),
        state => Mergeability::Unknown(state.into()),
    }
}

/// Keeps the latest run of each job, since a workflow that runs again leaves its earlier jobs
/// listed. A skipped job does not replace one that ran.
fn latest<'a>(runs: &'a [CheckRun], workflows: &[WorkflowRun]) -> Vec<&'a CheckRun> {
    let mut runs: Vec<_> = runs.iter().collect();
    runs.sort_by_key(|run| (result(&run.progress) != CheckResult::Skipped, run.id));
    let suite_of = |run: &CheckRun| run.check_suite.as_ref().map(|suite| suite.id);
    // A job is known by its name and its workflow, or outside Actions by its name and its suite.
    let job_of = |run: &'a CheckRun| {
        let suite = suite_of(run);
        let workflow = workflows
            .iter()
            .find(|workflow| workflow.check_suite_id == suite);
        (
            &run.name,
            workflow
                .map(|workflow| (workflow.workflow_id, &workflow.event))
                .ok_or(suite),
        )
    };
    // Two jobs of one run may share a name, so it is the run that is chosen.
    let suites: BTreeMap<_, _> = runs
        .iter()
        .map(|run| (job_of(run), suite_of(run)))
        .collect();
    runs.retain(|run| suites[&job_of(run)] == suite_of(run));
    runs
}

/// Returns a check for a workflow that waits, is between two jobs or could not start. Such a
/// workflow has no check run of its own.
fn unfinished(workflow: &WorkflowRun) -> Option<Check> {
    let Progress { status, conclusion } = &workflow.progress;
    let is_stuck = matches!(
        conclusion.as_deref(),
        Some("startup_failure" | "action_required")
    );
    (status != "completed" || is_stuck).then(|| Check {
        name: format!(
            "the workflow {}",
            workflow.name.as_deref().unwrap_or_default()
        ),
        result: result(&workflow.progress),
        summary: summary(&[&workflow.html_url]),
        job: None,
    })
}

fn result(Progress { status, conclusion }: &Progress) -> CheckResult {
    match (
        status.as_str(),
        conclusion.as_deref().unwrap_or("no conclusion"),
    ) {
        ("completed", "success") => CheckResult::Passed,
        ("completed", "neutral" | "skipped") => CheckResult::Skipped,
        ("completed", "failure" | "timed_out" | "startup_failure") => CheckResult::Failed,
        ("queued" | "in_progress" | "waiting" | "requested" | "pending", _) => CheckResult::Pending,
        ("completed", other) | (other, _) => CheckResult::Other(other.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_is_replaced_only_by_itself_in_a_later_run_that_was_not_skipped() {
        let workflows =
            [(1, "push"), (2, "pull_request"), (3, "pull_request"), (4, "pull_request")].map(
                |(suite, event)| json!({"check_suite_id": suite, "workflow_id": 7, "event": event, "status": "completed"}),
            );
        let workflows: Vec<WorkflowRun> = decode("test", &json!(workflows)).unwrap();
        let jobs = [
            (1, "failure"),
            (2, "cancelled"),
            (3, "failure"),
            (3, "success"),
            (4, "skipped"),
            (9, "failure"),
        ];
        let runs = jobs.iter().enumerate().map(|(id, (suite, conclusion))| {
            json!({"id": id, "name": "test", "check_suite": {"id": suite}, "status": "completed", "conclusion": conclusion})
        });
        let runs: Vec<CheckRun> = decode("test", &runs.collect()).unwrap();
        assert_eq!(
            latest(&runs, &workflows)
                .iter()
                .map(|run| run.id)
                .collect::<Vec<_>>(),
            [0, 2, 3, 5]
        );
    }
}
