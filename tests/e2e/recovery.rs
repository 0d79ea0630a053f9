//! Recovery on a single server: restarts, lost executions, lost directories, and an unavailable
//! Docker engine.

use std::fs;

use crate::support::docker_proxy::DockerProxy;
use crate::support::git::Remote;
use crate::support::postgres::Postgres;
use crate::support::*;

crate::on_both_runners!(
    a_killed_server_finds_its_agent_again,
    a_deadline_counts_from_the_real_start,
    a_lost_step_runs_again_from_the_last_checkpoint,
    dead_services_are_started_again_with_the_runs_files,
    services_that_die_between_two_nodes_are_started_again,
    orphaned_jobs_are_removed_and_another_servers_jobs_are_kept,
);

fn a_killed_server_finds_its_agent_again(mut target: Target) {
    let run = target.submit(&Run::of([
        Node::gated("seq 1 3 >&2", "seq 4 6 >&2"),
        Node::step("next", "true"),
    ]));
    let mut follower = target
        .client(&["logs", id(&run)])
        .stdout(std::process::Stdio::piped())
        .spawn()
        .unwrap();
    let mut followed = std::io::BufRead::lines(std::io::BufReader::new(
        follower.stdout.take().unwrap(),
    ))
    .map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap()["record"]["message"].take());
    let mut seen: Vec<_> = followed.by_ref().take(5).collect();
    target.kill();
    target.open_gate(&run, "");
    target.start();
    seen.extend(followed);
    let expected_log = "work started.|1|2|3|ready|4|5|6|work finished.|next started.|next \
                        finished.|The run succeeded.";
    assert_eq!(seen, expected_log.split('|').collect::<Vec<_>>());
    assert!(follower.wait().unwrap().success());
    target.assert_nothing_is_left();
}

#[test]
fn a_run_continues_after_postgres_restarts() {
    let postgres = Postgres::start();
    let target = Target::process(&["--database", &postgres.url]);
    let run = target.submit(&Run::of([Node::gated(":", "echo after >&2")]));
    target.logs(&run).until("ready");
    postgres.restart();
    target.open_gate(&run, "");
    assert_eq!(
        target.log(&run),
        "work started.\nready\nafter\nwork finished.\nThe run succeeded.\n"
    );
}

fn a_deadline_counts_from_the_real_start(mut target: Target) {
    let limited = |node: Node| Run::of([node.with("timeoutMs", json!(60_000))]);
    let on_time = target.submit(&limited(Node::gated(":", ":")));
    let late = target.submit(&limited(Node::gated(":", ":")));
    let endless = target.submit(&limited(Node::idle("work")));
    for run in [&on_time, &late, &endless] {
        target.logs(run).until("ready");
    }
    target.kill();

    // Two of the steps end while the server is down. Then the job files are backdated, so that only
    // one step has ended within its deadline.
    let backdate = |run: &Value, file: &str, seconds_ago: u64| {
        let file = target.run_directory(run).join("jobs/exec-1-0").join(file);
        eventually("the file is written", || file.metadata().unwrap().len() > 0);
        let at = std::time::SystemTime::now() - std::time::Duration::from_secs(seconds_ago);
        fs::File::open(file).unwrap().set_modified(at).unwrap();
    };
    for (run, ended_seconds_ago) in [(&on_time, 590), (&late, 500)] {
        target.open_gate(run, "");
        backdate(run, "exit", ended_seconds_ago);
    }
    for run in [&on_time, &late, &endless] {
        backdate(run, "started", 600);
    }
    target.start();
    assert_eq!(target.result(&on_time)["status"], "succeeded");
    assert_contains(target.result(&late), "timeout: it took more than 60000ms");
    assert_contains(
        target.result(&endless),
        "timeout: it took more than 60000ms",
    );
}

/// Returns two steps. The second makes partial edits and waits at the gate. When it runs again, it
/// checks that only the first step's edits exist.
fn interrupted_work() -> [Node; 2] {
    let first = Node::step(
        "first",
        "echo deps > .gitignore; echo x >> made; touch deps",
    );
    [
        first,
        Node::gated(
            "test \"$(cat made)\" = x; test ! -e half; echo spoilt > made; touch half; rm -f gate",
            ":",
        ),
    ]
}

