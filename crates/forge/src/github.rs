//! GitHub, and GitHub Enterprise Server.

use std::collections::BTreeMap;

use anyhow::Context;
use async_trait::async_trait;
use reqwest::Method;
use serde_json::{Value, json};
use url::Url;
use zeroshot_protocol::discussion::Discussion;
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::source::Branch;

use super::api::{
    Api, decode, ignore_statuses, is_unexpected_reply, refusal, unexpected_reply, unless_absent,
};
use super::hub::{self, Hub};
use super::replies::github::{
    self as reply, Annotation, BasePull, CheckRun, Comparison, GraphQl, InlineComment, Progress,
    PullData, QueuePull, Rule, WorkflowRun,
};
use super::replies::hub::{PullRequest as PullReply, ReviewState};
use super::{
    Approval, ApprovalRule, Author, Check, CheckResult, Comment, Forge, MergeMethod, MergeOutcome,
    PullRequest, Queue, Standing, Text, TransientError, commit, encoded, place, summary,
};

const QUEUE: &str = "query($owner: String!, $name: String!, $number: Int!) { repository(owner: $owner, name: $name) \
                     { pullRequest(number: $number) { isMergeQueueEnabled isInMergeQueue } } }";
/// Unlike the branch's protection rule itself, `refUpdateRule` needs no right to administer.
const REQUIRED_APPROVALS: &str = "query($owner: String!, $name: String!, $number: Int!) { repository(owner: $owner, name: $name) \
                     { pullRequest(number: $number) { baseRef { refUpdateRule { requiredApprovingReviewCount } } } } }";
const ENQUEUE: &str = "mutation($id: ID!, $head: GitObjectID!) \
                       { enqueuePullRequest(input: {pullRequestId: $id, expectedHeadOid: $head}) { clientMutationId } }";
const DEQUEUE: &str =
    "mutation($id: ID!) { dequeuePullRequest(input: {id: $id}) { clientMutationId } }";

pub struct GitHub {
    hub: Hub,
    graphql: String,
}

impl GitHub {
    pub async fn open(api: Api, repository: &str) -> anyhow::Result<Self> {
        let graphql = format!("{}/graphql", api.root.trim_end_matches("/v3"));
        Ok(Self {
            hub: Hub::open(api, repository).await?,
            graphql,
        })
    }

    /// Older servers and free private repositories have no rulesets.
    async fn rules(&self, base: &str) -> anyhow::Result<Vec<Rule>> {
        let rules = self
            .hub
            .api
            .all(&format!("/rules/branches/{}", encoded(base)), None)
            .await;
        Ok(unless_absent(&[403, 404], rules)?.unwrap_or_default())
    }

    async fn checks_on(
        &self,
        commit: &ObjectId,
        workflows: &[WorkflowRun],
    ) -> anyhow::Result<Vec<Check>> {
        let api = &self.hub.api;
        let runs = api
            .all(&format!("/commits/{commit}/check-runs"), Some("check_runs"))
            .await?;
        // Its own `state` says `pending` when there are none.
        let statuses = api
            .all(&format!("/commits/{commit}/status"), Some("statuses"))
            .await?;
        let runs = latest(&runs, workflows).into_iter().map(|run| Check {
            name: run.name.clone(),
            result: result(&run.progress),
            summary: summary(&[&run.output.title, &run.output.summary, &run.html_url]),
            job: Some(run.id.to_string()),
        });
        Ok(runs.chain(statuses.iter().map(hub::status)).collect())
    }

    /// Returns the most that the branch's protection or any ruleset asks for.
    async fn required_approvals(&self, pull: &PullRequest) -> anyhow::Result<usize> {
        let data = self
            .ask(REQUIRED_APPROVALS, self.variables_for(pull))
            .await?
            .map_err(|errors| {
                TransientError::soon(format!(
                    "the forge does not say how many approvals it requires: {errors}"
                ))
            })?;
        let base = decode::<PullData<BasePull>>(&self.graphql, &data)?
            .repository
            .pull_request
            .base_ref;
        let by_protection = base
            .ref_update_rule
            .and_then(|rule| rule.required_approving_review_count);
        let by_rulesets = self
            .rules(&pull.base)
            .await?
            .into_iter()
            .filter_map(|rule| match rule {
                Rule::PullRequest { parameters } => {
                    Some(parameters?.required_approving_review_count)
                }
                _ => None,
            });
        Ok(by_rulesets.chain(by_protection).max().unwrap_or(0))
    }

    fn variables_for(&self, pull: &PullRequest) -> Value {
        let repository = &self.hub.repository;
        json!({"owner": repository.owner.login, "name": repository.name, "number": pull.number})
    }

