//! How a delivery reads each forge's CI, and what it does about a failed job.

use std::fs;

use crate::support::forge::{Forge, repair_loop};
use crate::support::gitea::Runner;
use crate::support::socket::Socket;
use crate::support::*;

crate::on_forges!([github, gitlab]:
    a_failed_job_is_run_again_once_before_a_repair,
    a_job_that_may_fail_or_was_replaced_does_not_count,
);

const WORK: &str = "echo more >> greet.sh";
const RERUN: &str = "Asking the forge to run tests once more";

fn delivering(forge: &Forge, mode: &str, checks: &[&str]) -> Run {
    forge.with_repository(repair_loop(
        WORK,
        json!({"deliver": mode, "checks": checks}),
    ))
}

/// Reads the log until the delivery waits for a named check, and returns the pushed commit.
fn next_waiting_head(log: &mut Socket) -> String {
    let head = log.next_push();
    log.until_prefix("deliver waits: the required check");
    head
}

fn a_failed_job_is_run_again_once_before_a_repair(forge: Forge) {
    let base = forge.tip("main");
    forge.report_ci(&base, "tests", "failure", "");
    let mut target = forge.target(&[]);
    let run = target.submit(&delivering(&forge, "pull_request", &["tests"]));

    // The server dies before it hears the forge's reply, and the run is then stopped and resumed.
    let head = next_waiting_head(&mut target.logs(&run));
    forge.inject_fault("POST", "/(rerun-failed-jobs|retry)$", json!("hang"));
    forge.report_job(&head, "tests", "failure", json!({"on_rerun": "pending"}));
    eventually("the rerun has begun", || forge.state("faultsLeft") == 0);
    target.kill();
    target.start();
    let mut log = target.logs(&run);
    log.until_prefix(RERUN);
    log.until_prefix("deliver waits: CI is running");
    target.socket().call("run/force", &run);
    forge.report_ci(&head, "tests", "failure", "the-second-log");
    let run = target.client(&["resume", id(&run)]).json_run_id();
    let mut log = target.logs(&run);
    assert_eq!(
        log.until_prefix("These checks also fail"),
        format!(
            "These checks also fail on the base (main at {base}), so the change may not be the \
             cause: tests."
        )
    );
    log.until_prefix("the-second-log");
    assert_eq!(forge.state("reruns"), json!(["tests"]));

    forge.configure(json!({"mayRerun": false}));
    let head = next_waiting_head(&mut log);
    forge.report_job(&head, "tests", "failure", json!({"on_rerun": "success"}));
    assert_contains(
        log.until_prefix("The forge does not run tests again"),
        "403",
    );

    let head = next_waiting_head(&mut log);
    forge.configure(json!({"mayRerun": true}));
    forge.report_job(&head, "tests", "failure", json!({"on_rerun": "success"}));
    target.log_of_success(&run);
    assert_eq!(target.result(&run)["output"]["headRevision"], head);
    assert_eq!(forge.state("reruns"), json!(["tests", "tests"]));

    // With no loop to repair it, the failure is the run's result.
    let steps = json!([{"step": "worker", "run": "touch other"}, {"deliver": "pull_request"}]);
    let run = target.submit(&forge.with_repository(Run::short(json!({"steps": steps}), json!({}))));
    let mut log = target.logs(&run);
    let head = log.next_push();
    log.until_prefix("deliver waits");
    forge.report_ci(&head, "tests", "failure", &"a long log\n".repeat(200));
    assert_contains(&target.result(&run)["context"], "also fail on the base");
    forge.assert_no_violations(&[]);
}

fn a_job_that_may_fail_or_was_replaced_does_not_count(forge: Forge) {
    let target = forge.target(&[]);
    let run = target.submit(&delivering(&forge, "merge", &["tests"]));
    let mut log = target.logs(&run);
    let head = next_waiting_head(&mut log);
    forge.report_job(&head, "tests", "failure", json!({"may_fail": true}));
    log.until_prefix("CI failed on");

    let head = next_waiting_head(&mut log);
    let report = |name, state, run: u8, may_fail: bool| {
        let options = json!({"workflow": "ci", "run": run, "may_fail": may_fail});
        forge.report_job(&head, name, state, options);
    };
    report("build", "cancelled", 0, false);
    log.until_prefix("deliver waits: the check `");
    assert_eq!(
        target.client(&["status", id(&run)]).json()["parked"][0]["needsPerson"],
        true
    );
    report("tests", "pending", 1, false);
    log.until_prefix("deliver waits: CI is running");
    report("summary", "failure", 0, false);
    report("nightly", "failure", 1, true);
    report("tests", "success", 1, false);
    target.log_of_success(&run);
    assert_eq!(target.result(&run)["output"]["headRevision"], head);
    forge.assert_no_violations(&[]);
}