/// Lets the second start of `interrupted_work` finish, and returns the log.
fn finish_second_try(target: &Target, run: &Value) -> String {
    let mut log = target.logs(run);
    log.until("ready");
    log.until("ready");
    target.open_gate(run, "");
    let log = target.log(run);
    assert_eq!(target.result(run)["status"], "succeeded", "{log}");
    assert_eq!(log.matches("first started").count(), 1);
    assert!(!log.contains("attempt 2"));
    target.assert_nothing_is_left();
    log
}

fn a_lost_step_runs_again_from_the_last_checkpoint(mut target: Target) {
    for is_server_down in [false, true] {
        let nodes = interrupted_work()
            .into_iter()
            .chain([Node::step("last", "test -e deps; test -e half")]);
        let run =
            target.submit(&Run::of(nodes).with("environment", json!({"startup": "sleep 600 &"})));
        target.logs(&run).until("ready");
        if is_server_down {
            target.kill();
        }
        target.lose_job(&run, "exec-2-0");
        if is_server_down {
            target.start();
        }
        assert_contains(
            finish_second_try(&target, &run),
            "work was lost, and runs again.\nRestoring the workspace to",
        );
    }
}

fn dead_services_are_started_again_with_the_runs_files(mut target: Target) {
    let run = target.submit(
        &Run::of(interrupted_work())
            .with("environment", json!({"startup": "echo hook ran; : > made"})),
    );
    target.logs(&run).until("ready");
    target.kill();
    target.lose_job(&run, "startup");
    target.start();
    assert_eq!(
        finish_second_try(&target, &run).matches("hook ran").count(),
        2
    );
}

fn services_that_die_between_two_nodes_are_started_again(target: Target) {
    let nodes = [Node::gated(":", ":"), Node::step("next", "true")];
    let environment = json!({"startup": "echo hook ran; sleep 600 &"});
    let run = target.submit(&Run::of(nodes).with("environment", environment));
    target.logs(&run).until("ready");
    target.lose_job(&run, "startup");
    target.open_gate(&run, "");
    let log = target.log_of_success(&run);
    assert_eq!(log.matches("hook ran").count(), 2, "{log}");
    target.assert_nothing_is_left();
}

#[test]
fn a_step_that_is_always_lost_ends_as_a_crash() {
    let target = Target::process(&[]);
    assert_contains(
        target.fails(&Run::script("kill -9 $PPID; sleep 600"), "work_failed"),
        "vanished without an exit status 6 times",
    );
    target.assert_nothing_is_left();
}

#[test]
fn a_run_that_lost_its_directories_is_rebuilt_from_the_store_and_delivers_the_approved_tree() {
    let remote = Remote::new();
    let mut target = Target::process(&["--no-auth"]);
    let review = Node::verifier(
        "review",
        "grep -qx x made; test -e $ZEROSHOT_TOOLS/second || { echo ready >&2; sleep 600; }",
    );
    let startup = "if [ -e made ]; then touch $ZEROSHOT_TOOLS/second unreviewed; fi";
    let run = Run::of([
        Node::step(
            "first",
            "echo x >> made; head -c 3000000 /dev/urandom > large",
        ),
        review,
        Node::push(),
    ]);
    let run = target.submit(
        &run.with("source", remote.source(&remote.path("app.git")))
            .with("environment", json!({"startup": startup})),
    );
    target.logs(&run).until("ready");
    target.kill();
    fs::remove_file(target.run_directory(&run).join("private/site")).unwrap();
    for directory in ["snapshots", "mirrors"] {
        fs::remove_dir_all(target.storage().join(directory)).unwrap();
    }
    target.start();
    assert_eq!(
        target.result(&run)["status"],
        "succeeded",
        "{}",
        target.log(&run)
    );
    assert_eq!(
        remote.git(&[
            "diff",
            "--name-only",
            "main",
            &format!("zeroshot/{}", id(&run))
        ]),
        "large\nmade"
    );
    target.assert_nothing_is_left();
}

