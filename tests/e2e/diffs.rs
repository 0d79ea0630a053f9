//! `zeroshot diff` and `zeroshot apply`, and the kinds of files that a push can deliver.

use crate::support::git::{ALLOW_DIRECTORIES, COMMIT, Remote};
use crate::support::*;

#[test]
fn a_failed_runs_change_is_a_patch_that_never_overwrites_local_edits() {
    let remote = Remote::with(
        "mkdir src; echo old > src/gone; printf 'a\\r\\n' > 'dos file'; echo mine > other",
    );
    let script = "echo changed > greet.sh; chmod +x greet.sh; rm src/gone; \
                  printf 'a\\r\\nb \\r\\n' > 'dos file'
        ln -s greet.sh link; head -c 1500000 /dev/urandom > né.bin; mkdir notes; touch notes/a; \
        exit 1";
    let mut target = Target::process(&ALLOW_DIRECTORIES);
    let run = target.submit(&Run::script(script).with("source", remote.directory_source()));
    assert_eq!(target.result(&run)["reason"], "work_failed");
    // The diff needs only the server's database, and none of its Git repositories.
    target.kill();
    for name in ["snapshots", "mirrors"] {
        std::fs::remove_dir_all(target.storage().join(name)).unwrap();
    }
    target.start();
    assert_contains(
        target.client(&["diff", id(&run)]).text(),
        "-echo hello\n+changed\n",
    );

    let apply = || target.client(&["apply", id(&run), "--cwd", &remote.path("work/src")]);
    for (edit, refusal) in [
        ("echo mine >> 'dos file'", "you have edits in dos file"),
        ("echo mine > link", "already exists"),
        ("echo mine > notes", "your notes is in the way"),
        (
            "mkdir link; echo mine > link/file",
            "your link/file is in the way",
        ),
        (
            &format!("echo later > greet.sh; git add .; {COMMIT} later"),
            "does not fit",
        ),
    ] {
        let before = remote.shell(&format!("cd work; {edit}; git status --short; git diff"));
        assert_contains(apply().refusal(), refusal);
        assert_eq!(
            remote.shell("cd work; git status --short; git diff"),
            before
        );
        remote.shell(&format!(
            "cd work; git reset -q --hard {}; git clean -fdq",
            remote.base
        ));
    }
    remote.shell("cd work; echo unrelated >> other");
    assert_eq!(
        apply().json()["files"],
        json!([
            "dos file", "greet.sh", "link", "notes/a", "né.bin", "src/gone"
        ])
    );
    let tree = remote.shell(
        "cd work; git diff --cached --quiet; grep -q unrelated other; git checkout -q other; \
         git add -A; git write-tree",
    );
    assert_eq!(
        target.client(&["--json", "diff", id(&run)]).json()["tree"],
        tree
    );

    target.client(&["discard-workspace", id(&run)]).text();
    assert_contains(target.client(&["diff", id(&run)]).refusal(), "discarded");
}

#[test]
fn a_run_with_no_source_or_no_change_has_a_patch_too() {
    let target = Target::process(&[]);
    let made = target.submit(&Run::script("echo new > file"));
    let idle = target.submit(&Run::script("mkfifo gate; cat gate"));
    target.logs(&idle).until("work started.");
    assert_contains(
        target.client(&["apply", id(&idle)]).refusal(),
        "has not finished",
    );
    target.socket().call("run/force", &idle);
    assert_eq!(target.client(&["diff", id(&idle)]).text(), "");
    target.result(&made);
    let directory = tempfile::tempdir().unwrap();
    target
        .client(&["apply", id(&made)])
        .current_dir(&directory)
        .text();
    assert_eq!(
        std::fs::read_to_string(directory.path().join("file")).unwrap(),
        "new\n"
    );
}

#[test]
fn a_directory_has_no_pull_requests() {
    let remote = Remote::new();
    let target = Target::process(&ALLOW_DIRECTORIES);
    let pull = forge::repair_loop("true", json!({"deliver": "pull_request"}))
        .with("source", remote.directory_source());
    target
        .socket()
        .assert_refused("run/submit", &pull.0, "run.unsupported", "with `--push`");
}
