//! Reads the checks on a commit from GitHub, and runs failed workflows again.

use async_trait::async_trait;
use reqwest::Method;
use serde_json::json;
use zeroshot_error::Context;
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::source::Branch;

use super::GitHub;
use super::check_runs::{self, JobIds};
use crate::common;
use crate::error::{Error, Result, explain_refusal, ignore_statuses, none_if_absent};
use crate::replies::common::PullRequest as PullReply;
use crate::replies::github::{
    self as reply, Annotation, CheckRun, CheckSuite, Job, Rule, WorkflowRun,
};
use crate::{Check, CheckResult, Checks, Ci, HiddenChecks, PullRequest, commit};

const CHECKS_ARE_HIDDEN: &str = "The token may not read check runs, which no fine-grained token \
    can. GitHub Actions and commit statuses are still read, but the checks of other Apps are \
    not. To have those repaired too, use a classic token or a GitHub App.";

/// The check runs on a commit, and the workflow runs that they belong to.
struct CommitRuns {
    runs: Vec<CheckRun>,
    workflows: Vec<WorkflowRun>,
    job_ids: JobIds,
    /// Whether the check runs of other Apps are missing, because the token may not read them.
    has_only_actions: bool,
}

impl GitHub {
    async fn runs_on(&self, commit: &ObjectId) -> Result<CommitRuns> {
        // The workflows are read first, so that a finished workflow has only finished jobs.
        let workflows = self.workflow_runs(commit).await;
        let Some(runs) = self.check_runs(commit).await? else {
            let advice = "the token may read neither checks nor Actions; give it read access to \
                Actions, or use a classic token or a GitHub App";
            let workflows = explain_refusal(none_if_absent(&[404], workflows), advice)?;
            return self.runs_of_actions(workflows.unwrap_or_default()).await;
        };
        let mut workflows = none_if_absent(&[403, 404], workflows)?;
        if let Some(known) = &mut workflows
            && check_runs::has_failure_outside(&runs, known)
        {
            // The job's workflow may have begun between the two requests.
            *known = self.workflow_runs(commit).await?;
        }
        let workflows = workflows.unwrap_or_default();
        let mut job_ids = JobIds::new();
        for workflow in &workflows {
            if check_runs::needs_job_ids(workflow, &workflows, &runs) {
                let jobs = none_if_absent(&[403, 404], self.jobs(workflow, "all").await)?;
                job_ids.extend(check_runs::job_ids(&jobs.unwrap_or_default()));
            }
        }
        Ok(CommitRuns {
            runs,
            workflows,
            job_ids,
            has_only_actions: false,
        })
    }

    async fn workflow_runs(&self, commit: &ObjectId) -> Result<Vec<WorkflowRun>> {
        let path = format!("/actions/runs?head_sha={commit}");
        self.common
            .api
            .get_all_pages(&path, Some("workflow_runs"))
            .await
    }

    /// Returns `None` if the token may not read check runs.
    async fn check_runs(&self, commit: &ObjectId) -> Result<Option<Vec<CheckRun>>> {
        let path = format!("/commits/{commit}/check-runs");
        let runs = self.common.api.get_all_pages(&path, Some("check_runs"));
        none_if_absent(&[403], runs.await)
    }

    /// Lists a workflow's jobs, of `all` its attempts or of the `latest`.
    async fn jobs(&self, workflow: &WorkflowRun, attempts: &str) -> Result<Vec<Job>> {
        let path = format!("/actions/runs/{}/jobs?filter={attempts}", workflow.id);
        self.common.api.get_all_pages(&path, Some("jobs")).await
    }

    /// Reads the workflows' check runs as jobs, which needs only access to Actions.
    async fn runs_of_actions(&self, workflows: Vec<WorkflowRun>) -> Result<CommitRuns> {
        let mut runs = Vec::new();
        let mut job_ids = JobIds::new();
        for workflow in &workflows {
            let jobs = self.jobs(workflow, "latest").await?;
            job_ids.extend(check_runs::job_ids(&jobs));
            runs.extend(jobs.into_iter().map(|job| CheckRun {
                id: job.id,
                name: job.name,
                progress: job.progress,
                check_suite: workflow.check_suite_id.map(|id| CheckSuite { id }),
                html_url: job.html_url,
                output: Default::default(),
            }));
        }
        Ok(CommitRuns {
            runs,
            workflows,
            job_ids,
            has_only_actions: true,
        })
    }

