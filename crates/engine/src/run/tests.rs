//! Facts in, decisions out.

use std::time::Duration;

use serde_json::{Value, json};
use zeroshot_ledger::{Outcome, Parking, Prepared, Report, UsageReport};
use zeroshot_protocol::ending::NodeError;
use zeroshot_protocol::usage::{Tokens, Usd};

use super::*;
use crate::test_graphs::{self as graphs, Edit, kind, par, repeat, run, step, verifier};

pub fn snapshot(number: u32) -> Option<Snapshot> {
    Some(Snapshot {
        tree: format!("{number:040}").parse().unwrap(),
        pack: None,
        base: None,
    })
}

pub fn prepared(is_first: bool) -> Fact {
    Fact::Prepared(Prepared {
        snapshot: snapshot(0).filter(|_| is_first),
        preparation_id: String::new(),
        image: None,
    })
}

/// `ok` for a step, a verdict for a verifier, or `crash`.
pub fn answer(word: &str) -> Outcome {
    match word {
        "ok" => Outcome::Answered(Value::Null),
        "crash" => Outcome::failed(NodeError::Crash, ""),
        _ => Outcome::Answered(
            json!({"output": null, "signals": {"verdict": word}, "diagnostic": null}),
        ),
    }
}

fn started(graph: graphs::Run) -> Run {
    let mut run = Run::new(Arc::new(graph.admit().unwrap()), Default::default());
    run.apply(Timestamp(0), &Fact::Claimed);
    run.apply(Timestamp(1000), &prepared(true));
    run
}

/// The kinds of the decisions that follow the fact.
fn tell(run: &mut Run, fact: Fact) -> Vec<Value> {
    run.apply(Timestamp(2000), &fact)
        .iter()
        .map(|decision| json!(decision)["type"].take())
        .collect()
}

fn ended(execution: u32, report: impl Into<Report>) -> Fact {
    Fact::TurnEnded {
        execution: ExecutionId(execution),
        report: report.into(),
    }
}

fn used(execution: u32, input_tokens: u64, billionths: Option<u64>) -> Fact {
    let agent = json!({"harness": "claude", "provider": "anthropic", "model": "m"});
    let tokens = Tokens {
        input_tokens,
        ..Tokens::default()
    };
    Fact::Used {
        execution: ExecutionId(execution),
        agent: serde_json::from_value(agent).unwrap(),
        usage_report: UsageReport {
            usage: Usage {
                tokens,
                cost_usd: billionths.map(Usd::of_billionths),
                complete: true,
            },
            is_cost_due: true,
        },
    }
}

fn lost(executions: &[u32]) -> Fact {
    Fact::Lost {
        executions: executions.iter().copied().map(ExecutionId).collect(),
    }
}

fn only_turn(run: &Run) -> Turn {
    let [turn] = run.turns().collect::<Vec<_>>()[..] else {
        panic!("not one turn")
    };
    turn.clone()
}

#[test]
fn corrections_share_their_executions_deadline_and_conversation() {
    let mut run = started(run([step("work")
        .with("timeoutMs", json!(500))
        .with("attempts", json!(2))]));
    let wrong = || Report {
        conversation: Some("c".into()),
        milliseconds: 100,
        ..Outcome::Answered(json!(7)).into()
    };
    for number in 1..=2 {
        assert_eq!(tell(&mut run, ended(1, wrong())), ["correct"]);
        let turn = only_turn(&run);
        assert_eq!(
            (turn.id.number, turn.timeout, turn.conversation.id),
            (
                number,
                Some(Duration::from_millis(500 - 100 * u64::from(number))),
                Some("c".into())
            )
        );
    }
    // A malformed answer is not a crash, so the second attempt is not used.
    assert_eq!(tell(&mut run, ended(1, wrong())), ["settle", "conclude"]);
}

#[test]
fn a_node_instance_resumes_its_conversation_until_it_crashes() {
    let graph = run([repeat("rounds", step("work"))])
        .edit(|run| run.plan["nodes"]["work"]["sessionScope"] = json!("node_instance"));
    let mut run = started(graph);
    tell(
        &mut run,
        ended(
            1,
            Report {
                conversation: Some("c".into()),
                ..answer("ok").into()
            },
        ),
    );
    assert_eq!(only_turn(&run).conversation.id.as_deref(), Some("c"));
    assert!(run.remembers(ExecutionId(1)));
    tell(&mut run, ended(2, Outcome::failed(NodeError::Crash, "")));
    assert_eq!(only_turn(&run).conversation.id, None);
    assert!(!run.remembers(ExecutionId(1)));
}

