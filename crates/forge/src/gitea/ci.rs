//! Reads a commit's statuses from Gitea, and finds the jobs of Gitea Actions behind them.

use std::collections::BTreeMap;

use async_trait::async_trait;
use reqwest::Method;
use serde::de::IgnoredAny;
use serde_json::json;
use zeroshot_error::Context;
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::source::Branch;

use super::Gitea;
use crate::common;
use crate::error::{Error, Result, ignore_statuses};
use crate::replies::common::CommitStatus;
use crate::replies::gitea::{self as reply, Count, Job, WorkflowRun};
use crate::{Check, CheckResult, Checks, Ci, PullRequest};

const LOGS_ARE_HIDDEN: &str = "This Gitea lists the runs of Actions only for the repository's \
    owner, so a repair may get no log of a failed job. To give it the logs, use the owner's token.";

/// The numbers in the link from a status to its job. Depending on the version, they are ids, or
/// positions within the repository and the run.
#[derive(Clone, Copy)]
struct JobLink {
    run: u64,
    job: u64,
}

impl JobLink {
    fn parse(url: &str) -> Option<Self> {
        let (run, job) = url.rsplit_once("/actions/runs/")?.1.split_once("/jobs/")?;
        Some(Self {
            run: run.parse().ok()?,
            job: job.parse().ok()?,
        })
    }

    fn of(status: &CommitStatus) -> Option<Self> {
        Self::parse(status.target_url.as_deref()?)
    }

    /// Returns the path of the job's page, below that of the repository.
    fn path(self) -> String {
        format!("/actions/runs/{}/jobs/{}", self.run, self.job)
    }
}

impl Gitea {
    /// Returns the id that the API has for the run behind a link.
    async fn run_id(&self, link: JobLink, commit: &ObjectId) -> Result<Option<u64>> {
        let path = format!("/actions/runs?head_sha={commit}");
        let runs = self
            .common
            .api
            .get_all_pages::<WorkflowRun>(&path, Some("workflow_runs"));
        let runs = match ignore_statuses(&[403, 404], runs.await)? {
            Some(runs) => runs,
            // Without the list, the run can be found only if the link has its id.
            None => {
                let run = self
                    .common
                    .api
                    .get(&format!("/actions/runs/{}", link.run))
                    .await;
                Vec::from_iter(ignore_statuses(&[403, 404], run)?)
            }
        };
        let page = format!("/actions/runs/{}", link.run);
        let run = runs.iter().find(|run| run.html_url.ends_with(&page));
        Ok(run.map(|run| run.id))
    }

    /// Finds the job behind a status, which is named `WORKFLOW / JOB (EVENT)`.
    async fn failed_job(
        &self,
        check: &Check,
        link: JobLink,
        commit: &ObjectId,
    ) -> Result<Option<Job>> {
        let Some(run) = self.run_id(link, commit).await? else {
            return Ok(None);
        };
        let api = &self.common.api;
        let path = format!("/actions/runs/{run}/jobs");
        let jobs = match api.get_all_pages::<Job>(&path, Some("jobs")).await {
            // Forgejo answers with a bare list.
            Err(error) if error.is_unexpected_reply() => api.get_all_pages(&path, None).await,
            jobs => jobs,
        };
        let jobs = ignore_statuses(&[403, 404], jobs)?.into_iter().flatten();
        // The longest name is the best match, since `test` is also the start of `test (linux)`.
        Ok(jobs
            .filter(|job| job.has_failed() && check.name.contains(&format!("/ {} (", job.name)))
            .max_by_key(|job| job.name.len()))
    }
}

#[async_trait]
impl Ci for Gitea {
    async fn checks(&self, commit: &ObjectId, _: Option<&PullRequest>) -> Result<Checks> {
        let path = format!("/commits/{commit}/statuses");
        Ok(to_checks(self.common.api.get_all_pages(&path, None).await?).into())
    }

    async fn required_checks(&self, base: &Branch) -> Result<Vec<String>> {
        let branch: reply::Branch = self.common.branch(base.as_str()).await?;
        let patterns = branch.status_check_contexts.unwrap_or_default();
        Ok(match branch.enable_status_check {
            true if patterns.is_empty() => vec!["*".into()],
            true => patterns,
            false => Vec::new(),
        })
    }

    async fn log(&self, check: &Check, commit: &ObjectId) -> Result<Option<String>> {
        let Some(link) = check.job.as_deref().and_then(JobLink::parse) else {
            return Ok(None);
        };
        let path = match self.failed_job(check, link, commit).await {
            Ok(Some(job)) => format!("/actions/jobs/{}/logs", job.id),
            Err(error) if !error.is_unexpected_reply() => return Err(error),
            // The job's web page has the log too, but shows it without a session only if the
            // repository is public.
            _ if self.common.repository.private == Some(false) => {
                let site = self.api_root.trim_end_matches("/api/v1");
                format!(
                    "{site}/{}{}/logs",
                    self.common.repository.full_name,
                    link.path()
                )
            }
            _ => return Ok(None),
        };
        self.common.api.tail(&path).await
    }

