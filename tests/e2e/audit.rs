//! The audit log: a change and its audit entry are stored together or not at all.

use crate::support::graph::profile_run;
use crate::support::postgres::Postgres;
use crate::support::*;

#[test]
fn no_change_is_made_without_its_audit_entry() {
    let target = Target::process(&[]);
    let database = target.storage().join("zeroshot.sqlite");
    assert_every_change_fails(target, || {
        let program = "import sqlite3, sys; sqlite3.connect(sys.argv[1]).execute(sys.argv[2])";
        let trigger = "CREATE TRIGGER broken BEFORE INSERT ON audit \
            BEGIN SELECT RAISE(ABORT, 'broken'); END";
        python()
            .args(["-c", program])
            .arg(database)
            .arg(trigger)
            .text();
    });
}

#[test]
fn no_change_is_made_without_its_audit_entry_on_postgres() {
    let postgres = Postgres::start();
    assert_every_change_fails(Target::process(&["--database", &postgres.url]), || {
        let constraint = "ALTER TABLE audit ADD CONSTRAINT broken CHECK (false) NOT VALID";
        let psql = tool_path("ZEROSHOT_TEST_POSTGRES").join("psql");
        command(psql)
            .args([&postgres.url, "--command", constraint])
            .text();
    });
}

/// Asserts that every kind of change fails and has no effect after `break_audit_log`, which must
/// make the database refuse only new audit entries.
fn assert_every_change_fails(mut target: Target, break_audit_log: impl FnOnce()) {
    let key = target.create_key("runs:read", &[]);
    target.set_connection("db", json!({"TOKEN": "secret"}));
    target.set_profile("kept", &Run::of([]));
    let failed = target.submit(&Run::script("false"));
    target.result(&failed);
    let mut admin = target.socket();
    admin.call("team/set", &json!({"name": "default", "maxRunning": 0}));
    let queued = target.submit(&Run::of([]));
    let state = |target: &Target| {
        let mut admin = target.socket();
        let mut keys = admin.call("key/list", &json!({}))["keys"].take();
        keys[0]["lastUsedAt"].take();
        json!([
            keys,
            admin.call("connection/list", &json!({"scope": "org"})),
            admin.call("profile/list", &json!({"scope": "org"})),
            admin.call("team/list", &json!({})),
            admin.call("run/list", &json!({})),
        ])
    };
    let before = state(&target);

    break_audit_log();
    for (method, params) in [
        ("run/force", queued),
        ("run/submit", Run::of([]).0),
        ("profile/run", profile_run("kept")),
        ("run/resume", failed.clone()),
        ("run/discard_workspace", failed),
        ("key/create", json!({"name": "new", "scopes": ["admin"]})),
        ("key/rotate", json!({"id": key["id"]})),
        ("key/revoke", json!({"id": key["id"]})),
        ("key/revoke", json!({"id": key["id"], "purge": true})),
        (
            "connection/set",
            json!({"scope": "org", "key": "new", "values": {"A": "b"}}),
        ),
        ("connection/delete", json!({"scope": "org", "key": "db"})),
        ("profile/set", Run::of([]).as_profile("new")),
        ("profile/default", json!({"scope": "org", "name": "kept"})),
        ("profile/delete", json!({"scope": "org", "name": "kept"})),
        ("team/set", json!({"name": "default", "maxQueued": 5})),
    ] {
        admin.assert_refused(method, &params, "INTERNAL_ERROR", "database failed");
    }
    for arguments in [&["target", "reset-admin-key"][..], &["target", "drain"]] {
        assert_contains(target.admin_command(arguments).refusal(), "broken");
    }
    assert_contains(
        target
            .admin_command(&["target", "backup", "backup"])
            .refusal(),
        "broken",
    );
    assert!(!target.home().join("backup").exists());
    target.terminate();
    assert_contains(
        target
            .admin_command(&["target", "rotate-master-key"])
            .refusal(),
        "broken",
    );
    target.start();
    assert_eq!(state(&target), before);
}