#[test]
fn a_verifier_waits_for_a_cancelled_writer_and_judges_what_that_left() {
    let mut run = started(run([
        par("race", kind("any"), [step("quick"), step("slow")]),
        verifier("review"),
    ]));
    assert_eq!(
        tell(
            &mut run,
            ended(
                1,
                Report {
                    snapshot: snapshot(1),
                    ..answer("ok").into()
                }
            )
        ),
        ["settle", "cancel"]
    );
    assert!(run.is_cancelled(ExecutionId(2)));
    assert_eq!(
        tell(
            &mut run,
            ended(
                2,
                Report {
                    snapshot: snapshot(2),
                    ..answer("ok").into()
                }
            )
        ),
        ["settle", "begin"]
    );
    assert_eq!(only_turn(&run).tree, snapshot(2).unwrap().tree);
}

#[test]
fn a_stopped_run_finishes_only_when_its_turns_have_ended_and_it_is_cleared() {
    let mut run = started(run([step("one"), step("two")]));
    assert_eq!(tell(&mut run, Fact::StopRequested), ["cancel"]);
    assert!(
        matches!(run.status(), Status::Stopping { active_executions } if active_executions.len() == 1)
    );
    assert_eq!(
        tell(&mut run, ended(1, answer("ok"))),
        ["settle", "conclude"]
    );
    assert!(!run.status().is_finished());
    tell(&mut run, Fact::CleanedUp { patch: None });
    assert_eq!(
        json!(run.status())["terminalResult"]["reason"],
        "force_stopped"
    );
}

#[test]
fn a_late_stop_or_a_repeated_report_changes_nothing() {
    let mut run = started(run([step("one"), step("two")]));
    tell(&mut run, used(1, 5, None));
    let first = ended(1, answer("ok"));
    tell(&mut run, first.clone());
    assert!(tell(&mut run, first).is_empty());
    assert!(tell(&mut run, used(1, 9, None)).is_empty());
    tell(&mut run, ended(2, answer("ok")));
    assert!(tell(&mut run, Fact::StopRequested).is_empty());
    tell(&mut run, Fact::CleanedUp { patch: None });
    let status = json!(run.status());
    assert_eq!(status["terminalResult"]["status"], "succeeded");
    let usage = &status["metadata"]["tokenUsage"];
    assert_eq!(
        json!([usage["inputTokens"], usage["complete"]]),
        json!([5, true])
    );
}

#[test]
fn a_conversation_is_charged_once_across_corrections_and_restarts() {
    let mut run = started(run([step("one"), step("two")]));
    assert_eq!(tell(&mut run, used(1, 10, Some(1))), ["charge"]);
    tell(&mut run, ended(1, Outcome::Answered(json!(7))));
    assert_eq!(only_turn(&run).conversation.usage.tokens.total(), 10);
    assert_eq!(tell(&mut run, used(1, 30, Some(3))), ["charge"]);
    for read_again in [used(1, 20, Some(2)), used(1, 30, Some(3))] {
        assert!(tell(&mut run, read_again).is_empty());
    }
    tell(&mut run, ended(1, answer("ok")));
    tell(&mut run, used(2, 5, None));
    assert!(
        run.meter().unpriced().is_none(),
        "it may yet say what that cost"
    );
    tell(&mut run, lost(&[2]));

    let (meter, total) = (run.meter(), run.meter().total().unwrap());
    assert_eq!(
        (total.tokens.total(), total.cost_usd, total.complete),
        (35, None, false)
    );
    assert_eq!(
        (
            meter.charged().tokens,
            meter.charged().known_cost_usd.billionths
        ),
        (35, 3)
    );
    assert_eq!(meter.unpriced().unwrap().node.as_str(), "two");
}

#[test]
fn fallbacks_are_asked_in_order_and_then_whichever_is_back_soonest() {
    let fallback = |model| json!({"harness": "codex", "provider": "openai", "model": model});
    let mut graph = run([step("work")]);
    graph.plan["nodes"]["work"]["fallbacks"] = json!([fallback("second"), fallback("third")]);
    let mut run = started(graph);
    let mut hold_up = |until: i64, is_too_late| {
        let parking = Parking {
            reason: "down".into(),
            since: Timestamp(0),
            until: Timestamp(until * 1000),
            follows_work: until == 27,
            is_too_late,
        };
        let report = Report {
            conversation: Some("c".into()),
            ..Outcome::Parked(parking).into()
        };
        let decisions = json!(tell(&mut run, ended(1, report)));
        let next = run.turns().next().map(|turn| &turn.conversation);
        json!([decisions, next.map(|next| (next.choice, &next.id))])
    };
    assert_eq!(hold_up(10, true), json!([["fall_back"], [1, null]]));
    assert_eq!(hold_up(20, false), json!([["fall_back"], [2, null]]));
    assert_eq!(
        hold_up(30, false),
        json!([["fall_back", "park"], [1, null]])
    );
    assert_eq!(hold_up(25, false), json!([["park"], [1, "c"]]));
    // After work, a wait that has not passed still stands.
    assert_eq!(hold_up(27, false), json!([["park"], [1, "c"]]));
    assert_eq!(hold_up(26, true), json!([["fall_back", "park"], [2, null]]));
    assert_eq!(hold_up(40, true)[0][0], "settle");
}

