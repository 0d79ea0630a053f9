//! Facts in, decisions out.

use serde_json::{Value, json};
use zeroshot_protocol::ledger::{NodeError, Outcome, Prepared, Report};
use zeroshot_protocol::status::Tokens;

use super::*;
use crate::test_graphs::{self as graphs, Edit, kind, par, repeat, run, step, verifier};

fn tree(digit: char) -> ObjectId {
    digit.to_string().repeat(40).parse().unwrap()
}

fn started(graph: graphs::Run) -> Run {
    let mut run = Run::new(Arc::new(graph.admit().unwrap()));
    run.apply(Timestamp(0), &Fact::Claimed);
    run.apply(Timestamp(1000), &Fact::Prepared(Prepared { tree: tree('0'), image: None }));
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
    Fact::TurnEnded { execution: ExecutionId(execution), report: report.into() }
}

fn done() -> Outcome {
    Outcome::Answered(Value::Null)
}

fn only_turn(run: &Run) -> Turn {
    let [turn] = run.turns().collect::<Vec<_>>()[..] else { panic!("not one turn") };
    turn.clone()
}

#[test]
fn corrections_share_their_executions_deadline_and_conversation() {
    let mut run =
        started(run([step("work").with("timeoutMs", json!(500)).with("attempts", json!(2))]));
    let wrong = || Report { conversation: Some("c".into()), ..Outcome::Answered(json!(7)).into() };
    for number in 1..=2 {
        assert_eq!(tell(&mut run, ended(1, wrong())), ["correct"]);
        let turn = only_turn(&run);
        assert_eq!(
            (turn.id.number, turn.deadline, turn.conversation.id),
            (number, Some(Timestamp(1500)), Some("c".into()))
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
    tell(&mut run, ended(1, Report { conversation: Some("c".into()), ..done().into() }));
    assert_eq!(only_turn(&run).conversation.id.as_deref(), Some("c"));
    assert!(run.remembers(ExecutionId(1)));
    tell(&mut run, ended(2, Outcome::failed(NodeError::Crash, "")));
    assert_eq!(only_turn(&run).conversation.id, None);
    assert!(!run.remembers(ExecutionId(1)));
}

#[test]
fn a_verifier_waits_for_a_cancelled_writer_and_judges_what_that_left() {
    let mut run =
        started(run([par("race", kind("any"), [step("quick"), step("slow")]), verifier("review")]));
    assert_eq!(
        tell(&mut run, ended(1, Report { tree: Some(tree('1')), ..done().into() })),
        ["settle", "cancel"]
    );
    assert!(run.is_cancelled(ExecutionId(2)));
    assert_eq!(
        tell(&mut run, ended(2, Report { tree: Some(tree('2')), ..done().into() })),
        ["settle", "begin"]
    );
    assert_eq!(only_turn(&run).tree, tree('2'));
}

#[test]
fn a_stopped_run_finishes_only_when_its_turns_have_ended_and_it_is_cleared() {
    let mut run = started(run([step("one"), step("two")]));
    assert_eq!(tell(&mut run, Fact::StopRequested), ["cancel"]);
    assert!(
        matches!(run.status(), Status::Stopping { active_executions } if active_executions.len() == 1)
    );
    assert_eq!(tell(&mut run, ended(1, done())), ["settle", "conclude"]);
    assert!(!run.status().is_finished());
    tell(&mut run, Fact::Cleared);
    assert_eq!(json!(run.status())["terminalResult"]["reason"], "force_stopped");
}

#[test]
fn a_late_stop_or_a_repeated_report_changes_nothing() {
    let mut run = started(run([step("one"), step("two")]));
    let tokens = Tokens { input_tokens: 5, ..Tokens::default() };
    let first = ended(1, Report { tokens: Some(tokens), ..done().into() });
    tell(&mut run, first.clone());
    assert!(tell(&mut run, first).is_empty());
    tell(&mut run, ended(2, done()));
    assert!(tell(&mut run, Fact::StopRequested).is_empty());
    tell(&mut run, Fact::Cleared);
    let status = json!(run.status());
    assert_eq!(status["terminalResult"]["status"], "succeeded");
    let usage = &status["metadata"]["tokenUsage"];
    assert_eq!(json!([usage["inputTokens"], usage["complete"]]), json!([5, false]));
}
