//! Bindings, state and promotion.

use serde_json::{Value, json};

use crate::test_graphs::*;

fn noting(name: &str) -> Value {
    writer(name, "note", text())
}

#[test]
fn a_bound_value_must_fit() {
    let message = run([step("work").reading("task", kind("integer"))]).is_refused("type-mismatch");
    assert!(message.contains("`string`") && message.contains("`integer`"));
    run([writer("work", "score", kind("integer"))]).is_admitted();
    run([writer("work", "level", one_of("low"))]).is_admitted();
    run([writer("work", "level", one_of("low middle"))]).is_refused("type-mismatch");
    run([writer("work", "task", one_of("low"))]).is_refused("type-mismatch");
    let over_text = json!({"source": "state", "path": ["task"]});
    run([map("each", 2, reader("item.id")).with("over", over_text)]).is_refused("type-mismatch");
}

#[test]
fn paths_must_exist() {
    assert!(
        run([reader("tsak")])
            .is_refused("unknown-path")
            .ends_with("did you mean `task`?")
    );
    run([
        writer("work", "notes", text()),
        gate("work"),
        reader("note"),
    ])
    .is_refused("unknown-path");
    run([step("work").copying("work", "note")]).is_refused("unknown-path");
    run([map("each", 2, reader("item.name"))]).is_refused("unknown-path");
    run([reader("item.id")]).is_refused("item-outside-map");
}

#[test]
fn an_input_is_a_record_with_its_required_fields_bound() {
    let taking = |input| run([step("work").with("input", input)]);
    taking(text()).is_refused("payload-root");
    taking(record([("outer", record([("inner", text())]))])).is_refused("unbound-field");
    taking(record([("extra?", text())])).is_admitted();
}

#[test]
fn writes_may_not_overlap() {
    let write = noting("work")["writeBindings"][0].clone();
    run([noting("work").with("writeBindings", json!([write, write]))]).is_refused("write-conflict");

    let beside = |join, other| {
        run([par(
            "both",
            kind(join),
            [writer("one", "plan.title", text()), other],
        )])
    };
    beside("all", writer("two", "plan", record([]))).is_refused("write-conflict");
    beside("any", writer("two", "plan", record([]))).is_admitted();
    beside("all", seq("private", [writer("two", "plan", record([]))])).is_admitted();
}

#[test]
fn an_optional_value_is_read_only_once_its_writer_surely_succeeded() {
    let between = |node| run([noting("work"), node, reader("note")]);
    between(gate("work")).is_admitted();
    between(step("other")).is_refused("undefined-read");
    between(unless("check", is("work", "crash timeout malformed"))).is_refused("undefined-read");

    let may_omit = noting("work").with("output", record([("value?", text())]));
    run([may_omit, gate("work"), reader("note")]).is_refused("undefined-read");
}

#[test]
fn a_write_narrows_the_type() {
    let counting = step("count").reading("score", kind("integer"));
    run([
        writer("work", "score", kind("integer")),
        gate("work"),
        counting,
    ])
    .is_admitted();
}

#[test]
fn a_later_write_to_the_record_undoes_certainty() {
    let titled = |rest: Value| run([writer("work", "plan.title", text()), gate("work"), rest]);
    let replace = || writer("replace", "plan", record([("title?", text())]));
    let read_first = || seq("round", [reader("plan.title"), replace()]).promoting("plan");
    titled(read_first()).is_admitted();
    titled(repeat("rounds", read_first())).is_refused("undefined-read");
    let read_again = step("again").reading("plan.title", text());
    titled(seq("twice", [reader("plan.title"), replace(), read_again]))
        .is_refused("undefined-read");
}

#[test]
fn certainty_leaves_a_group_only_by_promotion() {
    let inner = || seq("inner", [noting("work"), gate("work")]);
    run([inner().promoting("note"), reader("note")]).is_admitted();
    run([inner(), reader("note")]).is_refused("undefined-read");
    let round = seq("round", [reader("note"), inner().promoting("note")]).promoting("note");
    run([repeat("rounds", round)]).is_refused("undefined-read");
}

