//! Decides which of a commit's check runs count, and how, given the workflow runs that they are in.

use std::collections::{BTreeMap, BTreeSet};

use crate::replies::github::{CheckRun, Job, Progress, WorkflowRun};
use crate::{Check, CheckResult, summary};

/// The ids of the check runs that are known to be jobs of their workflows.
///
/// An action may create a check run of its own, such as a test report, which GitHub files under an
/// arbitrary workflow run. How that run ends says nothing about such a check.
pub type JobIds = BTreeSet<u64>;

pub fn to_checks(runs: &[CheckRun], workflows: &[WorkflowRun], job_ids: &JobIds) -> Vec<Check> {
    let is_superseded_job = |run: &CheckRun| {
        job_ids.contains(&run.id)
            && workflow_of(run, workflows).is_some_and(|own| is_superseded(own, workflows))
    };
    let current = runs.iter().filter(|run| !is_superseded_job(run));
    let current = latest(current.collect(), workflows);
    let unexplained = workflows
        .iter()
        .filter(|workflow| needs_own_check(workflow, workflows, &current));
    current
        .iter()
        .map(|run| to_check(run, workflow_of(run, workflows), job_ids))
        .chain(unexplained.map(workflow_check))
        .collect()
}

/// Returns true if the workflow's outcome would excuse one of its check runs. `to_checks` then
/// needs to know which of them are jobs.
pub fn needs_job_ids(workflow: &WorkflowRun, workflows: &[WorkflowRun], runs: &[CheckRun]) -> bool {
    let has_passed = result(&workflow.progress) == CheckResult::Passed;
    runs.iter().filter(|run| is_in(run, workflow)).any(|run| {
        is_superseded(workflow, workflows)
            || (has_passed && result(&run.progress) == CheckResult::Failed)
    })
}

/// Picks the real jobs from a workflow's list. GitHub may list an action's own check run there too,
/// but without steps. A real job lacks steps only if it never started.
pub fn job_ids(listed: &[Job]) -> impl Iterator<Item = u64> {
    let is_real = |job: &&Job| {
        let conclusion = job.progress.conclusion.as_deref();
        job.steps.as_ref().is_some_and(|steps| !steps.is_empty())
            || matches!(conclusion, Some("cancelled" | "skipped"))
    };
    listed.iter().filter(is_real).map(|job| job.id)
}

/// Returns true if a check run has failed that is in none of the workflow runs.
pub fn has_failure_outside(runs: &[CheckRun], workflows: &[WorkflowRun]) -> bool {
    runs.iter().any(|run| {
        result(&run.progress) == CheckResult::Failed && workflow_of(run, workflows).is_none()
    })
}

fn to_check(run: &CheckRun, workflow: Option<&WorkflowRun>, job_ids: &JobIds) -> Check {
    let workflow_result = workflow.map(|workflow| result(&workflow.progress));
    // A workflow that is `waiting` needs a person's approval, and may never finish.
    let will_finish = workflow.is_some_and(|workflow| workflow.progress.status != "waiting");
    let result = match (result(&run.progress), &workflow_result) {
        // The job has `continue-on-error`.
        (CheckResult::Failed, Some(CheckResult::Passed)) if job_ids.contains(&run.id) => {
            CheckResult::AllowedFailure
        }
        (CheckResult::Failed, Some(CheckResult::Pending)) if will_finish => {
            CheckResult::FailedInRunningWorkflow
        }
        (result, _) => result,
    };
    let has_failed_jobs =
        workflow_result == Some(CheckResult::Failed) || result == CheckResult::AllowedFailure;
    Check {
        name: run.name.clone(),
        result,
        summary: summary(&[&run.output.title, &run.output.summary, &run.html_url]),
        job: Some(run.id.to_string()),
        rerun: workflow.filter(|_| has_failed_jobs).and_then(rerun_id),
    }
}

fn rerun_id(workflow: &WorkflowRun) -> Option<String> {
    (workflow.run_attempt == Some(1)).then(|| workflow.id.to_string())
}

fn suite_of(run: &CheckRun) -> Option<u64> {
    run.check_suite.as_ref().map(|suite| suite.id)
}

fn is_in(run: &CheckRun, workflow: &WorkflowRun) -> bool {
    suite_of(run).is_some_and(|suite| workflow.check_suite_id == Some(suite))
}

fn workflow_of<'a>(run: &CheckRun, workflows: &'a [WorkflowRun]) -> Option<&'a WorkflowRun> {
    workflows.iter().find(|workflow| is_in(run, workflow))
}

/// Returns the later runs of the same workflow, apart from those that were skipped.
fn later_runs<'a>(
    run: &WorkflowRun,
    workflows: &'a [WorkflowRun],
) -> impl Iterator<Item = &'a WorkflowRun> {
    workflows.iter().filter(|other| {
        other.workflow_id == run.workflow_id
            && other.id > run.id
            && result(&other.progress) != CheckResult::Skipped
    })
}

