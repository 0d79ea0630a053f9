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
fn in_docker_one_run_cannot_reach_another() {
    let target = Target::docker(&[]);
    let connect = |host: &str| {
        format!("python3 -c \"import socket; socket.create_connection(('{host}', 7000), 1)\"")
    };
    let listen = "python3 -uc \"import os, socket, time; \
                  server = socket.create_server(('', 7000)); os.fork() or time.sleep(600)\"";
    let script = format!(
        "{listen}; {}; echo \"at $(hostname -i)\" >&2; sleep 600",
        connect("$(hostname -i)")
    );
    let listener = target.submit(&Run::script(&script));
    let address = target.logs(&listener).find_map(|event| {
        Some(
            event["record"]["message"]
                .as_str()?
                .strip_prefix("at ")?
                .to_owned(),
        )
    });
    assert_contains(
        target.fails(&Run::script(&connect(&address.unwrap())), "work_failed"),
        "timed out",
    );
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
