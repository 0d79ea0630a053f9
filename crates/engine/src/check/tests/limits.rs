//! The ceilings, large graphs that must pass within the work limit, and some that must not.

use serde_json::{Value, json};

use crate::test_graphs::*;

fn names(prefix: &str, count: usize) -> Vec<String> {
    (0..count).map(|index| format!("{prefix}{index}")).collect()
}

#[test]
fn a_run_has_bounded_work() {
    let rounds = |count: u64, body| repeat("rounds", body).with("maxIterations", json!(count));
    run([rounds(64, map("each", 1024, step("work")))]).is_admitted();
    run([rounds(65, map("each", 1024, step("work")))]).is_refused("ceiling");
    run([map("each", 1025, fail("stop"))]).is_refused("ceiling");
    let pair = par("both", kind("all"), [step("one"), step("two")]);
    run([map("each", 513, pair)]).is_refused("ceiling");
    run([rounds(
        16_385,
        repeat("inner", map("each", 1, fail("stop"))),
    )])
    .is_refused("ceiling");
}

#[test]
fn a_graph_has_bounded_size() {
    run(names("step", 4095).iter().map(|name| step(name))).is_refused("ceiling");
    let guards = any(vec![is("work", "crash"); 4096]);
    run([step("work"), unless("check", guards)]).is_refused("ceiling");
}

#[test]
fn the_deepest_graphs_fit_on_a_small_stack() {
    let nested = |depth| {
        let innermost = writer("work", "note", text());
        let wrap = |body, name: &String| {
            repeat(name, body)
                .with("maxIterations", json!(1))
                .promoting("note")
        };
        run([
            names("loop", depth).iter().fold(innermost, wrap),
            gate("work"),
            reader("note"),
        ])
    };
    nested(62).is_admitted();
    nested(63).is_refused("ceiling");

    // As deep as the JSON reader goes.
    let bare = |body, name: &String| {
        repeat(name, body)
            .with("state", record([]))
            .with("maxIterations", json!(1))
    };
    Run::of(names("loop", 124).iter().fold(fail("stop"), bare)).is_refused("ceiling");
    let list_of = |child, name: &String| seq(name, [child]).with("state", record([]));
    Run::of(names("seq", 61).iter().fold(fail("stop"), list_of)).is_admitted();

    let guard = (0..118).fold(is("work", "crash"), |guard, _| not(guard));
    let deep = (0..118).fold(text(), |items, _| list(items));
    run([step("work").with("output", deep), unless("check", guard)]).is_admitted();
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
    run([panel.clone(), choice("vote", arms.clone())]).is_admitted();
    run([panel, choice("vote", arms.into_iter().skip(1))]).is_refused("not-exhaustive");
}

#[test]
fn a_thousand_stages_are_gated() {
    let stages = names("stage", 1000);
    let stages = stages
        .iter()
        .flat_map(|name| [writer(name, "note", text()), gate(name)]);
    run(stages.chain([reader("note")])).is_admitted();
}

#[test]
fn four_thousand_steps_pass_a_value_on() {
    let relay = |name: &String| writer(name, "note", text()).reading("note", text());
    let start = [writer("work", "note", text()), gate("work")];
    run(start
        .into_iter()
        .chain(names("step", 4000).iter().map(relay)))
    .is_admitted();
}

#[test]
fn an_intricate_guard_is_refused_at_the_work_limit() {
    let (left, right) = (names("left", 40), names("right", 40));
    let pairs = left
        .iter()
        .zip(&right)
        .map(|(one, other)| all([is(one, "crash"), is(other, "crash")]));
    let steps = left.iter().chain(&right).map(|name| step(name));
    run(steps.chain([unless("check", any(pairs))])).is_refused("analysis-limit");
}

#[test]
fn faults_are_bounded_in_number_and_size() {
    let huge: Value = one_of(&names("label", 1000).join(" "));
    let faults = run(names("step", 150)
        .iter()
        .map(|name| writer(name, "task", huge.clone())))
    .faults();
    assert_eq!((faults.len(), faults[100].code), (101, "too-many-faults"));
    assert!(faults.iter().all(|fault| fault.message.len() <= 1000));
}
