//! Decides which of a commit's check runs count, and how, given the workflow runs that they are in.

use std::collections::BTreeMap;

use crate::replies::github::{CheckRun, Progress, WorkflowRun};
use crate::{Check, CheckResult, summary};

pub fn to_checks(runs: &[CheckRun], workflows: &[WorkflowRun]) -> Vec<Check> {
    let current = runs.iter().filter(|run| {
        !workflow_of(run, workflows).is_some_and(|workflow| is_superseded(workflow, workflows))
    });
    let jobs = latest(current.collect(), workflows).into_iter();
    jobs.map(|run| to_check(run, workflow_of(run, workflows)))
        .chain(workflows.iter().filter_map(unfinished))
        .collect()
}

/// Returns true if a check run has failed that is in none of the workflow runs.
pub fn has_failure_outside(runs: &[CheckRun], workflows: &[WorkflowRun]) -> bool {
    runs.iter().any(|run| {
        result(&run.progress) == CheckResult::Failed && workflow_of(run, workflows).is_none()
    })
}

fn to_check(run: &CheckRun, workflow: Option<&WorkflowRun>) -> Check {
    let workflow_result = workflow.map(|workflow| result(&workflow.progress));
    // A workflow that is `waiting` needs a person's approval, and may never finish.
    let will_finish = workflow.is_some_and(|workflow| workflow.progress.status != "waiting");
    let result = match (result(&run.progress), &workflow_result) {
        // The job has `continue-on-error`.
        (CheckResult::Failed, Some(CheckResult::Passed)) => CheckResult::AllowedFailure,
        // Only the workflow's end shows whether the job may fail, and lets it run again.
        (CheckResult::Failed, Some(CheckResult::Pending)) if will_finish => CheckResult::Pending,
        (result, _) => result,
    };
    let has_verdict = matches!(
        workflow_result,
        Some(CheckResult::Passed | CheckResult::Failed)
    );
    let first_attempt = workflow.filter(|workflow| has_verdict && workflow.run_attempt == Some(1));
    Check {
        name: run.name.clone(),
        result,
        summary: summary(&[&run.output.title, &run.output.summary, &run.html_url]),
        job: Some(run.id.to_string()),
        rerun: first_attempt.map(|workflow| workflow.id.to_string()),
    }
}

fn suite_of(run: &CheckRun) -> Option<u64> {
    run.check_suite.as_ref().map(|suite| suite.id)
}

fn workflow_of<'a>(run: &CheckRun, workflows: &'a [WorkflowRun]) -> Option<&'a WorkflowRun> {
    let suite = suite_of(run)?;
    workflows
        .iter()
        .find(|workflow| workflow.check_suite_id == Some(suite))
}

/// Returns true for a cancelled run of a workflow that has run again since, for any event.
fn is_superseded(run: &WorkflowRun, workflows: &[WorkflowRun]) -> bool {
    let replaces_it = |other: &WorkflowRun| {
        other.workflow_id == run.workflow_id
            && other.id > run.id
            && result(&other.progress) != CheckResult::Skipped
    };
    run.progress.conclusion.as_deref() == Some("cancelled") && workflows.iter().any(replaces_it)
}

/// Keeps the latest run of each job, since a workflow that runs again leaves its earlier jobs
/// listed. A skipped job does not replace one that ran.
fn latest<'a>(mut runs: Vec<&'a CheckRun>, workflows: &[WorkflowRun]) -> Vec<&'a CheckRun> {
    runs.sort_by_key(|run| (result(&run.progress) != CheckResult::Skipped, run.id));
    // A job is known by its name and its workflow, or outside Actions by its name and its suite.
    let job_of = |run: &'a CheckRun| {
        let workflow = workflow_of(run, workflows).map(|one| (one.workflow_id, &one.event));
        (&run.name, workflow.ok_or(suite_of(run)))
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
        rerun: None,
    })
}

pub fn result(Progress { status, conclusion }: &Progress) -> CheckResult {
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
    use serde_json::{Value, json};

    use super::*;
    use crate::api::decode;

    /// Each run of one workflow is its event, its state, and the states of its jobs, which are all
    /// named `test`. Returns the results of the jobs that count, by their position.
    fn results(runs: &[(&str, &str, &[&str])]) -> Vec<(usize, CheckResult)> {
        let with_state = |mut item: Value, state: &str| {
            let is_done = !["in_progress", "waiting"].contains(&state);
            item["status"] = json!(if is_done { "completed" } else { state });
            item["conclusion"] = json!(is_done.then_some(state));
            item
        };
        let mut workflows = Vec::new();
        let mut jobs = Vec::new();
        for (id, (event, state, job_states)) in runs.iter().enumerate() {
            let run = json!({"id": id, "check_suite_id": id, "workflow_id": 7, "event": event});
            workflows.push(with_state(run, state));
            for state in *job_states {
                let job = json!({"id": jobs.len(), "name": "test", "check_suite": {"id": id}});
                jobs.push(with_state(job, state));
            }
        }
        let jobs: Vec<CheckRun> = decode("test", &json!(jobs)).unwrap();
        let workflows: Vec<WorkflowRun> = decode("test", &json!(workflows)).unwrap();
        let checks = to_checks(&jobs, &workflows).into_iter();
        checks
            .filter_map(|check| Some((check.job?.parse().unwrap(), check.result)))
            .collect()
    }

    #[test]
    fn a_job_is_replaced_only_by_itself_in_a_later_run_that_was_not_skipped() {
        use CheckResult::{Failed, Passed};
        let found = results(&[
            ("push", "failure", &["failure"]),
            ("pull_request", "failure", &["failure"]),
            ("pull_request", "failure", &["failure", "success"]),
            ("pull_request", "skipped", &["skipped"]),
        ]);
        assert_eq!(found, [(0, Failed), (2, Failed), (3, Passed)]);
    }

    #[test]
    fn no_job_of_a_cancelled_run_counts_once_a_later_run_exists() {
        use CheckResult::{Other, Passed, Skipped};
        let cancelled = ("push", "cancelled", &["cancelled", "failure"][..]);
        assert_eq!(results(&[cancelled, ("push", "in_progress", &[])]), []);
        assert_eq!(
            results(&[cancelled, ("pull_request", "success", &["success"])]),
            [(2, Passed)]
        );
        assert_eq!(
            results(&[
                ("push", "cancelled", &["cancelled"]),
                ("issues", "skipped", &["skipped"])
            ]),
            [(1, Skipped), (0, Other("cancelled".into()))]
        );
    }

    #[test]
    fn a_failed_job_is_judged_when_its_workflow_ends() {
        for (workflow, expected) in [
            ("success", CheckResult::AllowedFailure),
            ("in_progress", CheckResult::Pending),
            ("waiting", CheckResult::Failed),
            ("failure", CheckResult::Failed),
        ] {
            assert_eq!(
                results(&[("push", workflow, &["failure"])]),
                [(0, expected)]
            );
        }
    }
}