    async fn statuses(&self, commit: &ObjectId) -> Result<Vec<Check>> {
        // The reply's overall `state` is not used, because it says `pending` if there are none.
        let path = format!("/commits/{commit}/status");
        let statuses = self
            .common
            .api
            .get_all_pages(&path, Some("statuses"))
            .await?;
        Ok(statuses.iter().map(common::status).collect())
    }

    async fn checks_on_trial_merge(&self, trial: &ObjectId) -> Result<Vec<Check>> {
        let runs = self.check_runs(trial).await?.unwrap_or_default();
        let mut checks = check_runs::to_checks(&runs, &[], &JobIds::new());
        checks.extend(self.statuses(trial).await?);
        Ok(checks)
    }

    /// Adds what a pull request's merge state shows of the checks that the token cannot read.
    async fn with_hidden_checks(
        &self,
        pull: &PullReply,
        mut visible: Vec<Check>,
    ) -> Result<Checks> {
        let hidden = match pull.mergeable_state.as_deref() {
            Some("clean" | "has_hooks") => None,
            // A visible failure that is allowed would explain this state, but may not be alone.
            Some("unstable") => Some(HiddenChecks::Unstable),
            _ => Some(HiddenChecks::Unverified),
        };
        if hidden != Some(HiddenChecks::Unverified) {
            // In these states, every required check has passed.
            let mut required = self.required_names(&pull.base.name).await?;
            required.retain(|name| visible.iter().all(|check| check.name != *name));
            let passed = |name| Check::new(name, CheckResult::Passed, String::new());
            visible.extend(required.into_iter().map(passed));
        }
        Ok(Checks { visible, hidden })
    }

    async fn required_names(&self, base: &str) -> Result<Vec<String>> {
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
        for rule in self.rules(base).await? {
            if let Rule::RequiredStatusChecks { parameters } = rule {
                names.extend(
                    parameters
                        .required_status_checks
                        .into_iter()
                        .map(|one| one.context),
                );
            }
        }
        Ok(names)
    }
}

#[async_trait]
impl Ci for GitHub {
    async fn checks(&self, head: &ObjectId, pull: Option<&PullRequest>) -> Result<Checks> {
        let found = self.runs_on(head).await?;
        let mut checks = check_runs::to_checks(&found.runs, &found.workflows, &found.job_ids);
        checks.extend(self.statuses(head).await?);
        let Some(pull) = pull.map(PullRequest::reply::<PullReply>).transpose()? else {
            return Ok(checks.into());
        };
        if pull.mergeable == Some(true)
            && let Ok(trial) = commit(pull.merge_commit_sha.as_deref())
        {
            let on_trial = none_if_absent(&[404, 422], self.checks_on_trial_merge(&trial).await)?;
            checks.extend(on_trial.unwrap_or_default());
        }
        if found.has_only_actions {
            return self.with_hidden_checks(&pull, checks).await;
        }
        Ok(checks.into())
    }

    async fn required_checks(&self, base: &Branch) -> Result<Vec<String>> {
        let names = self.required_names(base.as_str()).await?;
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

    async fn rerun(&self, check: &Check, _: &ObjectId) -> Result<()> {
        let run = check
            .rerun
            .as_ref()
            .context("it is not a job of GitHub Actions")?;
        let path = format!("/actions/runs/{run}/rerun-failed-jobs");
        self.common.api.send(Method::POST, &path, json!({})).await
    }

    async fn ci_access_warning(&self, commit: &ObjectId) -> Result<Option<&'static str>> {
        Ok(self
            .check_runs(commit)
            .await?
            .is_none()
            .then_some(CHECKS_ARE_HIDDEN))
    }
}
