//! Gives facts to a run, and checks the decisions that it returns.

use std::time::Duration;

use serde_json::{Value, json};
use zeroshot_ledger::{Outcome, Parking, Report, UsageReport};
use zeroshot_protocol::ending::NodeError;
use zeroshot_protocol::status::Status;
use zeroshot_protocol::usage::{Tokens, Usage, Usd};

use super::*;
use crate::test_support::facts::{cleaned_up, outcome, prepared, record, snapshot};
use crate::test_support::graphs::{
    Builder, Submission, kind, loop_node, par, push, step, submission, verifier,
};

fn started(graph: Submission) -> Run {
    let mut run = Run::new(Arc::new(graph.admit().unwrap()), Default::default());
    run.apply(Timestamp(0), &Fact::Claimed);
    run.apply(Timestamp(1000), &prepared(true));
    run
}

/// Applies a fact, and returns the stored type of each decision. `FinishExecution` is stored as
/// `settle`, and `FinishRun` as `conclude`.
fn apply(run: &mut Run, fact: Fact) -> Vec<Value> {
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
    Fact::UsageReported {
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

/// Returns the report of a step that succeeded and left the tree with this number.
fn wrote(tree: u32) -> Report {
    Report {
        snapshot: snapshot(tree),
        ..outcome("ok").into()
    }
}

fn lost(executions: &[u32]) -> Fact {
    Fact::Lost {
        executions: executions.iter().copied().map(ExecutionId).collect(),
    }
}

fn only_turn(run: &Run) -> Turn {
    let [turn] = run.turns().collect::<Vec<_>>()[..] else {
        panic!("expected exactly one turn")
    };
    turn.clone()
}

#[test]
fn corrections_share_their_executions_deadline_and_conversation() {
    let mut run = started(submission([step("work")
        .with("timeoutMs", json!(500))
        .with("attempts", json!(2))]));
    let malformed = || Report {
        conversation: Some("c".into()),
        milliseconds: 100,
        ..Outcome::Answered(json!(7)).into()
    };
    for number in 1..=2 {
        assert_eq!(apply(&mut run, ended(1, malformed())), ["correct"]);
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
    assert_eq!(
        apply(&mut run, ended(1, malformed())),
        ["settle", "conclude"]
    );
}

#[test]
fn a_node_instance_resumes_its_conversation_until_it_crashes() {
    let graph = submission([loop_node("rounds", step("work"))])
        .edit(|run| run.plan["nodes"]["work"]["sessionScope"] = json!("node_instance"));
    let mut run = started(graph);
    apply(
        &mut run,
        ended(
            1,
            Report {
                conversation: Some("c".into()),
                ..outcome("ok").into()
            },
        ),
    );
    assert_eq!(only_turn(&run).conversation.id.as_deref(), Some("c"));
    assert!(run.needed_conversations().any(|id| id == ExecutionId(1)));
    apply(&mut run, ended(2, Outcome::failed(NodeError::Crash, "")));
    assert_eq!(only_turn(&run).conversation.id, None);
    // The worker's next conversation takes the place of the one that was kept for a later run.
    let report = Report {
        conversation: Some("d".into()),
        ..outcome("ok").into()
    };
    apply(&mut run, ended(3, report));
    assert!(run.needed_conversations().all(|id| id != ExecutionId(1)));
}

#[test]
fn a_verifier_waits_for_a_cancelled_writer_and_judges_what_that_left() {
    let mut run = started(submission([
        par("race", kind("any"), [step("quick"), step("slow")]),
        verifier("review"),
    ]));
    assert_eq!(apply(&mut run, ended(1, wrote(1))), ["settle", "cancel"]);
    assert!(run.must_stop(ExecutionId(2)));
    assert_eq!(apply(&mut run, ended(2, wrote(2))), ["settle", "begin"]);
    assert_eq!(only_turn(&run).tree, snapshot(2).unwrap().tree);
}

#[test]
fn a_stopped_run_finishes_only_when_its_turns_have_ended_and_it_is_cleaned_up() {
    let mut run = started(submission([step("one"), step("two")]));
    assert_eq!(apply(&mut run, Fact::StopRequested), ["cancel"]);
    let Status::Stopping { active_executions } = run.status() else {
        panic!("expected the run to be stopping")
    };
    assert_eq!(active_executions.len(), 1);
    assert_eq!(
        apply(&mut run, ended(1, outcome("ok"))),
        ["settle", "conclude"]
    );
    assert!(!run.status().is_finished());
    apply(&mut run, cleaned_up());
    assert_eq!(
        json!(run.status())["terminalResult"]["reason"],
        "force_stopped"
    );
}

#[test]
fn a_late_stop_or_a_repeated_report_changes_nothing() {
    let mut run = started(submission([step("one"), step("two")]));
    apply(&mut run, used(1, 5, None));
    let first = ended(1, outcome("ok"));
    apply(&mut run, first.clone());
    assert!(apply(&mut run, first).is_empty());
    assert!(apply(&mut run, used(1, 9, None)).is_empty());
    apply(&mut run, ended(2, outcome("ok")));
    assert!(apply(&mut run, Fact::StopRequested).is_empty());
    apply(&mut run, cleaned_up());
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
    let mut run = started(submission([step("one"), step("two")]));
    assert_eq!(apply(&mut run, used(1, 10, Some(1))), ["charge"]);
    apply(&mut run, ended(1, Outcome::Answered(json!(7))));
    assert_eq!(only_turn(&run).conversation.usage.tokens.total(), 10);
    assert_eq!(apply(&mut run, used(1, 30, Some(3))), ["charge"]);
    for read_again in [used(1, 20, Some(2)), used(1, 30, Some(3))] {
        assert!(apply(&mut run, read_again).is_empty());
    }
    apply(&mut run, ended(1, outcome("ok")));
    apply(&mut run, used(2, 5, None));
    assert!(
        run.meter().first_without_cost().is_none(),
        "the agent may still report its cost"
    );
    apply(&mut run, lost(&[2]));

    let meter = run.meter();
    let total = meter.total().unwrap();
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
    assert_eq!(meter.first_without_cost().unwrap().node.as_str(), "two");
}

#[test]
fn fallbacks_are_asked_in_order_and_then_whichever_is_available_first() {
    let fallback = |model| json!({"harness": "codex", "provider": "openai", "model": model});
    let mut graph = submission([step("work")]);
    graph.plan["nodes"]["work"]["fallbacks"] = json!([fallback("second"), fallback("third")]);
    let mut run = started(graph);
    let mut report_outage = |until: i64, exceeds_park_limit| {
        let parking = Parking {
            reason: "down".into(),
            since: Timestamp(0),
            until: Timestamp(until * 1000),
            agent_made_progress: until == 27,
            exceeds_park_limit,
        };
        let report = Report {
            conversation: Some("c".into()),
            ..Outcome::Parked(parking).into()
        };
        let decisions = json!(apply(&mut run, ended(1, report)));
        let next = run.turns().next().map(|turn| &turn.conversation);
        json!([decisions, next.map(|next| (next.agent_index, &next.id))])
    };
    assert_eq!(report_outage(10, true), json!([["fall_back"], [1, null]]));
    assert_eq!(report_outage(20, false), json!([["fall_back"], [2, null]]));
    assert_eq!(
        report_outage(30, false),
        json!([["fall_back", "park"], [1, null]])
    );
    assert_eq!(report_outage(25, false), json!([["park"], [1, "c"]]));
    // After the agent has made progress, the waits that have not expired still count.
    assert_eq!(report_outage(27, false), json!([["park"], [1, "c"]]));
    assert_eq!(
        report_outage(26, true),
        json!([["fall_back", "park"], [2, null]])
    );
    assert_eq!(report_outage(40, true)[0][0], "settle");
}

#[test]
fn parking_uses_no_attempt_or_correction_and_keeps_the_conversation() {
    let mut run = started(submission([step("work")]));
    let parking = Parking {
        reason: "limit".into(),
        since: Timestamp(1),
        until: Timestamp(9),
        agent_made_progress: false,
        exceeds_park_limit: false,
    };
    for conversation in [Some("c".into()), None, None, None] {
        let report = Report {
            conversation,
            ..Outcome::Parked(parking.clone()).into()
        };
        assert_eq!(apply(&mut run, ended(1, report)), ["park"]);
    }
    assert_eq!(
        (run.parked()[0].until, only_turn(&run).conversation.id),
        (Timestamp(9), Some("c".into()))
    );
    apply(&mut run, ended(1, Outcome::ConversationLost));
    assert_eq!(only_turn(&run).conversation.id, None);
    assert_eq!(
        apply(&mut run, ended(1, Outcome::Answered(json!(7)))),
        ["correct"]
    );
    assert!(run.parked().is_empty());
}

#[test]
fn an_overflow_starts_a_new_conversation_a_bounded_number_of_times() {
    let mut run = started(submission([step("work")]));
    let overflow = || Report {
        conversation: Some("full".into()),
        ..Outcome::ContextOverflowed.into()
    };
    for _ in 0..3 {
        assert!(apply(&mut run, ended(1, overflow())).is_empty());
        let turn = only_turn(&run);
        assert_eq!((turn.conversation.id, turn.was_interrupted), (None, true));
    }
    assert_eq!(
        apply(&mut run, ended(1, overflow())),
        ["settle", "conclude"]
    );
}

#[test]
fn a_lost_step_runs_again_on_restored_files_a_bounded_number_of_times() {
    let mut run = started(submission([step("work")]));
    for execution in 1..=5 {
        assert_eq!(apply(&mut run, lost(&[execution])), ["settle", "restore"]);
        assert_eq!(apply(&mut run, Fact::Restored), ["begin"]);
        assert_eq!(only_turn(&run).reached_at, Timestamp(1000));
    }
    assert_eq!(apply(&mut run, lost(&[6])), ["settle", "conclude"]);
}

#[test]
fn no_files_are_restored_for_a_verifier_or_while_a_sibling_writes() {
    let mut run = started(submission([par(
        "all",
        kind("all"),
        [step("one"), step("two"), verifier("review")],
    )]));
    assert_eq!(apply(&mut run, lost(&[1])), ["settle", "begin"]);
    assert_eq!(
        apply(&mut run, lost(&[2, 4])),
        ["settle", "settle", "restore"]
    );
    assert_eq!(apply(&mut run, Fact::Restored), ["begin", "begin"]);
    assert_eq!(apply(&mut run, lost(&[3])), ["settle", "begin"]);
}

#[test]
fn a_run_that_lost_its_environment_is_prepared_again_and_repeats_only_what_was_live() {
    let mut run = started(submission([step("work"), verifier("review")]));
    apply(&mut run, ended(1, wrote(1)));
    assert_eq!(apply(&mut run, Fact::EnvironmentLost), ["settle"]);
    assert_eq!(run.stage(), Stage::Preparing);
    assert_eq!(apply(&mut run, prepared(false)), ["begin"]);
    let turn = only_turn(&run);
    assert_eq!(
        (turn.node.as_str(), turn.tree),
        ("review", snapshot(1).unwrap().tree)
    );
}

#[test]
fn a_delivery_checks_the_approval_itself() {
    // Admission would refuse this, so the plan is changed after admission.
    let nodes = [verifier("review"), step("later"), push("deliver")];
    let mut admitted = json!(submission(nodes).admit().unwrap());
    admitted["plan"]["requireApproval"] = json!("review");
    let admitted: Arc<Admitted> = Arc::new(serde_json::from_value(admitted).unwrap());
    for (verdict, tree, last) in [
        ("accepted", 0, "begin"),
        ("accepted", 1, "conclude"),
        ("rejected", 0, "conclude"),
    ] {
        let mut run = Run::new(admitted.clone(), Default::default());
        for fact in [Fact::Claimed, prepared(true), ended(1, outcome(verdict))] {
            apply(&mut run, fact);
        }
        assert_eq!(apply(&mut run, ended(2, wrote(tree))), ["settle", last]);
        assert_eq!(
            json!(run.result)["reason"] == "approval_missing",
            last == "conclude"
        );
    }
}

#[test]
fn a_wait_for_the_forge_ends_with_its_turn() {
    let mut run = started(submission([push("deliver")]));
    let waiting = Fact::WaitingForForge {
        execution: ExecutionId(1),
        reason: "the forge's rate limit is reached".into(),
        until: Timestamp(1),
        needs_person: false,
    };
    apply(&mut run, waiting);
    assert!(run.is_waiting_for_forge());
    apply(&mut run, ended(1, Report::from(Outcome::Progressed)));
    assert!(!run.is_waiting_for_forge());
}

#[test]
fn comments_stay_unhandled_if_a_stop_drops_the_answer_that_carries_them() {
    let mut run = started(submission([push("deliver")]));
    apply(&mut run, Fact::StopRequested);
    let report = Report {
        delivery_state: Some(DeliveryState {
            head: snapshot(1).unwrap().tree,
            pull: Some(7),
            pull_url: None,
            handled_comments: ["comment".into()].into(),
            has_ci: false,
            queue_entry: None,
        }),
        ..outcome("ok").into()
    };
    apply(&mut run, ended(1, report));
    assert_eq!(run.pull_request_number(), Some(7));
    assert!(run.delivery_state.unwrap().handled_comments.is_empty());
}

#[test]
fn a_recovered_run_still_knows_that_its_delivery_must_be_wound_up() {
    let admitted = Arc::new(submission([push("deliver")]).admit().unwrap());
    let mut original = Run::new(admitted.clone(), Default::default());
    let history = [Fact::Claimed, prepared(true)].map(|fact| record(&mut original, fact));

    let (run, _) = Run::recover(admitted, Default::default(), history.into());
    assert_eq!(run.unanswered_delivery().unwrap().node.as_str(), "deliver");
}
