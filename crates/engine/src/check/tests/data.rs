//! Tests the checks of bindings, state and promotion.

use serde_json::{Value, json};

use crate::test_support::graphs::*;

fn note_writer(name: &str) -> Value {
    writer(name, "note", text())
}

#[test]
fn a_bound_value_must_fit() {
    let message =
        submission([step("work").reading("task", kind("integer"))]).assert_refused("type-mismatch");
    assert!(message.contains("`string`") && message.contains("`integer`"));
    submission([writer("work", "score", kind("integer"))]).assert_admitted();
    submission([writer("work", "level", one_of("low"))]).assert_admitted();
    submission([writer("work", "level", one_of("low middle"))]).assert_refused("type-mismatch");
    submission([writer("work", "task", one_of("low"))]).assert_refused("type-mismatch");
    let over_text = json!({"source": "state", "path": ["task"]});
    submission([map("each", 2, reader("item.id")).with("over", over_text)])
        .assert_refused("type-mismatch");
}

#[test]
fn paths_must_exist() {
    assert!(
        submission([reader("tsak")])
            .assert_refused("unknown-path")
            .ends_with("did you mean `task`?")
    );
    submission([
        writer("work", "notes", text()),
        fail_on_error("work"),
        reader("note"),
    ])
    .assert_refused("unknown-path");
    submission([step("work").copying("work", "note")]).assert_refused("unknown-path");
    submission([map("each", 2, reader("item.name"))]).assert_refused("unknown-path");
    submission([reader("item.id")]).assert_refused("item-outside-map");
}

#[test]
fn an_input_is_a_record_with_its_required_fields_bound() {
    let taking = |input| submission([step("work").with("input", input)]);
    taking(text()).assert_refused("payload-root");
    taking(record([("outer", record([("inner", text())]))])).assert_refused("unbound-field");
    taking(record([("extra?", text())])).assert_admitted();
}

#[test]
fn writes_may_not_overlap() {
    let write = note_writer("work")["writeBindings"][0].clone();
    submission([note_writer("work").with("writeBindings", json!([write, write]))])
        .assert_refused("write-conflict");

    let beside = |join, other| {
        submission([par(
            "both",
            kind(join),
            [writer("one", "plan.title", text()), other],
        )])
    };
    beside("all", writer("two", "plan", record([]))).assert_refused("write-conflict");
    beside("any", writer("two", "plan", record([]))).assert_admitted();
    beside("all", seq("private", [writer("two", "plan", record([]))])).assert_admitted();
}

#[test]
fn an_optional_value_is_read_only_once_its_writer_must_have_succeeded() {
    let between = |node| submission([note_writer("work"), node, reader("note")]);
    between(fail_on_error("work")).assert_admitted();
    between(step("other")).assert_refused("undefined-read");
    between(fail_if("check", is("work", "crash timeout malformed")))
        .assert_refused("undefined-read");

    let may_omit = note_writer("work").with("output", record([("value?", text())]));
    submission([may_omit, fail_on_error("work"), reader("note")]).assert_refused("undefined-read");
}

#[test]
fn a_write_narrows_the_type() {
    let counting = step("count").reading("score", kind("integer"));
    submission([
        writer("work", "score", kind("integer")),
        fail_on_error("work"),
        counting,
    ])
    .assert_admitted();
}

#[test]
fn a_later_write_to_the_record_invalidates_its_field() {
    let titled = |rest: Value| {
        submission([
            writer("work", "plan.title", text()),
            fail_on_error("work"),
            rest,
        ])
    };
    let replace = || writer("replace", "plan", record([("title?", text())]));
    let read_first = || seq("round", [reader("plan.title"), replace()]).promoting("plan");
    titled(read_first()).assert_admitted();
    titled(loop_node("rounds", read_first())).assert_refused("undefined-read");
    let read_again = step("again").reading("plan.title", text());
    titled(seq("twice", [reader("plan.title"), replace(), read_again]))
        .assert_refused("undefined-read");
}

#[test]
fn an_assignment_leaves_a_group_only_by_promotion() {
    let inner = || seq("inner", [note_writer("work"), fail_on_error("work")]);
    submission([inner().promoting("note"), reader("note")]).assert_admitted();
    submission([inner(), reader("note")]).assert_refused("undefined-read");
    let round = seq("round", [reader("note"), inner().promoting("note")]).promoting("note");
    submission([loop_node("rounds", round)]).assert_refused("undefined-read");
}

