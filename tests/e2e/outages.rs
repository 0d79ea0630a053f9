//! What a server does, and does not do, while it cannot reach Postgres.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::support::forge::{Forge, repair_loop};
use crate::support::postgres::Postgres;
use crate::support::*;

#[test]
fn every_time_limit_holds_while_postgres_is_down() {
    let postgres = Postgres::start();
    let directory = tempfile::tempdir().unwrap();
    let pid_file = |name: &str| directory.path().join(name);
    // Once Postgres is down, this script writes far more output than the server can buffer.
    let noisy_script = |name: &str, then: &str| {
        format!(
            "echo $$ > {}; until test -e {}; do echo working >&2; sleep 0.1; done; seq 500000 >&2; \
             {then}",
            pid_file(name).display(),
            pid_file("down").display(),
        )
    };
    let endless = "while :; do echo working >&2; sleep 0.1; done";
    let agent = pid_file("claude");
    fs::write(
        &agent,
        format!("#!/bin/sh\n{}", noisy_script("idle", "sleep 600")),
    )
    .unwrap();
    fs::set_permissions(&agent, fs::Permissions::from_mode(0o755)).unwrap();
    let path = format!(
        "{}:{}",
        directory.path().display(),
        std::env::var("PATH").unwrap()
    );
    let limits = ["--idle-timeout=4s", "--hook-timeout=8s", "--max-log-mib=1"];
    let arguments = [
        &["--runner=process", "--database", &postgres.url],
        &limits[..],
    ]
    .concat();
    let target = Target::serve(&arguments, &[("PATH", &path)]);

    let node = Node::step("work", &noisy_script("node", endless)).with("timeoutMs", json!(8000));
    let hook = json!({"setup": noisy_script("hook", endless)});
    let idle = Run::of([Node::step("work", "").by_agent("claude", "anthropic", "Work.")])
        .with_param(
            "connections",
            json!({"anthropic": {"ANTHROPIC_API_KEY": "dummy"}}),
        );
    let cases = [
        ("node", Run::of([node]), "its `timeoutMs`"),
        (
            "hook",
            Run::script("true").with("environment", hook),
            "`--hook-timeout`",
        ),
        ("idle", idle, "`--idle-timeout`"),
        (
            "run",
            Run::script(&noisy_script("run", endless)).with("budget", json!({"time": "8s"})),
            "time_limit",
        ),
    ];
    let cases = cases.map(|(name, run, cause)| (name, target.submit(&run), cause));
    let pid = |name| fs::read_to_string(pid_file(name)).unwrap_or_default();
    eventually("all have started", || {
        cases.iter().all(|(name, ..)| pid(name).ends_with('\n'))
    });
    postgres.stop();
    fs::write(pid_file("down"), "").unwrap();
    for (name, ..) in &cases {
        eventually(&format!("`{name}` is ended"), || {
            !Path::new("/proc").join(pid(name).trim()).exists()
        });
    }
    postgres.resume();
    for (_, run, cause) in &cases {
        assert_contains(target.result(run), cause);
    }
}

#[test]
fn a_server_that_is_cut_off_from_postgres_does_not_merge_a_run_that_another_has_stopped() {
    let postgres = Postgres::start();
    postgres.execute("CREATE ROLE stale SUPERUSER LOGIN");
    let forge = Forge::start("github");
    forge.control(json!({"do": "configure", "approval": true}));
    let stale = forge.target(&[
        "--lease=4s",
        "--database",
        &postgres.url.replace("test@", "stale@"),
    ]);
    let run =
        stale.submit(&forge.with_repository(repair_loop("touch new", json!({"deliver": "merge"}))));
    stale
        .logs(&run)
        .until_prefix("deliver waits: a person or a rule holds the merge");
    let mut other = stale.peer();
    other.kill();
    *other.arguments.last_mut().unwrap() = postgres.url.clone();
    other.start();

    postgres.execute("ALTER ROLE stale NOLOGIN");
    postgres
        .execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'stale'");
    other.socket().call("run/force", &run);
    assert_eq!(other.result(&run)["reason"], "force_stopped");
    forge.control(json!({"do": "configure", "approval": false}));
    let polls = || {
        let requests = forge.control(json!({"do": "state"}))["requests"].to_string();
        requests
            .matches("GET /api/v3/repos/acme/app/pulls/1 ")
            .count()
    };
    let earlier = polls();
    eventually("the stale server has polled to the end once", || {
        polls() >= earlier + 2
    });
    postgres.execute("ALTER ROLE stale LOGIN");
    eventually("the stale server has given the run up", || {
        stale.leftovers().is_empty()
    });
    assert_eq!(forge.pull_requests()[0]["state"], "open");
}