    /// The data, or the errors in words.
    async fn ask(&self, query: &str, variables: Value) -> anyhow::Result<Result<Value, String>> {
        let request = json!({"query": query, "variables": variables});
        let answer: GraphQl = self.hub.api.post(&self.graphql, request).await?;
        let errors: Vec<_> = answer
            .errors
            .into_iter()
            .map(|error| error.message)
            .collect();
        match answer.data {
            _ if !errors.is_empty() => Ok(Err(errors.join("; "))),
            data @ Value::Object(_) => Ok(Ok(data)),
            _ => Err(unexpected_reply(
                &self.graphql,
                "it has neither data nor errors",
            )),
        }
    }
}

#[async_trait]
impl Forge for GitHub {
    fn page(&self) -> &Url {
        &self.hub.page
    }

    async fn check_rights(&self, _: &Branch, _: bool) -> anyhow::Result<()> {
        self.hub.check_right_to_pull().await
    }

    async fn find_pull(&self, branch: &str) -> anyhow::Result<Option<u64>> {
        let head = encoded(&format!("{}:{branch}", self.hub.repository.owner.login));
        Ok(hub::number_of(
            &self
                .hub
                .api
                .all(&format!("/pulls?state=all&head={head}"), None)
                .await?,
            branch,
        ))
    }

    async fn open_pull(&self, branch: &str, base: &Branch, text: &Text) -> anyhow::Result<u64> {
        self.hub.open_pull(branch, base, text).await
    }

    async fn describe_pull(&self, number: u64, body: &str) -> anyhow::Result<()> {
        self.hub.describe_pull(number, body).await
    }

    async fn pull(&self, number: u64) -> anyhow::Result<PullRequest> {
        self.hub.pull(number, standing).await
    }

    async fn merged_head(&self) -> anyhow::Result<Option<ObjectId>> {
        self.hub.merged_head().await
    }

    async fn fork_point(&self, pull: &PullRequest) -> anyhow::Result<ObjectId> {
        let base = commit(pull.reply::<PullReply>()?.base.sha.as_deref())?;
        let path = format!("/compare/{base}...{}?per_page=1", pull.head);
        let comparison: Comparison = self.hub.api.get(&path).await?;
        commit(Some(&comparison.merge_base_commit.sha))
    }

    async fn checks(
        &self,
        head: &ObjectId,
        pull: Option<&PullRequest>,
    ) -> anyhow::Result<Vec<Check>> {
        let workflows = self
            .hub
            .api
            .all(
                &format!("/actions/runs?head_sha={head}"),
                Some("workflow_runs"),
            )
            .await;
        let workflows = unless_absent(&[403, 404], workflows)?.unwrap_or_default();
        let mut checks = self.checks_on(head, &workflows).await?;
        checks.extend(workflows.iter().filter_map(unfinished));
        let pull = pull.map(PullRequest::reply::<PullReply>).transpose()?;
        let trial = pull
            .filter(|pull| pull.mergeable == Some(true))
            .and_then(|pull| commit(pull.merge_commit_sha.as_deref()).ok());
        if let Some(trial) = trial {
            let on_trial = unless_absent(&[404, 422], self.checks_on(&trial, &[]).await)?;
            checks.extend(on_trial.unwrap_or_default());
        }
        Ok(checks)
    }

