//! Several servers that share one Postgres.

use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::support::postgres::Postgres;
use crate::support::workload::Workload;
use crate::support::*;

const LEASE: Duration = Duration::from_secs(4);

/// Returns the server that executes the run, followed by the other server.
fn owner_and_other<'a>(run: &Value, first: &'a Target, second: &'a Target) -> [&'a Target; 2] {
    if first.run_directory(run).exists() {
        [first, second]
    } else {
        [second, first]
    }
}

#[test]
fn three_servers_survive_a_kill_a_freeze_and_a_postgres_restart() {
    let postgres = Postgres::start();
    let workload = Workload::new();
    let mut killed = Target::process(&[
        "--database",
        &postgres.url,
        "--lease=4s",
        "--max-runs=2",
        &workload.flags()[0],
    ]);
    let frozen = killed.peer();
    let survivor = killed.peer();

    // Each server has two runs, whose worker has finished and whose code review is under way.
    let hold = workload.hold_code_reviews();
    let runs: Vec<_> = (0..6)
        .map(|number| killed.submit(&workload.run(&format!("{number}-{}-0", number % 3))))
        .collect();
    eventually("six reviews wait", || workload.starts("code") == 6);
    killed.kill();
    frozen.signal(Signal::STOP);
    postgres.restart();
    drop(hold);
    let lost = runs
        .iter()
        .filter(|run| workload.check(&survivor, run).1 > 0)
        .count();
    assert_eq!(lost, 4);

    // The reviews on the killed and the frozen server have ended meanwhile. Neither server may
    // commit those results.
    let record = || {
        runs.iter()
            .map(|run| survivor.socket().call("run/status", run))
            .collect::<Vec<_>>()
    };
    let before = record();
    frozen.signal(Signal::CONT);
    killed.start();
    for server in [&killed, &frozen, &survivor] {
        eventually("nothing is left", || server.leftovers().is_empty());
    }
    assert_eq!(record(), before);
    runs.iter().for_each(|run| _ = workload.check(&frozen, run));
}

#[test]
fn on_postgres_a_frozen_servers_run_moves_in_30_seconds_and_its_docker_container_is_removed() {
    let postgres = Postgres::start();
    let frozen = Target::docker(&["--database", &postgres.url]);
    let nodes = [
        Node::step("first", "echo x >> made"),
        Node::gated("grep -qx x made; rm -f gate", ":"),
    ];
    let run =
        frozen.submit(&Run::of(nodes).with("environment", json!({"startup": "echo hook ran"})));
    frozen.logs(&run).until("ready");
    let other = frozen.peer();
    let mut log = other.logs(&run);
    log.until("ready");

    frozen.signal(Signal::STOP);
    let since = Instant::now();
    log.until("hook ran");
    log.until("ready");
    assert!(
        since.elapsed() < Duration::from_secs(30),
        "{:?}",
        since.elapsed()
    );
    frozen.signal(Signal::CONT);
    eventually("the stale containers are gone", || {
        frozen.leftovers().is_empty()
    });
    other.open_gate(&run, "");
    assert_eq!(frozen.result(&run)["status"], "succeeded");
    assert_eq!(frozen.log(&run).matches("first started").count(), 1);
}

#[test]
fn a_long_postgres_outage_moves_no_run() {
    let postgres = Postgres::start();
    let first = Target::process(&["--database", &postgres.url, "--lease=4s"]);
    let second = first.peer();
    let run = first.submit(&Run::of([
        Node::gated("seq 2 >&2", "echo last >&2"),
        Node::gated(":", ":").with("name", json!("more")),
    ]));
    first.logs(&run).until("ready");
    let [owner, other] = owner_and_other(&run, &first, &second);
    let mut log = other.logs(&run);
    log.until("ready");

    // The sleeps are deliberate: both leases expire, and then the owner reconnects later than the
    // other server.
    postgres.stop();
    owner.open_gate(&run, "in the dark\n");
    std::thread::sleep(LEASE + LEASE / 4);
    owner.signal(Signal::STOP);
    postgres.resume();
    std::thread::sleep(LEASE / 3);
    owner.signal(Signal::CONT);
    log.until("ready");
    std::thread::sleep(LEASE);
    owner.open_gate(&run, "");
    let expected_log = "work started.|1|2|ready|in the dark|last|work finished.|more \
                        started.|ready|more finished.|The run succeeded.|";
    assert_eq!(other.log(&run).replace('\n', "|"), expected_log);
}

#[test]
fn on_postgres_any_server_streams_stops_and_revokes() {
    let postgres = Postgres::start();
    let first = Target::process(&["--database", &postgres.url]);
    let second = first.peer();
    let run = first.submit(&Run::of([Node::gated(":", "sleep 600")]));
    second.logs(&run).until("ready");
    let [owner, other] = owner_and_other(&run, &first, &second);

    let key = owner.create_key("runs:read", &[]);
    let mut log = other
        .socket_with(key["key"].as_str().unwrap())
        .unwrap()
        .subscribe("run/logs", &run);
    owner.open_gate(&run, "live\n");
    log.until("live");
    owner
        .client(&["key", "revoke", key["id"].as_str().unwrap()])
        .text();
    assert_eq!(log.receive(), None);

    assert_eq!(
        other.socket().call("run/force", &run)["status"]["terminalResult"]["reason"],
        "force_stopped"
    );
    owner.assert_nothing_is_left();
}

#[test]
fn on_postgres_a_server_needs_the_master_key_and_an_id_of_its_own() {
    let postgres = Postgres::start();
    let first = Target::process(&["--database", &postgres.url, "--lease=4s"]);
    let stranger = Target::unstarted(&[], &[]);
    let serve = [
        "target",
        "serve",
        "--listen=127.0.0.1:0",
        "--runner=process",
        "--database",
        &postgres.url,
    ];
    assert_contains(stranger.cli(&serve).refusal(), "copy master.key");
    assert_contains(
        stranger.cli(&serve).arg("--new-master-key").refusal(),
        "stop those servers",
    );

    let mut copy = Target::unstarted(&serve[3..], &[]);
    for file in ["master.key", "server.id"] {
        std::fs::copy(first.storage().join(file), copy.storage().join(file)).unwrap();
    }
    copy.start();
    eventually("the first has given way", || {
        first.http("GET", "/oauth/metadata", None).send().is_err()
    });
}

#[test]
fn a_drained_server_finishes_its_runs_and_takes_no_more_until_it_restarts() {
    let mut target = Target::process(&[]);
    let running = target.submit(&Run::of([Node::gated(":", ":")]));
    target.logs(&running).until("ready");
    let drain = format!("exec {} target drain 2>&1", env!("CARGO_BIN_EXE_zeroshot"));
    let (mut drain, progress) = Daemon::start(
        command("sh")
            .args(["-c", &drain])
            .env("HOME", target.home()),
    );
    assert_eq!(progress, "Runs still going: 1");

    let waiting = target.submit(&Run::script("true"));
    target.open_gate(&running, "");
    assert!(drain.0.wait().unwrap().success());
    assert_eq!(
        target.status(&running)["terminalResult"]["status"],
        "succeeded"
    );
    assert_eq!(target.status(&waiting)["phase"], "admitted");
    target.terminate();
    target.start();
    assert_eq!(target.result(&waiting)["status"], "succeeded");
}
