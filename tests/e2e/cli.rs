//! The command line, as a new user or a script uses it.

use std::fs;

use crate::support::git::Remote;
use crate::support::*;

crate::on_both_runners!(the_command_printed_at_start_up_runs_the_example);

fn the_command_printed_at_start_up_runs_the_example(target: Target) {
    let example = target.banner.split_once("model key:").unwrap().1;
    let lines = command("sh")
        .args(["-c", example])
        .env("HOME", target.home())
        .current_dir(project_root())
        .lines();
    assert_eq!(
        lines.last().unwrap()["status"]["terminalResult"]["status"],
        "succeeded"
    );
    let log = target.log(&lines[1]);
    assert_contains(
        &log,
        "verdict: rejected.\nexpected hello-world, got hello,-world!\nThat verdict is on the tree",
    );
    assert_contains(&log, "write started.\nRepairing");
    assert_contains(&log, "verdict: accepted.");
    assert_contains(
        fs::read_to_string(project_root().join("README.md")).unwrap(),
        "examples/review-loop/graph.json",
    );
    let mut check = target.cli(&["graph", "check"]);
    let checked = check
        .arg(project_root().join("examples/review-loop/graph.json"))
        .output()
        .unwrap();
    assert!(checked.status.success() && !format!("{checked:?}").contains("silent-error"));
}

#[test]
fn run_takes_its_source_from_the_working_copy() {
    let remote = Remote::new();
    let target = Target::process(&["--no-auth"]);
    remote.shell(
        "git clone -q app.git copy; cd copy; git switch -qc topic --track origin/main; \
         echo edit > greet.sh",
    );
    let run = |extra_flags: &[&str]| {
        let mut run = target.cli(&[]);
        run.args(Run::script("grep -q hello greet.sh").arguments(target.home()))
            .args(["--target", "local"])
            .args(extra_flags);
        run
    };
    let source = format!("{}@main#{}", remote.path("app.git"), remote.base);
    let lines = run(&["--cwd", &remote.path("copy")]).lines();
    assert_eq!(
        lines[0],
        json!({"dirty": true, "source": source, "target": "local"})
    );
    assert_eq!(
        run(&["--repository", &remote.path("app.git"), "-d"]).lines()[0]["source"],
        source
    );
    assert_contains(
        run(&["--cwd", &remote.path("copy"), "--branch", "topic"]).refusal(),
        "has no branch `topic`; push it",
    );
    assert_contains(run(&[]).refusal(), "--no-source");
}

#[test]
fn only_run_exits_with_1_for_a_failed_run() {
    let target = Target::process(&[]);
    let arguments = Run::script("echo boom >&2; exit 3").arguments(target.home());
    let summary = target
        .cli(&[])
        .args(arguments)
        .args(["--target", "local", "--no-source"])
        .refusal();
    assert_eq!(
        summary,
        "zeroshot: the run failed: work_failed\n  work (exec-1): crash: the script exited with \
         status 3. boom\n"
    );
    let run = target.client(&["list", "--state", "failed"]).json()["runs"][0]["runId"].take();
    for verb in ["status", "watch", "force-stop"] {
        let reply = target.client(&[verb, run.as_str().unwrap()]).json();
        assert_eq!(reply["status"]["terminalResult"]["reason"], "work_failed");
    }
}

#[test]
fn errors_are_json_on_request() {
    let mut target = Target::process(&[]);
    let error = |target: &Target, arguments: &[&str]| {
        let error: Value = serde_json::from_str(
            &target
                .client(arguments)
                .env("ZEROSHOT_ERROR_FORMAT", "json")
                .refusal(),
        )
        .unwrap();
        assert_eq!(error["schema"], "zeroshot.error/v1");
        json!([error["kind"], error["code"]])
    };
    assert_eq!(
        error(&target, &["status", "nope"]),
        json!(["run_not_found", "NOT_FOUND"])
    );
    assert_eq!(
        error(&target, &["status"]),
        json!(["invalid_request", "request.invalid"])
    );
    target.kill();
    assert_eq!(
        error(&target, &["logs", "nope"]),
        json!(["target", "target.unreachable"])
    );
}

