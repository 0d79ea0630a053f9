//! A command that fails anywhere in a script fails the script's gate, step or hook.

use std::fs;

use crate::support::git::Remote;
use crate::support::*;

/// Failing commands after which `bash -e` alone would continue.
const FAILURES: [&str; 3] = ["false && true", "! true", "export X=$(false)"];

fn short(steps: Value) -> Run {
    Run::short(json!({"steps": steps}), json!({}))
}

crate::on_both_runners!(a_failure_before_the_last_line_fails_a_gate_a_step_and_a_hook);

fn a_failure_before_the_last_line_fails_a_gate_a_step_and_a_hook(target: Target) {
    for failure in FAILURES {
        let script = format!("true\n{failure}\necho done");
        let gate = short(json!([{"command": "gate", "run": script}]));
        assert_contains(
            target.fails(&gate, "gate_rejected"),
            "line 2 of the script failed",
        );
        let step = short(json!([{"step": "work", "run": script}]));
        target.fails(&step, "work_failed");
        let hook = Run::script("true").with("environment", json!({"startup": script}));
        assert_contains(
            target.fails(&hook, "environment_setup_failed"),
            "`startup` hook failed",
        );
    }
    let passing = "cd . && true\nfalse || true\nif ! true; then exit 1; fi\necho \"$(pwd)\"";
    target.succeeds(&short(json!([
        {"step": "work", "run": "[ -f missing ] && rm missing\necho done"},
        {"command": "gate", "run": passing},
    ])));
}

#[test]
fn a_gate_that_could_hide_a_failure_is_refused_by_the_cli_and_by_a_target() {
    let directory = tempfile::tempdir().unwrap();
    let text =
        "steps:\n  - command: gate\n    run: |\n      echo 'make &'\n      make &\n      wait\n";
    fs::write(directory.path().join("gate.yaml"), text).unwrap();
    let mut check = target::zeroshot();
    let output = check
        .args(["graph", "check", "gate.yaml"])
        .current_dir(&directory)
        .output()
        .unwrap();
    let found = &serde_json::from_slice::<Value>(&output.stdout).unwrap()["diagnostics"][0];
    assert_eq!(found["code"], "unsafe-script");
    assert_eq!([&found["line"], &found["column"]], [5, 7]);
    assert_contains(&found["message"], "pid=$!");

    let mut run = short(json!([{"command": "gate", "run": "make"}]));
    run.0["submission"]["runtime"]["nodes"]["gate"]["command"][6] = "make & wait".into();
    Target::process(&[]).socket().assert_refused(
        "run/submit",
        &run.0,
        "run.rejected",
        "unsafe-script",
    );
}

#[test]
fn a_linter_that_could_hide_another_is_refused() {
    let remote = Remote::with("echo 'echo old.txt:1: an old fault; exit 1' > lint.sh");
    let gate = |linter| {
        let mut gate = target::zeroshot();
        gate.args(["gate", "--base", &remote.base, "--lint", linter])
            .current_dir(remote.path("work"));
        gate
    };
    assert_eq!(gate("cd . && sh lint.sh").json()["oldFindings"], 1);
    assert_contains(
        gate("sh lint.sh && sh other.sh").refusal(),
        "an entry of its own",
    );
    assert_contains(
        gate("cd missing && sh lint.sh; echo done").refusal(),
        "rejected",
    );
}
