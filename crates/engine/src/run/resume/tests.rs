use serde_json::json;
use zeroshot_ledger::Report;

use super::*;
use crate::run::tests::{answer, prepared, snapshot};
use crate::test_graphs::{self as graphs, *};

/// A chain of runs, each of which continues the one before.
struct Lineage {
    admitted: Arc<Admitted>,
    inheritance: ResumeState,
    facts: Vec<(Timestamp, Fact)>,
}

impl Lineage {
    fn of(graph: graphs::Run) -> Self {
        Self {
            admitted: Arc::new(graph.admit().unwrap()),
            inheritance: Default::default(),
            facts: Vec::new(),
        }
    }

    /// Ends the oldest live turn with each word in turn, and stops the run if that does not end
    /// it. Returns the nodes that ended, and the result.
    fn play(&mut self, words: &str) -> String {
        let mut run = super::Run::new(self.admitted.clone(), self.inheritance.clone());
        self.facts.clear();
        let mut tell = |run: &mut super::Run, fact: Fact| {
            run.apply(Timestamp(0), &fact);
            self.facts.push((Timestamp(0), fact));
        };
        let opening = prepared(run.workspace_state().is_none());
        [Fact::Claimed, opening]
            .into_iter()
            .for_each(|fact| tell(&mut run, fact));
        let mut story = Vec::new();
        for word in words.split_whitespace() {
            let turn = run.turns().next().expect(word).clone();
            let is_step = self
                .admitted
                .graph()
                .executables()
                .any(|node| node.name == turn.node && !node.is_verifier());
            let report = Report {
                snapshot: snapshot(turn.id.execution.0).filter(|_| is_step),
                ..answer(word).into()
            };
            tell(
                &mut run,
                Fact::TurnEnded {
                    execution: turn.id.execution,
                    report,
                },
            );
            story.push(turn.node.to_string());
        }
        tell(&mut run, Fact::StopRequested);
        tell(&mut run, Fact::EnvironmentLost);
        tell(&mut run, Fact::CleanedUp { patch: None });
        let result = &json!(run.status())["terminalResult"];
        format!(
            "{}: {}",
            story.join(" "),
            result
                .get("reason")
                .unwrap_or(&result["status"])
                .as_str()
                .unwrap()
        )
    }

    fn resume(&mut self, from: Option<StartingPoint>) -> Result<&mut Self, NotResumable> {
        self.inheritance = Past::replay(
            self.admitted.clone(),
            self.inheritance.clone(),
            self.facts.clone(),
        )
        .bequeath(from)?;
        Ok(self)
    }

    fn go_on(&mut self, words: &str) -> String {
        self.resume(None).unwrap().play(words)
    }
}

fn ending(node: &str, labels: &str) -> Value {
    either(
        "outcome",
        is(node, labels),
        fail("failure"),
        succeed("success"),
    )
}

fn root(children: impl IntoIterator<Item = Value>) -> Lineage {
    Lineage::of(graphs::Run::of(seq("root", children)))
}

#[test]
fn a_stopped_or_failed_node_runs_again_and_no_finished_one_does() {
    let mut runs = root([
        step("one"),
        step("two"),
        step("three"),
        ending("three", ERRORS),
    ]);
    assert_eq!(runs.play("ok"), "one: force_stopped");
    assert_eq!(runs.go_on("ok crash"), "two three: failed");
    assert_eq!(runs.go_on(""), ": force_stopped");
    assert_eq!(runs.go_on("ok"), "three: succeeded");
}

#[test]
fn a_sibling_that_went_on_after_the_failure_keeps_its_results() {
    let branches = [
        step("flaky"),
        seq("steady", [step("first"), step("second")]),
    ];
    let mut runs = root([par("both", kind("all"), branches), ending("flaky", ERRORS)]);
    assert_eq!(runs.play("crash ok ok"), "flaky first second: failed");
    assert_eq!(runs.go_on("ok"), "flaky: succeeded");
}

#[test]
fn an_error_that_the_graph_got_past_stays() {
    let mut runs = root([step("optional"), step("needed"), ending("needed", ERRORS)]);
    runs.play("crash crash");
    assert_eq!(runs.go_on("ok"), "needed: succeeded");
}