#[test]
fn on_gitlab_a_skipped_pipeline_counts_as_the_project_says() {
    let forge = Forge::start("gitlab");
    forge.require_check("any");
    let target = forge.target(&[]);
    let run = target.submit(&forge.with_repository(repair_loop(WORK, json!({"deliver": "merge"}))));
    let mut log = target.logs(&run);
    forge.report_ci(&next_waiting_head(&mut log), "tests", "skipped", "");
    assert_contains(
        log.until_prefix("deliver waits: the check `"),
        "is `skipped`",
    );
    target.socket().call("run/force", &run);
    forge.configure(json!({"allowSkipped": true}));
    target.log_of_success(&target.client(&["resume", id(&run)]).json_run_id());
}

#[test]
fn on_github_a_failure_that_is_in_no_job_is_repaired_even_if_optional_calls_keep_failing() {
    let forge = Forge::start("github");
    let base = forge.tip("main");
    let target = forge.target(&[]);
    let run = target.submit(&delivering(&forge, "merge", &["tests"]));
    let mut log = target.logs(&run);
    let head = next_waiting_head(&mut log);
    forge.report_ci(&head, "lint", "success", "");
    let options = json!({"workflow": "lint", "report": true});
    forge.report_job(&head, "results", "failure", options);
    log.until(&format!("CI failed on {head}: results."));

    let head = next_waiting_head(&mut log);
    forge.report_job(&head, "broken", "failure", json!({"jobless": true}));
    log.until(&format!("CI failed on {head}: the workflow broken."));

    let head = next_waiting_head(&mut log);
    for (method, path, status) in [
        ("POST", "/rerun-failed-jobs$", 502),
        ("GET", "/logs$", 502),
        ("GET", &format!("/commits/{base}/status$"), 403),
    ] {
        forge.control(
            json!({"do": "fault", "method": method, "path": path, "effect": status, "times": 1000}),
        );
    }
    forge.report_ci(&head, "build", "pending", "");
    forge.report_job(&head, "tests", "failure", json!({"workflow": "build"}));
    log.until("deliver waits: tests failed, and its workflow has not ended.");
    forge.report_ci(&head, "build", "success", "");
    log.until_prefix("The forge does not run tests again");
    log.until_prefix("The report of the failure goes without the base's checks");
    log.until_prefix("The report of the failure goes without a job's log");
    log.until(&format!("CI failed on {head}: tests."));
    forge.assert_no_violations(&[]);
}

#[test]
fn on_github_a_fine_grained_token_reads_ci_from_actions() {
    let forge = Forge::start("github");
    forge.configure(json!({"fineGrained": true, "required": ["scanner"]}));
    let target = forge.target(&[]);
    let run = target.submit(&delivering(&forge, "merge", &["tests"]));
    let mut log = target.logs(&run);
    log.until_prefix("The token may not read check runs");
    forge.report_ci(&next_waiting_head(&mut log), "tests", "failure", "the-log");
    log.until_prefix("the-log");

    // The checks of other Apps show only in the pull request's merge state.
    let head = next_waiting_head(&mut log);
    forge.report_job(&head, "preview", "failure", json!({"app": true}));
    forge.report_job(&head, "scanner", "success", json!({"app": true}));
    forge.report_job(&head, "nightly", "failure", json!({"may_fail": true}));
    forge.report_ci(&head, "tests", "success", "");
    log.until_prefix("deliver waits: the forge says that a check has failed or is running");

    // In this state a merge queue would accept the pull request.
    forge.configure(json!({"queue": true, "mergeStatus": "blocked"}));
    log.until_prefix("deliver waits: the checks of other Apps are unverified");
    forge.configure(json!({"queue": false, "mergeStatus": null}));
    forge.report_job(&head, "nightly", "success", json!({}));
    forge.report_job(&head, "preview", "success", json!({"app": true}));
    target.log_of_success(&run);

    let deliver = json!({"deliver": "pull_request"});
    let log = target.succeeds(&forge.with_repository(repair_loop(WORK, deliver)));
    assert_contains(&log, "unverified, and so is the required `scanner`");
    assert!(!log.contains("CI is green"), "{log}");

    let refusal = json!({"status": 403, "body": {"message": "Resource not accessible"}});
    forge.inject_fault("GET", "/actions/runs$", refusal);
    assert_contains(
        target.fails(&delivering(&forge, "merge", &[]), "delivery_unavailable"),
        "use a classic token or a GitHub App",
    );
    forge.assert_no_violations(&[]);
}

