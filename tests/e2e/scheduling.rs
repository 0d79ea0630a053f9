//! Scheduling: the queue, the limit on concurrent runs, and force-stop.

use std::net::TcpListener;

use crate::support::*;

crate::on_both_runners!(force_stop_leaves_nothing_in_any_phase);

#[track_caller]
fn assert_stops(target: &Target, run: &Value) {
    let result = &target.socket().call("run/force", run)["status"]["terminalResult"];
    assert_eq!(
        *result,
        json!({"status": "failed", "reason": "force_stopped"})
    );
}

#[test]
fn runs_over_the_limit_stay_queued_in_order_across_a_restart() {
    let mut target = Target::process(&["--max-runs", "1"]);
    let runs = [(); 3].map(|()| target.submit(&Run::of([Node::gated(":", ":")])));
    target.logs(&runs[0]).until("ready");
    target.kill();
    target.start();
    for (index, run) in runs.iter().enumerate() {
        target.logs(run).until("ready");
        for later in &runs[index + 1..] {
            assert_eq!(target.status(later)["phase"], "admitted");
        }
        target.open_gate(run, "");
        assert_eq!(target.result(run)["status"], "succeeded");
    }
}

#[test]
fn a_queued_run_is_stopped_without_a_free_slot() {
    let target = Target::process(&["--max-runs", "1"]);
    let running = target.submit(&Run::of([Node::idle("work")]));
    let waiting = target.submit(&Run::of([Node::idle("work")]));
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
    // The copy returns when the connection closes, which shows that Git's helper has exited.
    let _ = std::io::copy(&mut git, &mut std::io::sink());

    let ignores_sigterm = "trap '' TERM; setsid sleep 600 & echo ready >&2; sleep 600";
    for run in [
        Run::script("true").with("environment", json!({"setup": "echo ready; sleep 600"})),
        Run::script("true").with("environment", json!({"startup": "echo ready; sleep 600"})),
        Run::script(ignores_sigterm).with("environment", json!({"startup": "sleep 600 &"})),
        // Git blocks on this named pipe when it takes the snapshot.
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

#[test]
fn a_second_server_on_one_storage_is_refused() {
    let target = Target::process(&[]);
    assert_contains(
        target
            .cli(&["target", "serve", "--listen", "127.0.0.1:0"])
            .refusal(),
        "another target is serving",
    );
}