fn orphaned_jobs_are_removed_and_another_servers_jobs_are_kept(mut target: Target) {
    let neighbour = if target.is_docker() {
        Target::docker(&[])
    } else {
        Target::process(&[])
    };
    let [_, neighbours_run] = [&target, &neighbour].map(|target| {
        let run = target.submit(&Run::of([Node::gated(":", ":")]));
        target.logs(&run).until("ready");
        run
    });
    target.kill();
    for suffix in ["", "-wal", "-shm"] {
        fs::remove_file(target.storage().join(format!("zeroshot.sqlite{suffix}"))).unwrap();
    }
    target.start();
    eventually("the stray run is gone", || target.leftovers().is_empty());
    neighbour.open_gate(&neighbours_run, "");
    assert_eq!(
        neighbour.log(&neighbours_run),
        "work started.\nready\nwork finished.\nThe run succeeded.\n"
    );
}

#[test]
fn another_master_key_is_refused_unless_the_operator_gives_the_runs_up() {
    let mut target = Target::process(&[]);
    let run = target.submit(&Run::of([Node::idle("work")]));
    target.logs(&run).until("ready");
    target.kill();
    fs::remove_file(target.storage().join("master.key")).unwrap();
    assert_contains(
        target
            .cli(&["target", "serve", "--listen", "127.0.0.1:0"])
            .refusal(),
        "master.key is missing",
    );
    target.arguments.push("--new-master-key".into());
    target.start();
    assert_contains(target.result(&run), "another master.key");
    target.assert_nothing_is_left();
}

#[test]
fn a_run_waits_for_an_unavailable_docker_engine_and_a_stopped_one_is_removed_later() {
    let _image = Target::docker(&[]);
    let proxy = DockerProxy::start(|_| None);
    let mut target = Target::serve(&[], &[("DOCKER_HOST", &proxy.host())]);
    let submit = || target.submit(&Run::of([Node::gated(":", "echo after >&2")]));
    let kept = submit();
    let stopped = submit();
    for run in [&kept, &stopped] {
        target.logs(run).until("ready");
    }

    proxy.set_up(false);
    target
        .logs(&kept)
        .until_prefix("Waiting until this is fixed");
    assert_eq!(
        target.socket().call("run/force", &stopped)["status"]["terminalResult"]["reason"],
        "force_stopped"
    );
    target.open_gate(&kept, "");
    proxy.set_up(true);
    let log = target.log(&kept);
    assert_contains(&log, "\nafter\nwork finished.\nThe run succeeded.");
    assert_eq!(log.matches("ready").count(), 1);

    // A server cleans up when it starts, so the test need not wait for the periodic clean-up.
    target.terminate();
    target.start();
    eventually("the stopped run's container is gone", || {
        target.leftovers().is_empty()
    });
}

#[test]
fn a_rebuild_waits_for_an_unavailable_remote_unless_the_mirror_has_the_commit() {
    let remote = Remote::new();
    let mut target = Target::process(&["--no-auth"]);
    let run = target.submit(
        &Run::of([Node::gated(":", ":")]).with("source", remote.source(&remote.path("app.git"))),
    );
    target.logs(&run).until("ready");
    remote.shell("mv app.git away.git");
    for (lost, then) in [
        ("snapshots", "ready"),
        ("mirrors", "Waiting until this is fixed: cannot fetch"),
    ] {
        let cursor = target.socket().call("run/status", &run)["atCursor"].take();
        target.kill();
        fs::remove_file(target.run_directory(&run).join("private/site")).unwrap();
        fs::remove_dir_all(target.storage().join(lost)).unwrap();
        target.start();
        target
            .logs(&json!({"runId": run["runId"], "fromCursor": cursor}))
            .until_prefix(then);
    }
    remote.shell("mv away.git app.git");
    assert_eq!(
        target
            .logs(&run)
            .filter(|event| event["record"]["message"] == "ready")
            .take(3)
            .count(),
        3
    );
}
