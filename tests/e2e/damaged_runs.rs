//! Runs whose stored record cannot be loaded. Such a run fails without affecting others, and frees
//! its slot.

use crate::support::forge::{Forge, repair_loop};
use crate::support::postgres::Postgres;
use crate::support::*;

/// SQL statements that each damage a run's record. `LIVE` stands for the run's number.
const DAMAGE: [&str; 3] = [
    "UPDATE ledger SET body = '{\"type\": \"novel\"}' WHERE kind = 'fact' AND run = LIVE",
    "UPDATE definitions SET body = '{' WHERE run = LIVE",
    "DELETE FROM definitions WHERE run = LIVE",
];

fn each_damaged_run_fails_alone(mut target: Target, execute: impl Fn(&Target, &str)) {
    for damage in DAMAGE {
        for is_stopped in [false, true] {
            let run = target.submit(&Run::of([Node::idle("work")]));
            target.logs(&run).until("ready");
            let queued = target.submit(&Run::script("true"));
            target.kill();
            let live = format!("(SELECT number FROM runs WHERE id = '{}')", id(&run));
            execute(&target, &damage.replace("LIVE", &live));
            if is_stopped {
                execute(
                    &target,
                    &format!(
                        r#"INSERT INTO commands VALUES ({live}, 'stop', '{{"type":"stop"}}', 0, 'null')"#
                    ),
                );
            }
            target.start();
            let reason = if is_stopped {
                "force_stopped"
            } else {
                "runtime_failed"
            };
            assert_eq!(target.result(&run)["reason"], reason);
            assert_contains(target.log(&run), "the target cannot go on with this run");
            target.log_of_success(&queued);
            target.assert_nothing_is_left();
            assert_contains(
                target.client(&["resume", id(&run)]).refusal(),
                "submit it anew",
            );
        }
    }
}

#[test]
fn on_sqlite_a_damaged_run_fails_alone() {
    each_damaged_run_fails_alone(
        Target::process(&["--max-runs=1"]),
        Target::execute_on_sqlite,
    );
}

#[test]
fn on_postgres_a_damaged_run_fails_alone() {
    let postgres = Postgres::start();
    let target = Target::process(&["--max-runs=1", "--database", &postgres.url]);
    each_damaged_run_fails_alone(target, |_, sql| postgres.execute(sql));
}

#[test]
fn a_moment_shows_the_end_of_a_run_whose_secrets_are_damaged() {
    let mut target = Target::process(&[]);
    let run = target.submit(&Run::of([Node::idle("work")]));
    target.logs(&run).until("ready");
    target.kill();
    target.execute_on_sqlite("UPDATE secrets SET sealed = x'00'");
    target.start();
    assert_eq!(target.result(&run)["reason"], "runtime_failed");
    let moment = target.socket().call("run/moment", &run);
    assert_eq!(moment["status"], target.status(&run));
    assert_eq!(moment["executions"][0]["standing"], "cancelled");
}

#[test]
fn a_damaged_runs_pull_request_leaves_the_merge_queue() {
    let forge = Forge::start("github");
    forge.control(json!({"do": "configure", "queue": true}));
    let mut target = forge.target(&[]);
    let run = target
        .submit(&forge.with_repository(repair_loop("touch new", json!({"deliver": "merge"}))));
    target
        .logs(&run)
        .until("deliver waits: the pull request is in the merge queue.");
    target.kill();
    target.execute_on_sqlite(&DAMAGE[0].replace("LIVE", "run"));
    target.start();

    assert_eq!(target.result(&run)["reason"], "runtime_failed");
    assert_eq!(forge.pull_requests()[0]["queued"], false);
}
