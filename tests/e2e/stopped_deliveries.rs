//! Runs that end during their delivery. They record what has reached the forge, and nothing is
//! merged afterwards.

use std::fs;
use std::path::Path;

use crate::support::forge::{Forge, repair_loop};
use crate::support::git::{ALLOW_DIRECTORIES, Remote};
use crate::support::*;

crate::on_forges!([github, gitlab]: a_run_that_ends_takes_its_pull_request_out_of_the_merge_queue);

#[test]
fn a_push_that_is_in_flight_at_a_stop_or_a_limit_is_recorded() {
    let target = Target::process(&ALLOW_DIRECTORIES);
    for (hook, reason) in [
        ("pre-receive", "force_stopped"),
        ("post-receive", "time_limit"),
    ] {
        let remote = Remote::new();
        let gate = remote.path("gate");
        remote.shell(&format!(
            "mkdir -p app.git/hooks; cd app.git/hooks
             printf '#!/bin/sh\nmkfifo {gate}; cat {gate}' > {hook}; chmod +x {hook}"
        ));
        let mut run = Run::of([Node::step("work", "touch new"), Node::push()]);
        if reason == "time_limit" {
            run = run.with("budget", json!({"time": "5s"}));
        }
        let run = target.submit(&run.with("source", remote.directory_source()));
        eventually("the remote holds the push", || Path::new(&gate).exists());
        let mut stopper = target.socket();
        if reason == "force_stopped" {
            stopper.send(json!({"jsonrpc": "2.0", "id": 1, "method": "run/force", "params": run}));
        }
        target.logs(&run).until("Stopping it.");
        fs::write(&gate, "").unwrap();

        assert_eq!(target.result(&run)["reason"], reason);
        let branch = format!("zeroshot/{}", id(&run));
        let head = remote.git(&["rev-parse", &branch]);
        assert_contains(
            target.log(&run),
            &format!("The branch {branch} is on the remote, at {head}."),
        );
        assert_eq!(
            target.socket().call("run/inspect", &run)["delivery"]["head"],
            head
        );
        assert_contains(
            target
                .client(&["--text", "receipt", "show", id(&run)])
                .text(),
            &head,
        );
    }
}

#[test]
fn a_write_whose_reply_never_comes_is_found_when_the_run_is_stopped() {
    let forge = Forge::start("github");
    let target = forge.target(&[]);
    let issue = forge.open(None, "Greet", "");
    let comment = Run::short(
        "input: {url: string, body: string}\nsteps: [{deliver: comment}]",
        json!({}),
    )
    .with("initialInput", json!({"url": issue, "body": "Hello."}));
    let cases = [
        (
            "POST",
            "/pulls$",
            repair_loop("touch one", json!({"deliver": "pull_request"})),
            "/pull/2 stays open.",
        ),
        (
            "PUT",
            "/merge$",
            repair_loop("touch two", json!({"deliver": "merge"})),
            "/pull/3 is merged, as ",
        ),
        ("POST", "/comments$", comment, " is posted."),
    ];
    let runs = cases.map(|(method, path, run, expected_message)| {
        forge.inject_fault(method, path, json!("hang"));
        let run = target.submit(&forge.with_repository(run));
        eventually("the write has landed", || {
            forge.control(json!({"do": "state"}))["faultsLeft"] == 0
        });
        (run, expected_message)
    });
    std::thread::scope(|scope| {
        for (run, expected_message) in &runs {
            scope.spawn(|| {
                target.socket().call("run/force", run);
                assert_contains(target.log(run), expected_message);
                assert_eq!(target.result(run)["reason"], "force_stopped");
            });
        }
    });
}

fn a_run_that_ends_takes_its_pull_request_out_of_the_merge_queue(forge: Forge) {
    const QUEUED: &str = "deliver waits: the pull request is in the merge queue.";
    forge.control(json!({"do": "configure", "queue": true}));
    let mut target = forge.target(&[]);
    let stop_in_queue = |target: &Target, run: &Value| {
        assert_eq!(forge.pull_requests()[0]["queued"], true);
        target.socket().call("run/force", run);
        assert_contains(target.log(run), "out of the merge queue.");
        assert_eq!(forge.pull_requests()[0]["queued"], false);
        target.client(&["resume", id(run)]).json_run_id()
    };
    let run = target
        .submit(&forge.with_repository(repair_loop("touch new", json!({"deliver": "merge"}))));
    target.logs(&run).until(QUEUED);
    forge.inject_fault(
        "POST",
        "/(graphql|cancel_merge_when_pipeline_succeeds)$",
        json!(502),
    );
    let run = stop_in_queue(&target, &run);

    // This time the run is stopped while its workspace is being rebuilt, so no delivery is running.
    target.logs(&run).until(QUEUED);
    target.kill();
    for directory in ["runs", "snapshots", "mirrors"] {
        fs::remove_dir_all(target.storage().join(directory)).unwrap();
    }
    forge.inject_fault("POST", "git-upload-pack", json!("hang"));
    target.start();
    eventually("the rebuild hangs", || {
        forge.control(json!({"do": "state"}))["faultsLeft"] == 0
    });
    let run = stop_in_queue(&target, &run);

    target.logs(&run).until(QUEUED);
    forge.control(json!({"do": "queue", "number": 1, "result": "merge"}));
    target.log_of_success(&run);
    forge.assert_no_violations(&[]);
}
