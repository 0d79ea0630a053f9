//! A step never succeeds while a part of its work is missing from the snapshot, and a snapshot
//! loses none of the rest.

use std::process::Command;

use crate::support::git::{COMMIT, FOLDERS, Remote};
use crate::support::laptop::Laptop;
use crate::support::*;

fn pushing(worker: Value) -> Value {
    json!([worker, {"command": "check", "run": "cat lib/greet.sh || true"}, {"deliver": "push"}])
}

fn script(run: &str) -> Value {
    json!({"step": "worker", "run": run})
}

/// Starts the run so that files' modes count, as they do for any user but root.
fn start_unprivileged(laptop: &Laptop, run: &Command) -> Value {
    let mut wrapper = command("env");
    if rustix::process::geteuid().is_root() {
        wrapper.args(["setpriv", "--bounding-set=-dac_override,-dac_read_search"]);
    }
    wrapper
        .arg(run.get_program())
        .args(run.get_args())
        .arg("-d");
    laptop.as_user(&mut wrapper).json_run()
}

/// A project with the submodule `lib`, whose remote has a later commit.
fn with_submodule() -> Remote {
    Remote::with(&format!(
        "git clone -q ../app.git ../lib; git -c protocol.file.allow=always submodule -q add $PWD/../lib lib
         (cd ../lib; touch later; git add later; {COMMIT} later)"
    ))
}

#[test]
fn what_git_cannot_read_fails_the_step_and_the_other_edits_are_kept() {
    let remote = Remote::with("mkdir tracked; echo old > tracked/file");
    let laptop = Laptop::at(&remote);
    for (lock, named) in [
        ("chmod 000 vault", "vault/"),
        ("chmod 444 vault", "vault/inner"),
        ("chmod 000 vault/inner", "vault/inner"),
        ("chmod 000 tracked", "tracked/"),
        ("chmod 200 tracked/file", "tracked/file"),
        ("touch GIT~1", "GIT~1"),
    ] {
        let edits =
            format!("touch other; mkdir vault; touch vault/inner; echo new > tracked/file; {lock}");
        let run = start_unprivileged(&laptop, &laptop.run(pushing(script(&edits))));
        let result = laptop.result(&run);
        assert_eq!(result["reason"], "worker_failed", "{lock}");
        assert_has(result, named);
        let diff = laptop.cli(&["diff", id(&run)]).text();
        assert_has(&diff, "b/other");
        assert!(!diff.contains("deleted file"), "{diff}");
    }
}

#[test]
fn an_agent_is_asked_to_make_its_work_readable() {
    let remote = Remote::new();
    let laptop = Laptop::at(&remote);
    laptop.install_agent(
        "if [ $CALL = 1 ]; then mkdir vault; touch vault/inner; chmod 000 vault; else chmod 755 vault; fi",
    );
    let run = laptop.run(pushing(json!({"step": "worker", "prompt": "Work."})));
    assert_eq!(
        laptop.delivered(&start_unprivileged(&laptop, &run)),
        "vault/inner"
    );
    assert_has(laptop.prompt(2), "'vault/': Permission denied");
}

#[test]
fn no_step_is_blamed_for_an_unreadable_folder_of_the_users() {
    let remote = Remote::new();
    let laptop = Laptop::at(&remote);
    laptop.shell("mkdir -m 000 volume");
    let run = start_unprivileged(&laptop, &laptop.run(json!([script("touch made")])));
    assert_has(
        laptop.log_of_success(&run),
        "goes on without what Git cannot read",
    );
}

#[test]
fn a_secret_never_enters_the_runs_repository() {
    let remote = Remote::new();
    let laptop = Laptop::at(&remote);
    let leak = "test ! -e settings || cat ~/gate; echo $DB_KEY | tee settings > $DB_KEY.txt";
    let worker = json!({"step": "worker", "run": leak, "connections": {"db": ["DB_KEY"]}});
    let run = laptop
        .run(json!([worker]))
        .arg("-d")
        .env("DB_KEY", "s3cret-value-4711")
        .json_run();
    assert_has(laptop.result(&run), "`settings` holds DB_KEY");
    laptop.cli(&["resume", id(&run)]).text();
    laptop.at_gate(|| {
        let objects = laptop.shell(&format!(
            "for store in {}/snapshots/*; do git --git-dir $store cat-file --batch-all-objects --batch; done | tr -cd '[:print:]'",
            laptop.folder_of(&run)
        ));
        assert_has(&objects, "echo hello");
        assert!(!objects.contains("s3cret"), "{objects}");
    });
}

