//! Upgrades: this version opens, shows, resumes and finishes what the released version stored.
//!
//! `tests/fixtures/format-1/README.md` describes the data.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use crate::support::postgres::Postgres;
use crate::support::*;

/// The flags that keep retention from deleting the fixtures as they age.
const KEEP_FOREVER: [&str; 3] = [
    "--keep-workspaces=forever",
    "--keep-logs=forever",
    "--keep-records=forever",
];
/// What every fixture run delivers, if no step is lost or repeated.
const DELIVERED: &str = "first\nagent\nagent";

const GOLDEN_DIGESTS: [(&str, &str); 6] = [
    (
        "single-worker",
        "sha256:71fa774beefb36a99270459e1725ed805a87225c965978dfa20ed4758ce17b9f",
    ),
    (
        "software-change",
        "sha256:423c9327add88f19d6930066316fae703ebb7de0bf359080a8fbc6ebd2ed67b6",
    ),
    (
        "conductor",
        "sha256:aa4530569b2abaa07c4ed73d71875329ed0397edb315cf08cdd5e55b7b8e9c5e",
    ),
    (
        "auto-research",
        "sha256:9612456cc24f83083673fdcf86c17b46b363937de60874580e6e432aea6d70e7",
    ),
    (
        "issue-review",
        "sha256:a8a3e1c9c3583a60fe7f48b91d8fbfbfac238fc0fc49238dc2abdfdb69d07b4f",
    ),
    (
        "pr-review",
        "sha256:b2e3a98d4a10ea7353d5bb66a1f9079c73d4e30f37def869bf80e6631b39b841",
    ),
];

/// A fixture, unpacked in a directory of its own.
struct Fixture {
    directory: tempfile::TempDir,
    runs: Value,
}

impl Fixture {
    fn unpack(name: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let script = project_root().join("tests/fixtures/format-1/unpack.py");
        python().arg(script).arg(name).arg(directory.path()).text();
        let runs = fs::read(directory.path().join("runs.json")).unwrap();
        let runs = serde_json::from_slice(&runs).unwrap();
        // This file lets the runs that were waiting or failing go on.
        fs::write(directory.path().join("go"), "").unwrap();
        Self { directory, runs }
    }

    fn path(&self, name: &str) -> String {
        self.directory.path().join(name).display().to_string()
    }

    fn run(&self, name: &str) -> Value {
        json!({"runId": self.runs["ids"][name]})
    }

    /// Returns a target that has the fixture's storage, and has not started.
    fn target(&self, extra_flags: &[&str]) -> Target {
        let adapters = format!("--adapters={}", self.path("adapters.json"));
        let flags = ["--runner=process", "--allow-source-folder=/", &adapters];
        let target = Target::unstarted(&[&flags, &KEEP_FOREVER, extra_flags].concat(), &[]);
        for file in fs::read_dir(self.path("storage")).unwrap().flatten() {
            fs::copy(file.path(), target.storage().join(file.file_name())).unwrap();
        }
        target
    }

    fn postgres(&self) -> Postgres {
        let postgres = Postgres::start();
        postgres.execute(&format!("\\i {}", self.path("dump.sql")));
        postgres
    }

    /// Compares every finished run with what the released version showed of it.
    fn assert_finished_runs_are_unchanged(&self, cli: impl Fn(&[&str]) -> Command) {
        for (name, views) in self.runs["shown"].as_object().unwrap() {
            let run = self.run(name);
            for (view, expected) in views.as_object().unwrap() {
                if view == "logs" {
                    let shown = cli(&[view, id(&run)]).text();
                    assert_eq!(log_events(&shown), log_events(expected.as_str().unwrap()));
                    continue;
                }
                let shown = match view.as_str() {
                    "diff" => cli(&[view, id(&run)]).text().into(),
                    method => cli(&["api", method]).stdin(stdin_from(&run)).json(),
                };
                assert_includes(&shown, expected, &format!("{view} of the {name} run"));
            }
        }
    }

    fn assert_delivered(&self, result: &Value) {
        let branch = result["output"]["headBranch"].as_str();
        let branch = branch.unwrap_or_else(|| panic!("{result}"));
        let mut show = command("git");
        show.args([
            "-C",
            &self.path("app.git"),
            "show",
            &format!("{branch}:made"),
        ]);
        assert_eq!(show.text().trim(), DELIVERED);
    }

