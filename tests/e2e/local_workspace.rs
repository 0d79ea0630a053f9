//! A local run that delivers its change. It has a separate workspace, so that the user can keep
//! working.

use crate::support::git::{COMMIT, Remote};
use crate::support::local_machine::{LocalMachine, USERS_EDITS};
use crate::support::*;

const CREATE_LONG_FILE: &str = "seq 20 > long";

fn steps_with_push(script: &str) -> Value {
    json!([
        {"step": "worker", "run": script},
        {"command": "check", "run": "echo seen: $(ls)"},
        {"deliver": "push"},
    ])
}

fn pushed_numstat(remote: &Remote, run: &Value) -> String {
    remote
        .git(&[
            "diff",
            "--numstat",
            "main",
            &format!("zeroshot/{}", id(run)),
        ])
        .replace('\t', " ")
}

#[test]
fn the_users_edits_from_before_and_during_a_step_stay_theirs() {
    let remote = Remote::with(CREATE_LONG_FILE);
    let machine = LocalMachine::new(&remote);
    machine.shell(&format!(
        "git remote add origin {}; {USERS_EDITS}",
        remote.path("app.git")
    ));
    let before = machine.git_state();
    let run = machine.start(steps_with_push(
        "cat ~/gate; sed -i 1s/1/agent/ long; git stash -q; git stash pop",
    ));
    machine.at_gate(|| {
        machine.shell("echo private >> greet.sh; touch draft");
        let second = machine.start(steps_with_push("touch second"));
        machine.log_of_success(&second);
        assert_eq!(pushed_numstat(&remote, &second), "0 0 second");
    });
    assert_contains(
        machine.log_of_success(&run),
        "seen: a.tmp greet.sh long own.log\n",
    );
    assert_eq!(pushed_numstat(&remote, &run), "1 1 long");
    assert_eq!(
        machine.shell("head -n 1 long; tail -n 1 greet.sh; ls draft"),
        "mine\nprivate\ndraft"
    );
    assert_eq!(machine.git_state(), before);
}

#[test]
fn a_restart_in_the_middle_of_a_step_delivers_all_of_its_work() {
    for workspace_flags in [&[][..], &["--worktree"], &["--include-uncommitted"]] {
        let remote = Remote::new();
        let machine = LocalMachine::new(&remote);
        let script = "test -e one || { touch one; test -e ~/again || cat ~/gate; }; touch two";
        let run = machine
            .run(steps_with_push(script))
            .arg("-d")
            .args(workspace_flags)
            .json_run_id();
        machine.at_gate(|| {
            machine.reboot(&run);
            machine.shell("touch later ../home/again");
        });
        assert_eq!(machine.delivered(&run), "one two", "{workspace_flags:?}");
    }
}

#[test]
fn included_edits_are_those_at_the_start_and_apply_adds_the_rest() {
    let remote = Remote::with(CREATE_LONG_FILE);
    let machine = LocalMachine::new(&remote);
    machine.shell(&format!(
        "git remote add origin {}; {USERS_EDITS}",
        remote.path("app.git")
    ));
    machine.shell("rm greet.sh");
    let before = machine.git_state();
    let steps = steps_with_push("sed -i 1s/mine/ours/ long; echo more >> untracked; touch made");
    let run = machine
        .run(steps)
        .args(["-d", "--include-uncommitted"])
        .json_run_id();
    machine.shell("touch later");
    machine.log_of_success(&run);
    assert_eq!(
        pushed_numstat(&remote, &run),
        "0 1 greet.sh\n1 1 long\n0 0 made\n1 0 staged\n2 0 untracked"
    );
    assert_eq!(machine.shell("head -n 1 long"), "mine");

    assert_eq!(
        machine.cli(&["apply", id(&run)]).json()["files"],
        json!(["long", "made", "untracked"])
    );
    assert_eq!(
        machine.shell("head -n 1 long; cat untracked; ls made"),
        "ours\nnew\nmore\nmade"
    );
    assert_eq!(machine.git_state(), before);

    machine.shell("git reset -q --hard; git clean -fq");
    assert_eq!(
        machine.cli(&["apply", id(&run)]).json()["files"]
            .as_array()
            .unwrap()
            .len(),
        5
    );
}

