//! Guards, choices, joins and loops.

use serde_json::{Value, json};

use crate::test_graphs::*;

fn first(when: Value) -> Value {
    kind("first").with("when", when)
}

/// A branch that ends at a `fail` unless `check` accepts, and otherwise runs `late`.
fn fallible_branch() -> Value {
    let outcome = either(
        "outcome",
        is("check", "accepted"),
        verifier("late"),
        fail("stop"),
    );
    seq("branch", [verifier("check"), outcome])
}

fn every_outcome_of(node: &str) -> Value {
    let arms = [
        (is(node, "accepted rejected"), step("on")),
        (is(node, ERRORS), fail("off")),
    ];
    choice("every", arms)
}

#[test]
fn a_run_must_end_at_a_terminal() {
    let last = either(
        "last",
        is("review", "accepted"),
        succeed("done"),
        step("repair"),
    );
    let faults = Run::of(seq("root", [verifier("review"), last])).faults();
    assert_eq!(faults[0].code, "fall-through");
    assert_eq!(faults[0].node.as_ref().unwrap().as_str(), "repair");

    Run::of(map("each", 2, succeed("done"))).is_refused("fall-through");
    Run::of(par("both", kind("all"), [succeed("done")])).is_refused("fall-through");
}

#[test]
fn choices_in_a_seq_may_end_the_run_together() {
    let early = either(
        "early",
        is("review", "accepted"),
        succeed("done"),
        step("one"),
    );
    let late = either("late", is("review", "accepted"), step("two"), fail("no"));
    Run::of(seq("root", [verifier("review"), early, late])).is_admitted();
}

#[test]
fn nothing_follows_a_node_that_cannot_continue() {
    run([fail("stop"), step("late")]).is_refused("unreachable-node");
    run([par("both", kind("all"), [step("work"), fail("stop")])]).is_refused("unreachable-node");
}

#[test]
fn a_missed_case_is_put_into_words() {
    let missed = |arms: [(Value, Value); 1]| {
        run([verifier("lint"), verifier("review"), choice("next", arms)])
            .is_refused("not-exhaustive")
    };
    let only = |when| missed([(when, step("on"))]);
    assert!(only(is("review", "accepted rejected")).contains("when `review` times out;"));
    assert!(only(is("review", ERRORS)).contains("when `review` succeeds;"));
    let both_reject = all([is("lint", "rejected"), is("review", "rejected")]);
    assert!(only(not(both_reject)).contains("`lint` signals `rejected` and `review` signals"));
    run([verifier("review"), every_outcome_of("review")]).is_admitted();
}

#[test]
fn every_arm_needs_an_outcome() {
    let impossible = all([is("review", "accepted"), is("review", "crash")]);
    run([verifier("review"), unless("check", impossible)]).is_refused("dead-branch");
    let spare = every_outcome_of("review").with("otherwise", step("spare"));
    run([verifier("review"), spare]).is_refused("dead-branch");
}

#[test]
fn a_misspelt_name_gets_a_suggestion_and_no_echo() {
    let nodes = [
        writer("worker", "note", text()),
        gate("wokrer"),
        reader("note"),
    ];
    assert!(
        run(nodes)
            .is_refused("not-dominated")
            .ends_with("did you mean `worker`?")
    );
}

#[test]
fn guards_name_controls_and_labels_that_exist() {
    let testing = |when| run([step("work"), verifier("review"), unless("check", when)]);
    testing(is("work", "accepted")).is_refused("guard-selector");
    testing(is("review", "reached")).is_refused("guard-selector");
    testing(k_of_map(1, "review", "accepted")).is_refused("guard-selector");
    testing(is("review", "approved")).is_refused("guard-labels");
    testing(k_of_n(2, "review", "accepted")).is_refused("guard-count");
    testing(k_of_n(2, "review review", "accepted")).is_admitted();
}

