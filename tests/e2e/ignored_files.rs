//! Files that Git ignores: which of them a check sees, and which are delivered.

use crate::support::git::{ALLOW_DIRECTORIES, Remote};
use crate::support::local_machine::LocalMachine;
use crate::support::*;

fn worker() -> Value {
    json!({"step": "worker", "prompt": "Work."})
}

fn gate(script: &str) -> Value {
    json!({"command": "check", "run": script})
}

/// Returns a gate that logs the ignored files in its workspace, with their content.
fn listing_gate() -> Value {
    gate("echo has: $(git ls-files --others --ignored --exclude-standard | xargs -r grep -H '')")
}

#[test]
fn a_gate_rejects_work_that_needs_an_ignored_file_and_the_worker_is_told() {
    let remote = Remote::with("echo lib/ > .gitignore");
    let machine = LocalMachine::new(&remote);
    machine.install_agent(
        "if [ $CALL = 1 ]; then mkdir lib; echo true > lib/helper.sh; \
         echo '. lib/helper.sh' > greet.sh
         else : > .gitignore; fi",
    );
    let steps = json!([worker(), gate("bash -e greet.sh"), {"deliver": "push"}]);
    let run = machine.start(json!([{"loop": "change", "rounds": 2, "steps": steps}]));
    assert_eq!(machine.delivered(&run), ".gitignore greet.sh lib/helper.sh");
    assert_contains(machine.log(&run), "names them: lib/helper.sh\n");
    assert!(!machine.prompt(1).contains("# Ignored files"));
    assert_contains(machine.prompt(2), r#"["lib/helper.sh"]"#);
}

#[test]
fn a_check_gets_existing_files_script_output_and_dependencies() {
    let remote = Remote::with(
        "printf '%s\\n' .env gen/ dist/ logs/ node_modules target env/ > .gitignore; \
         mkdir -p rust src; touch rust/Cargo.toml",
    );
    let machine = LocalMachine::new(&remote);
    machine.install_agent(
        "mkdir -p dist node_modules/a rust/target src/target env
         for file in .env gen/new gen/rebuilt dist/out logs/run node_modules/a/index.js \
         rust/target/app src/target/mod.rs env/pyvenv.cfg
         do echo agent > $file; done",
    );
    // The run in the user's directory comes last, because it leaves its files there.
    machine.shell("mkdir gen logs; echo user | tee .env > gen/old");
    for workspace_flags in [&["--push"][..], &["--worktree"], &[]] {
        let steps = json!([
            {"step": "before", "run": "echo script > gen/made"},
            worker(),
            {"step": "after", "run": "echo script > gen/rebuilt; chmod -R u+x gen"},
            listing_gate(),
            {"command": "folders", "run": "test -d logs; test ! -e src/target"},
            {"deliver": "none"},
        ]);
        let file = json!({"keepIgnored": ["dist/"], "steps": steps});
        assert_contains(
            machine.log_of_success(
                &machine
                    .run(file)
                    .arg("-d")
                    .args(workspace_flags)
                    .json_run_id(),
            ),
            "has: .env:user dist/out:agent env/pyvenv.cfg:agent gen/made:script gen/old:user \
             gen/rebuilt:script node_modules/a/index.js:agent rust/target/app:agent\n",
        );
    }
}

#[test]
fn an_agents_file_reaches_a_check_if_a_script_rebuilds_it_but_not_if_it_formats_it() {
    let remote = Remote::new();
    let machine = LocalMachine::new(&remote);
    machine.install_agent("mkdir cache; echo 'f(a,b)' | tee cache/built > cache/formatted");
    let script = "echo 'f(a,b)' > cache/built; echo 'f(a, b);' > cache/formatted";
    let run = machine.start(json!([worker(), {"step": "after", "run": script}, listing_gate()]));
    assert_contains(machine.log_of_success(&run), "has: cache/built:f(a,b)\n");
}

#[test]
fn an_agents_ignored_file_in_a_submodule_is_withheld() {
    let remote =
        Remote::with("git -c protocol.file.allow=always submodule -q add $PWD/../app.git lib");
    let machine = LocalMachine::new(&remote);
    machine.shell("mkdir lib/cache; touch lib/cache/users");
    machine.install_agent("touch lib/cache/agents");
    for workspace_flags in [&["--push"][..], &[]] {
        let steps = json!([worker(), gate("echo has: lib/cache/*"), {"deliver": "none"}]);
        let run = machine
            .run(steps)
            .arg("-d")
            .args(workspace_flags)
            .json_run_id();
        assert_contains(machine.log_of_success(&run), "has: lib/cache/users\n");
    }
}

#[test]
fn an_agents_file_in_the_users_directory_is_still_withheld_after_a_resume() {
    let remote = Remote::new();
    let machine = LocalMachine::new(&remote);
    machine.install_agent("mkdir cache; echo agent > cache/needed");
    let mut run = machine.start(json!([worker(), gate("test -e cache/needed")]));
    for _ in 0..2 {
        assert_eq!(machine.result(&run)["reason"], "check_rejected");
        run = machine.cli(&["resume", id(&run)]).json_run_id();
    }
    assert_eq!(machine.result(&run)["reason"], "check_rejected");
    machine.shell("echo the user > cache/needed");
    machine.log_of_success(&machine.cli(&["resume", id(&run)]).json_run_id());
}

#[test]
fn deliver_ignored_makes_ignored_files_a_part_of_the_change() {
    let remote = Remote::with("echo gen/ > .gitignore");
    let machine = LocalMachine::new(&remote);
    machine.shell("mkdir gen; echo user | tee gen/api.rs > gen/private; echo $PWD > gen/.env");
    machine.install_agent("echo agent | tee gen/api.rs > gen/scratch");
    let steps = json!([worker(), gate("grep agent gen/api.rs"), {"deliver": "push"}]);
    let run = machine.start(json!({"deliverIgnored": ["gen/*.rs", ".env"], "steps": steps}));
    assert_eq!(machine.delivered(&run), "gen/.env gen/api.rs");
    assert_eq!(
        machine.shell(&format!("git show zeroshot/{}:gen/.env", id(&run))),
        remote.path("work")
    );
    assert_eq!(
        machine.cli(&["apply", id(&run)]).json()["files"],
        json!(["gen/api.rs"])
    );
    assert_eq!(machine.shell("cat gen/api.rs"), "agent");
    assert_contains(
        machine.cli(&["apply", id(&run)]).refusal(),
        "have the run's change already",
    );
    assert_contains(
        machine
            .run(json!({"keepIgnored": ["[a"], "steps": steps}))
            .refusal(),
        "`keepIgnored` cannot use the pattern `[a`",
    );
}

#[test]
fn on_a_target_a_hooks_files_reach_a_copy_and_an_agents_do_not_even_after_a_restart() {
    let remote = Remote::new();
    let mut target = fake_agent::target(&ALLOW_DIRECTORIES);
    let act = "echo agent | tee cache/hook > cache/own; git add --force cache; answer";
    let nodes = [
        fake_agent::node("write", "puppet", "ACT"),
        Node::gated(":", ":"),
        Node::verifier("check", "echo has: $(grep -r '' cache) >&2"),
        Node::push(),
    ];
    let environment =
        json!({"startup": "mkdir cache; echo hook > cache/hook", "variables": {"ACT": act}});
    let run = Run::of(nodes)
        .with("source", remote.directory_source())
        .with("environment", environment);
    let run = target.submit(&run);
    target.logs(&run).until("ready");
    target.kill();
    target.start();
    target.open_gate(&run, "");
    assert_contains(target.log_of_success(&run), "has: cache/hook:hook\n");
    assert_eq!(
        remote.git(&[
            "diff",
            "--name-only",
            "main",
            &format!("zeroshot/{}", id(&run))
        ]),
        ""
    );
}
