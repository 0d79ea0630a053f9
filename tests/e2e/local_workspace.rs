//! A local run that delivers works in a workspace of its own, while the user goes on working.

use crate::support::git::{COMMIT, Remote};
use crate::support::laptop::{Laptop, USERS_EDITS};
use crate::support::*;

const LINES: &str = "seq 20 > long";

fn pushing(script: &str) -> Value {
    json!([{"step": "worker", "run": script}, {"command": "check", "run": "echo seen: $(ls)"}, {"deliver": "push"}])
}

fn pushed(remote: &Remote, run: &Value) -> String {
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
    let remote = Remote::with(LINES);
    let laptop = Laptop::at(&remote);
    laptop.shell(&format!(
        "git remote add origin {}; {USERS_EDITS}",
        remote.path("app.git")
    ));
    let before = laptop.git_state();
    let run = laptop.start(pushing(
        "cat ~/gate; sed -i 1s/1/agent/ long; git stash -q; git stash pop",
    ));
    laptop.at_gate(|| {
        laptop.shell("echo private >> greet.sh; touch draft");
        let second = laptop.start(pushing("touch second"));
        laptop.log_of_success(&second);
        assert_eq!(pushed(&remote, &second), "0 0 second");
    });
    assert_has(
        laptop.log_of_success(&run),
        "seen: a.tmp greet.sh long own.log\n",
    );
    assert_eq!(pushed(&remote, &run), "1 1 long");
    assert_eq!(
        laptop.shell("head -n 1 long; tail -n 1 greet.sh; ls draft"),
        "mine\nprivate\ndraft"
    );
    assert_eq!(laptop.git_state(), before);
}

#[test]
fn a_restart_in_the_middle_of_a_step_delivers_all_of_its_work() {
    for place in [&[][..], &["--worktree"], &["--include-uncommitted"]] {
        let remote = Remote::new();
        let laptop = Laptop::at(&remote);
        let script = "test -e one || { touch one; test -e ~/again || cat ~/gate; }; touch two";
        let run = laptop.run(pushing(script)).arg("-d").args(place).json_run();
        laptop.at_gate(|| {
            laptop.reboot(&run);
            laptop.shell("touch later ../home/again");
        });
        assert_eq!(laptop.delivered(&run), "one two", "{place:?}");
    }
}

#[test]
fn included_edits_are_those_at_the_start_and_apply_adds_the_rest() {
    let remote = Remote::with(LINES);
    let laptop = Laptop::at(&remote);
    laptop.shell(&format!(
        "git remote add origin {}; {USERS_EDITS}",
        remote.path("app.git")
    ));
    laptop.shell("rm greet.sh");
    let before = laptop.git_state();
    let steps = pushing("sed -i 1s/mine/ours/ long; echo more >> untracked; touch made");
    let run = laptop
        .run(steps)
        .args(["-d", "--include-uncommitted"])
        .json_run();
    laptop.shell("touch later");
    laptop.log_of_success(&run);
    assert_eq!(
        pushed(&remote, &run),
        "0 1 greet.sh\n1 1 long\n0 0 made\n1 0 staged\n2 0 untracked"
    );
    assert_eq!(laptop.shell("head -n 1 long"), "mine");

    assert_eq!(
        laptop.cli(&["apply", id(&run)]).json()["files"],
        json!(["long", "made", "untracked"])
    );
    assert_eq!(
        laptop.shell("head -n 1 long; cat untracked; ls made"),
        "ours\nnew\nmore\nmade"
    );
    assert_eq!(laptop.git_state(), before);

    laptop.shell("git reset -q --hard; git clean -fq");
    assert_eq!(
        laptop.cli(&["apply", id(&run)]).json()["files"]
            .as_array()
            .unwrap()
            .len(),
        5
    );
}

