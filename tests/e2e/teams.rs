//! Each team's share of the queue, its limits, and its audit log.

use crate::support::*;

#[test]
fn a_queued_run_shows_its_position_and_overtakes_a_busy_teams_runs() {
    let target = Target::process(&["--max-runs", "1"]);
    let idle = || Run::of([Node::idle("work")]);
    let busy: Vec<_> = (0..6).map(|_| target.submit(&idle())).collect();
    target.logs(&busy[0]).until("ready");
    let key = target.key_for("dev --scope runs:submit,runs:read --team quiet");
    let mut quiet = target.socket_with(&key).unwrap();
    let run = quiet.call("run/submit", &Run::of([]).0);
    assert_eq!(quiet.call("run/inspect", &run)["queuePlace"], 1);
    let listed = target.socket().call("run/search", &json!({}));
    assert_eq!(
        field_values(&listed["runs"], "queuePlace"),
        json!([6, 5, 4, 3, 2, null])
    );
    assert_contains(
        target.client(&["status", "--text", id(&busy[1])]).text(),
        "queued, at place 2",
    );

    target.socket().call("run/force", &busy[0]);
    assert_eq!(
        quiet.subscribe("run/watch", &run).last().unwrap()["status"]["terminalResult"]["status"],
        "succeeded"
    );
    target.logs(&busy[1]).until("ready");
}

#[test]
fn a_teams_limits_are_enforced_and_only_operators_set_them() {
    let target = Target::process(&[]);
    target
        .client(&[
            "team",
            "set",
            "default",
            "--max-running",
            "1",
            "--max-queued",
            "1",
        ])
        .text();
    let idle = || Run::of([Node::idle("work")]);
    target.logs(&target.submit(&idle())).until("ready");
    let waiting = idle();
    let second = target.submit(&waiting);
    target
        .socket()
        .assert_refused("run/submit", &idle().0, "limit.queue", "limit of 1 queued");
    assert_eq!(target.submit(&waiting), second);

    let mut other = target.socket_for("lead --scope admin --team other");
    other.assert_refused(
        "team/set",
        &json!({"name": "other", "maxRunning": 99}),
        "auth.forbidden",
        "`default`",
    );
    assert_eq!(
        field_values(&other.call("team/list", &json!({}))["teams"], "name"),
        json!(["other"])
    );
    assert_eq!(
        target.client(&["team", "list"]).json()["teams"][0],
        json!({
            "name": "default",
            "maxRunning": 1,
            "maxQueued": 1,
            "running": 1,
            "queued": 1,
            "usedToday": {"tokens": 0, "knownCostUsd": 0.0},
        })
    );
    target
        .client(&["team", "set", "default", "--max-running", "2"])
        .text();
    target.logs(&second).until("ready");
}

#[test]
fn the_audit_log_has_each_change_and_each_refusal() {
    let mut target = Target::process(&[]);
    let key = target.key_for("lead --scope admin --team other");
    let mut lead = target.socket_with(&key).unwrap();
    lead.call(
        "connection/set",
        &json!({"scope": "org", "key": "db", "values": {"TOKEN": "team-secret"}}),
    );
    lead.refusal(
        "connection/set",
        &json!({"scope": "org", "key": "db", "values": "misplaced-secret"}),
    );
    let run = lead.call(
        "run/submit",
        &Run::of([Node::printing_secret("db", "TOKEN")]).0,
    );
    for _ in 0..3 {
        target.http("GET", "/runs/none", Some(&key)).send().unwrap();
    }
    assert!(target.socket_with("wrong").is_err());
    target.client(&["key", "revoke", &key[4..20]]).text();
    assert!(target.socket_with(&key).is_err());
    target.cli(&["target", "reset-admin-key"]).text();
    target.client(&["audit"]).text();
    target.kill();
    target.start();

    let entries = target.client(&["audit"]).json()["entries"].take();
    let summarize = |entry: &Value| {
        json!([
            entry["team"],
            entry["actor"],
            entry["action"],
            entry["refusal"],
            entry["count"]
        ])
    };
    assert_eq!(
        entries
            .as_array()
            .unwrap()
            .iter()
            .rev()
            .map(summarize)
            .collect::<Value>(),
        json!([
            [null, null, "target serve", null, 1],
            ["other", "admin", "team/create", null, 1],
            ["other", "admin", "key/create", null, 1],
            ["other", "lead", "connection/set", null, 1],
            ["other", "lead", "connection/set", "SCHEMA_VIOLATION", 1],
            ["other", "lead", "run/submit", null, 1],
            ["other", "lead", "run/status", "NOT_FOUND", 3],
            [null, null, "connect", "auth.invalid", 1],
            ["other", "admin", "key/revoke", null, 1],
            ["other", "lead", "connect", "auth.revoked", 1],
            [null, null, "target reset-admin-key", null, 1],
        ])
    );
    assert_eq!(
        entries[5]["detail"],
        format!("{}, with the connection db", id(&run))
    );
    assert_eq!(entries[5]["address"], "127.0.0.1");
    assert_contains(&entries[8]["detail"], " (lead): admin");
    target.assert_not_stored("misplaced-secret");

    let page = target
        .client(&["audit", "--actor", "lead", "--refusals", "--limit", "2"])
        .json();
    let rest = target
        .client(&[
            "audit",
            "--actor",
            "lead",
            "--refusals",
            "--after",
            page["next"].as_str().unwrap(),
        ])
        .json();
    assert_eq!(
        field_values(&rest["entries"], "refusal"),
        json!(["SCHEMA_VIOLATION"])
    );
    let mut third = target.socket_for("lead --scope admin --team third");
    assert_eq!(
        field_values(&third.call("audit/list", &json!({}))["entries"], "team"),
        json!(["third", "third"])
    );
    third.assert_refused(
        "audit/list",
        &json!({"team": "other"}),
        "auth.forbidden",
        "another team",
    );
}