    /// Compares the report on spend with the usage of each run.
    fn assert_spend_is_migrated(&self, target: &Target) {
        let runs = target.client(&["list", "--limit=200"]).json()["runs"].take();
        let tokens = |run: &Value| {
            ["inputTokens", "outputTokens"].map(|kind| run["usage"][kind].as_u64().unwrap_or(0))
        };
        let tokens: u64 = runs.as_array().unwrap().iter().flat_map(tokens).sum();
        let report = target
            .client(&["spend", "--by=model", "--since=2020-01-01"])
            .json();
        assert!(
            tokens > 0 && report["total"]["tokens"] == tokens,
            "{tokens} tokens: {report}"
        );
        assert_ne!(report["rows"][0]["name"], "", "{report}");
    }

    fn assert_all_runs_finish(&self, target: &Target) {
        self.assert_finished_runs_are_unchanged(|arguments| target.client(arguments));
        for name in ["queued", "running", "parked", "delivering"] {
            self.assert_delivered(&target.result(&self.run(name)));
            let log = target.log(&self.run(name));
            assert!(!log.contains("decided differently"), "{name}: {log}");
        }
        let resumed = target
            .client(&["resume", id(&self.run("failed"))])
            .json_run_id();
        self.assert_delivered(&target.result(&resumed));

        let finished = self.run("finished");
        let follow_up = target
            .client(&["continue", id(&finished), "More.", "-d"])
            .json_run_id();
        target.log_of_success(&follow_up);
        let branch = |run| target.result(run)["output"]["headBranch"].take();
        assert_eq!(branch(&follow_up), branch(&finished));
        self.assert_spend_is_migrated(target);
    }
}

/// Parses the output of `logs`, without the id that each subscription has of its own.
fn log_events(output: &str) -> Vec<Value> {
    let mut events = Vec::new();
    for line in output.lines() {
        let mut event: Value = serde_json::from_str(line).unwrap();
        event["subscriptionId"].take();
        events.push(event);
    }
    events
}

/// Asserts that `shown` has everything that `expected` has. An object may have gained fields.
fn assert_includes(shown: &Value, expected: &Value, path: &str) {
    match (shown, expected) {
        (Value::Object(_), Value::Object(fields)) => {
            for (name, value) in fields {
                assert_includes(&shown[name], value, &format!("{path}.{name}"));
            }
        }
        (Value::Array(shown), Value::Array(expected)) if shown.len() == expected.len() => {
            for (shown, expected) in shown.iter().zip(expected) {
                assert_includes(shown, expected, path);
            }
        }
        (Value::String(shown), Value::String(expected)) => {
            assert_eq!(shown.trim(), expected.trim(), "{path}");
        }
        _ => assert_eq!(shown, expected, "{path}"),
    }
}

#[test]
fn a_released_sqlite_storage_is_shown_resumed_and_finished() {
    let fixture = Fixture::unpack("sqlite");
    let mut target = fixture.target(&[]);
    target.start();
    fixture.assert_all_runs_finish(&target);
}

#[test]
fn a_released_postgres_dump_is_shown_resumed_and_finished() {
    let fixture = Fixture::unpack("postgres");
    let postgres = fixture.postgres();
    let mut target = fixture.target(&["--database", &postgres.url]);
    target.start();
    fixture.assert_all_runs_finish(&target);
}

#[test]
fn a_released_backup_is_restored_and_its_unfinished_runs_can_be_resumed() {
    let fixture = Fixture::unpack("backup");
    let mut target = fixture.target(&[]);
    let backup = fixture.path("backup.sqlite");
    target.cli(&["target", "restore", &backup]).text();
    target.start();
    fixture.assert_finished_runs_are_unchanged(|arguments| target.client(arguments));
    for name in ["queued", "running", "parked", "delivering"] {
        let run = fixture.run(name);
        assert_eq!(target.result(&run)["reason"], "restored_from_backup");
        let resumed = target.client(&["resume", id(&run)]).json_run_id();
        fixture.assert_delivered(&target.result(&resumed));
    }
}