/// Returns true for a cancelled run of a workflow that has run again since, for any event.
fn is_superseded(run: &WorkflowRun, workflows: &[WorkflowRun]) -> bool {
    run.progress.conclusion.as_deref() == Some("cancelled")
        && later_runs(run, workflows).next().is_some()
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

/// Returns true if a workflow holds CI back, and its check runs may not show that. It may be
/// between two jobs, have a broken file, or have been cancelled before its first job.
fn needs_own_check(workflow: &WorkflowRun, workflows: &[WorkflowRun], runs: &[&CheckRun]) -> bool {
    if workflow.progress.status != "completed" {
        return true;
    }
    let is_replaced = is_superseded(workflow, workflows)
        || later_runs(workflow, workflows).any(|later| later.event == workflow.event);
    let is_shown_by_a_job = runs
        .iter()
        .any(|run| is_in(run, workflow) && is_obstacle(&run.progress));
    is_obstacle(&workflow.progress) && !is_replaced && !is_shown_by_a_job
}

fn is_obstacle(progress: &Progress) -> bool {
    use CheckResult::{Neutral, Passed, Skipped};
    !matches!(result(progress), Passed | Skipped | Neutral)
}

fn workflow_check(workflow: &WorkflowRun) -> Check {
    let name = workflow.name.as_deref().unwrap_or_default();
    let result = result(&workflow.progress);
    Check {
        name: format!("the workflow {name}"),
        rerun: rerun_id(workflow).filter(|_| result == CheckResult::Failed),
        result,
        summary: summary(&[&workflow.html_url]),
        job: None,
    }
}

fn result(Progress { status, conclusion }: &Progress) -> CheckResult {
    match (
        status.as_str(),
        conclusion.as_deref().unwrap_or("no conclusion"),
    ) {
        ("completed", "success") => CheckResult::Passed,
        ("completed", "skipped") => CheckResult::Skipped,
        ("completed", "neutral") => CheckResult::Neutral,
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

    /// One run of a workflow: its event, its state, and the states of its check runs. Those are
    /// jobs named `test`, apart from the state `report`, which is a failed test report.
    type Run<'a> = (&'a str, &'a str, &'a [&'a str]);

    fn checks(runs: &[Run]) -> Vec<Check> {
        let with_state = |mut item: Value, state: &str| {
            let is_done = !["in_progress", "waiting"].contains(&state);
            item["status"] = json!(if is_done { "completed" } else { state });
            item["conclusion"] = json!(is_done.then_some(state));
            item
        };
        let mut workflows = Vec::new();
        let mut jobs = Vec::new();
        let mut job_ids = JobIds::new();
        for (id, (event, state, job_states)) in runs.iter().enumerate() {
            let run = json!({"id": id, "check_suite_id": id, "workflow_id": 7, "event": event});
            workflows.push(with_state(run, state));
            for state in *job_states {
                let job = json!({"id": jobs.len(), "name": "test", "check_suite": {"id": id}});
                if *state == "report" {
                    jobs.push(with_state(job, "failure"));
                } else {
                    job_ids.insert(jobs.len() as u64);
                    jobs.push(with_state(job, state));
                }
            }
        }
        let jobs: Vec<CheckRun> = decode("test", &json!(jobs)).unwrap();
        let workflows: Vec<WorkflowRun> = decode("test", &json!(workflows)).unwrap();
        to_checks(&jobs, &workflows, &job_ids)
    }

    /// Returns the results of the check runs that count, by their position.
    fn results(runs: &[Run]) -> Vec<(usize, CheckResult)> {
        checks(runs)
            .into_iter()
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
    fn a_report_is_not_excused_by_the_workflow_that_it_is_filed_under() {
        use CheckResult::{Failed, Neutral};
        let report = checks(&[("push", "success", &["report"])]).remove(0);
        assert_eq!((report.result, report.rerun), (Failed, None));
        assert_eq!(
            results(&[
                ("push", "cancelled", &["cancelled", "report"]),
                ("pull_request", "success", &["neutral"])
            ]),
            [(1, Failed), (2, Neutral)]
        );
    }

    #[test]
    fn a_listed_check_run_that_failed_without_steps_is_not_a_job() {
        let job = |id: u64, conclusion: &str, steps: Value| {
            json!({
                "id": id,
                "name": "test",
                "status": "completed",
                "conclusion": conclusion,
                "steps": steps,
            })
        };
        let listed = json!([
            job(1, "failure", json!([{}])),
            job(2, "failure", json!([])),
            job(3, "cancelled", json!([])),
        ]);
        let listed: Vec<Job> = decode("test", &listed).unwrap();
        assert_eq!(Vec::from_iter(job_ids(&listed)), [1, 3]);
    }

    #[test]
    fn a_current_workflow_that_did_not_pass_counts_even_if_no_job_shows_that() {
        use CheckResult::{Failed, Other};
        let broken: Run = ("push", "failure", &[]);
        let cancelled: Run = ("push", "cancelled", &[]);
        let other_event: Run = ("pull_request", "success", &["success"]);
        let cases: [(&[Run], _); _] = [
            (&[broken, other_event], Some(Failed)),
            (&[("push", "failure", &["success"])], Some(Failed)),
            (&[cancelled], Some(Other("cancelled".into()))),
            (&[cancelled, other_event], None),
            (&[broken, ("push", "success", &["success"])], None),
            (&[("push", "failure", &["failure"])], None),
            (&[("push", "skipped", &[])], None),
        ];
        for (runs, expected) in cases {
            let own = checks(runs).into_iter().find(|check| check.job.is_none());
            assert_eq!(own.map(|check| check.result), expected, "{runs:?}");
        }
    }

    #[test]
    fn a_failed_job_is_judged_when_its_workflow_ends() {
        for (workflow, expected) in [
            ("success", CheckResult::AllowedFailure),
            ("in_progress", CheckResult::FailedInRunningWorkflow),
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