#[test]
fn on_gitea_the_jobs_of_actions_are_told_apart_and_their_logs_are_found() {
    let forge = Forge::start("gitea");
    let gitea = forge.gitea().unwrap();
    let runner = Runner::register(gitea);
    // The run's id then differs from its number, as on any server with several repositories.
    gitea.call_as("acme", "POST", "/user/repos", json!({"name": "other"}));
    forge.shell(
        "mkdir -p .gitea/workflows
         echo '{name: ci, on: [push], jobs: {tests: {runs-on: test, steps: [{run: x}]}}}' \
             > .gitea/workflows/ci.yml
         git add -A; git -c user.name=a -c user.email=a@example.com commit -qm workflow
         git -c http.extraHeader=\"Authorization: token $OWNER\" \
             push -q ${URL%app.git}other.git main"
            .replace("$OWNER", &gitea.token("acme", &["write:repository"]))
            .as_str(),
    );
    eventually("the other repository has a run", || {
        gitea.call_as("acme", "GET", "/repos/acme/other/actions/runs", json!({}))["total_count"]
            == 1
    });
    forge.shell("git push -q $URL main");
    eventually("the job has its first status", || {
        gitea.call("GET", "/commits/main/status", json!({}))["total_count"] == 1
    });
    runner.finish_next_job("SUCCESS", "");
    let finish_job = |log: &mut Socket, result: &str| {
        let head = log.next_push();
        log.until_prefix("deliver waits: CI is running");
        if result == "SUCCESS" {
            forge.report_ci(&head, "audit", "warning", "");
        }
        runner.finish_next_job(result, "the-log");
        head
    };

    let target = forge.target(&[]);
    let run = target.submit(&delivering(&forge, "merge", &["ci / tests *"]));
    let mut log = target.logs(&run);
    log.until_prefix("This Gitea lists the runs of Actions only for the repository's owner");
    let head = finish_job(&mut log, "CANCELLED");
    log.until("deliver waits: the check `ci / tests (push)` is `cancelled`, which is no success.");
    target.socket().call("run/force", &run);
    assert_eq!(forge.tip(&format!("zeroshot/{}", id(&run))), head);

    let steps = json!([{"step": "worker", "run": WORK}, {"deliver": "pull_request"}]);
    let token = gitea.token("acme", &["write:repository", "write:issue"]);
    let as_owner = forge
        .with_repository(Run::short(json!({"steps": steps}), json!({})))
        .with_param(
            "gitCredentials",
            json!({"kind": "https", "username": "acme", "password": token}),
        );
    let run = target.submit(&as_owner);
    finish_job(&mut target.logs(&run), "FAILURE");
    assert_contains(&target.result(&run)["context"], "the-log");

    gitea.call("PATCH", "", json!({"private": false}));
    let run = target.submit(&delivering(&forge, "pull_request", &["ci / tests *"]));
    let mut log = target.logs(&run);
    finish_job(&mut log, "FAILURE");
    log.until_prefix("The forge does not run ci / tests (push) again");
    log.until_prefix("the-log");
    finish_job(&mut log, "SUCCESS");
    target.log_of_success(&run);
}

#[test]
fn on_gitea_with_the_api_of_other_versions_a_job_is_run_again_and_its_log_is_found() {
    let mut forge = Forge::start("gitea");
    let origin = forge.gitea().unwrap().base.replace("/tea", "");
    let (_proxy, proxy_origin) = Daemon::start(
        python()
            .arg(project_root().join("tests/servers/actions_proxy.py"))
            .args([&forge.remote.path(""), &origin]),
    );
    forge.url = forge.url.replace(&origin, &proxy_origin);
    let report = |commit: &str, event: &str, state: &str| {
        let status = json!({
            "context": format!("ci / test ({event})"),
            "state": state,
            "target_url": "/tea/acme/app/actions/runs/3/jobs/0",
        });
        forge
            .gitea()
            .unwrap()
            .call("POST", &format!("/statuses/{commit}"), status);
    };
    report(&forge.tip("main"), "push", "failure");
    let target = forge.target(&[]);
    let run = target.submit(&delivering(&forge, "pull_request", &["ci / *"]));
    let mut log = target.logs(&run);
    let head = next_waiting_head(&mut log);
    report(&head, "pull_request", "failure");
    log.until_prefix("deliver waits: ci / test (pull_request) failed, and may be run again");
    report(&head, "pull_request", "pending");
    report(&head, "pull_request", "failure");
    log.until_prefix("These checks also fail on the base");
    log.until_prefix("the-log-of-test");
    let reruns = fs::read_to_string(forge.remote.path("reruns")).unwrap();
    assert_eq!(reruns, "runs/70/rerun-failed-jobs\n");
}
