//! The scripts of the CI examples in `deploy/ci`, run in checkouts and environments like those of
//! the real CI systems.

use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};

use crate::support::git::{self, Remote};
use crate::support::graph::string_record;
use crate::support::issuer::Issuer;
use crate::support::*;

const TASK: &str = "Say \"hi\" to $USER's `team`\nand more";

#[test]
fn github_actions() {
    let variables = [
        ("GITHUB_REPOSITORY", "acme/app"),
        ("GITHUB_REF_NAME", "main"),
        ("GITHUB_JOB", "change"),
    ];
    run_example_job(
        include_str!("../../deploy/ci/github-actions.yml"),
        "GITHUB_RUN_ID",
        &variables,
    );
}

#[test]
fn gitlab_ci() {
    let variables = [
        ("CI_PROJECT_PATH", "acme/app"),
        ("CI_COMMIT_REF_NAME", "main"),
        ("CI_JOB_NAME_SLUG", "zeroshot"),
    ];
    run_example_job(
        include_str!("../../deploy/ci/gitlab-ci.yml"),
        "CI_PIPELINE_ID",
        &variables,
    );
}

#[test]
fn an_interrupted_job_does_not_pass() {
    let target = Target::process(&[]);
    let mut run = target.cli(&["--text"]);
    run.args(Run::of([Node::idle("work")]).arguments(target.home()))
        .args(["--no-source", "--target", "local"]);
    let (mut job, _) = Daemon::start(&mut run);
    eventually("the run is there", || {
        target.socket().call("run/list", &json!({}))["runs"] != json!([])
    });
    kill_process(Pid::from_child(&job.0), Signal::INT).unwrap();
    assert_eq!(job.0.wait().unwrap().code(), Some(1));
}