#[test]
fn targets_are_added_in_their_own_mode_listed_and_removed() {
    let target = Target::process(&[]);
    let add = |extra_flags: &[&str]| {
        target.cli(
            &[
                &["target", "add", "box", "--url", &target.origin],
                extra_flags,
            ]
            .concat(),
        )
    };
    assert_contains(add(&["--direct"]).refusal(), "needs a key");
    assert_eq!(add(&[]).text(), "");
    assert_contains(add(&[]).refusal(), "already");
    assert_eq!(
        target.cli(&["target", "list"]).json()["targets"][0],
        json!({"name": "box", "origin": target.origin, "mode": "hosted"})
    );
    assert_contains(
        target.cli(&["list", "--target", "box"]).refusal(),
        "ZEROSHOT_API_KEY",
    );

    // The admin key is not sent to another target that is added under the name `local`.
    target.cli(&["target", "remove", "local"]).text();
    target
        .cli(&["target", "add", "local", "--url", &target.origin])
        .text();
    assert_contains(target.client(&["list"]).refusal(), "auth.missing");
}

#[test]
fn an_input_file_may_have_a_bom_and_crlf_and_an_invalid_one_is_refused_with_the_cause() {
    let directory = tempfile::tempdir().unwrap();
    let input = directory.path().join("input.json");
    let validate = |content: &[u8]| {
        fs::write(&input, content).unwrap();
        let mut run = target::zeroshot();
        run.args([
            "run",
            "--title",
            "t",
            "--template",
            "software-change",
            "--validate-only",
            "--uniform-runtime-config",
        ]);
        run.arg(project_root().join("examples/software-change/claude.json"))
            .arg("--input")
            .arg(&input);
        run
    };
    assert_eq!(
        validate(b"\xef\xbb\xbf{\r\n\"task\": \"x\"}\r\n").json(),
        json!({"valid": true})
    );
    assert_contains(validate(b"\xff\xfe{\0}\0").refusal(), "UTF-8");
    let comma = validate(b"{\"task\": \"x\",}").refusal();
    assert!(
        comma.contains("trailing comma") && comma.contains("input.json:1:14"),
        "{comma}"
    );
    assert_contains(
        validate(b"{\"task\": \"x\", \"task\": \"y\"}").refusal(),
        "`task` appears twice",
    );
    assert_contains(
        validate(b"{\"tsak\": \"x\"}").refusal(),
        "`tsak` is not declared",
    );
}

#[test]
fn simulate_runs_a_template_without_agents() {
    let directory = tempfile::tempdir().unwrap();
    let verdict = |label| {
        json!({
            "output": null,
            "signals": {"verdict": label},
            "diagnostic": {"message": label},
        })
    };
    let script = json!({
        "worker": [{"output": null}],
        "acceptance": [verdict("accepted")],
        "code": [verdict("rejected"), verdict("accepted")],
    });
    fs::write(directory.path().join("script.json"), script.to_string()).unwrap();
    let mut simulate = target::zeroshot();
    simulate
        .args("simulate --template software-change --delivery none --input input.json".split(' '));
    simulate
        .args(["--uniform-runtime-config", "codex.json", "--script"])
        .arg(directory.path().join("script.json"));
    let simulated = simulate
        .current_dir(project_root().join("examples/software-change"))
        .json();
    assert_eq!(
        simulated["result"],
        json!({"status": "succeeded", "output": null})
    );
    assert_eq!(
        simulated["nodes"]["worker"][1]["input"]["codeFeedback"],
        "rejected"
    );
}

#[test]
fn a_base_url_in_the_environment_is_sent_with_the_providers_key() {
    let target = Target::process(&[]);
    let agent = "printf '#!/bin/sh\\necho at $ANTHROPIC_BASE_URL >&2' > \
                 $ZEROSHOT_TOOLS/bin/claude; chmod +x $ZEROSHOT_TOOLS/bin/*";
    fs::write(
        target.home().join("hooks.json"),
        json!({"startup": agent}).to_string(),
    )
    .unwrap();
    let files = Run::of([Node::step("work", "").by_agent("claude", "anthropic", "Work.")])
        .arguments(target.home());
    let mut run = target.cli(&[]);
    run.args(files)
        .args(["--target=local", "--no-source", "--environment=hooks.json"]);
    run.envs([
        ("ANTHROPIC_API_KEY", "dummy"),
        ("ANTHROPIC_BASE_URL", "https://proxy.invalid"),
    ]);
    assert_contains(run.refusal(), "at https://proxy.invalid");
}
