//! `zeroshot deliver`.

use super::*;

locally_and_on_a_target!(
    approved_files_are_delivered_once_and_without_a_model,
    files_that_no_check_has_accepted_are_refused,
);

fn approved_files_are_delivered_once_and_without_a_model(rig: Rig) {
    let run = rig.start(reviewed([]));
    rig.succeeds(&run);
    rig.machine.shell("echo unjudged >> work");
    let delivery = rig.go_on("deliver", &run, "--push");
    assert_eq!(rig.go_on("deliver", &run, "--push"), delivery);
    let output = rig.succeeds(&delivery);
    assert_eq!(rig.go_on("deliver", &delivery, "--push"), delivery);

    let file = format!("{}:work", text(&output["headBranch"]));
    assert_eq!(rig.machine.remote.git(&["show", &file]), "1");
    assert!(!rig.was_called("work-2") && !rig.was_called("review-2"));
    let receipt = rig
        .cli(&["receipt", "show", id(&delivery), "--text"])
        .text();
    assert!(
        receipt
            .lines()
            .any(|line| line.contains("code") && line.contains("accepted")),
        "{receipt}"
    );

    // A follow-up now goes to the same branch.
    rig.succeeds(&rig.go_on("continue", &delivery, "Add a line."));
    assert_eq!(rig.machine.remote.git(&["show", &file]), "1\n2");
}

fn files_that_no_check_has_accepted_are_refused(rig: Rig) {
    let work = |name: &str| json!({"step": name, "run": format!("date +%N > {name}")});
    let check = |command: &str| json!({"command": "check", "run": command});
    for (steps, cause) in [
        (json!([work("one")]), "no check has accepted them"),
        (
            json!([work("one"), check("false")]),
            "has not passed all of its checks",
        ),
        (
            json!([work("one"), check("true"), work("two")]),
            "changed after `check` judged",
        ),
    ] {
        let run = rig.start(steps);
        rig.result(&run);
        assert_contains(rig.cli(&["deliver", id(&run), "--push"]).refusal(), cause);
    }
    assert_eq!(
        rig.machine.remote.git(&["branch", "--list", "zeroshot/*"]),
        ""
    );
}

#[test]
fn the_users_own_edits_are_delivered_only_on_request() {
    let remote = Remote::new();
    let rig = Rig::local(&remote);
    rig.machine.shell("echo private > notes");
    let run = rig.start(reviewed([]));
    rig.succeeds(&run);
    let deliver = || rig.cli(&["deliver", id(&run), "--push", "-d"]);
    assert_contains(deliver().refusal(), "--include-uncommitted");

    let output = rig.succeeds(&deliver().arg("--include-uncommitted").json_run_id());
    let changed = remote.git(&["diff", "--name-only", "main", text(&output["headBranch"])]);
    assert_eq!(changed, "notes\nwork");
}

#[test]
fn later_edits_in_a_runs_worktree_are_not_delivered() {
    let remote = Remote::new();
    let rig = Rig::local(&remote);
    let run = rig
        .run(reviewed([]))
        .args(["-d", "--worktree"])
        .json_run_id();
    rig.succeeds(&run);
    rig.machine
        .shell("cd ../home/.local/state/zeroshot/local/worktrees/*; echo private > notes");
    let delivery = rig.go_on("deliver", &run, "--push");
    rig.succeeds(&delivery);
    assert_eq!(
        remote.git(&["diff", "--name-only", "main", &branch_of(&run)]),
        "work"
    );
    assert!(!rig.was_called("review-2"));

    rig.machine
        .shell("git worktree remove --force ../home/.local/state/zeroshot/local/worktrees/*");
    rig.succeeds(&rig.go_on("continue", &delivery, "Add a line."));
    assert_eq!(
        remote.git(&["show", &format!("{}:work", branch_of(&run))]),
        "1\n2"
    );
}

#[test]
fn red_ci_and_a_conflict_are_repaired_and_reviewed_before_a_late_merge() {
    let forge = Forge::start("github");
    forge.require_check("tests");
    let rig = Rig::with_forge(&forge);
    rig.set_scripts("echo echo $CALL > greet.sh", "");
    let source = ["-d", "--repository", &forge.url];
    let run = rig.run(reviewed([])).args(source).json_run_id();
    rig.succeeds(&run);
    let pushed = rig.go_on("deliver", &run, "--push");
    let first = rig.succeeds(&pushed)["headRevision"].take();

    forge.report_ci(text(&first), "tests", "failure", "expected a comma");
    let merging = rig.go_on("deliver", &pushed, "--ship");
    let mut log = rig.target().logs(&merging);
    log.until_prefix("worker started");
    let second = log.next_push();
    forge.report_ci(&second, "tests", "pending", "");
    forge.commit("main", "main", "echo echo theirs > greet.sh");
    forge.report_ci(&log.next_push(), "tests", "success", "");

    assert_eq!(rig.succeeds(&merging)["outcome"], "merged");
    assert_eq!(forge.show("main", "greet.sh"), "echo 3");
    assert_contains(rig.prompt("work-2"), "expected a comma");
    assert_contains(rig.prompt("work-3"), "CONFLICT");
    assert!(rig.was_called("review-3"));
    forge.assert_no_violations(&[]);
}
