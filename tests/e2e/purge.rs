//! Removing a user with `key revoke --purge`.

use crate::support::postgres::Postgres;
use crate::support::*;

const RUNS: &str = "--scope runs:submit,runs:read,runs:control";

#[test]
fn a_purge_ends_all_that_one_name_has_in_its_team() {
    purge(Target::process(&["--max-runs", "1"]));
}

#[test]
fn a_purge_ends_all_that_one_name_has_in_its_team_on_postgres() {
    let postgres = Postgres::start();
    purge(Target::process(&[
        "--max-runs",
        "1",
        "--database",
        &postgres.url,
    ]));
}

fn purge(target: Target) {
    let laptop = target.key_for(&format!("ada {RUNS}"));
    let desktop = target.key_for(&format!("ada {RUNS}"));
    let rotated = target.local(&["key", "rotate", &desktop[4..20]]).json();
    let mut ada = target.socket_with(&desktop).unwrap();
    let mut submit_with_secret = |node: Node| {
        let run = Run::of([node.declaring(json!({"own": ["TOKEN"]}))]);
        ada.call(
            "run/submit",
            &run.sending("connections", json!({"own": {"TOKEN": "adas"}}))
                .0,
        )
    };
    let failed = submit_with_secret(Node::step("work", "false"));
    target.result(&failed);
    let running = submit_with_secret(Node::idle("work"));
    target.logs(&running).until("ready");
    let mark = target.home().join("ran");
    let queued = submit_with_secret(Node::step("work", &format!("touch {}", mark.display())));
    let mut colleague = target.socket_for(&format!("bob {RUNS}"));
    let colleagues_run = colleague.call("run/submit", &Run::script("true").0);
    let mut namesake = target.socket_for(&format!("ada {RUNS} --team other"));
    let namesakes_run = namesake.call("run/submit", &Run::script("true").0);

    // A key that was revoked before still names whom to remove.
    target.local(&["key", "revoke", &laptop[4..20]]).text();
    target
        .local(&["key", "revoke", &laptop[4..20], "--purge"])
        .text();
    assert_eq!(ada.receive(), None);
    for key in [&laptop, &desktop, rotated["key"].as_str().unwrap()] {
        assert_eq!(
            target.socket_with(key).err(),
            Some((401, "auth.revoked".into()))
        );
    }
    for run in [&running, &queued] {
        assert_eq!(target.result(run)["reason"], "force_stopped");
    }
    for run in [&failed, &running, &queued] {
        colleague.refuses("run/resume", run, "connection.missing", "TOKEN");
    }
    target.log_of_success(&colleagues_run);
    let ending = namesake
        .subscribe("run/watch", &namesakes_run)
        .last()
        .unwrap();
    assert_eq!(ending["status"]["terminalResult"]["status"], "succeeded");
    assert!(!mark.exists());
    assert_has(
        target.local(&["audit"]).text(),
        "(ada), purged (keys revoked: 2, runs stopped: 2)",
    );
}