#[test]
fn parking_uses_no_attempt_or_correction_and_keeps_the_conversation() {
    let mut run = started(run([step("work")]));
    let parking = Parking {
        reason: "limit".into(),
        since: Timestamp(1),
        until: Timestamp(9),
        follows_work: false,
        is_too_late: false,
    };
    for conversation in [Some("c".into()), None, None, None] {
        let report = Report {
            conversation,
            ..Outcome::Parked(parking.clone()).into()
        };
        assert_eq!(tell(&mut run, ended(1, report)), ["park"]);
    }
    assert_eq!(
        (run.parked()[0].until, only_turn(&run).conversation.id),
        (Timestamp(9), Some("c".into()))
    );
    tell(&mut run, ended(1, Outcome::ConversationLost));
    assert_eq!(only_turn(&run).conversation.id, None);
    assert_eq!(
        tell(&mut run, ended(1, Outcome::Answered(json!(7)))),
        ["correct"]
    );
    assert!(run.parked().is_empty());
}

#[test]
fn a_lost_step_runs_again_on_restored_files_a_bounded_number_of_times() {
    let mut run = started(run([step("work")]));
    for execution in 1..=5 {
        assert_eq!(tell(&mut run, lost(&[execution])), ["settle", "restore"]);
        assert_eq!(tell(&mut run, Fact::Restored), ["begin"]);
        assert_eq!(only_turn(&run).reached_at, Timestamp(1000));
    }
    assert_eq!(tell(&mut run, lost(&[6])), ["settle", "conclude"]);
}

#[test]
fn no_files_are_restored_for_a_verifier_or_while_a_sibling_writes() {
    let mut run = started(run([par(
        "all",
        kind("all"),
        [step("one"), step("two"), verifier("review")],
    )]));
    assert_eq!(tell(&mut run, lost(&[1])), ["settle", "begin"]);
    assert_eq!(
        tell(&mut run, lost(&[2, 4])),
        ["settle", "settle", "restore"]
    );
    assert_eq!(tell(&mut run, Fact::Restored), ["begin", "begin"]);
    assert_eq!(tell(&mut run, lost(&[3])), ["settle", "begin"]);
}

#[test]
fn a_displaced_run_is_prepared_again_and_repeats_only_what_was_live() {
    let mut run = started(run([step("work"), verifier("review")]));
    tell(
        &mut run,
        ended(
            1,
            Report {
                snapshot: snapshot(1),
                ..answer("ok").into()
            },
        ),
    );
    assert_eq!(tell(&mut run, Fact::EnvironmentLost), ["settle"]);
    assert_eq!(run.stage(), Stage::Preparing);
    assert_eq!(tell(&mut run, prepared(false)), ["begin"]);
    let turn = only_turn(&run);
    assert_eq!(
        (turn.node.as_str(), turn.tree),
        ("review", snapshot(1).unwrap().tree)
    );
}

#[test]
fn a_delivery_checks_the_approval_itself() {
    // Admission would refuse this, so the plan is changed behind its back.
    let nodes = [verifier("review"), step("later"), graphs::push("deliver")];
    let mut admitted = json!(run(nodes).admit().unwrap());
    admitted["plan"]["requireApproval"] = json!("review");
    let admitted: Arc<Admitted> = Arc::new(serde_json::from_value(admitted).unwrap());
    for (verdict, tree, last) in [
        ("accepted", 0, "begin"),
        ("accepted", 1, "conclude"),
        ("rejected", 0, "conclude"),
    ] {
        let mut run = Run::new(admitted.clone(), Default::default());
        for fact in [Fact::Claimed, prepared(true), ended(1, answer(verdict))] {
            tell(&mut run, fact);
        }
        let written = Report {
            snapshot: snapshot(tree),
            ..answer("ok").into()
        };
        assert_eq!(tell(&mut run, ended(2, written)), ["settle", last]);
        assert_eq!(
            json!(run.result)["reason"] == "approval_missing",
            last == "conclude"
        );
    }
}
