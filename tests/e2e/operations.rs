//! Monitoring a target: health, readiness, metrics, the server's log and `zeroshot doctor`.

use std::fs;

use crate::support::postgres::Postgres;
use crate::support::*;

#[test]
fn on_postgres_readiness_follows_the_database_and_health_does_not() {
    let postgres = Postgres::start();
    let target = Target::process(&["--database", &postgres.url]);
    let get = |path| target.http("GET", path, None).send().unwrap();
    assert_eq!(get("/readyz").status(), 200);
    postgres.stop();
    eventually("it is not ready", || get("/readyz").status() == 503);
    assert_eq!(
        get("/readyz").json::<Value>().unwrap(),
        json!({"store": false, "runner": true, "disk": true})
    );
    assert_eq!(get("/healthz").status(), 200);
    postgres.resume();
    eventually("it is ready again", || get("/readyz").status() == 200);
}

#[test]
fn on_postgres_behind_pgbouncer_a_run_succeeds_or_the_wrong_setting_is_named() {
    let postgres = Postgres::start();
    let ignore = "ignore_startup_parameters = extra_float_digits";
    for (port, settings, advice) in [
        (6001, "", ignore),
        (
            6002,
            &format!("{ignore}\npool_mode = transaction"),
            "put it in session mode",
        ),
    ] {
        let (_pgbouncer, url) = postgres.pgbouncer(port, settings);
        let arguments = [
            "target",
            "serve",
            "--listen",
            "127.0.0.1:0",
            "--database",
            &url,
        ];
        assert_contains(
            Target::unstarted(&[], &[]).cli(&arguments).refusal(),
            advice,
        );
    }
    let (_pgbouncer, url) = postgres.pgbouncer(6003, ignore);
    Target::process(&["--database", &url]).succeeds(&Run::script("true"));
}

#[test]
fn metrics_count_the_queue_runs_executions_and_subscribers() {
    let target = Target::process(&["--max-runs", "1"]);
    target.fails(
        &Run::of([Node::step("first", ""), Node::step("work", "false")]),
        "work_failed",
    );
    let mut following = target.logs(&target.submit(&Run::of([Node::idle("work")])));
    following.until("ready");
    target.submit(&Run::of([]));
    let metrics = |key: &str| target.http("GET", "/metrics", Some(key)).send().unwrap();
    assert_eq!(
        metrics(&target.key_for("lead --scope admin --team other")).status(),
        403
    );
    let key = target.key_for("prometheus --scope metrics:read");
    let text = metrics(&key).text().unwrap();
    for line in [
        r#"runs_queued{team="default"} 1"#,
        r#"runs_running{team="default"} 1"#,
        r#"runs_queued{team="other"} 0"#,
        r#"runs_finished_total{state="failed"} 1"#,
        "executions_started_total 3",
        r#"executions_ended_total{ending="ok"} 1"#,
        r#"executions_ended_total{ending="crash"} 1"#,
        r#"refusals_total{code="auth.forbidden"} 1"#,
        "subscribers 1",
        r#"store_seconds_count{operation="submit"} 3"#,
    ] {
        assert_contains(&text, &format!("\nzeroshot_{line}\n"));
    }
    drop(following);
    eventually("nobody is connected", || {
        let text = metrics(&key).text().unwrap();
        text.contains("\nzeroshot_subscribers 0\n") && text.contains("\nzeroshot_sockets 0\n")
    });
}

#[test]
fn the_servers_log_is_json_on_request_and_names_each_run() {
    let target = Target::unstarted(&[], &[]);
    let file = target.home().join("log");
    let mut serve = target.cli(&[
        "target",
        "serve",
        "--listen",
        "127.0.0.1:0",
        "--runner",
        "process",
        "--log-format",
        "json",
        "--log",
        "trace",
    ]);
    let _server = Daemon(
        serve
            .stderr(fs::File::create(&file).unwrap())
            .spawn()
            .unwrap(),
    );
    let log = || fs::read_to_string(&file).unwrap();
    eventually("it serves", || log().contains("serving"));
    let mut run = target.cli(&[]);
    run.args(Run::of([Node::printing_secret("db", "TOKEN")]).arguments(target.home()))
        .args(["--no-source", "--target", "local"]);
    let run = run.env("TOKEN", "sent-secret").json();
    let lines: Vec<Value> = log()
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let of_run: Value = lines
        .into_iter()
        .filter(|line| line["span"]["run_id"] == run["runId"])
        .collect();
    assert_eq!(
        field_values(&of_run, "message"),
        json!(["run started", "execution ended", "run finished"])
    );
    assert!(!log().contains("sent-secret") && !log().contains(&target.admin_key()));
}

/// Runs `zeroshot doctor`, and returns each check's `STATE: MESSAGE` by the check's name.
fn checks(doctor: &mut std::process::Command, has_failed: bool) -> Value {
    let output = doctor.output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(output.status.code(), Some(has_failed.into()), "{report}");
    let text = |check: &Value, field: &str| check[field].as_str().unwrap().to_owned();
    let checks = report["checks"].as_array().unwrap().iter();
    checks
        .map(|check| {
            (
                text(check, "name"),
                text(check, "state") + ": " + &text(check, "message"),
            )
        })
        .collect()
}

#[test]
fn doctor_checks_the_docker_image() {
    let target = Target::docker(&[]);
    let found = checks(&mut target.cli(&["doctor"]), false);
    for (name, part) in [
        ("git", "git version"),
        ("store", "SQLite"),
        ("docker", "Docker"),
        ("image", "zeroshot-run"),
        ("mounts", "containers can write"),
        ("codex", "codex-cli"),
        ("key", "http://"),
    ] {
        assert_contains(&found[name], &format!("ok: {part}"));
    }
    assert_contains(&found["claude"], "(Claude Code)");
    assert_contains(
        &checks(&mut target.cli(&["doctor", "--image", "absent"]), false)["image"],
        "docker pull",
    );
    let without_engine = checks(
        target
            .cli(&["doctor"])
            .env("DOCKER_HOST", "unix:///nonexistent/docker.sock"),
        true,
    );
    assert_contains(
        &without_engine["docker"],
        "failed: the Docker engine does not answer",
    );
}

#[test]
fn doctor_says_how_to_fix_each_problem() {
    let mut target = Target::process(&[]);
    let expiring_key = target.key_for("ci --scope runs:read --expires-in 1h");
    let client = |key: &str| {
        let mut doctor = target::zeroshot();
        doctor
            .args(["doctor", "--target", &target.origin])
            .env("HOME", "/nonexistent")
            .env("ZEROSHOT_API_KEY", key);
        doctor
    };
    let found = checks(&mut client(&expiring_key), false);
    assert_eq!(found.as_object().unwrap().len(), 2);
    assert_contains(&found["key"], "zeroshot key rotate");
    assert_contains(
        &checks(&mut client("wrong"), true)["key"],
        "check ZEROSHOT_API_KEY",
    );

    target.terminate();
    fs::write(target.storage().join("master.key"), "0".repeat(64)).unwrap();
    let found = checks(target.cli(&["doctor"]).env("PATH", "/nonexistent"), true);
    for (name, advice) in [
        ("git", "failed: install Git"),
        ("store", "copy master.key"),
        ("docker", "--runner docker"),
        ("claude", "warning: install it"),
        ("key", "that it is running"),
    ] {
        assert_contains(&found[name], advice);
    }
}