    /// Gitea has this call from version 1.26.
    async fn rerun(&self, check: &Check, commit: &ObjectId) -> Result<()> {
        let link = check.job.as_deref().and_then(JobLink::parse);
        let link = link.context("it is not a job of Gitea Actions")?;
        let run = self.run_id(link, commit).await?;
        let run = run.context("the forge does not show its run to this token")?;
        let path = format!("/actions/runs/{run}/rerun-failed-jobs");
        self.common.api.send(Method::POST, &path, json!({})).await
    }

    async fn ci_access_warning(&self, _: &ObjectId) -> Result<Option<&'static str>> {
        let api = &self.common.api;
        if self.common.repository.private == Some(false) {
            return Ok(None);
        }
        match api.get::<IgnoredAny>("/actions/runs?page=1&limit=1").await {
            // A server that answers 404 has no such list for anyone.
            Ok(_) | Err(Error::Refused { status: 404, .. }) => return Ok(None),
            Err(Error::Refused { status: 403, .. }) => {}
            Err(error) => return Err(error),
        }
        let tasks = api.get::<Count>("/actions/tasks?page=1&limit=1").await;
        let uses_actions =
            ignore_statuses(&[403, 404], tasks)?.is_some_and(|tasks| tasks.total_count > 0);
        Ok(uses_actions.then_some(LOGS_ARE_HIDDEN))
    }
}

/// Returns the latest state of each check, from all the statuses that a commit has had.
fn to_checks(mut statuses: Vec<CommitStatus>) -> Vec<Check> {
    statuses.sort_by_key(|status| status.id);
    let run_of = |status: &CommitStatus| JobLink::of(status).map(|link| link.run);
    let is_pending = |status: &CommitStatus| status.state == "pending";
    let mut latest = BTreeMap::new();
    let mut repeated_runs = Vec::new();
    for status in &statuses {
        let previous = latest.insert(&status.context, status);
        let had_ended =
            previous.is_some_and(|one| !is_pending(one) && run_of(one) == run_of(status));
        if had_ended && is_pending(status) {
            repeated_runs.extend(run_of(status));
        }
    }
    let to_check = |status: &&CommitStatus| {
        let check = common::status(status);
        let Some(link) = JobLink::of(status) else {
            return check;
        };
        let is_run_going = latest
            .values()
            .any(|one| is_pending(one) && run_of(one) == Some(link.run));
        Check {
            result: match job_result(status, check.result) {
                CheckResult::Failed if is_run_going => CheckResult::FailedInRunningWorkflow,
                result => result,
            },
            job: Some(link.path()),
            rerun: (!repeated_runs.contains(&link.run)).then(|| link.run.to_string()),
            ..check
        }
    };
    latest.values().map(to_check).collect()
}

/// Actions reports a cancelled job as failed, and in older versions a skipped job as passed. Only
/// the description, whose wording differs between versions, tells them apart.
fn job_result(status: &CommitStatus, reported: CheckResult) -> CheckResult {
    let description = status
        .description
        .as_deref()
        .unwrap_or_default()
        .to_lowercase();
    let description = description.trim_start_matches("has been ");
    match reported {
        CheckResult::Failed if description.starts_with("cancel") => {
            CheckResult::Other("cancelled".into())
        }
        CheckResult::Passed if description.starts_with("skipped") => CheckResult::Skipped,
        reported => reported,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Converts statuses that are each a name, a state and a description.
    fn checks(link: &str, statuses: &[(&str, &str, &str)]) -> Vec<Check> {
        let status = |(id, (name, state, description)): (u64, &(&str, &str, &str))| CommitStatus {
            id,
            context: name.to_string(),
            state: state.to_string(),
            description: Some(description.to_string()),
            target_url: Some(link.into()),
        };
        to_checks((0..).zip(statuses).map(status).collect())
    }

    const JOB: &str = "/acme/app/actions/runs/3/jobs/0";

    #[test]
    fn only_the_description_of_an_actions_job_says_that_it_was_cancelled_or_skipped() {
        use CheckResult::{Failed, Neutral, Other, Passed, Skipped};
        for (link, state, description, expected) in [
            (
                JOB,
                "failure",
                "Has been cancelled",
                Other("cancelled".into()),
            ),
            (
                JOB,
                "failure",
                "Canceled after 3s",
                Other("cancelled".into()),
            ),
            (JOB, "failure", "Failing after 3s", Failed),
            (JOB, "success", "Has been skipped", Skipped),
            (JOB, "success", "Successful in 3s", Passed),
            (
                "https://ci.example/3",
                "failure",
                "Cancel button is broken",
                Failed,
            ),
            ("https://ci.example/3", "warning", "", Neutral),
        ] {
            assert_eq!(
                checks(link, &[("test", state, description)])[0].result,
                expected
            );
        }
    }

    #[test]
    fn a_failed_job_can_be_run_again_once_when_its_workflow_has_ended() {
        let history = [
            ("b", "pending", ""),
            ("a", "failure", ""),
            ("b", "success", ""),
            ("a", "pending", ""),
            ("a", "failure", ""),
        ];
        let after = |count: usize| checks(JOB, &history[..count]).remove(0);
        assert_eq!(after(2).result, CheckResult::FailedInRunningWorkflow);
        assert_eq!(
            (after(3).result, after(3).rerun),
            (CheckResult::Failed, Some("3".into()))
        );
        assert_eq!(
            (after(5).result, after(5).rerun),
            (CheckResult::Failed, None)
        );
    }
}