#[test]
fn no_workspace_stays_behind_and_a_resume_rebuilds_it() {
    let remote = Remote::new();
    let machine = LocalMachine::new(&remote);
    machine.shell("mkdir cache; echo installed > cache/dependency");
    let run = machine.start(json!([
        {"step": "first", "run": "touch made"},
        {"step": "second", "run": "test -e ~/again; test -e made; cat cache/dependency"},
        {"command": "check", "run": "true"},
        {"deliver": "push"},
    ]));
    let assert_nothing_is_left = || {
        eventually("the controller has ended", || {
            machine.controllers().is_empty()
        });
        assert_eq!(
            remote.shell("find home -name greet.sh -o -name dependency"),
            ""
        );
    };
    assert_eq!(machine.result(&run)["reason"], "second_failed");
    assert_nothing_is_left();

    machine.shell(&format!(
        "touch ../home/again; git checkout -q --orphan other; {COMMIT} other"
    ));
    let resumed = machine.cli(&["resume", id(&run)]).json_run_id();
    assert_eq!(machine.delivered(&resumed), "made");
    assert_nothing_is_left();
}

#[test]
fn no_ignored_file_of_the_users_is_delivered_whatever_a_step_does() {
    let remote = Remote::with("printf '.env\\n*.log\\nprivate/\\n' > .gitignore");
    let machine = LocalMachine::new(&remote);
    machine.shell("echo private > .env; mkdir logs private; touch logs/a.log private/key");
    for workspace_flags in [&[][..], &["--worktree"], &["--include-uncommitted"]] {
        let forcing = "git add --force .env private; touch made; cat ~/gate";
        let run = machine
            .run(steps_with_push(forcing))
            .arg("-d")
            .args(workspace_flags)
            .json_run_id();
        machine.at_gate(|| machine.reboot(&run));
        machine.cli(&["list"]).text();
        machine.at_gate(|| ());
        assert_eq!(machine.delivered(&run), "made", "{workspace_flags:?}");
    }
}

#[test]
fn the_users_ignored_files_stay_private_when_gitignore_changes() {
    let remote = Remote::with("printf '.env\\n*.log\\nprivate/\\n' > .gitignore");
    let machine = LocalMachine::new(&remote);
    machine.shell("echo private > .env; mkdir logs private; touch logs/a.log private/key");
    for workspace_flags in [&[][..], &["--worktree"]] {
        let steps = steps_with_push("echo dist > .gitignore; touch logs/README private/README");
        let run = machine.run(steps).args(workspace_flags).json_run_id();
        assert_eq!(
            machine.delivered(&run),
            ".gitignore logs/README private/README"
        );
        assert_contains(
            machine.log(&run),
            "names them: .env, logs/a.log, private/key\n",
        );
        assert!(!machine.log(&run).contains("Its edits are discarded"));
    }
}

#[test]
fn unpushed_commits_are_not_published() {
    let remote = Remote::new();
    let machine = LocalMachine::new(&remote);
    machine.shell(&format!(
        "git remote add origin {}; touch mine; git add mine; {COMMIT} unpushed",
        remote.path("app.git")
    ));
    assert_contains(
        machine.run(steps_with_push("true")).refusal(),
        "would publish your commits that `origin` is not known to have (1)",
    );
    let run = machine
        .run(steps_with_push("touch made"))
        .args(["--revision", &remote.base])
        .json_run_id();
    assert_eq!(pushed_numstat(&remote, &run), "0 0 made");
}

#[test]
fn files_are_stored_as_the_users_git_would_store_them() {
    let remote = Remote::with(&format!(
        "{CREATE_LONG_FILE}; echo 'vault filter=crypt' > .gitattributes; echo uryyb > vault"
    ));
    let machine = LocalMachine::new(&remote);
    machine.shell(
        "git config core.autocrlf true; for way in clean smudge; \
         do git config filter.crypt.$way 'tr a-z n-za-m'; done; rm long vault; git checkout -q .",
    );
    for workspace_flags in [&["--worktree"][..], &[]] {
        let steps = steps_with_push("sed -i s/^20/twenty/ long; grep -q $'\\r' long");
        let run = machine.run(steps).args(workspace_flags).json_run_id();
        machine.log_of_success(&run);
        assert_eq!(
            machine.shell(&format!("git diff --numstat HEAD zeroshot/{}", id(&run))),
            "1\t1\tlong"
        );
    }
    let run = machine.start(steps_with_push("echo plain >> vault"));
    assert_contains(machine.log(&run), "must pass through a Git filter");
    assert_eq!(
        machine.shell(&format!("git branch --list zeroshot/{}", id(&run))),
        ""
    );
}