#[test]
fn a_failed_join_drops_the_writes() {
    let branch = seq("branch", [noting("work"), gate("work")]).promoting("note");
    let both = par("both", kind("all"), [branch]).promoting("note");
    run([both.clone(), reader("note")]).is_refused("undefined-read");
    run([
        both,
        unless("check", is("both", "quorum_unreachable")),
        reader("note"),
    ])
    .is_admitted();
}

#[test]
fn a_write_from_another_node_needs_its_answer() {
    let copy = || step("copy").copying("work", "task");
    run([noting("work"), gate("work"), copy()]).is_admitted();
    run([noting("work"), copy()]).is_refused("undefined-read");
    run([copy(), noting("work")]).is_refused("not-dominated");
}

#[test]
fn a_group_may_require_only_what_is_certain() {
    let strict = || seq("strict", [step("inside")]).with("state", record([("note", text())]));
    run([strict()]).is_refused("group-state");
    run([noting("work"), gate("work"), strict()]).is_admitted();
}

#[test]
fn the_root_state_has_defaults_for_some_types() {
    let requiring =
        |extra| run([]).edit(|run| run.graph["root"]["state"] = record([("extra", extra)]));
    requiring(record([("name", text()), ("rest", list(kind("integer")))])).is_admitted();
    requiring(kind("integer")).is_refused("group-state");
}

#[test]
fn a_promoted_path_is_declared_and_written_on_every_route() {
    run([seq("inner", [step("work")]).promoting("task")]).is_admitted();
    run([seq("inner", [step("work")]).promoting("other")]).is_refused("promotion");
    run([seq("inner", [step("work")]).promoting("note")]).is_refused("promotion");
    let arms = |other| {
        let arms = either("arms", is("review", "accepted"), noting("one"), other);
        run([verifier("review"), arms.promoting("note")])
    };
    arms(noting("two")).is_admitted();
    arms(fail("stop")).is_admitted();
    arms(step("idle")).is_refused("promotion");
}

#[test]
fn promoted_types_must_agree() {
    let wider = seq("inner", [writer("work", "level", one_of("middle"))])
        .with("state", record([("level?", one_of("low middle high"))]));
    run([wider.promoting("level")]).is_refused("promotion");

    let branches = [
        writer("one", "level", one_of("low")),
        writer("two", "level", one_of("high")),
    ];
    let both = par("both", kind("quorum").with("count", json!(2)), branches).promoting("level");
    assert!(
        run([both])
            .is_refused("promotion")
            .contains("give them one type")
    );
}

#[test]
fn a_map_collects_the_elements_that_its_body_writes() {
    let collecting = |body| run([map("each", 2, body).promoting("results")]);
    collecting(writer("work", "results", text())).is_admitted();
    collecting(writer("work", "results", list(text()))).is_refused("type-mismatch");
    collecting(step("work")).is_refused("promotion");
    collecting(writer("work", "results", text()).reading("results", text()))
        .is_refused("undefined-read");
    run([map("each", 2, noting("work")).promoting("note")]).is_refused("promotion");
}

#[test]
fn a_map_result_needs_no_errors_and_no_overflow() {
    let guarded = |when| {
        let each = map("each", 1, writer("work", "results", text())).promoting("results");
        run([
            each,
            unless("check", when),
            step("use").reading("results", list(text())),
        ])
    };
    let too_many = |run: &mut Run| run.input["items"] = json!([{"id": "a"}, {"id": "b"}]);
    let (overflow, errors) = (is("each", "overflow"), k_of_map(1, "work", ERRORS));
    guarded(any([overflow.clone(), errors.clone()]))
        .edit(too_many)
        .is_admitted();
    guarded(overflow).is_refused("undefined-read");
    guarded(errors.clone())
        .edit(too_many)
        .is_refused("undefined-read");
    guarded(errors).is_admitted();
}
