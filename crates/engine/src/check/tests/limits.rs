//! Tests the limits on graphs, and which large graphs can be checked within the work budget.

use serde_json::{Value, json};

use crate::test_support::graphs::*;

fn names(prefix: &str, count: usize) -> Vec<String> {
    (0..count).map(|index| format!("{prefix}{index}")).collect()
}

#[test]
fn a_run_has_bounded_work() {
    let rounds = |count: u64, body| loop_node("rounds", body).with("maxIterations", json!(count));
    submission([rounds(64, map("each", 1024, step("work")))]).assert_admitted();
    submission([rounds(65, map("each", 1024, step("work")))]).assert_refused("ceiling");
    submission([map("each", 1025, fail("stop"))]).assert_refused("ceiling");
    let pair = par("both", kind("all"), [step("one"), step("two")]);
    submission([map("each", 513, pair)]).assert_refused("ceiling");
    submission([rounds(
        16_385,
        loop_node("inner", map("each", 1, fail("stop"))),
    )])
    .assert_refused("ceiling");
}

#[test]
fn a_graph_has_bounded_size() {
    submission(names("step", 4095).iter().map(|name| step(name))).assert_refused("ceiling");
    let guards = any(vec![is("work", "crash"); 4096]);
    submission([step("work"), fail_if("check", guards)]).assert_refused("ceiling");
}

#[test]
fn the_deepest_graphs_fit_on_a_small_stack() {
    let nested = |depth| {
        let innermost = writer("work", "note", text());
        let wrap = |body, name: &String| {
            loop_node(name, body)
                .with("maxIterations", json!(1))
                .promoting("note")
        };
        submission([
            names("loop", depth).iter().fold(innermost, wrap),
            fail_on_error("work"),
            reader("note"),
        ])
    };
    nested(62).assert_admitted();
    nested(63).assert_refused("ceiling");

    // These graphs are as deep as the JSON parser allows.
    let bare = |body, name: &String| {
        loop_node(name, body)
            .with("state", record([]))
            .with("maxIterations", json!(1))
    };
    Submission::with_root(names("loop", 124).iter().fold(fail("stop"), bare))
        .assert_refused("ceiling");
    let list_of = |child, name: &String| seq(name, [child]).with("state", record([]));
    Submission::with_root(names("seq", 61).iter().fold(fail("stop"), list_of)).assert_admitted();

    let guard = (0..118).fold(is("work", "crash"), |guard, _| not(guard));
    let deep = (0..118).fold(text(), |items, _| list(items));
    submission([step("work").with("output", deep), fail_if("check", guard)]).assert_admitted();
}

#[test]
fn fifty_reviewers_vote() {
    let reviewers = names("review", 50);
    let panel = par(
        "panel",
        kind("all"),
        reviewers.iter().map(|name| verifier(name)),
    );
    let arms = [
        (
            any(reviewers.iter().map(|name| is(name, ERRORS))),
            fail("broken"),
        ),
        (k_of_n(26, &reviewers.join(" "), "accepted"), step("ship")),
        (
            k_of_n(25, &reviewers.join(" "), "rejected"),
            fail("outvoted"),
        ),
    ];
    submission([panel.clone(), choice("vote", arms.clone())]).assert_admitted();
    submission([panel, choice("vote", arms.into_iter().skip(1))]).assert_refused("not-exhaustive");
}

#[test]
fn a_thousand_stages_are_gated() {
    let stages = names("stage", 1000);
    let stages = stages
        .iter()
        .flat_map(|name| [writer(name, "note", text()), fail_on_error(name)]);
    submission(stages.chain([reader("note")])).assert_admitted();
}

#[test]
fn four_thousand_steps_pass_a_value_on() {
    let relay = |name: &String| writer(name, "note", text()).reading("note", text());
    let start = [writer("work", "note", text()), fail_on_error("work")];
    submission(
        start
            .into_iter()
            .chain(names("step", 4000).iter().map(relay)),
    )
    .assert_admitted();
}

#[test]
fn a_complex_guard_is_refused_at_the_work_limit() {
    let left = names("left", 40);
    let right = names("right", 40);
    let pairs = left
        .iter()
        .zip(&right)
        .map(|(one, other)| all([is(one, "crash"), is(other, "crash")]));
    let steps = left.iter().chain(&right).map(|name| step(name));
    submission(steps.chain([fail_if("check", any(pairs))])).assert_refused("analysis-limit");
}

#[test]
fn errors_are_bounded_in_number_and_size() {
    let huge: Value = one_of(&names("label", 1000).join(" "));
    let errors = submission(
        names("step", 150)
            .iter()
            .map(|name| writer(name, "task", huge.clone())),
    )
    .errors();
    assert_eq!((errors.len(), errors[100].code), (101, "too-many-faults"));
    assert!(errors.iter().all(|error| error.message.len() <= 1000));
}
