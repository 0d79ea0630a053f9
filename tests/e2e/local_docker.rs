//! Local runs with `--runner docker`, and `doctor`, which proves a repository's profile with one.

use std::fs;

use crate::support::git::Remote;
use crate::support::local_machine::LocalMachine;
use crate::support::*;

#[test]
fn in_docker_a_local_run_has_the_containers_and_the_cache_of_a_target() {
    Target::docker(&[]);
    let remote = Remote::new();
    let machine = LocalMachine::new(&remote);
    machine.shell("mkdir cache; echo private > cache/own");
    let process = json!({
        "environment": {"startup": "test -e cache/state || { mkdir cache; echo installed; touch cache/state; }"},
        "steps": [
            {"step": "work", "run": "test $PWD = /workspace; test ! -e cache/own; git log --format=%s > made"},
            {"command": "gate", "run": "test -e cache/state; grep -q start made"},
            {"deliver": "none"},
        ],
    });
    let start = |flags: &[&str]| {
        machine
            .run(process.clone())
            .args(["-d", "--runner=docker"])
            .args(flags)
            .json_run_id()
    };
    let first = start(&[]);
    assert_contains(machine.log_of_success(&first), "installed");
    assert_eq!(machine.shell("git status --short"), "");
    machine.cli(&["apply", id(&first)]).text();
    assert_eq!(machine.shell("cat made; rm made"), "start");

    // The user's hook runs code from the work, so it is contained too.
    machine.shell("printf '#!/bin/sh\\necho hook in $PWD' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit");
    let second = start(&["--push"]);
    assert_eq!(machine.delivered(&second), "made");
    let log = machine.log(&second);
    assert!(
        log.contains("hook in /workspace") && !log.contains("installed"),
        "{log}"
    );
    assert_eq!(
        machine.cli(&["cache", "clear"]).json()["entries"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
    let filter = format!("label=zeroshot.run={}", id(&second));
    assert_eq!(
        command("docker")
            .args(["ps", "-aq", "--filter", &filter])
            .text(),
        ""
    );
}

#[test]
fn in_docker_doctor_runs_the_gates_of_inits_file_with_no_model() {
    Target::docker(&[]);
    let remote = Remote::with("printf 'test:\\n\\tsh greet.sh\\n' > Makefile");
    let machine = LocalMachine::new(&remote);
    machine.install_agent("true");
    assert_contains(
        machine.cli(&["init", "--text"]).text(),
        "run: \"make test\"",
    );
    let doctor = || {
        let output = machine.cli(&["doctor", "--text"]).output().unwrap();
        let words = String::from_utf8(output.stdout).unwrap();
        (
            output.status.success(),
            Vec::from_iter(words.split_whitespace()).join(" "),
        )
    };
    let (is_well, report) = doctor();
    assert!(
        is_well && report.contains("environment ok it is ready gate tests ok"),
        "{report}"
    );

    let file = remote.path("work/.zeroshot/default.yaml");
    let text = fs::read_to_string(&file).unwrap();
    for (changed, part) in [
        (
            text.replace("make test", "echo 1 failed; false"),
            "gate tests failed it fails before any change",
        ),
        (text.replace("make test", "pytset"), "needs `pytset`"),
        (
            text + "environment: {startup: 'echo no index; false'}\n",
            "no index",
        ),
    ] {
        fs::write(&file, changed).unwrap();
        let (is_well, report) = doctor();
        assert!(!is_well && report.contains(part), "{report}");
    }
    assert_eq!(remote.shell("ls home/prompts"), "");
}
