//! Backing up and restoring a target, and refusing the database of a newer version.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::support::graph::profile_run;
use crate::support::postgres::Postgres;
use crate::support::*;

#[test]
fn sqlite_is_restored_on_another_machine() {
    back_up_and_restore(&[], &[]);
}

#[test]
fn postgres_is_restored_into_another_postgres() {
    let old = Postgres::start();
    let new = Postgres::start();
    back_up_and_restore(&["--database", &old.url], &["--database", &new.url]);
}

#[test]
fn sqlite_is_restored_into_postgres() {
    let postgres = Postgres::start();
    back_up_and_restore(&[], &["--database", &postgres.url]);
}

#[test]
fn the_runs_in_a_postgres_dump_wait_for_resume() {
    let original = Postgres::start();
    let mut old = Target::process(&["--database", &original.url]);
    old.client(&["team", "set", "default", "--max-running", "0"])
        .text();
    let queued = old.submit(&Run::script("true"));
    old.terminate();

    let copy = Postgres::start();
    let client = |name: &str| command(tool_path("ZEROSHOT_TEST_POSTGRES").join(name));
    let dump = old.home().join("dump.sql");
    client("pg_dump")
        .arg("-f")
        .arg(&dump)
        .arg(&original.url)
        .text();
    client("psql").arg("-f").arg(&dump).arg(&copy.url).text();
    let mut new = Target::unstarted(&["--runner=process", "--database", &copy.url], &[]);
    for key in ["master.key", "admin.key"] {
        fs::copy(old.storage().join(key), new.storage().join(key)).unwrap();
    }
    new.start();
    assert_eq!(new.result(&queued)["reason"], "restored_from_backup");
}

fn back_up_and_restore(from: &[&str], to: &[&str]) {
    let old = Target::process(&[from, &["--max-runs=1"]].concat());
    old.set_connection("db", json!({"TOKEN": "team-secret"}));
    old.set_profile("reveal", &Run::of([Node::printing_secret("db", "TOKEN")]));
    let key = old.key_for("ci --scope runs:submit --profile reveal");
    let finished = old.submit(&Run::script("echo remembered >&2"));
    let log = old.log_of_success(&finished);
    let write = Node::step("first", "echo first ran >&2; echo kept > file");
    let live = old.submit(&Run::of([write, Node::gated(":", "cat file >&2")]));
    old.logs(&live).until("ready");
    let queued = old.submit(&Run::script("true"));

    let file = old.home().join("backup");
    let back_up = || old.admin_command(&["target", "backup", "backup"]);
    back_up().text();
    assert_contains(back_up().refusal(), "exists");
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let master_key = fs::read_to_string(old.storage().join("master.key")).unwrap();
    let content = String::from_utf8_lossy(&fs::read(&file).unwrap()).into_owned();
    assert!(!content.contains("team-secret") && !content.contains(master_key.trim()));

    let mut new = Target::unstarted(&[&["--runner", "process"], to].concat(), &[]);
    let restore =
        |file: &std::path::Path| new.admin_command(&["target", "restore", file.to_str().unwrap()]);
    assert_contains(
        restore(&old.storage().join("admin.key")).refusal(),
        "not a database",
    );
    assert_eq!(
        restore(&file).json(),
        json!({"restored": true, "hasMasterKey": false})
    );
    assert_contains(restore(&file).refusal(), "in use");
    fs::write(new.storage().join("master.key"), master_key).unwrap();
    new.start();
    new.admin_command(&["target", "reset-admin-key"]).text();
    assert_eq!(new.log(&finished), log);
    for (run, starts) in [(&live, 1), (&queued, 0)] {
        let result = new.result(run);
        assert_eq!(result["reason"], "restored_from_backup");
        assert_contains(&result["context"], "`zeroshot resume`");
        assert_eq!(new.log(run).matches("work started").count(), starts);
    }
    new.log_of_success(&new.client(&["resume", id(&queued)]).json_run_id());
    let resumed = new.client(&["resume", id(&live)]).json_run_id();
    new.logs(&resumed).until("ready");
    new.open_gate(&resumed, "");
    let log = new.log_of_success(&resumed);
    assert_eq!(
        (
            log.matches("first ran").count(),
            log.matches("kept").count()
        ),
        (0, 1),
        "{log}"
    );
    let run = new
        .socket_with(&key)
        .unwrap()
        .call("profile/run", &profile_run("reveal"));
    assert_contains(new.log_of_success(&run), "TEAM-SECRET");
    assert_contains(new.client(&["audit"]).text(), "key/create");
}

const INSERT_NEWER_MIGRATION: &str = "INSERT INTO _sqlx_migrations (version, description, success, \
    checksum, execution_time) \
                     VALUES (9999, 'later', true, '', 0)";

fn assert_database_is_refused(target: &Target) {
    assert_contains(
        target
            .admin_command(&["target", "serve", "--listen", "127.0.0.1:0"])
            .refusal(),
        "newer version",
    );
    assert_contains(
        target
            .admin_command(&["target", "reset-admin-key"])
            .refusal(),
        "newer version",
    );
}

#[test]
fn a_newer_versions_sqlite_is_refused_untouched() {
    let mut target = Target::process(&[]);
    target.terminate();
    let file = target.storage().join("zeroshot.sqlite");
    target.execute_on_sqlite(INSERT_NEWER_MIGRATION);
    let before = fs::read(&file).unwrap();
    assert_database_is_refused(&target);
    assert!(fs::read(&file).unwrap() == before);
    assert_eq!(
        fs::read(target.storage().join("zeroshot.sqlite-wal"))
            .unwrap_or_default()
            .len(),
        0
    );
    let other = Target::unstarted(&[], &[]);
    assert_contains(
        other.cli(&["target", "restore"]).arg(&file).refusal(),
        "newer version",
    );
}

#[test]
fn a_newer_versions_postgres_is_refused_untouched() {
    let postgres = Postgres::start();
    let mut target = Target::process(&["--database", &postgres.url]);
    target.terminate();
    let client = |name: &str| {
        let mut client = command(tool_path("ZEROSHOT_TEST_POSTGRES").join(name));
        client.arg(&postgres.url);
        client
    };
    client("psql").args(["-c", INSERT_NEWER_MIGRATION]).text();
    // The `\restrict` lines of `pg_dump` differ in each dump.
    let dump = || {
        client("pg_dump")
            .text()
            .lines()
            .filter(|line| !line.contains("restrict "))
            .collect::<String>()
    };
    let before = dump();
    assert_database_is_refused(&target);
    assert_eq!(dump(), before);
}
