//! Reads the pipelines, jobs and statuses of a commit from GitLab, and retries failed jobs.

use std::collections::{BTreeMap, HashSet};

use async_trait::async_trait;
use reqwest::Method;
use serde_json::json;
use zeroshot_error::{Context, ensure};
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::source::Branch;

use super::GitLab;
use crate::error::{Error, Result, none_if_absent};
use crate::replies::gitlab::{self as reply, Bridge, Job, MergeRequest, Pipeline};
use crate::{Check, CheckResult, Checks, Ci, PullRequest, commit, summary};

const MAX_PIPELINES: usize = 200;

impl GitLab {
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

    /// Lists a pipeline's jobs. With `include_retried`, their earlier attempts are listed too.
    async fn jobs(&self, pipeline: &Pipeline, include_retried: bool) -> Result<Vec<Job>> {
        let path = format!(
            "{}/pipelines/{}/jobs?include_retried={include_retried}",
            self.project_path, pipeline.id
        );
        self.api.get_all_pages(&path, None).await
    }

    async fn job_checks(&self, pipeline: &Pipeline, jobs: &[Job]) -> Result<Vec<Check>> {
        let attempts = if jobs.iter().any(|job| job.status == "failed") {
            self.jobs(pipeline, true).await?
        } else {
            Vec::new()
        };
        let to_check = |job: &Job| {
            let path = format!("{}/jobs/{}", self.project_path, job.id);
            let is_retry = attempts
                .iter()
                .any(|other| other.name == job.name && other.id < job.id);
            Check {
                job: Some(format!("{path}/trace")),
                rerun: (job.status == "failed" && !is_retry).then(|| format!("{path}/retry")),
                ..check(job)
            }
        };
        Ok(jobs.iter().map(to_check).collect())
    }

    /// Returns the child pipelines, which can fail although their parent is green. Another
    /// project's pipeline counts only through its bridge job.
    async fn children(&self, pipeline: &Pipeline) -> Result<Vec<Pipeline>> {
        let path = format!("{}/pipelines/{}/bridges", self.project_path, pipeline.id);
        let bridges: Vec<Bridge> = self.api.get_all_pages(&path, None).await?;
        Ok(bridges
            .into_iter()
            .filter(|bridge| !bridge.allow_failure)
            .filter_map(|bridge| bridge.downstream_pipeline)
            .filter(|child| child.project_id.is_none_or(|id| id == self.project.id))
            .collect())
    }

    /// Lists the statuses of one pipeline, or of all. They repeat the jobs, and add the bridge jobs
    /// and what other systems report.
    async fn statuses(&self, commit: &ObjectId, pipeline: Option<u64>) -> Result<Vec<Job>> {
        let mut path = format!("{}/repository/commits/{commit}/statuses", self.project_path);
        path.extend(pipeline.map(|id| format!("?pipeline_id={id}")));
        let mut statuses: Vec<Job> = self.api.get_all_pages(&path, None).await?;
        // An older server ignores the parameter.
        statuses.retain(|status| {
            status
                .pipeline_id
                .zip(pipeline)
                .is_none_or(|(own, id)| own == id)
        });
        Ok(statuses)
    }

    fn pipeline_check(&self, pipeline: &Pipeline) -> Check {
        let project = &self.project;
        let result = match pipeline.status.as_str() {
            "skipped" if project.allow_merge_on_skipped_pipeline == Some(true) => {
                CheckResult::Neutral
            }
            "skipped" if !self.requires_pipeline() => CheckResult::Skipped,
            status => result(status),
        };
        Check::new(
            format!("pipeline {}", pipeline.id),
            result,
            summary(&[&pipeline.web_url]),
        )
    }

    fn requires_pipeline(&self) -> bool {
        self.project.only_allow_merge_if_pipeline_succeeds == Some(true)
    }
}

#[async_trait]
impl Ci for GitLab {
    async fn checks(&self, head: &ObjectId, pull: Option<&PullRequest>) -> Result<Checks> {
        // With CI turned off, GitLab refuses to list pipelines, and perhaps statuses.
        if self.project.builds_access_level.as_deref() == Some("disabled") {
            let statuses = none_if_absent(&[403], self.statuses(head, None).await)?;
            return Ok(Vec::from_iter(statuses.iter().flatten().map(check)).into());
        }
        let mut pipelines = self.pipelines(head, pull).await?;
        let mut statuses = Vec::new();
        for pipeline in &pipelines {
            let commit = commit(Some(&pipeline.sha))?;
            statuses.extend(self.statuses(&commit, Some(pipeline.id)).await?);
        }
        let mut checks = Vec::new();
        let mut job_names = HashSet::new();
        let mut seen = 0;
        while let Some(pipeline) = pipelines.pop() {
            seen += 1;
            ensure!(
                seen <= MAX_PIPELINES,
                "the commit has over {MAX_PIPELINES} pipelines"
            );
            let jobs = self.jobs(&pipeline, false).await?;
            checks.extend(self.job_checks(&pipeline, &jobs).await?);
            checks.push(self.pipeline_check(&pipeline));
            job_names.extend(jobs.into_iter().map(|job| job.name));
            pipelines.extend(self.children(&pipeline).await?);
        }
        let others = statuses
            .iter()
            .filter(|status| !job_names.contains(&status.name));
        checks.extend(others.map(check));
        Ok(checks.into())
    }

    async fn required_checks(&self, _: &Branch) -> Result<Vec<String>> {
        Ok(Vec::from_iter(
            self.requires_pipeline().then(|| "pipeline *".into()),
        ))
    }

    async fn log(&self, check: &Check, _: &ObjectId) -> Result<Option<String>> {
        match &check.job {
            Some(trace) => self.api.tail(trace).await,
            None => Ok(None),
        }
    }

    async fn rerun(&self, check: &Check, _: &ObjectId) -> Result<()> {
        let path = check
            .rerun
            .as_ref()
            .context("it is not a job of GitLab CI")?;
        self.api.send(Method::POST, path, json!({})).await
    }

    async fn ci_access_warning(&self, _: &ObjectId) -> Result<Option<&'static str>> {
        Ok(None)
    }
}

/// Converts a job. A skipped or manual job does not block by itself. If it does block, its
/// pipeline's status says so.
fn check(job: &Job) -> Check {
    let result = match job.status.as_str() {
        "skipped" | "manual" => CheckResult::Skipped,
        "canceled" if job.allow_failure => CheckResult::Skipped,
        "failed" if job.allow_failure => CheckResult::AllowedFailure,
        status => result(status),
    };
    let summary = summary(&[
        &job.failure_reason,
        &job.description,
        &job.web_url,
        &job.target_url,
    ]);
    Check::new(&job.name, result, summary)
}

fn result(status: &str) -> CheckResult {
    match status {
        "success" => CheckResult::Passed,
        "failed" => CheckResult::Failed,
        "created"
        | "waiting_for_resource"
        | "preparing"
        | "pending"
        | "running"
        | "scheduled"
        | "waiting_for_callback"
        | "canceling" => CheckResult::Pending,
        other => CheckResult::Other(other.into()),
    }
}
