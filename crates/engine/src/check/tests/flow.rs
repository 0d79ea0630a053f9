//! Tests the checks of guards, choices, joins and loops.

use serde_json::{Value, json};

use crate::test_support::graphs::*;

fn first(when: Value) -> Value {
    kind("first").with("when", when)
}

/// Returns a branch that ends at a `fail` unless `check` accepts, and otherwise runs `late`.
fn fallible_branch() -> Value {
    let outcome = if_else(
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
    let last = if_else(
        "last",
        is("review", "accepted"),
        succeed("done"),
        step("repair"),
    );
    let errors = Submission::with_root(seq("root", [verifier("review"), last])).errors();
    assert_eq!(errors[0].code, "fall-through");
    assert_eq!(errors[0].node.as_ref().unwrap().as_str(), "repair");

    Submission::with_root(map("each", 2, succeed("done"))).assert_refused("fall-through");
    Submission::with_root(par("both", kind("all"), [succeed("done")]))
        .assert_refused("fall-through");
}

#[test]
fn choices_in_a_seq_may_end_the_run_together() {
    let early = if_else(
        "early",
        is("review", "accepted"),
        succeed("done"),
        step("one"),
    );
    let late = if_else("late", is("review", "accepted"), step("two"), fail("no"));
    Submission::with_root(seq("root", [verifier("review"), early, late])).assert_admitted();
}

#[test]
fn nothing_follows_a_node_that_cannot_continue() {
    submission([fail("stop"), step("late")]).assert_refused("unreachable-node");
    submission([par("both", kind("all"), [step("work"), fail("stop")])])
        .assert_refused("unreachable-node");
}

#[test]
fn a_missed_case_is_described() {
    let missed = |arms: [(Value, Value); 1]| {
        submission([verifier("lint"), verifier("review"), choice("next", arms)])
            .assert_refused("not-exhaustive")
    };
    let only = |when| missed([(when, step("on"))]);
    assert!(only(is("review", "accepted rejected")).contains("when `review` times out;"));
    assert!(only(is("review", ERRORS)).contains("when `review` succeeds;"));
    let both_reject = all([is("lint", "rejected"), is("review", "rejected")]);
    assert!(only(not(both_reject)).contains("`lint` signals `rejected` and `review` signals"));
    submission([verifier("review"), every_outcome_of("review")]).assert_admitted();
}

#[test]
fn every_arm_needs_an_outcome() {
    let impossible = all([is("review", "accepted"), is("review", "crash")]);
    submission([verifier("review"), fail_if("check", impossible)]).assert_refused("dead-branch");
    let spare = every_outcome_of("review").with("otherwise", step("spare"));
    submission([verifier("review"), spare]).assert_refused("dead-branch");
}

#[test]
fn a_misspelt_name_gets_a_suggestion_and_no_follow_on_error() {
    let nodes = [
        writer("worker", "note", text()),
        fail_on_error("wokrer"),
        reader("note"),
    ];
    assert!(
        submission(nodes)
            .assert_refused("not-dominated")
            .ends_with("did you mean `worker`?")
    );
}

#[test]
fn guards_name_controls_and_labels_that_exist() {
    let testing = |when| submission([step("work"), verifier("review"), fail_if("check", when)]);
    testing(is("work", "accepted")).assert_refused("guard-selector");
    testing(is("review", "reached")).assert_refused("guard-selector");
    testing(k_of_map(1, "review", "accepted")).assert_refused("guard-selector");
    testing(is("review", "approved")).assert_refused("guard-labels");
    testing(k_of_n(2, "review", "accepted")).assert_refused("guard-count");
    testing(k_of_n(2, "review review", "accepted")).assert_admitted();
}

#[test]
fn a_guard_sees_only_nodes_that_always_ran() {
    let after = |node| submission([verifier("lint"), node, fail_on_error("review")]);
    let arm = |other| if_else("arm", is("lint", "accepted"), verifier("review"), other);
    let beside = |join| par("both", join, [verifier("review"), step("other")]);
    after(arm(fail("stop"))).assert_admitted();
    after(arm(step("other"))).assert_refused("not-dominated");
    after(beside(kind("all"))).assert_admitted();
    after(beside(kind("any"))).assert_refused("not-dominated");
    after(beside(first(is("review", "accepted")))).assert_admitted();
    after(beside(first(is("other", "crash")))).assert_refused("not-dominated");
    after(loop_node("again", verifier("review"))).assert_admitted();
    after(map("each", 2, verifier("review"))).assert_refused("not-dominated");
    submission([fail_on_error("review"), verifier("review")]).assert_refused("not-dominated");
    submission([par(
        "both",
        kind("all"),
        [step("review"), fail_on_error("review")],
    )])
    .assert_refused("not-dominated");
}

#[test]
fn an_error_test_may_follow_the_case_in_which_its_node_is_skipped() {
    let testing = |when| {
        let review = if_else(
            "worked",
            is("work", ERRORS),
            step("idle"),
            verifier("review"),
        );
        submission([step("work"), review, fail_if("check", when)])
    };
    testing(any([is("work", ERRORS), is("review", ERRORS)])).assert_admitted();
    testing(any([is("work", "crash"), is("review", ERRORS)])).assert_refused("not-dominated");
    testing(any([is("work", ERRORS), is("review", "rejected")])).assert_refused("not-dominated");
}

#[test]
fn a_join_fails_only_if_a_branch_can() {
    let joining = |branch| {
        submission([
            par("both", kind("all"), [branch]),
            fail_if("joined", is("both", "quorum_unreachable")),
        ])
    };
    joining(step("work")).assert_refused("dead-branch");
    joining(fallible_branch()).assert_admitted();
    joining(map("each", 2, fail("stop"))).assert_admitted();
}

#[test]
fn after_a_failed_join_a_node_may_not_have_run() {
    let after = |node| {
        submission([
            par("both", kind("all"), [fallible_branch()]),
            every_outcome_of(node),
        ])
    };
    after("check").assert_admitted();
    assert!(
        after("late")
            .assert_refused("not-exhaustive")
            .contains("ends before `late` runs")
    );
}

#[test]
fn a_race_may_be_won_by_either_reviewer_or_neither() {
    let join = first(any([is("one", "accepted"), is("two", "accepted")]));
    let race = par("race", join, [verifier("one"), verifier("two")]);
    submission([race, fail_if("check", is("race", "no_satisfier"))]).assert_admitted();
}

#[test]
fn a_quorum_cannot_exceed_the_branches() {
    let join = kind("quorum").with("count", json!(2));
    submission([par("both", join, [step("work")])]).assert_refused("quorum-count");
}

#[test]
fn map_items_are_counted_jointly() {
    let split = |accepted, other, labels| {
        let when = all([
            k_of_map(accepted, "review", "accepted"),
            k_of_map(other, "review", labels),
        ]);
        submission([
            map("each", 1000, verifier("review")),
            fail_if("check", when),
        ])
    };
    split(600, 400, "rejected").assert_admitted();
    split(600, 401, "rejected").assert_refused("dead-branch");
    split(1000, 1, ERRORS).assert_refused("dead-branch");
    split(1001, 1, ERRORS).assert_refused("guard-count");
}

#[test]
fn until_tests_what_every_iteration_runs() {
    let until = |when| {
        let body = seq(
            "round",
            [verifier("review"), loop_node("inner", step("work"))],
        );
        submission([
            verifier("before"),
            loop_node("rounds", body).with("until", when),
        ])
    };
    until(any([is("review", "accepted"), is("work", "crash")])).assert_admitted();
    until(is("before", "accepted")).assert_refused("loop-exit");
    until(is("inner", "exhausted")).assert_refused("loop-exit");
    until(all([is("review", "accepted"), is("review", "rejected")])).assert_refused("loop-exit");
}
