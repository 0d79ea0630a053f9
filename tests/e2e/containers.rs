//! What a run's containers can and cannot do, and how a target behaves without a Docker engine.

use crate::support::*;

#[test]
fn in_docker_a_node_has_no_privileges_and_inspect_shows_no_secret() {
    let target = Target::docker(&[]);
    let script = "test $(id -u) != 0; test $(whoami) = $USER; id nobody; \
                  grep -q 'CapBnd:.0*$' /proc/self/status; grep -q 'NoNewPrivs:.1' /proc/self/status
        echo ready >&2; sleep 600";
    let run = Run::of([Node::step("work", script).with_connections(json!({"deploy": ["TOKEN"]}))]);
    let run = target.submit(&run.with_param(
        "connections",
        json!({"deploy": {"TOKEN": "hidden-from-inspect"}}),
    ));
    target.logs(&run).until("ready");
    let inspected = command("docker")
        .arg("inspect")
        .args(target.containers())
        .text();
    assert!(!inspected.contains("hidden-from-inspect"));
    let limits = &serde_json::from_str::<Value>(&inspected).unwrap()[0]["HostConfig"];
    assert_eq!(
        json!([limits["Memory"], limits["CpuQuota"]]),
        json!([4u64 << 30, 200_000])
    );
}

#[test]
fn in_docker_no_container_has_an_interface_but_loopback_and_setup_has_few_capabilities() {
    let is_offline = r#"test "$(ls /sys/class/net)" = lo; test -z "$(tail -n +2 /proc/net/route)"
        getent hosts localhost "$(hostname)" >&2"#;
    let serve = "perl -MIO::Socket::INET -e '$s = IO::Socket::INET->new(LocalPort => 7000, Listen => 9); sleep 600'";
    let environment = json!({
        "setup": format!("{is_offline}; grep CapBnd /proc/self/status"),
        "startup": is_offline,
        "services": {"db": {"image": images::bare(), "port": 7000, "command": ["sh", "-ec", format!("{is_offline}; {serve}")]}},
    });
    let target = Target::docker(&[]);
    target.succeeds(&Run::script(is_offline));
    let log = target.succeeds(&Run::script(is_offline).with("environment", environment));
    assert_contains(log, "CapBnd: 00000000800000fb");
}

#[test]
fn in_docker_two_runs_do_not_share_their_loopback() {
    let target = Target::docker(&[]);
    let connect =
        "python3 -c \"import socket; socket.create_connection(('$(hostname)', 7000), 1)\"";
    let listen = "python3 -uc \"import os, socket, time; \
                  server = socket.create_server(('', 7000)); os.fork() or time.sleep(600)\"";
    let script = format!("{listen}; {connect}; echo ready >&2; sleep 600");
    let listener = target.submit(&Run::script(&script));
    target.logs(&listener).until("ready");
    assert_contains(
        target.fails(&Run::script(connect), "work_failed"),
        "refused",
    );
}

#[test]
fn in_docker_a_run_that_passes_its_disk_limit_is_stopped_alone_and_can_be_resumed() {
    let mut target = Target::docker(&["--max-run-disk=20MiB"]);
    let neighbour = target.submit(&Run::of([Node::gated("true", "true")]));
    target.logs(&neighbour).until("ready");
    let hog = |place: &str| {
        let fill =
            format!("test -e kept; test ! -e big; head -c 30M /dev/zero > {place}/big; sleep 5");
        let run = target.submit(&Run::of([
            Node::step("first", "touch kept"),
            Node::step("work", &fill),
        ]));
        let result = target.result(&run);
        assert_eq!(
            result["reason"],
            "disk_limit",
            "{place}: {}",
            target.log(&run)
        );
        assert_contains(&result["context"], "its limit is 20 MiB");
        run
    };
    hog("/tmp");
    let run = hog(".");
    assert_contains(target.log(&run), "are not kept, as they take 30 MiB");
    target.open_gate(&neighbour, "");
    target.log_of_success(&neighbour);

    target.kill();
    target.arguments = vec!["--max-run-disk=1GB".into()];
    target.start();
    let log = target.log_of_success(&target.client(&["resume", id(&run)]).json_run_id());
    assert!(!log.contains("first started"), "{log}");
    target.assert_nothing_is_left();
}

#[test]
fn without_an_engine_a_submission_is_refused_and_the_server_stays_up() {
    let target = Target::serve(
        &["--runner", "docker"],
        &[("DOCKER_HOST", "unix:///nowhere/docker.sock")],
    );
    let (code, message) = target
        .socket()
        .refusal("run/submit", &Run::script("true").0);
    assert_eq!(code, "runner.unavailable");
    assert_contains(message, "start it");
    assert_eq!(
        target.socket().call("run/list", &json!({})),
        json!({"runs": []})
    );
}

#[test]
fn a_first_start_without_an_engine_says_that_it_uses_processes() {
    let target = Target::serve(&[], &[("DOCKER_HOST", "unix:///nowhere/docker.sock")]);
    assert_contains(&target.banner, "NOT contained");
    target.succeeds(&Run::script("true"));
}

#[test]
fn the_choice_of_runner_never_changes_by_itself() {
    let mut target = Target::serve(
        &["--runner", "docker"],
        &[("DOCKER_HOST", "unix:///nowhere/docker.sock")],
    );
    target.kill();
    target.arguments.clear();
    target.start();
    assert!(target.is_docker());
}