#[test]
fn a_failed_join_drops_the_writes() {
    let branch = seq("branch", [note_writer("work"), fail_on_error("work")]).promoting("note");
    let both = par("both", kind("all"), [branch]).promoting("note");
    submission([both.clone(), reader("note")]).assert_refused("undefined-read");
    submission([
        both,
        fail_if("check", is("both", "quorum_unreachable")),
        reader("note"),
    ])
    .assert_admitted();
}

#[test]
fn a_write_from_another_node_needs_its_answer() {
    let copy = || step("copy").copying("work", "task");
    submission([note_writer("work"), fail_on_error("work"), copy()]).assert_admitted();
    submission([note_writer("work"), copy()]).assert_refused("undefined-read");
    submission([copy(), note_writer("work")]).assert_refused("not-dominated");
}

#[test]
fn a_group_may_require_only_what_is_always_present() {
    let strict = || seq("strict", [step("inside")]).with("state", record([("note", text())]));
    submission([strict()]).assert_refused("group-state");
    submission([note_writer("work"), fail_on_error("work"), strict()]).assert_admitted();
}

#[test]
fn the_root_state_has_defaults_for_some_types() {
    let requiring =
        |extra| submission([]).edit(|run| run.graph["root"]["state"] = record([("extra", extra)]));
    requiring(record([("name", text()), ("rest", list(kind("integer")))])).assert_admitted();
    requiring(kind("integer")).assert_refused("group-state");
}

#[test]
fn a_promoted_path_is_declared_and_written_on_every_route() {
    submission([seq("inner", [step("work")]).promoting("task")]).assert_admitted();
    submission([seq("inner", [step("work")]).promoting("other")]).assert_refused("promotion");
    submission([seq("inner", [step("work")]).promoting("note")]).assert_refused("promotion");
    let arms = |other| {
        let arms = if_else("arms", is("review", "accepted"), note_writer("one"), other);
        submission([verifier("review"), arms.promoting("note")])
    };
    arms(note_writer("two")).assert_admitted();
    arms(fail("stop")).assert_admitted();
    arms(step("idle")).assert_refused("promotion");
}

#[test]
fn promoted_types_must_agree() {
    let wider = seq("inner", [writer("work", "level", one_of("middle"))])
        .with("state", record([("level?", one_of("low middle high"))]));
    submission([wider.promoting("level")]).assert_refused("promotion");

    let branches = [
        writer("one", "level", one_of("low")),
        writer("two", "level", one_of("high")),
    ];
    let both = par("both", kind("quorum").with("count", json!(2)), branches).promoting("level");
    assert!(
        submission([both])
            .assert_refused("promotion")
            .contains("give them one type")
    );
}

#[test]
fn a_map_collects_the_elements_that_its_body_writes() {
    let collecting = |body| submission([map("each", 2, body).promoting("results")]);
    collecting(writer("work", "results", text())).assert_admitted();
    collecting(writer("work", "results", list(text()))).assert_refused("type-mismatch");
    collecting(step("work")).assert_refused("promotion");
    collecting(writer("work", "results", text()).reading("results", text()))
        .assert_refused("undefined-read");
    submission([map("each", 2, note_writer("work")).promoting("note")]).assert_refused("promotion");
}

#[test]
fn a_map_result_needs_no_errors_and_no_overflow() {
    let guarded = |when| {
        let each = map("each", 1, writer("work", "results", text())).promoting("results");
        submission([
            each,
            fail_if("check", when),
            step("use").reading("results", list(text())),
        ])
    };
    let too_many = |run: &mut Submission| run.input["items"] = json!([{"id": "a"}, {"id": "b"}]);
    let overflow = is("each", "overflow");
    let errors = k_of_map(1, "work", ERRORS);
    guarded(any([overflow.clone(), errors.clone()]))
        .edit(too_many)
        .assert_admitted();
    guarded(overflow).assert_refused("undefined-read");
    guarded(errors.clone())
        .edit(too_many)
        .assert_refused("undefined-read");
    guarded(errors).assert_admitted();
}