#[test]
fn a_local_run_gives_checks_the_submodule_and_delivers_no_edit_of_it() {
    let remote = with_submodule();
    let laptop = Laptop::at(&remote);
    laptop.shell("echo 'echo uncommitted' > lib/greet.sh; mkdir lib/cache; touch lib/cache/built");
    for place in [&[][..], &["--worktree"]] {
        let start = |edit: &str| {
            laptop
                .run(pushing(script(edit)))
                .arg("-d")
                .args(place)
                .json_run()
        };
        let run = start(
            "git submodule update --init --recursive; test -e lib/cache/built; mkdir lib/__pycache__; touch made lib/__pycache__/a",
        );
        assert_eq!(laptop.delivered(&run), "made");
        assert_has(laptop.log(&run), "\necho hello\n");
        for (edit, named) in [
            ("echo true >> lib/greet.sh", "(lib/greet.sh)"),
            ("touch lib/new", "(lib/new)"),
            (
                "find lib -mindepth 1 -delete",
                "(lib/.gitignore, lib/greet.sh)",
            ),
        ] {
            assert_has(laptop.result(&start(edit)), named);
        }
    }
    let included = laptop
        .run(pushing(script("true")))
        .args(["-d", "--include-uncommitted"])
        .json_run();
    assert_has(
        laptop.result(&included),
        "your edits inside a submodule cannot be delivered (lib)",
    );

    let in_place =
        laptop.start(json!([script("true"), {"command": "check", "run": "cat lib/greet.sh"}]));
    let log = laptop.log_of_success(&in_place);
    assert_has(&log, "lacks the edits in submodules: lib/greet.sh");
    assert_has(&log, "echo uncommitted");
}

#[test]
fn on_a_target_a_submodule_can_only_be_moved_to_a_published_commit() {
    let remote = with_submodule();
    let target = Target::process(&FOLDERS);
    let run = |script: &str| {
        Run::of([Node::step("work", script), Node::push()]).with("source", remote.as_folder())
    };
    let init = "git -c protocol.file.allow=always submodule -q update --init; cd lib";
    let planted = "git config core.fsmonitor \"touch $HOME/../../../../ran\"";
    for edit in [
        "touch lib/new".to_owned(),
        format!("{init}; {planted}; echo true >> greet.sh"),
        format!("{init}; touch new"),
        format!("{init}; touch new; git add new; {COMMIT} local"),
    ] {
        assert_has(
            target.fails(&run(&edit), "work_failed"),
            "inside a submodule cannot be kept",
        );
    }
    assert!(!target.storage().join("ran").exists());
    for (edit, changed) in [
        (init.to_owned(), ""),
        (format!("{init}; git checkout -q origin/main"), "M\tlib"),
        (
            "rm .gitmodules; touch lib/own".into(),
            "D\t.gitmodules\nD\tlib\nA\tlib/own",
        ),
    ] {
        let run = target.submit(&run(&edit));
        target.log_of_success(&run);
        let branch = format!("zeroshot/{}", id(&run));
        assert_eq!(
            remote.git(&["diff", "--name-status", "--no-renames", "main", &branch]),
            changed
        );
    }
}

#[test]
fn a_stop_waits_for_a_slow_snapshot_and_is_not_held_up_by_a_pipe() {
    let remote = Remote::new();
    let laptop = Laptop::at(&remote);
    laptop.install_agent("");
    // This Git takes over ten seconds to record the edit, as it would for a large one.
    remote.shell(
        "printf '#!/bin/sh\\ncase \"$*\" in *write-tree*) test ! -e slow || sleep 11;; esac\\nexec %s \"$@\"' $(command -v git) > home/bin/git
         chmod +x home/bin/git",
    );
    let run = laptop.start(pushing(script(
        "touch slow; mkfifo .gitattributes; mkdir a; mkfifo a/.gitignore; cat ~/gate",
    )));
    laptop.at_gate(|| drop(laptop.cli(&["force-stop", id(&run)]).text()));
    assert_eq!(laptop.result(&run)["reason"], "force_stopped");
    assert_has(laptop.cli(&["diff", id(&run)]).text(), "b/slow");
}
