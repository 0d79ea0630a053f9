//! Resumes runs that ended in different ways, and checks which nodes run again.

use serde_json::{Value, json};
use zeroshot_ledger::{Fact, Report};

use super::*;
use crate::test_support::facts::{cleaned_up, outcome, prepared, record, snapshot};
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
                snapshot: snapshot(turn.id.execution.0)
                    .filter(|_| is_step && turn.node.as_str() != "last"),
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
        apply(&mut run, cleaned_up());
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
        .into_resume_state(from, None)?;
        Ok(self)
    }

    fn resume_with(&mut self, admitted: &Arc<Admitted>, repeats_verifiers: bool) -> &mut Self {
        let changed = ChangedProcess {
            admitted: admitted.clone(),
            repeats_verifiers,
        };
        let earlier = std::mem::replace(&mut self.admitted, admitted.clone());
        let replayed = ReplayedRun::replay(earlier, self.resume_state.clone(), &self.history);
        self.resume_state = replayed.into_resume_state(None, Some(&changed)).unwrap();
        self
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

/// Returns a loop of `work` and the `checks`, which ends when all of them accept.
fn checked_loop(checks: &[Value]) -> Arc<Admitted> {
    let nodes = [&[step("work")], checks].concat();
    let accepted = checks
        .iter()
        .map(|check| is(check["name"].as_str().unwrap(), "accepted"));
    let rounds = loop_node("rounds", seq("round", nodes))
        .with("until", all(accepted))
        .with("maxIterations", json!(3));
    root([rounds, step("polish"), ending("polish", ERRORS)]).admitted
}

fn changed(node: Value) -> Value {
    node.with("timeoutMs", json!(1234))
}

/// Returns a chain whose run was rejected by `review` once, and then crashed after its loop.
fn approved_in_the_second_round() -> RunChain {
    let mut runs = root([step("any"), succeed("done")]);
    runs.admitted = checked_loop(&[verifier("gate"), verifier("review")]);
    runs.execute("ok accepted rejected ok accepted accepted crash");
    runs
}

#[test]
fn another_process_repeats_only_the_latest_round_of_a_changed_node_and_what_follows() {
    let [gate, review] = ["gate", "review"].map(verifier);
    for (checks, repeats_verifiers, outcomes, expected) in [
        ([gate.clone(), review.clone()], false, "ok", "polish"),
        (
            [gate.clone(), changed(review.clone())],
            false,
            "accepted accepted ok",
            // The crashed step has changed the files that `gate` judged.
            "gate review polish",
        ),
        (
            [changed(gate.clone()), review.clone()],
            false,
            "accepted accepted ok",
            "gate review polish",
        ),
        (
            [gate, review],
            true,
            "accepted accepted ok",
            "gate review polish",
        ),
    ] {
        let mut runs = approved_in_the_second_round();
        let resumed = runs.resume_with(&checked_loop(&checks), repeats_verifiers);
        assert_eq!(resumed.execute(outcomes), format!("{expected}: succeeded"));
    }
}

#[test]
fn another_process_never_ends_a_loop_on_a_verdict_about_older_files() {
    // Without `review`, the first round's verdict of `gate` would end the loop.
    let mut runs = approved_in_the_second_round();
    let resumed = runs.resume_with(&checked_loop(&[verifier("gate")]), false);
    assert_eq!(resumed.execute("accepted ok"), "gate polish: succeeded");

    let mut runs = approved_in_the_second_round();
    let added = ["gate", "added", "review"].map(verifier);
    let resumed = runs.resume_with(&checked_loop(&added), false);
    let expected = "gate added review polish: succeeded";
    assert_eq!(resumed.execute("accepted accepted accepted ok"), expected);
}

#[test]
fn an_earlier_round_of_a_changed_check_never_ends_its_loop() {
    // No step changes the files, so both rounds judge the same tree.
    let rounds = |checks: &[Value]| {
        let accepted = checks
            .iter()
            .map(|check| is(check["name"].as_str().unwrap(), "accepted"));
        let rounds = loop_node("rounds", seq("round", checks.to_vec()));
        root([
            rounds.with("until", all(accepted)),
            ending("rounds", "exhausted"),
        ])
    };
    let mut runs = rounds(&[verifier("lenient"), verifier("strict")]);
    runs.execute("accepted rejected accepted rejected");
    let resumed = runs.resume_with(&rounds(&[changed(verifier("lenient"))]).admitted, false);
    assert_eq!(resumed.execute("accepted"), "lenient: succeeded");
}