    async fn required_checks(&self, base: &Branch) -> anyhow::Result<Vec<String>> {
        // Unlike the branch's `protection` itself, this needs no right to administer.
        let branch: reply::Branch = self.hub.branch(base).await?;
        if branch.protected && branch.protection.is_none() {
            return Err(unexpected_reply(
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

    async fn log(&self, check: &Check, _: &ObjectId) -> anyhow::Result<Option<String>> {
        let Some(job) = &check.job else {
            return Ok(None);
        };
        if let Some(log) = self
            .hub
            .api
            .tail(&format!("/actions/jobs/{job}/logs"))
            .await?
        {
            // What follows the last error is the runner tidying up.
            let end = log
                .rfind("##[error]")
                .and_then(|start| Some(start + log[start..].find('\n')?));
            return Ok(Some(log[..end.unwrap_or(log.len())].into()));
        }
        let notes = self
            .hub
            .api
            .all(&format!("/check-runs/{job}/annotations"), None)
            .await;
        if notes.as_ref().is_err_and(is_unexpected_reply) {
            // The check has failed, whether or not its annotations can be read.
            return Ok(None);
        }
        let line =
            |Annotation {
                 path,
                 start_line,
                 message,
             }| { format!("{path}:{start_line}: {}\n", message.unwrap_or_default()) };
        Ok(ignore_statuses(&[403, 404], notes)?.map(|notes| notes.into_iter().map(line).collect()))
    }

    async fn feedback(&self, number: u64) -> anyhow::Result<Vec<Comment>> {
        let mut comments = self.hub.comments(number).await?;
        let reviews = self.hub.reviews(number).await?;
        let asking = reviews.iter().filter(|review| {
            matches!(
                review.state,
                ReviewState::ChangesRequested | ReviewState::Commented
            )
        });
        comments.extend(asking.map(|review| hub::comment("review-", &review.comment)));
        let inline: Vec<InlineComment> = self
            .hub
            .api
            .all(&format!("/pulls/{number}/comments"), None)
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
            place: place(one.path, one.line.or(one.original_line)),
            ..hub::comment("inline-", &one.comment)
        }));
        Ok(comments)
    }

    async fn may_write(&self, author: &Author) -> anyhow::Result<bool> {
        Ok(unless_absent(&[404], self.hub.has_write_permission(author).await)?.unwrap_or(false))
    }

    async fn blocking_reviewers(&self, number: u64) -> anyhow::Result<Vec<Author>> {
        self.hub.blocking_reviewers(number).await
    }

    async fn approval_rules(&self, pull: &PullRequest) -> anyhow::Result<Vec<ApprovalRule>> {
        let mut approvals = Vec::new();
        for review in self.hub.approvals(pull.number).await? {
            let author = hub::author(&review.comment);
            // An App is no collaborator, and its approval counts all the same.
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
        Ok(vec![ApprovalRule {
            required: self.required_approvals(pull).await?,
            approvals,
        }])
    }

    async fn queue(&self, pull: &PullRequest) -> anyhow::Result<Queue> {
        let data = match self.ask(QUEUE, self.variables_for(pull)).await? {
            Ok(data) => data,
            // A server from before merge queues.
            Err(errors) if errors.contains("'isMergeQueueEnabled' doesn't exist") => {
                return Ok(Queue::None);
            }
            Err(errors) => {
                let why = format!("the forge does not say if it has a merge queue: {errors}");
                return Err(TransientError::soon(why).into());
            }
        };
        let found = decode::<PullData<QueuePull>>(&self.graphql, &data)?
            .repository
            .pull_request;
        Ok(match found.is_merge_queue_enabled {
            _ if found.is_in_merge_queue => Queue::Inside,
            true => Queue::Outside,
            false => Queue::None,
        })
    }

    async fn merge_method(&self, pull: &PullRequest, queue: Queue) -> anyhow::Result<MergeMethod> {
        if queue == Queue::Outside {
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
                Rule::PullRequest { parameters } => {
                    parameters.as_ref()?.allowed_merge_methods.as_ref()
                }
                _ => None,
            });
            self.hub.repository.setting(setting) != Some(false)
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
        Text { title, body }: &Text,
    ) -> anyhow::Result<MergeOutcome> {
        let MergeMethod::Direct(method) = method else {
            let id = pull.reply::<PullReply>()?.node_id;
            let asked = self
                .ask(ENQUEUE, json!({"id": id, "head": pull.head}))
                .await?;
            return Ok(asked.map_or_else(MergeOutcome::Refused, |_| MergeOutcome::Asked));
        };
        let title = format!("{title} (#{})", pull.number);
        let asked = json!({"sha": pull.head, "merge_method": method, "commit_title": title, "commit_message": body});
        match self
            .hub
            .api
            .send(Method::PUT, &format!("/pulls/{}/merge", pull.number), asked)
            .await
        {
            Ok(()) => Ok(MergeOutcome::Asked),
            Err(error) => refusal(&error, &[405, 409])
                .map(|refused| MergeOutcome::Refused(refused.message.clone()))
                .ok_or(error),
        }
    }

    async fn dequeue(&self, pull: &PullRequest) -> anyhow::Result<()> {
        let id = pull.reply::<PullReply>()?.node_id;
        let asked = self.ask(DEQUEUE, json!({"id": id})).await?;
        asked
            .map(drop)
            .map_err(|errors| TransientError::soon(errors).into())
    }

    async fn issue(&self, number: u64) -> anyhow::Result<Text> {
        self.hub.issue(number).await
    }

    async fn comments(&self, on: &Discussion) -> anyhow::Result<Vec<Comment>> {
        self.hub.comments(on.number).await
    }

    async fn check_right_to_comment(&self, on: &Discussion) -> anyhow::Result<()> {
        self.hub.check_right_to_comment(on.number).await
    }

    async fn comment(&self, on: &Discussion, body: &str) -> anyhow::Result<()> {
        self.hub.comment(on.number, body).await
    }
}

/// An admin's token could merge in any of these states, so only those that anyone's could are mergeable.
fn standing(pull: &PullReply) -> Standing {
    match pull.mergeable_state.as_deref().unwrap_or("unknown") {
        _ if pull.mergeable == Some(false) => Standing::Conflicting,
        _ if pull.mergeable.is_none() => Standing::Unsettled("unknown".into()),
        _ if pull.draft => Standing::Held("draft".into()),
        "clean" | "has_hooks" => Standing::Mergeable,
        "behind" => Standing::Behind,
        "dirty" => Standing::Conflicting,
        state @ ("blocked" | "draft") => Standing::Held(state.into()),
        state => Standing::Unsettled(state.into()),
    }
}

/// A workflow that runs again on a commit leaves its earlier jobs listed. A skipped job replaces none.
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

/// A workflow that waits, is between two jobs or could not start has no check run to show that.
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