#[test]
fn released_local_runs_are_shown_resumed_and_finished() {
    let fixture = Fixture::unpack("local");
    let cli = |arguments: &[&str]| {
        let mut cli = target::zeroshot();
        cli.args(arguments)
            .env("HOME", fixture.path("home"))
            .current_dir(fixture.path("work"));
        cli
    };
    fixture.assert_finished_runs_are_unchanged(cli);
    let assert_delivers = |run: Value| {
        cli(&["watch", id(&run)]).text();
        let status = cli(&["status", id(&run)]).json();
        fixture.assert_delivered(&status["status"]["terminalResult"]);
    };
    // The released version gave both runs the same directory, so they take turns.
    assert_delivers(fixture.run("running"));
    assert_delivers(cli(&["resume", id(&fixture.run("failed"))]).json_run_id());
}

/// Returns SQL in the released format. The user `lead` has made one key, and has rotated another.
fn keys_made_by_lead() -> Vec<String> {
    let [lead, made, rotated, other] = ["a", "b", "c", "d"].map(|digit| digit.repeat(16));
    let keys = [
        (&lead, "lead"),
        (&made, "made"),
        (&rotated, "rotated"),
        (&other, "other"),
    ]
    .map(|(id, name)| {
        format!(
            "INSERT INTO api_keys (id, team, name, scopes, grants, hash, created_at, expires_at) \
             SELECT '{id}', team, '{name}', scopes, grants, hash, created_at, 9000000000000 \
             FROM api_keys WHERE name = 'admin'"
        )
    });
    let entries = [
        ("key/create", format!("{made} (made): admin")),
        ("key/rotate", format!("{other} (rotated) to {rotated}")),
    ]
    .map(|(action, detail)| {
        let body = json!({"team": "default", "actor": "lead", "keyId": lead, "action": action, "detail": detail});
        format!("INSERT INTO audit VALUES ('{action}', 0, 'default', 'lead', 0, 1, '{body}')")
    });
    keys.into_iter().chain(entries).collect()
}

fn assert_lead_has_made_two_keys(mut target: Target) {
    target.start();
    let removals = target
        .client(&["user", "remove", "lead", "--dry-run"])
        .json();
    let keys = removals["removals"][0]["keysForOthers"].as_array().unwrap();
    let mut names: Vec<_> = keys
        .iter()
        .map(|key| key["name"].as_str().unwrap())
        .collect();
    names.sort_unstable();
    assert_eq!(names, ["made", "rotated"]);
}

#[test]
fn the_maker_of_a_released_key_is_known_on_sqlite() {
    let fixture = Fixture::unpack("sqlite");
    let target = fixture.target(&[]);
    for sql in keys_made_by_lead() {
        target.execute_on_sqlite(&sql);
    }
    assert_lead_has_made_two_keys(target);
}

#[test]
fn the_maker_of_a_released_key_is_known_on_postgres() {
    let fixture = Fixture::unpack("postgres");
    let postgres = fixture.postgres();
    postgres.execute(&keys_made_by_lead().join(";"));
    assert_lead_has_made_two_keys(fixture.target(&["--database", &postgres.url]));
}

#[test]
fn a_stop_that_the_released_version_recorded_is_carried_out() {
    let fixture = Fixture::unpack("sqlite");
    let mut target = fixture.target(&[]);
    let run = fixture.run("queued");
    let stop = format!(
        "UPDATE runs SET stop_requested = 1 WHERE id = '{}'",
        id(&run)
    );
    target.execute_on_sqlite(&stop);
    target.start();
    assert_eq!(target.result(&run)["reason"], "force_stopped");
}

#[test]
fn a_stored_gate_that_would_now_be_refused_does_not_pass() {
    let fixture = Fixture::unpack("sqlite");
    let mut target = fixture.target(&[]);
    target
        .execute_on_sqlite("UPDATE definitions SET body = replace(body, '-ge 2', '-ge 9 & wait')");
    target.start();
    let result = target.result(&fixture.run("queued"));
    assert_eq!(result["status"], "failed");
    assert_contains(&result["context"], "a failure in the background");
}

