//! One server: restarts, lost executions, a lost machine, and Docker's absence.

use std::fs;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, Mutex};

use crate::support::git::Remote;
use crate::support::postgres::Postgres;
use crate::support::*;

crate::on_both_runners!(
    a_killed_server_finds_its_agent_again,
    a_deadline_counts_from_the_real_start,
    a_lost_step_runs_again_from_the_last_checkpoint,
    dead_services_are_started_again_with_the_runs_files,
    services_that_die_between_two_nodes_are_started_again,
    what_belongs_to_no_run_is_removed_and_another_servers_is_not,
);

fn a_killed_server_finds_its_agent_again(mut target: Target) {
    let run = target.submit(&Run::of([
        Node::gated("seq 1 3 >&2", "seq 4 6 >&2"),
        Node::step("next", "true"),
    ]));
    let mut follower = target
        .local(&["logs", id(&run)])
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
    let story = "work started.|1|2|3|ready|4|5|6|work finished.|next started.|next finished.|The run succeeded.";
    assert_eq!(seen, story.split('|').collect::<Vec<_>>());
    assert!(follower.wait().unwrap().success());
    target.assert_nothing_is_left();
}

#[test]
fn a_run_goes_on_after_postgres_restarts() {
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
    let [prompt, late, endless] = [
        Node::gated(":", ":"),
        Node::gated(":", ":"),
        Node::idle("work"),
    ]
    .map(|node| target.submit(&limited(node)));
    [&prompt, &late, &endless]
        .into_iter()
        .for_each(|run| drop(target.logs(run).until("ready")));
    target.kill();

    // Two of them end while no server is watching. Then all is made to have happened long ago.
    let date = |run: &Value, file: &str, seconds_ago: u64| {
        let file = target.folder_of(run).join("jobs/exec-1-0").join(file);
        eventually("the file is written", || file.metadata().unwrap().len() > 0);
        let at = std::time::SystemTime::now() - std::time::Duration::from_secs(seconds_ago);
        fs::File::open(file).unwrap().set_modified(at).unwrap();
    };
    for (run, ended_seconds_ago) in [(&prompt, 590), (&late, 500)] {
        target.open_gate(run, "");
        date(run, "exit", ended_seconds_ago);
    }
    [&prompt, &late, &endless]
        .into_iter()
        .for_each(|run| date(run, "started", 600));
    target.start();
    assert_eq!(target.result(&prompt)["status"], "succeeded");
    assert_has(target.result(&late), "timeout: it took more than 60000ms");
    assert_has(
        target.result(&endless),
        "timeout: it took more than 60000ms",
    );
}

/// Writes, then half writes, and waits. When it runs again, it checks that only the first is there.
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
        target.lose(&run, "exec-2-0");
        if is_server_down {
            target.start();
        }
        assert_has(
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
    target.lose(&run, "startup");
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
    target.lose(&run, "startup");
    target.open_gate(&run, "");
    let log = target.log_of_success(&run);
    assert_eq!(log.matches("hook ran").count(), 2, "{log}");
    target.assert_nothing_is_left();
}

#[test]
fn a_step_that_is_always_lost_ends_as_a_crash() {
    let target = Target::process(&[]);
    assert_has(
        target.fails(&Run::script("kill -9 $PPID; sleep 600"), "work_failed"),
        "vanished without an exit status 6 times",
    );
    target.assert_nothing_is_left();
}