#[test]
fn no_workspace_stays_behind_and_a_resume_rebuilds_it() {
    let remote = Remote::new();
    let laptop = Laptop::at(&remote);
    laptop.shell("mkdir cache; echo installed > cache/dependency");
    let run = laptop.start(json!([
        {"step": "first", "run": "touch made"},
        {"step": "second", "run": "test -e ~/again; test -e made; cat cache/dependency"},
        {"command": "check", "run": "true"},
        {"deliver": "push"},
    ]));
    let assert_nothing_is_left = || {
        eventually("the controller has ended", || {
            laptop.controllers().is_empty()
        });
        assert_eq!(
            remote.shell("find home -name greet.sh -o -name dependency"),
            ""
        );
    };
    assert_eq!(laptop.result(&run)["reason"], "second_failed");
    assert_nothing_is_left();

    laptop.shell(&format!(
        "touch ../home/again; git checkout -q --orphan other; {COMMIT} other"
    ));
    let resumed = laptop.cli(&["resume", id(&run)]).json_run();
    assert_eq!(laptop.delivered(&resumed), "made");
    assert_nothing_is_left();
}

#[test]
fn no_ignored_file_of_the_users_is_delivered_whatever_a_step_does() {
    let remote = Remote::with("printf '.env\\n*.log\\nprivate/\\n' > .gitignore");
    let laptop = Laptop::at(&remote);
    laptop.shell("echo private > .env; mkdir logs private; touch logs/a.log private/key");
    for place in [&[][..], &["--worktree"], &["--include-uncommitted"]] {
        let forcing = "git add --force .env private; touch made; cat ~/gate";
        let run = laptop
            .run(pushing(forcing))
            .arg("-d")
            .args(place)
            .json_run();
        laptop.at_gate(|| laptop.reboot(&run));
        laptop.cli(&["list"]).text();
        laptop.at_gate(|| ());
        assert_eq!(laptop.delivered(&run), "made", "{place:?}");
    }
}

#[test]
fn the_users_ignored_files_stay_private_when_gitignore_changes() {
    let remote = Remote::with("printf '.env\\n*.log\\nprivate/\\n' > .gitignore");
    let laptop = Laptop::at(&remote);
    laptop.shell("echo private > .env; mkdir logs private; touch logs/a.log private/key");
    for place in [&[][..], &["--worktree"]] {
        let steps = pushing("echo dist > .gitignore; touch logs/README private/README");
        let run = laptop.run(steps).args(place).json_run();
        assert_eq!(
            laptop.delivered(&run),
            ".gitignore logs/README private/README"
        );
        assert_has(
            laptop.log(&run),
            "names them: .env, logs/a.log, private/key\n",
        );
        assert!(!laptop.log(&run).contains("Its edits are discarded"));
    }
}

#[test]
fn unpushed_commits_are_not_published() {
    let remote = Remote::new();
    let laptop = Laptop::at(&remote);
    laptop.shell(&format!(
        "git remote add origin {}; touch mine; git add mine; {COMMIT} unpushed",
        remote.path("app.git")
    ));
    assert_has(
        laptop.run(pushing("true")).refusal(),
        "would publish your commits that `origin` is not known to have (1)",
    );
    let run = laptop
        .run(pushing("touch made"))
        .args(["--revision", &remote.base])
        .json_run();
    assert_eq!(pushed(&remote, &run), "0 0 made");
}

#[test]
fn files_are_stored_as_the_users_git_would_store_them() {
    let remote = Remote::with(&format!(
        "{LINES}; echo 'vault filter=crypt' > .gitattributes; echo uryyb > vault"
    ));
    let laptop = Laptop::at(&remote);
    laptop.shell("git config core.autocrlf true; for way in clean smudge; do git config filter.crypt.$way 'tr a-z n-za-m'; done; rm long vault; git checkout -q .");
    for place in [&["--worktree"][..], &[]] {
        let steps = pushing("sed -i s/^20/twenty/ long; grep -q $'\\r' long");
        let run = laptop.run(steps).args(place).json_run();
        laptop.log_of_success(&run);
        assert_eq!(
            laptop.shell(&format!("git diff --numstat HEAD zeroshot/{}", id(&run))),
            "1\t1\tlong"
        );
    }
    let run = laptop.start(pushing("echo plain >> vault"));
    assert_has(laptop.log(&run), "must pass through a Git filter");
    assert_eq!(
        laptop.shell(&format!("git branch --list zeroshot/{}", id(&run))),
        ""
    );
}
