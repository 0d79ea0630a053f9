//! Work that a snapshot cannot hold. The step fails, and the snapshot keeps the rest of its work.

use std::process::Command;

use crate::support::git::Remote;
use crate::support::local_machine::LocalMachine;
use crate::support::*;

fn steps_with_push(worker: Value) -> Value {
    json!([worker, {"command": "check", "run": "true"}, {"deliver": "push"}])
}

fn script(run: &str) -> Value {
    json!({"step": "worker", "run": run})
}

/// Starts the run without root's power to ignore file permissions.
fn start_unprivileged(machine: &LocalMachine, run: &Command) -> Value {
    let mut wrapper = command("env");
    if rustix::process::geteuid().is_root() {
        wrapper.args(["setpriv", "--bounding-set=-dac_override,-dac_read_search"]);
    }
    wrapper
        .arg(run.get_program())
        .args(run.get_args())
        .arg("-d");
    machine.as_user(&mut wrapper).json_run_id()
}

#[test]
fn what_git_cannot_read_fails_the_step_and_the_other_edits_are_kept() {
    let remote = Remote::with("mkdir tracked; echo old > tracked/file");
    let machine = LocalMachine::new(&remote);
    for (lock, expected_path) in [
        ("chmod 000 vault", "vault/"),
        ("chmod 444 vault", "vault/inner"),
        ("chmod 000 vault/inner", "vault/inner"),
        ("chmod 000 tracked", "tracked/"),
        ("chmod 200 tracked/file", "tracked/file"),
        ("touch GIT~1", "GIT~1"),
    ] {
        let edits =
            format!("touch other; mkdir vault; touch vault/inner; echo new > tracked/file; {lock}");
        let run = start_unprivileged(&machine, &machine.run(steps_with_push(script(&edits))));
        let result = machine.result(&run);
        assert_eq!(result["reason"], "worker_failed", "{lock}");
        assert_contains(result, expected_path);
        let diff = machine.cli(&["diff", id(&run)]).text();
        assert_contains(&diff, "b/other");
        assert!(!diff.contains("deleted file"), "{diff}");
    }
}

#[test]
fn an_agent_is_asked_to_make_its_work_readable() {
    let remote = Remote::new();
    let machine = LocalMachine::new(&remote);
    machine.install_agent(
        "if [ $CALL = 1 ]; then mkdir vault; touch vault/inner; chmod 000 vault; \
         else chmod 755 vault; fi",
    );
    let run = machine.run(steps_with_push(
        json!({"step": "worker", "prompt": "Work."}),
    ));
    assert_eq!(
        machine.delivered(&start_unprivileged(&machine, &run)),
        "vault/inner"
    );
    assert_contains(machine.prompt(2), "'vault/': Permission denied");
}

#[test]
fn no_step_is_blamed_for_an_unreadable_directory_of_the_users() {
    let remote = Remote::new();
    let machine = LocalMachine::new(&remote);
    machine.shell("mkdir -m 000 volume");
    let run = start_unprivileged(&machine, &machine.run(json!([script("touch made")])));
    assert_contains(
        machine.log_of_success(&run),
        "goes on without what Git cannot read",
    );
}

#[test]
fn a_secret_never_enters_the_runs_repository() {
    let remote = Remote::new();
    let machine = LocalMachine::new(&remote);
    let leak = "test ! -e settings || cat ~/gate; echo $DB_KEY | tee settings > $DB_KEY.txt";
    let worker = json!({"step": "worker", "run": leak, "connections": {"db": ["DB_KEY"]}});
    let run = machine
        .run(json!([worker]))
        .arg("-d")
        .env("DB_KEY", "s3cret-value-4711")
        .json_run_id();
    assert_contains(machine.result(&run), "`settings` holds DB_KEY");
    machine.cli(&["resume", id(&run)]).text();
    machine.at_gate(|| {
        let objects = machine.shell(&format!(
            "for store in {}/snapshots/*; \
             do git --git-dir $store cat-file --batch-all-objects --batch; \
             done | tr -cd '[:print:]'",
            machine.run_directory(&run)
        ));
        assert_contains(&objects, "echo hello");
        assert!(!objects.contains("s3cret"), "{objects}");
    });
}

#[test]
fn a_stop_waits_for_a_slow_snapshot_and_is_not_blocked_by_a_named_pipe() {
    let remote = Remote::new();
    let machine = LocalMachine::new(&remote);
    machine.install_agent("");
    // This Git takes over ten seconds to record the edit, as it would for a large one.
    remote.shell(
        "printf '#!/bin/sh\\ncase \"$*\" in *write-tree*) test ! -e slow || sleep 11;; \
         esac\\nexec %s \"$@\"' $(command -v git) > home/bin/git
         chmod +x home/bin/git",
    );
    let run = machine.start(steps_with_push(script(
        "touch slow; mkfifo .gitattributes; mkdir a; mkfifo a/.gitignore; cat ~/gate",
    )));
    machine.at_gate(|| drop(machine.cli(&["force-stop", id(&run)]).text()));
    assert_eq!(machine.result(&run)["reason"], "force_stopped");
    assert_contains(machine.cli(&["diff", id(&run)]).text(), "b/slow");
}