#[test]
fn a_run_whose_folders_are_all_gone_goes_on_from_the_store_and_ships_what_was_approved() {
    let (remote, mut target) = (Remote::new(), Target::process(&["--no-auth"]));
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
    fs::remove_file(target.folder_of(&run).join("private/site")).unwrap();
    ["snapshots", "mirrors"]
        .into_iter()
        .for_each(|folder| fs::remove_dir_all(target.storage().join(folder)).unwrap());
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

fn what_belongs_to_no_run_is_removed_and_another_servers_is_not(mut target: Target) {
    let neighbour = if target.is_docker() {
        Target::docker(&[])
    } else {
        Target::process(&[])
    };
    let [_, theirs] = [&target, &neighbour].map(|target| {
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
    neighbour.open_gate(&theirs, "");
    assert_eq!(
        neighbour.log(&theirs),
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
    assert_has(
        target
            .cli(&["target", "serve", "--listen", "127.0.0.1:0"])
            .refusal(),
        "master.key is missing",
    );
    target.arguments.push("--new-master-key".into());
    target.start();
    assert_has(target.result(&run), "another master.key");
    target.assert_nothing_is_left();
}

/// Stands between a target and the real engine. While it is down, it cuts every connection.
#[derive(Clone)]
struct Relay(Arc<Mutex<Option<Vec<UnixStream>>>>);

impl Relay {
    fn listen(socket: &std::path::Path) -> Self {
        let engine = std::env::var("DOCKER_HOST")
            .unwrap_or("/var/run/docker.sock".into())
            .replace("unix://", "");
        let (listener, relay) = (
            UnixListener::bind(socket).unwrap(),
            Self(Arc::new(Mutex::new(Some(Vec::new())))),
        );
        let shared = relay.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                if let Some(open) = &mut *shared.0.lock().unwrap() {
                    let engine = UnixStream::connect(&engine).unwrap();
                    for (from, to) in [(&client, &engine), (&engine, &client)] {
                        let (mut from, mut to) =
                            (from.try_clone().unwrap(), to.try_clone().unwrap());
                        std::thread::spawn(move || {
                            (
                                std::io::copy(&mut from, &mut to),
                                to.shutdown(std::net::Shutdown::Both),
                            )
                        });
                    }
                    open.push(client);
                }
            }
        });
        relay
    }

    fn set(&self, is_up: bool) {
        let open = std::mem::replace(&mut *self.0.lock().unwrap(), is_up.then(Vec::new));
        open.into_iter()
            .flatten()
            .for_each(|client| drop(client.shutdown(std::net::Shutdown::Both)));
    }
}

#[test]
fn a_run_waits_out_the_docker_engines_absence_and_a_stopped_one_is_removed_later() {
    let (folder, _image) = (tempfile::tempdir().unwrap(), Target::docker(&[]));
    let socket = folder.path().join("docker.sock");
    let relay = Relay::listen(&socket);
    let mut target = Target::serve(
        &[],
        &[("DOCKER_HOST", &format!("unix://{}", socket.display()))],
    );
    let [kept, stopped] =
        [(); 2].map(|()| target.submit(&Run::of([Node::gated(":", "echo after >&2")])));
    [&kept, &stopped]
        .into_iter()
        .for_each(|run| drop(target.logs(run).until("ready")));

    relay.set(false);
    target
        .logs(&kept)
        .until_start("Waiting until this is fixed");
    assert_eq!(
        target.socket().call("run/force", &stopped)["status"]["terminalResult"]["reason"],
        "force_stopped"
    );
    target.open_gate(&kept, "");
    relay.set(true);
    let log = target.log(&kept);
    assert_has(&log, "\nafter\nwork finished.\nThe run succeeded.");
    assert_eq!(log.matches("ready").count(), 1);

    // A start sweeps at once, which spares the test the wait for the next round.
    target.terminate();
    target.start();
    eventually("the stopped run's container is gone", || {
        target.leftovers().is_empty()
    });
}

#[test]
fn a_rebuild_waits_for_a_remote_that_is_away_unless_the_mirror_will_do() {
    let (remote, mut target) = (Remote::new(), Target::process(&["--no-auth"]));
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
        fs::remove_file(target.folder_of(&run).join("private/site")).unwrap();
        fs::remove_dir_all(target.storage().join(lost)).unwrap();
        target.start();
        target
            .logs(&json!({"runId": run["runId"], "fromCursor": cursor}))
            .until_start(then);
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