/// Runs the script of a CI example. `pipeline` names the variable that holds the pipeline's id.
fn run_example_job(example: &str, pipeline: &str, variables: &[(&str, &str)]) {
    let remote = Remote::new();
    let (_server, url) = remote.over_https();
    let authority = remote.path("ca.pem");
    let certificate = remote.path("server.pem");
    let key = remote.path("server.key");
    let target = Target::process(&[
        "--git-ca",
        &authority,
        "--tls-cert",
        &certificate,
        "--tls-key",
        &key,
    ]);
    target.set_connection("git", git::stored_login(&url));
    let work = Node::step("work", "cat greet.sh - | tee /dev/stderr | grep -q hi")
        .with("input", string_record("task"))
        .with(
            "inputBindings",
            json!([{"target": ["task"], "value": {"source": "state", "path": ["task"]}}]),
        );
    let mut run = Run::of([work]);
    let graph = &mut run.0["submission"]["graph"];
    graph["initialInput"] = string_record("task");
    graph["root"]["state"] = string_record("task");
    target.set_profile("review", &run);
    let issuer = Issuer::start();
    let rule = format!(
        "trust set ci --issuer {} --claim project_id=42 --scope runs:submit,runs:read \
         --profile review --connection git --repository {url}",
        issuer.url
    );
    target.client(&Vec::from_iter(rule.split(' '))).text();

    // The checkout is detached and shallow, and its remote's URL holds an expired job token.
    let with_token = url.replace("://", "://job:expired-token@");
    remote.shell(&format!(
        "git init -q checkout; cd checkout; git remote add origin {with_token}
         git fetch -q --depth 1 file://{} main; git checkout -q FETCH_HEAD",
        remote.path("app.git")
    ));
    if pipeline == "GITHUB_RUN_ID" {
        // GitHub checks out a branch for a push or a dispatch.
        remote.shell("cd checkout; git checkout -q -b main");
    }
    let script: Vec<_> = example
        .rsplit_once(" |\n")
        .unwrap()
        .1
        .lines()
        .map(str::trim_start)
        .collect();
    let job = |number: &str, task: &str| -> Command {
        let mut job = command("bash");
        job.args(["-e", "-c", &script.join("\n")])
            .current_dir(remote.path("checkout"))
            .envs(variables.to_vec());
        job.envs([
            (pipeline, number),
            ("TASK", task),
            ("GITHUB_SHA", &remote.base),
            ("TMPDIR", &remote.path("")),
        ]);
        job.env(
            "PATH",
            format!(
                "{}:{}",
                tool_path("ZEROSHOT_TEST_PYTHON")
                    .parent()
                    .unwrap()
                    .display(),
                std::env::var("PATH").unwrap()
            ),
        );
        job.env("ZEROSHOT_TARGET", &target.origin)
            .env("HOME", remote.path("home"));
        let claims = json!({"project_id": "42"});
        if pipeline == "GITHUB_RUN_ID" {
            job.envs(issuer.github_variables(claims));
        } else {
            job.env("ZEROSHOT_ID_TOKEN", issuer.token_for(&target, claims));
        }
        job.env(
            "ZEROSHOT_CERTIFICATE",
            std::fs::read_to_string(&authority).unwrap(),
        );
        job.env(
            "ZEROSHOT_DOWNLOAD",
            concat!("file://", env!("CARGO_BIN_EXE_zeroshot")),
        );
        job
    };
    let printed = job("1", TASK).text();
    for part in [
        &format!("{url}@main#{}", remote.base),
        "echo hello",
        &json!({"task": TASK}).to_string(),
    ] {
        assert_contains(&printed, part);
    }

    // The branch moves on, and the job is retried.
    remote.shell(
        "cd work; git -c user.name=t -c user.email=t@example.invalid commit -q --allow-empty -m \
         later; git push -q ../app.git main",
    );
    assert_contains(job("1", TASK).text(), "The run succeeded.");
    assert_eq!(
        target.client(&["list"]).json()["runs"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
    if pipeline == "GITHUB_RUN_ID" {
        // The authorities that the job already trusts are kept, because GitHub's is among them.
        let unrelated = Remote::new();
        let _server = unrelated.over_https();
        let certificate = std::fs::read_to_string(unrelated.path("ca.pem")).unwrap();
        let variables = [
            ("SSL_CERT_FILE", &authority),
            ("ZEROSHOT_CERTIFICATE", &certificate),
        ];
        assert_contains(job("1", TASK).envs(variables).text(), "The run succeeded.");
    }
    assert_contains(job("2", "Fail.").refusal(), "work_failed");
    target.assert_not_stored("expired-token");
}

#[test]
fn a_job_with_a_key_and_no_target_starts_nothing_on_its_own_machine() {
    let machine = Target::unstarted(&[], &[]);
    let run = || {
        let mut run = machine.cli(&[]);
        run.args(Run::script("false").arguments(machine.home()))
            .arg("--no-source");
        run
    };
    let failed = run()
        .env("ZEROSHOT_API_KEY", "")
        .arg("--detach")
        .json_run_id();
    machine.cli(&["watch", id(&failed)]).output().unwrap();

    let of_profile = machine.cli(&["run", "--profile", "org:review", "Work."]);
    let commands = [
        run(),
        of_profile,
        machine.cli(&["resume", id(&failed)]),
        machine.cli(&["connection", "set", "db", "--json-stdin"]),
        machine.cli(&["profile", "set", "review", "--template", "single-worker"]),
    ];
    for mut start in commands {
        start.env("ZEROSHOT_API_KEY", "a-key");
        assert_contains(start.refusal(), "no target is named");
        assert_contains(
            start.env("ZEROSHOT_TARGET", " ").refusal(),
            "set ZEROSHOT_TARGET",
        );
    }
    run()
        .env("ZEROSHOT_API_KEY", "a-key")
        .arg("--validate-only")
        .text();
    let listed = machine
        .cli(&["list"])
        .env("ZEROSHOT_API_KEY", "a-key")
        .json();
    assert_eq!(
        field_values(&listed["runs"], "runId"),
        json!([failed["runId"]])
    );
}