#[test]
fn a_guard_sees_only_nodes_that_surely_ran() {
    let after = |node| run([verifier("lint"), node, gate("review")]);
    let arm = |other| either("arm", is("lint", "accepted"), verifier("review"), other);
    let beside = |join| par("both", join, [verifier("review"), step("other")]);
    after(arm(fail("stop"))).is_admitted();
    after(arm(step("other"))).is_refused("not-dominated");
    after(beside(kind("all"))).is_admitted();
    after(beside(kind("any"))).is_refused("not-dominated");
    after(beside(first(is("review", "accepted")))).is_admitted();
    after(beside(first(is("other", "crash")))).is_refused("not-dominated");
    after(repeat("again", verifier("review"))).is_admitted();
    after(map("each", 2, verifier("review"))).is_refused("not-dominated");
    run([gate("review"), verifier("review")]).is_refused("not-dominated");
    run([par("both", kind("all"), [step("review"), gate("review")])]).is_refused("not-dominated");
}

#[test]
fn an_error_test_may_follow_the_case_in_which_its_node_is_skipped() {
    let testing = |when| {
        let review = either(
            "worked",
            is("work", ERRORS),
            step("idle"),
            verifier("review"),
        );
        run([step("work"), review, unless("check", when)])
    };
    testing(any([is("work", ERRORS), is("review", ERRORS)])).is_admitted();
    testing(any([is("work", "crash"), is("review", ERRORS)])).is_refused("not-dominated");
    testing(any([is("work", ERRORS), is("review", "rejected")])).is_refused("not-dominated");
}

#[test]
fn a_join_fails_only_if_a_branch_can() {
    let joining = |branch| {
        run([
            par("both", kind("all"), [branch]),
            unless("joined", is("both", "quorum_unreachable")),
        ])
    };
    joining(step("work")).is_refused("dead-branch");
    joining(fallible_branch()).is_admitted();
    joining(map("each", 2, fail("stop"))).is_admitted();
}

#[test]
fn after_a_failed_join_a_node_may_not_have_run() {
    let after = |node| {
        run([
            par("both", kind("all"), [fallible_branch()]),
            every_outcome_of(node),
        ])
    };
    after("check").is_admitted();
    assert!(
        after("late")
            .is_refused("not-exhaustive")
            .contains("ends before `late` runs")
    );
}

#[test]
fn a_race_may_be_won_by_either_reviewer_or_neither() {
    let join = first(any([is("one", "accepted"), is("two", "accepted")]));
    let race = par("race", join, [verifier("one"), verifier("two")]);
    run([race, unless("check", is("race", "no_satisfier"))]).is_admitted();
}

#[test]
fn a_quorum_cannot_exceed_the_branches() {
    let join = kind("quorum").with("count", json!(2));
    run([par("both", join, [step("work")])]).is_refused("quorum-count");
}

#[test]
fn map_items_are_counted_jointly() {
    let split = |accepted, other, labels| {
        let when = all([
            k_of_map(accepted, "review", "accepted"),
            k_of_map(other, "review", labels),
        ]);
        run([map("each", 1000, verifier("review")), unless("check", when)])
    };
    split(600, 400, "rejected").is_admitted();
    split(600, 401, "rejected").is_refused("dead-branch");
    split(1000, 1, ERRORS).is_refused("dead-branch");
    split(1001, 1, ERRORS).is_refused("guard-count");
}

#[test]
fn until_tests_what_every_iteration_runs() {
    let until = |when| {
        let body = seq("round", [verifier("review"), repeat("inner", step("work"))]);
        run([
            verifier("before"),
            repeat("rounds", body).with("until", when),
        ])
    };
    until(any([is("review", "accepted"), is("work", "crash")])).is_admitted();
    until(is("before", "accepted")).is_refused("loop-exit");
    until(is("inner", "exhausted")).is_refused("loop-exit");
    until(all([is("review", "accepted"), is("review", "rejected")])).is_refused("loop-exit");
}
