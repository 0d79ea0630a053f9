//! Routing, played through the simulator.

use serde_json::{Value, json};

use crate::simulate::{Error, simulate};
use crate::test_graphs::*;

fn try_play(run: Run, script: Value) -> Result<Value, Error> {
    simulate(
        run.admit().unwrap(),
        &serde_json::from_value(script).unwrap(),
    )
    .map(|played| json!(played))
}

fn play(run: Run, script: Value) -> Value {
    try_play(run, script).unwrap()
}

fn says(verdict: &str) -> Value {
    json!({"output": null, "signals": {"verdict": verdict}, "diagnostic": null})
}

fn gives(value: &str) -> Value {
    json!({"output": {"value": value}})
}

fn endings(played: &Value, node: &str) -> Vec<Value> {
    played["nodes"][node]
        .as_array()
        .unwrap()
        .iter()
        .map(|execution| execution["ended"].clone())
        .collect()
}

fn with_items(run: Run, ids: &[&str]) -> Run {
    run.edit(|run| run.input["items"] = ids.iter().map(|id| json!({"id": id})).collect())
}

#[test]
fn a_write_leaves_its_group_only_if_it_is_promoted_and_its_node_succeeded() {
    for (promoted, line, read) in [
        ("task", gives("new"), "new"),
        ("", gives("new"), ""),
        ("task", json!({"error": "crash"}), ""),
    ] {
        let graph = run([
            seq("inner", [writer("write", "task", text())]).promoting(promoted),
            reader("task"),
        ]);
        let played = play(graph, json!({"write": [line], "reader": [{}]}));
        assert_eq!(played["nodes"]["reader"][0]["input"]["value"], read);
    }
}

#[test]
fn a_record_is_read_with_the_fields_written_into_it() {
    let plan = record([("title?", text())]);
    let graph = run([
        writer("write", "plan.title", text()),
        step("reader").reading("plan", plan),
    ]);
    let played = play(graph, json!({"write": [gives("new")], "reader": [{}]}));
    assert_eq!(
        played["nodes"]["reader"][0]["input"]["value"],
        json!({"title": "new"})
    );
}

#[test]
fn a_loop_converges_on_its_last_iteration_too() {
    let graph = || {
        run([
            repeat("rounds", verifier("review")).with("until", is("review", "accepted")),
            unless("check", is("rounds", "exhausted")),
        ])
    };
    let result = |last| {
        play(graph(), json!({"review": [says("rejected"), says("rejected"), says(last)], "check_passed": [{}]}))["result"]["status"].take()
    };
    assert_eq!(
        [result("accepted"), result("rejected")],
        ["succeeded", "failed"]
    );
}

#[test]
fn a_quorum_keeps_its_winners_writes_and_cancels_the_rest() {
    let branches = ["one", "two", "three"].map(|name| writer(name, "task", text()));
    let graph = run([
        par("panel", kind("quorum").with("count", json!(2)), branches).promoting("task"),
        reader("task"),
    ]);
    let late = gives("one").with("after", json!({"three": 1}));
    let played = play(
        graph,
        json!({"one": [late], "two": [{"hang": true}], "three": [gives("three")], "reader": [{}]}),
    );
    assert_eq!(endings(&played, "two"), ["cancelled"]);
    assert_eq!(played["nodes"]["reader"][0]["input"]["value"], "one");
}

#[test]
fn every_iteration_asks_every_branch_afresh() {
    let first = kind("first").with("when", any([is("one", "accepted"), is("two", "accepted")]));
    let graph = run([repeat(
        "rounds",
        par("race", first, [verifier("one"), verifier("two")]),
    )]);
    let played = play(
        graph,
        json!({"one": [says("accepted"), says("rejected")], "two": [says("rejected")]}),
    );
    assert_eq!(endings(&played, "two"), ["cancelled", "ok", "ok"]);
}

#[test]
fn a_failed_join_does_not_erase_a_rejection() {
    let doomed = seq("branch", [step("work"), gate("work")]);
    let graph = run([
        par("both", kind("all"), [doomed, verifier("review")]),
        unless("check", is("review", "rejected")),
    ]);
    let played = play(
        graph,
        json!({"work": [{"error": "crash"}], "review": [says("rejected")]}),
    );
    assert_eq!(played["result"]["status"], "failed");
}

#[test]
fn a_map_collects_in_input_order_or_not_at_all() {
    let state = record([
        ("items", list(record([("id", text())]))),
        ("results", list(text())),
    ]);
    let graph = || {
        let body = writer("write", "results", text()).reading("item.id", text());
        let each = map("each", 2, body)
            .with("state", state.clone())
            .promoting("results");
        let root = seq(
            "root",
            [
                each,
                step("reader").reading("results", list(text())),
                succeed("done"),
            ],
        );
        Run::of(root.with("state", state.clone()))
    };
    let results = |ids: &[&str], second: Value| {
        let items = json!({"a": [gives("A").with("after", json!({"write": 1}))], "b": [second]});
        let played = play(
            with_items(graph(), ids),
            json!({"write": {"key": "value", "items": items}, "reader": [{}]}),
        );
        played["nodes"]["reader"][0]["input"]["value"].clone()
    };
    assert_eq!(results(&["a", "b"], gives("B")), json!(["A", "B"]));
    assert_eq!(results(&["a", "b"], json!({"error": "crash"})), json!([]));
    assert_eq!(results(&["a", "b", "b"], gives("B")), json!([]));
}

#[test]
fn k_of_map_counts_items_and_a_terminal_in_one_cancels_the_others() {
    let counted = run([
        map("each", 3, verifier("review")),
        unless("check", k_of_map(2, "review", "rejected")),
    ]);
    let script = json!({"review": [says("rejected"), says("accepted"), says("rejected")]});
    assert_eq!(
        play(with_items(counted, &["a", "b", "c"]), script)["result"]["status"],
        "failed"
    );

    let gated = run([map("each", 2, seq("item", [step("work"), gate("work")]))]);
    let played = play(
        with_items(gated, &["a", "b"]),
        json!({"work": [{"hang": true}, {"error": "crash"}]}),
    );
    assert_eq!(endings(&played, "work"), ["cancelled", "crash"]);
}

#[test]
fn a_script_that_cannot_be_played_is_an_error() {
    let graph = |timeout: Value| run([step("work").with("timeoutMs", timeout)]);
    let hang = json!({"work": [{"hang": true}]});
    assert_eq!(
        endings(&play(graph(json!(5)), hang.clone()), "work"),
        ["timeout"]
    );
    assert!(matches!(
        try_play(graph(Value::Null), hang),
        Err(Error::Stuck(_))
    ));
    assert!(matches!(
        try_play(graph(Value::Null), json!({})),
        Err(Error::NoLine { .. })
    ));
    assert!(matches!(
        try_play(graph(Value::Null), json!({"wrok": []})),
        Err(Error::UnknownNode(..))
    ));
}

#[test]
fn an_output_too_large_for_a_status_fails_the_run() {
    let bindings = json!([{"target": ["task"], "value": {"source": "state", "path": ["task"]}}]);
    let done = succeed("done")
        .with("output", record([("task", text())]))
        .with("bindings", bindings);
    let graph =
        Run::of(seq("root", [done])).edit(|run| run.input["task"] = json!("x".repeat(1 << 20)));
    assert_eq!(
        play(graph, json!({}))["result"]["reason"],
        "output_too_large"
    );
}
