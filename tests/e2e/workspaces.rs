//! The workspaces in which verifiers run, and the review context that they receive.

use crate::support::git::{ALLOW_DIRECTORIES, Remote};
use crate::support::*;

crate::on_both_runners!(
    each_mode_sees_and_keeps_what_it_should,
    a_gate_gets_a_clean_copy_that_the_hook_prepares,
);

fn each_mode_sees_and_keeps_what_it_should(target: Target) {
    let write =
        "echo deps > .gitignore; mkdir deps; echo lib > deps/lib; echo good | tee work > other";
    let edit = "grep -qx good work; test ! -e ~/seen; touch ~/seen; echo evil > work; rm other; \
                touch 'new file'";
    let log = target.succeeds(&Run::of([
        Node::step("write", write),
        Node::verifier("copy", &format!("test -e deps/lib; {edit}")),
        Node::verifier("clean", &format!("test ! -e deps; {edit}")).in_workspace("clean"),
        Node::verifier("reader", "cat work other >&2"),
        Node::verifier("shared", &format!("test -e deps/lib; {edit}")).in_workspace("shared"),
        Node::verifier("last", "grep -qx evil work; test ! -e other"),
    ]));
    assert_eq!(log.matches("Its edits are discarded").count(), 2, "{log}");
    assert_contains(
        &log,
        "Its edits are discarded: new file, other, work.\ncopy finished",
    );
    let trees: Vec<_> = log
        .lines()
        .filter_map(|line| line.strip_prefix("That verdict is on the tree "))
        .collect();
    assert!(trees[..4] == [trees[0]; 4] && trees[4] != trees[0], "{log}");
    target.assert_nothing_is_left();
}

fn a_gate_gets_a_clean_copy_that_the_hook_prepares(target: Target) {
    let startup = "test ! -e broken || { echo cannot install >&2; exit 3; }
        mkdir deps; echo /deps > .gitignore; echo installed > deps/lib; sleep 600 &";
    let gate = "echo \"has $(cat deps/lib)\"; test ! -e deps/extra";
    let short = json!({"steps": [{"loop": "fix", "rounds": 2, "steps": [
        {
            "step": "write",
            "run": "cat; echo forged | tee deps/lib > deps/extra; rm broken 2> /dev/null || \
                    touch broken",
        },
        {"command": "tests", "run": gate},
    ]}]});
    let log = target
        .succeeds(&Run::short(short, json!({})).with("environment", json!({"startup": startup})));
    assert_contains(
        &log,
        concat!(
            r#"{"testsFeedback":"Rejected, because in a clean copy of the work, "#,
            r#"the `startup` hook failed"#,
        ),
    );
    assert_contains(&log, "has installed");
    target.assert_nothing_is_left();
}

#[test]
fn in_docker_a_clean_verifier_reaches_its_own_services_only() {
    let startup = "mkdir -p /tmp/www; cat work > /tmp/www/index.html || true
        python3 -m http.server 8000 --directory /tmp/www 2> /dev/null &";
    let served = |text: &str| {
        format!(
            "test \"$(curl -s --retry 50 --retry-all-errors --retry-delay 1 localhost:8000)\" = \
             '{text}'"
        )
    };
    let nodes = [
        Node::step("write", "echo new > work"),
        Node::verifier("copy", &served("")),
        Node::verifier("clean", &served("new")).in_workspace("clean"),
    ];
    Target::docker(&[]).succeeds(&Run::of(nodes).with("environment", json!({"startup": startup})));
}

#[test]
fn a_script_verifier_receives_the_base_and_the_changes() {
    let remote = Remote::new();
    let nodes = [
        Node::step("write", "mv greet.sh hello.sh; touch new"),
        Node::verifier(
            "review",
            "echo $ZEROSHOT_BASE >&2; cat $ZEROSHOT_REVIEW >&2",
        ),
    ];
    let log = Target::process(&ALLOW_DIRECTORIES)
        .succeeds(&Run::of(nodes).with("source", remote.directory_source()));
    let context = log
        .split_once(&format!("\n{}\n", remote.base))
        .unwrap()
        .1
        .lines()
        .next()
        .unwrap();
    let context: Value = serde_json::from_str(context).unwrap();
    assert_eq!(context["base"], remote.base);
    assert_eq!(
        context["changes"],
        json!([
            {"status": "renamed", "path": "hello.sh", "from": "greet.sh"},
            {"status": "added", "path": "new"},
        ])
    );
}

#[test]
fn a_restart_keeps_a_live_verifiers_services_and_removes_orphaned_ones() {
    let mut target = Target::process(&[]);
    let pipe = target.home().join("pipe").display().to_string();
    let review = format!("mkfifo {pipe}; echo ready >&2; cat {pipe} >&2; kill -0 $(cat .pid)");
    let run = Run::of([Node::verifier("review", &review).in_workspace("clean")]);
    let run = target.submit(&run.with(
        "environment",
        json!({"startup": "echo .pid > .gitignore; sleep 600 & echo $! > .pid"}),
    ));
    target
        .logs(&run)
        .find(|event| event["record"]["message"] == "ready")
        .unwrap();
    target.kill();
    let unreleased = target.run_directory(&run).join("jobs/exec-7.startup");
    std::fs::create_dir(&unreleased).unwrap();
    target.start();
    eventually("the job is removed", || !unreleased.exists());
    std::fs::write(pipe, "").unwrap();
    target.log_of_success(&run);
    target.assert_nothing_is_left();
}
