//! Removing a user with `key revoke --purge`.

use crate::support::postgres::Postgres;
use crate::support::*;

const RUNS: &str = "--scope runs:submit,runs:read,runs:control";

#[test]
fn a_purge_ends_all_keys_runs_and_secrets_of_one_user() {
    assert_purge_removes_the_user(Target::process(&["--max-runs", "1"]));
}

#[test]
fn a_purge_ends_all_keys_runs_and_secrets_of_one_user_on_postgres() {
    let postgres = Postgres::start();
    assert_purge_removes_the_user(Target::process(&[
        "--max-runs",
        "1",
        "--database",
        &postgres.url,
    ]));
}

fn assert_purge_removes_the_user(target: Target) {
    let first_key = target.key_for(&format!("ada {RUNS}"));
    let second_key = target.key_for(&format!("ada {RUNS}"));
    let rotated = target.client(&["key", "rotate", &second_key[4..20]]).json();
    let mut ada = target.socket_with(&second_key).unwrap();
    let mut submit_with_secret = |node: Node| {
        let run = Run::of([node.with_connections(json!({"own": ["TOKEN"]}))]);
        ada.call(
            "run/submit",
            &run.with_param("connections", json!({"own": {"TOKEN": "adas"}}))
                .0,
        )
    };
    let failed = submit_with_secret(Node::step("work", "false"));
    target.result(&failed);
    let running = submit_with_secret(Node::idle("work"));
    target.logs(&running).until("ready");
    let marker = target.home().join("ran");
    let queued = submit_with_secret(Node::step("work", &format!("touch {}", marker.display())));
    let mut colleague = target.socket_for(&format!("bob {RUNS}"));
    let colleagues_run = colleague.call("run/submit", &Run::script("true").0);
    let mut other_teams_ada = target.socket_for(&format!("ada {RUNS} --team other"));
    let other_teams_run = other_teams_ada.call("run/submit", &Run::script("true").0);

    // A key that is already revoked still identifies the user to remove.
    target.client(&["key", "revoke", &first_key[4..20]]).text();
    target
        .client(&["key", "revoke", &first_key[4..20], "--purge"])
        .text();
    assert_eq!(ada.receive(), None);
    for key in [&first_key, &second_key, rotated["key"].as_str().unwrap()] {
        assert_eq!(
            target.socket_with(key).err(),
            Some((401, "auth.revoked".into()))
        );
    }
    for run in [&running, &queued] {
        assert_eq!(target.result(run)["reason"], "force_stopped");
    }
    for run in [&failed, &running, &queued] {
        colleague.assert_refused("run/resume", run, "connection.missing", "TOKEN");
    }
    target.log_of_success(&colleagues_run);
    let last_event = other_teams_ada
        .subscribe("run/watch", &other_teams_run)
        .last()
        .unwrap();
    assert_eq!(
        last_event["status"]["terminalResult"]["status"],
        "succeeded"
    );
    assert!(!marker.exists());
    assert_contains(
        target.client(&["audit"]).text(),
        "(ada), purged (keys revoked: 2, runs stopped: 2,",
    );
}
