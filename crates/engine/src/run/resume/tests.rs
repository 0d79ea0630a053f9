//! Resumes runs that ended in different ways, and checks which nodes run again.

use serde_json::{Value, json};
use zeroshot_ledger::{Fact, Report};

use super::*;
use crate::test_support::facts::{outcome, prepared, record, snapshot};
use crate::test_support::graphs::*;

/// A chain of runs, each of which resumes the one before.
struct RunChain {
    admitted: Arc<Admitted>,
    resume_state: ResumeState,
    history: Vec<RecordedFact>,
}

impl RunChain {
    fn new(graph: Submission) -> Self {
        Self {
            admitted: Arc::new(graph.admit().unwrap()),
            resume_state: Default::default(),
            history: Vec::new(),
        }
    }

    /// Starts a run, and ends its oldest live turn with each of the `outcomes`. Then stops the run
    /// if it has not ended. Returns the nodes that ended and the run's result, as text.
    fn execute(&mut self, outcomes: &str) -> String {
        let mut run = Run::new(self.admitted.clone(), self.resume_state.clone());
        self.history.clear();
        let mut apply = |run: &mut Run, fact: Fact| {
            self.history.push(record(run, fact));
        };
        let preparation = prepared(run.workspace_state().is_none());
        apply(&mut run, Fact::Claimed);
        apply(&mut run, preparation);
        let mut ended_nodes = Vec::new();
        for label in outcomes.split_whitespace() {
            let turn = run.turns().next().expect(label).clone();
            let is_step = self
                .admitted
                .graph()
                .executables()
                .any(|node| node.name == turn.node && !node.is_verifier());
            let report = Report {
                snapshot: snapshot(turn.id.execution.0).filter(|_| is_step),
                ..outcome(label).into()
            };
            apply(
                &mut run,
                Fact::TurnEnded {
                    execution: turn.id.execution,
                    report,
                },
            );
            ended_nodes.push(turn.node.to_string());
        }
        apply(&mut run, Fact::StopRequested);
        apply(&mut run, Fact::EnvironmentLost);
        apply(&mut run, Fact::CleanedUp { patch: None });
        let result = &json!(run.status())["terminalResult"];
        format!(
            "{}: {}",
            ended_nodes.join(" "),
            result
                .get("reason")
                .unwrap_or(&result["status"])
                .as_str()
                .unwrap()
        )
    }

    fn resume(&mut self, from: Option<StartingPoint>) -> Result<&mut Self, NotResumable> {
        self.resume_state = ReplayedRun::replay(
            self.admitted.clone(),
            self.resume_state.clone(),
            &self.history,
        )
        .into_resume_state(from)?;
        Ok(self)
    }

    fn resume_and_execute(&mut self, outcomes: &str) -> String {
        self.resume(None).unwrap().execute(outcomes)
    }
}

/// Returns a choice that fails if `node` has one of the labels, and otherwise succeeds.
fn ending(node: &str, labels: &str) -> Value {
    if_else(
        "outcome",
        is(node, labels),
        fail("failure"),
        succeed("success"),
    )
}

fn root(children: impl IntoIterator<Item = Value>) -> RunChain {
    RunChain::new(Submission::with_root(seq("root", children)))
}

#[test]
fn a_stopped_or_failed_node_runs_again_and_no_finished_one_does() {
    let mut runs = root([
        step("one"),
        step("two"),
        step("three"),
        ending("three", ERRORS),
    ]);
    assert_eq!(runs.execute("ok"), "one: force_stopped");
    assert_eq!(runs.resume_and_execute("ok crash"), "two three: failed");
    assert_eq!(runs.resume_and_execute(""), ": force_stopped");
    assert_eq!(runs.resume_and_execute("ok"), "three: succeeded");
}

#[test]
fn a_sibling_that_continued_after_the_failure_keeps_its_results() {
    let branches = [
        step("flaky"),
        seq("steady", [step("first"), step("second")]),
    ];
    let mut runs = root([par("both", kind("all"), branches), ending("flaky", ERRORS)]);
    assert_eq!(runs.execute("crash ok ok"), "flaky first second: failed");
    assert_eq!(runs.resume_and_execute("ok"), "flaky: succeeded");
}

#[test]
fn an_error_that_the_graph_got_past_stays() {
    let mut runs = root([step("optional"), step("needed"), ending("needed", ERRORS)]);
    runs.execute("crash crash");
    assert_eq!(runs.resume_and_execute("ok"), "needed: succeeded");
}

#[test]
fn a_loop_that_ran_out_gets_more_iterations_each_time() {
    let inner = loop_node("drafts", step("work")).with("maxIterations", json!(1));
    let rounds = loop_node("rounds", seq("round", [inner, verifier("review")]))
        .with("until", is("review", "accepted"));
    let mut runs = root([
        rounds.with("maxIterations", json!(2)),
        ending("rounds", "exhausted"),
    ]);
    for outcomes in ["ok rejected ok rejected"; 2] {
        assert_eq!(runs.execute(outcomes), "work review work review: failed");
        runs.resume(None).unwrap();
    }
    assert_eq!(runs.execute("ok accepted"), "work review: succeeded");
}