/// Changes the record as if an earlier engine had numbered its executions differently.
#[test]
fn a_run_that_this_engine_would_decide_differently_continues_from_its_checkpoint() {
    let fixture = Fixture::unpack("sqlite");
    let mut target = fixture.target(&[]);
    target.execute_on_sqlite(
        r#"UPDATE ledger SET body = replace(body, '"execution":"exec-', '"execution":"exec-1')
           WHERE kind IN ('fact', 'decision')"#,
    );
    target.start();
    for name in ["running", "parked", "delivering"] {
        let run = fixture.run(name);
        fixture.assert_delivered(&target.result(&run));
        assert_contains(target.log(&run), "would have decided differently");
    }
    let parked = target.usage(&fixture.run("parked"));
    assert_eq!(parked["total"]["inputTokens"], 300, "{parked}");

    let finished = target.socket().call("run/moment", &fixture.run("finished"));
    let expected = &fixture.runs["shown"]["finished"]["run/moment"];
    assert_eq!(finished["status"], expected["status"]);
    assert_eq!(finished["nodes"], expected["nodes"]);
    let resumed = target
        .client(&["resume", id(&fixture.run("failed"))])
        .json_run_id();
    fixture.assert_delivered(&target.result(&resumed));
}

#[test]
fn on_postgres_a_server_waits_to_migrate_while_an_older_one_has_a_lease() {
    let fixture = Fixture::unpack("postgres");
    let postgres = fixture.postgres();
    let now = "CAST(EXTRACT(EPOCH FROM clock_timestamp()) * 1000 AS BIGINT)";
    postgres.execute(&format!(
        "INSERT INTO servers (id, instance, lease, renewed_at, steady_since, is_draining)
         VALUES ('older', 'x', 3000, {now}, {now}, 0)"
    ));
    let mut target = fixture.target(&["--database", &postgres.url]);
    target.start();
    // The division fails unless the migration began after that lease had ended.
    postgres.execute(
        "SELECT 1 / COUNT(*) FROM _sqlx_migrations, servers WHERE version = 2 AND id = 'older'
         AND EXTRACT(EPOCH FROM installed_on) * 1000 >= renewed_at + lease",
    );
}

#[test]
fn on_postgres_a_server_that_waits_to_migrate_can_be_stopped() {
    let fixture = Fixture::unpack("postgres");
    let postgres = fixture.postgres();
    let now = "CAST(EXTRACT(EPOCH FROM clock_timestamp()) * 1000 AS BIGINT)";
    postgres.execute(&format!(
        "INSERT INTO servers (id, instance, lease, renewed_at, steady_since, is_draining)
         VALUES ('older', 'x', 600000, {now}, {now}, 0)"
    ));
    let target = fixture.target(&[]);
    let mut serve = target.cli(&["target", "serve", "--listen=127.0.0.1:0"]);
    serve.args(["--database", &postgres.url]);
    let mut server = Daemon(serve.stderr(Stdio::piped()).spawn().unwrap());
    let mut log = BufReader::new(server.0.stderr.take().unwrap()).lines();
    assert!(log.any(|line| line.unwrap().contains("waiting to upgrade")));

    kill_process(Pid::from_child(&server.0), Signal::TERM).unwrap();
    eventually("the server exits", || {
        server.0.try_wait().unwrap().is_some()
    });
}

#[test]
fn a_local_run_is_not_migrated_under_its_older_controller() {
    let fixture = Fixture::unpack("local");
    let state = fixture.path("home/.local/state/zeroshot/local");
    fs::remove_dir_all(format!("{state}/live")).unwrap();
    let directory = format!("{state}/runs/{}", id(&fixture.run("running")));
    let controllers_lock = fs::File::create(format!("{directory}/server.lock")).unwrap();
    controllers_lock.lock().unwrap();

    let mut list = target::zeroshot();
    let listed = list.arg("list").env("HOME", fixture.path("home")).json();
    assert_eq!(listed["runs"].as_array().unwrap().len(), 3);
    let version = "import sqlite3, sys; \
        print(*sqlite3.connect(sys.argv[1]).execute('SELECT MAX(version) FROM _sqlx_migrations'))";
    let file = format!("{directory}/zeroshot.sqlite");
    assert_eq!(python().args(["-c", version, &file]).text().trim(), "(1,)");
}

/// Users pin these digests, so a change to one needs an upgrade step in the changelog.
#[test]
fn the_digests_of_templates_change_only_on_purpose() {
    let home = tempfile::tempdir().unwrap();
    let runtime = project_root().join("examples/software-change/claude.json");
    for (template, digest) in GOLDEN_DIGESTS {
        let mut cli = target::zeroshot();
        cli.args(["receipt", "digest", "--text", "--template", template])
            .arg("--uniform-runtime-config")
            .arg(&runtime)
            .env("HOME", home.path());
        assert_eq!(cli.text().trim(), digest, "{template}");
    }
}
