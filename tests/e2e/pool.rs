//! The queue, force-stop, and restarts of the server and the database.

use std::fs;
use std::net::TcpListener;

use crate::support::postgres::Postgres;
use crate::support::*;

crate::on_both_runners!(
    force_stop_leaves_nothing_in_any_phase,
    a_killed_server_finds_its_agent_again
);

/// A step that says `ready`, and goes on when `open_gate` is called.
fn gated(before: &str, after: &str) -> Node {
    Node::step(
        "work",
        &format!("{before}; mkfifo gate; echo ready >&2; cat gate >&2; rm gate; {after}"),
    )
}

fn open_gate(target: &Target, run: &Value) {
    fs::write(
        target.storage().join("runs").join(run["runId"].as_str().unwrap()).join("workspace/gate"),
        "",
    )
    .unwrap();
}

#[track_caller]
fn assert_stops(target: &Target, run: &Value) {
    let result = &target.socket().call("run/force", run)["status"]["terminalResult"];
    assert_eq!(*result, json!({"status": "failed", "reason": "force_stopped"}));
}

#[test]
fn runs_past_the_limit_wait_their_turn_through_a_restart() {
    let mut target = Target::process(&["--max-runs", "1"]);
    let runs = [(); 3].map(|()| target.submit(&Run::of([gated(":", ":")])));
    target.logs(&runs[0]).until("ready");
    target.kill();
    target.start();
    for (index, run) in runs.iter().enumerate() {
        target.logs(run).until("ready");
        for later in &runs[index + 1..] {
            assert_eq!(target.status(later)["phase"], "admitted");
        }
        open_gate(&target, run);
        assert_eq!(target.result(run)["status"], "succeeded");
    }
}

#[test]
fn a_waiting_run_is_stopped_without_a_free_place() {
    let target = Target::process(&["--max-runs", "1"]);
    let [running, waiting] = [(); 2].map(|()| target.submit(&Run::of([Node::idle("work")])));
    target.logs(&running).until("ready");
    assert_stops(&target, &waiting);
    assert_eq!(target.log(&waiting), "The run failed: force_stopped.\n");
    assert_eq!(target.status(&running)["phase"], "running");
}

fn force_stop_leaves_nothing_in_any_phase(target: Target) {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://{}/app.git", silent.local_addr().unwrap());
    let source = json!({"repository": url, "branch": "main", "revision": "1".repeat(40)});
    let fetching = target.submit(&Run::script("true").with("source", source));
    let (mut git, _) = silent.accept().unwrap();
    assert_stops(&target, &fetching);
    // The connection ends, so Git's helper is gone.
    let _ = std::io::copy(&mut git, &mut std::io::sink());

    let stubborn = "trap '' TERM; setsid sleep 600 & echo ready >&2; sleep 600";
    for run in [
        Run::script("true").with("environment", json!({"setup": "echo ready; sleep 600"})),
        Run::script("true").with("environment", json!({"startup": "echo ready; sleep 600"})),
        Run::script(stubborn).with("environment", json!({"startup": "sleep 600 &"})),
        // Git waits for ever on this when it takes the snapshot.
        Run::script("mkfifo .gitignore; echo ready >&2; sleep 600"),
    ] {
        let run = target.submit(&run);
        target.logs(&run).until("ready");
        assert_stops(&target, &run);
        target.assert_nothing_is_left();
        let phases: Vec<_> = target
            .socket()
            .subscribe("run/watch", &run)
            .map(|event| event["status"]["phase"].clone())
            .collect();
        assert_eq!(phases[phases.len() - 2..], ["stopping", "finished"]);
        assert_stops(&target, &run);
    }
}

fn a_killed_server_finds_its_agent_again(mut target: Target) {
    let run =
        target.submit(&Run::of([gated("seq 1 3 >&2", "seq 4 6 >&2"), Node::step("next", "true")]));
    let mut follower = target
        .local(&["logs", run["runId"].as_str().unwrap()])
        .stdout(std::process::Stdio::piped())
        .spawn()
        .unwrap();
    let mut followed = std::io::BufRead::lines(std::io::BufReader::new(
        follower.stdout.take().unwrap(),
    ))
    .map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap()["record"]["message"].take());
    let mut seen: Vec<_> = followed.by_ref().take(5).collect();
    target.kill();
    open_gate(&target, &run);
    target.start();
    seen.extend(followed);
    let story = "work started.|1|2|3|ready|4|5|6|work finished.|next started.|next finished.|The run succeeded.";
    assert_eq!(seen, story.split('|').collect::<Vec<_>>());
    assert!(follower.wait().unwrap().success());
    target.assert_nothing_is_left();
}

#[test]
fn a_run_goes_on_after_postgres_restarts() {
    let postgres = Postgres::start();
    let target = Target::process(&["--database", &postgres.url]);
    let run = target.submit(&Run::of([gated(":", "echo after >&2")]));
    target.logs(&run).until("ready");
    postgres.restart();
    open_gate(&target, &run);
    assert_eq!(
        target.log(&run),
        "work started.\nready\nafter\nwork finished.\nThe run succeeded.\n"
    );
}

#[test]
fn a_second_server_on_one_storage_is_refused() {
    let target = Target::process(&[]);
    assert_has(
        target.cli(&["target", "serve", "--listen", "127.0.0.1:0"]).refusal(),
        "another target is serving",
    );
}

#[test]
fn a_run_whose_secrets_cannot_be_opened_fails_and_is_cleared() {
    let mut target = Target::process(&[]);
    let run = target.submit(&Run::of([Node::idle("work")]));
    target.logs(&run).until("ready");
    target.kill();
    fs::remove_file(target.storage().join("master.key")).unwrap();
    target.start();
    assert_has(target.result(&run), "another master.key");
    target.assert_nothing_is_left();
}
