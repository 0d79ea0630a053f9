//! Resuming a run, going back to a checkpoint, and discarding a workspace.

use crate::support::git::Remote;
use crate::support::*;

crate::on_both_runners!(a_stopped_run_resumes_with_its_files_and_secrets);

fn resume(target: &Target, run: &Value, extra_flags: &[&str]) -> Value {
    target
        .client(&[&["resume", id(run)], extra_flags].concat())
        .json_run_id()
}

fn a_stopped_run_resumes_with_its_files_and_secrets(target: Target) {
    let work = "test ${#TOKEN} = 11; if [ ! -e begun ]; then touch begun; echo ready >&2; \
                sleep 600; fi; cat made >&2";
    let nodes = [
        Node::step("first", "echo once >> made"),
        Node::step("work", work).with_connections(json!({"deploy": ["TOKEN"]})),
    ];
    let run = target.submit(
        &Run::of(nodes).with_param("connections", json!({"deploy": {"TOKEN": "kept-secret"}})),
    );
    target.logs(&run).until("ready");
    assert_contains(
        target.client(&["resume", id(&run)]).refusal(),
        "has not finished",
    );
    let recovery = target.socket().call("run/force", &run)["workspaceRecovery"].take();
    assert_eq!(
        recovery,
        json!({"recoverable": true, "connectionRequirements": {"deploy": ["TOKEN"]}})
    );

    let next = resume(&target, &run, &[]);
    assert_eq!(
        target.log(&next),
        "work started.\nonce\nwork finished.\nThe run succeeded.\n"
    );
    let recovery = |run| target.socket().call("run/status", run)["workspaceRecovery"].take();
    assert_eq!(
        recovery(&run),
        json!({"recoverable": false, "successorRunId": next["runId"]})
    );
    assert_eq!(
        recovery(&next),
        json!({"recoverable": false, "resumedFrom": run["runId"]})
    );
    assert_contains(target.client(&["resume", id(&run)]).refusal(), id(&next));
    assert_contains(target.client(&["resume", id(&next)]).refusal(), "succeeded");
    target.assert_not_stored("kept-secret");
}

#[test]
fn an_exhausted_loop_resumes_with_its_last_tree_and_feedback() {
    let target = Target::process(&[]);
    let mut run = Run::example();
    run.0["submission"]["graph"]["root"]["children"][0]["maxIterations"] = json!(1);
    let run = target.submit(&run);
    assert_eq!(target.result(&run)["reason"], "never_accepted");
    let log = target.log(&resume(&target, &run, &[]));
    assert!(
        log.starts_with("write started.\nRepairing") && log.ends_with("The run succeeded.\n"),
        "{log}"
    );
}

#[test]
fn a_checkpoint_goes_back_and_a_restart_begins_again_with_the_latest_files() {
    let target = Target::process(&[]);
    let step =
        |name: &str, then: &str| Node::step(name, &format!("printf {name} >> trail; {then}"));
    let run = target.submit(&Run::of([
        step("a", ":"),
        step("b", ":"),
        step("c", "cat trail >&2; exit 1"),
    ]));
    target.result(&run);
    let first = target
        .client(&["checkpoints", id(&run), "--limit=1"])
        .json();
    let rest = target
        .client(&[
            "checkpoints",
            id(&run),
            "--after",
            first["nextAfter"].as_str().unwrap(),
        ])
        .json();
    assert_eq!(
        (&rest["checkpoints"][0]["node"], rest.get("nextAfter")),
        (&json!("b"), None)
    );
    assert_contains(
        target
            .client(&["resume", id(&run), "--from-checkpoint=exec-9"])
            .refusal(),
        "no checkpoint exec-9",
    );

    let second = resume(
        &target,
        &run,
        &[
            "--from-checkpoint",
            rest["checkpoints"][0]["checkpointId"].as_str().unwrap(),
        ],
    );
    assert_contains(
        target.log(&second),
        "b started.\nb finished.\nc started.\nabc\n",
    );
    let third = resume(&target, &second, &["--restart"]);
    assert_contains(target.log(&third), "\nabcabc\n");

    let discard = |run| target.client(&["discard-workspace", id(run)]).json()["discarded"].take();
    assert_eq!(
        [discard(&second), discard(&third), discard(&third)],
        [false, true, false]
    );
    assert_contains(
        target.client(&["resume", id(&third)]).refusal(),
        "discarded",
    );
    assert_eq!(
        target
            .storage()
            .join("snapshots")
            .read_dir()
            .unwrap()
            .count(),
        0
    );
    assert_eq!(
        target.socket().call("run/checkpoints", &third)["checkpoints"],
        json!([])
    );
}

#[test]
fn a_run_has_one_successor_and_a_new_connection_must_be_complete() {
    let target = Target::process(&[]);
    let node =
        Node::step("work", "exit 1").with_connections(json!({"api": ["API_KEY", "API_BASE_URL"]}));
    let secrets = json!({"api": {"API_KEY": "the-key", "API_BASE_URL": "https://api.invalid"}});
    let run = target.submit(&Run::of([node]).with_param("connections", secrets));
    target.result(&run);
    let redirected = json!({
        "runId": run["runId"],
        "connections": {"api": {"API_BASE_URL": "https://mine.invalid"}},
    });
    assert_eq!(
        target.socket().refusal("run/resume", &redirected).0,
        "connection.missing"
    );

    let answers = std::thread::scope(|threads| {
        [(); 6]
            .map(|()| threads.spawn(|| target.socket().try_call("run/resume", &run)))
            .map(|thread| thread.join().unwrap())
    });
    let [Ok(resumed)] = &answers
        .iter()
        .filter(|answer| answer.is_ok())
        .collect::<Vec<_>>()[..]
    else {
        panic!("{answers:?}")
    };
    let again = json!({"runId": run["runId"], "successorRunId": resumed["runId"]});
    assert_eq!(target.socket().call("run/resume", &again), *resumed);
}

#[test]
fn a_run_whose_checkout_failed_is_resumed_from_the_start() {
    let remote = Remote::new();
    let target = Target::process(&["--no-auth"]);
    let run = target.submit(
        &Run::script("sh greet.sh >&2").with("source", remote.source(&remote.path("later.git"))),
    );
    assert_eq!(target.result(&run)["reason"], "source_checkout_unavailable");
    remote.shell("mv app.git later.git");
    assert_contains(target.log(&resume(&target, &run, &[])), "\nhello\n");
}