#[test]
fn the_failure_behind_a_handler_is_found_by_its_guard() {
    let handler = seq("handler", [step("notify"), fail("failure")]);
    let mut runs = root([
        step("work"),
        if_else("outcome", is("work", ERRORS), handler, succeed("success")),
    ]);
    runs.execute("crash ok");
    assert_eq!(runs.resume_and_execute("crash ok"), "work notify: failed");
    assert_eq!(runs.resume_and_execute("ok"), "work: succeeded");
}

#[test]
fn only_the_verifier_that_rejected_is_asked_again() {
    let approved = all([is("one", "accepted"), is("two", "accepted")]);
    let reviews = par("reviews", kind("all"), [verifier("one"), verifier("two")]);
    let mut runs = root([
        reviews,
        if_else("outcome", approved, succeed("success"), fail("failure")),
    ]);
    runs.execute("accepted rejected");
    assert_eq!(runs.resume_and_execute("accepted"), "two: succeeded");
}

#[test]
fn a_checkpoint_has_the_files_of_its_moment_and_a_restart_the_latest() {
    let mut runs = root([step("one"), step("two"), step("three"), fail("failure")]);
    runs.execute("ok ok ok");
    assert_eq!(runs.resume(None).err(), Some(NotResumable::NothingToRetry));
    let at = |number| {
        Some(StartingPoint::Checkpoint {
            checkpoint_id: ExecutionId(number),
        })
    };
    assert_eq!(
        runs.resume(at(4)).err(),
        Some(NotResumable::NoCheckpoint(ExecutionId(4)))
    );
    let tree = |runs: &RunChain| runs.resume_state.workspace_state.clone().unwrap().tree;

    assert_eq!(tree(runs.resume(at(2)).unwrap()), snapshot(1).unwrap().tree);
    assert_eq!(runs.execute("ok ok"), "two three: failed");
    assert_eq!(
        tree(runs.resume(Some(StartingPoint::Restart {})).unwrap()),
        snapshot(2).unwrap().tree
    );
    assert_eq!(runs.execute("ok ok ok"), "one two three: failed");
}

#[test]
fn edits_made_on_the_way_to_a_failure_are_not_kept_under_earlier_verdicts() {
    let handler = seq("handler", [step("diagnose"), fail("failure")]);
    let outcome = if_else(
        "outcome",
        is("tests", "accepted"),
        succeed("success"),
        handler,
    );
    let mut runs = root([
        step("write"),
        verifier("review"),
        verifier("tests"),
        outcome,
    ]);
    runs.execute("ok accepted rejected ok");
    assert_eq!(
        runs.resume(None)
            .unwrap()
            .resume_state
            .workspace_state
            .clone()
            .unwrap()
            .tree,
        snapshot(1).unwrap().tree
    );
    assert_eq!(runs.execute("accepted"), "tests: succeeded");
}

#[test]
fn a_loop_is_extended_though_a_node_followed_it() {
    let rounds = loop_node("rounds", seq("round", [step("work"), verifier("review")]))
        .with("until", is("review", "accepted"));
    let mut runs = root([
        rounds.with("maxIterations", json!(1)),
        step("report"),
        ending("review", "rejected"),
    ]);
    runs.execute("ok rejected ok");
    assert_eq!(
        runs.resume_and_execute("ok accepted ok"),
        "work review report: succeeded"
    );
}

#[test]
fn a_tolerated_error_does_not_hide_the_verdict_that_failed_the_run() {
    let both = par(
        "both",
        kind("all"),
        [verifier("review"), verifier("optional")],
    );
    let mut runs = root([both, ending("review", "rejected")]);
    runs.execute("rejected crash");
    assert_eq!(
        runs.resume_and_execute("accepted crash"),
        "review optional: succeeded"
    );
}

#[test]
fn an_inherited_verdict_still_approves_its_tree() {
    let delivery = seq("ship", [push("deliver"), fail_on_error("deliver")]);
    let graph = submission([
        step("work"),
        verifier("review"),
        if_else("next", is("review", "accepted"), delivery, fail("no")),
    ]);
    let mut runs = RunChain::new(graph.requiring(json!("review")));
    assert_eq!(
        runs.execute("ok accepted crash"),
        "work review deliver: failed"
    );
    assert_eq!(runs.resume_and_execute("crash"), "deliver: failed");
}

#[test]
fn a_run_that_this_engine_cannot_replay_is_resumed_from_its_stored_results() {
    let mut chain = root([
        step("work"),
        verifier("review"),
        ending("review", "rejected"),
    ]);
    assert_eq!(chain.execute("ok rejected"), "work review: failed");
    chain.history[1]
        .decisions
        .push(zeroshot_ledger::Decision::Restore);

    let past = ReplayedRun::replay(chain.admitted.clone(), Default::default(), &chain.history);
    assert_eq!(past.checkpoints().count(), 2);
    assert_eq!(chain.resume_and_execute("accepted"), "review: succeeded");
}