#[test]
fn a_loop_that_ran_out_gets_a_fresh_bound_each_time() {
    let inner = repeat("drafts", step("work")).with("maxIterations", json!(1));
    let rounds = repeat("rounds", seq("round", [inner, verifier("review")]))
        .with("until", is("review", "accepted"));
    let mut runs = root([
        rounds.with("maxIterations", json!(2)),
        ending("rounds", "exhausted"),
    ]);
    for words in ["ok rejected ok rejected"; 2] {
        assert_eq!(runs.play(words), "work review work review: failed");
        runs.resume(None).unwrap();
    }
    assert_eq!(runs.play("ok accepted"), "work review: succeeded");
}

#[test]
fn the_failure_behind_a_handler_is_found_by_its_guard() {
    let handler = seq("handler", [step("notify"), fail("failure")]);
    let mut runs = root([
        step("work"),
        either("outcome", is("work", ERRORS), handler, succeed("success")),
    ]);
    runs.play("crash ok");
    assert_eq!(runs.go_on("crash ok"), "work notify: failed");
    assert_eq!(runs.go_on("ok"), "work: succeeded");
}

#[test]
fn only_the_verifier_that_rejected_is_asked_again() {
    let approved = all([is("one", "accepted"), is("two", "accepted")]);
    let reviews = par("reviews", kind("all"), [verifier("one"), verifier("two")]);
    let mut runs = root([
        reviews,
        either("outcome", approved, succeed("success"), fail("failure")),
    ]);
    runs.play("accepted rejected");
    assert_eq!(runs.go_on("accepted"), "two: succeeded");
}

#[test]
fn a_checkpoint_has_the_files_of_its_moment_and_a_restart_the_latest() {
    let mut runs = root([step("one"), step("two"), step("three"), fail("failure")]);
    runs.play("ok ok ok");
    assert_eq!(runs.resume(None).err(), Some(NotResumable::NothingToTry));
    let at = |number| {
        Some(StartingPoint::Checkpoint {
            checkpoint_id: ExecutionId(number),
        })
    };
    assert_eq!(
        runs.resume(at(4)).err(),
        Some(NotResumable::NoCheckpoint(ExecutionId(4)))
    );
    let tree = |runs: &Lineage| runs.inheritance.workspace_state.clone().unwrap().tree;

    assert_eq!(tree(runs.resume(at(2)).unwrap()), snapshot(1).unwrap().tree);
    assert_eq!(runs.play("ok ok"), "two three: failed");
    assert_eq!(
        tree(runs.resume(Some(StartingPoint::Restart {})).unwrap()),
        snapshot(2).unwrap().tree
    );
    assert_eq!(runs.play("ok ok ok"), "one two three: failed");
}

#[test]
fn edits_made_on_the_way_to_a_failure_are_not_kept_under_earlier_verdicts() {
    let handler = seq("handler", [step("diagnose"), fail("failure")]);
    let outcome = either(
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
    runs.play("ok accepted rejected ok");
    assert_eq!(
        runs.resume(None)
            .unwrap()
            .inheritance
            .workspace_state
            .clone()
            .unwrap()
            .tree,
        snapshot(1).unwrap().tree
    );
    assert_eq!(runs.play("accepted"), "tests: succeeded");
}

#[test]
fn a_loop_is_extended_though_a_node_followed_it() {
    let rounds = repeat("rounds", seq("round", [step("work"), verifier("review")]))
        .with("until", is("review", "accepted"));
    let mut runs = root([
        rounds.with("maxIterations", json!(1)),
        step("report"),
        ending("review", "rejected"),
    ]);
    runs.play("ok rejected ok");
    assert_eq!(
        runs.go_on("ok accepted ok"),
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
    runs.play("rejected crash");
    assert_eq!(runs.go_on("accepted crash"), "review optional: succeeded");
}

#[test]
fn an_inherited_verdict_still_approves_its_tree() {
    let delivery = seq("ship", [push("deliver"), gate("deliver")]);
    let graph = run([
        step("work"),
        verifier("review"),
        either("next", is("review", "accepted"), delivery, fail("no")),
    ]);
    let mut lineage = Lineage::of(graph.requiring(json!("review")));
    assert_eq!(
        lineage.play("ok accepted crash"),
        "work review deliver: failed"
    );
    assert_eq!(lineage.go_on("crash"), "deliver: failed");
}
