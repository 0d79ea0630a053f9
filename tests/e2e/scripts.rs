//! A command that fails in a script fails its gate, step or hook.

use std::fs;

use crate::support::git::Remote;
use crate::support::*;

/// Bash alone would go on after each of these.
const FAILURES: [&str; 3] = ["false && true", "! true", "export X=$(false)"];

fn short(steps: Value) -> Run {
    Run::short(json!({"steps": steps}), json!({}))
}

crate::on_both_runners!(a_failure_before_the_last_line_fails_a_gate_a_step_and_a_hook);

fn a_failure_before_the_last_line_fails_a_gate_a_step_and_a_hook(target: Target) {
    for failure in FAILURES {
        let script = format!("true\n{failure}\necho done");
        let gate = short(json!([{"command": "gate", "run": script}]));
        assert_has(
            target.fails(&gate, "gate_rejected"),
            "line 2 of the script failed",
        );
        let step = short(json!([{"step": "work", "run": script}]));
        target.fails(&step, "work_failed");
        let hook = Run::script("true").with("environment", json!({"startup": script}));
        assert_has(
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
fn an_unclear_gate_is_refused_at_its_line_and_by_a_target() {
    let folder = tempfile::tempdir().unwrap();
    let text =
        "steps:\n  - command: gate\n    run: |\n      echo 'make &'\n      make &\n      wait\n";
    fs::write(folder.path().join("gate.yaml"), text).unwrap();
    let mut check = target::zeroshot();
    let output = check
        .args(["graph", "check", "gate.yaml"])
        .current_dir(&folder)
        .output()
        .unwrap();
    let found = &serde_json::from_slice::<Value>(&output.stdout).unwrap()["diagnostics"][0];
    assert_eq!(found["code"], "unsafe-script");
    assert_eq!([&found["line"], &found["column"]], [5, 7]);
    assert_has(&found["message"], "pid=$!");

    let mut run = short(json!([{"command": "gate", "run": "make"}]));
    run.0["submission"]["runtime"]["nodes"]["gate"]["command"][6] = "make & wait".into();
    Target::process(&[])
        .socket()
        .refuses("run/submit", &run.0, "run.rejected", "unsafe-script");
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
    assert_has(
        gate("sh lint.sh && sh other.sh").refusal(),
        "an entry of its own",
    );
    assert_has(
        gate("cd missing && sh lint.sh; echo done").refusal(),
        "rejected",
    );
}
