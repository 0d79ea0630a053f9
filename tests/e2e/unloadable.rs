//! A run whose record cannot be loaded fails by itself, and frees its place.

use crate::support::postgres::Postgres;
use crate::support::*;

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
                        r#"INSERT INTO commands VALUES ({live}, 'stop', '{{"type":"stop"}}', 0)"#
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
            assert_has(target.log(&run), "the target cannot go on with this run");
            target.log_of_success(&queued);
            target.assert_nothing_is_left();
            assert_has(
                target.local(&["resume", id(&run)]).refusal(),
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
