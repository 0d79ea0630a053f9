//! Tests the interpreter and the simulator together, by running small graphs with scripts.

use serde_json::{Value, json};

use super::{Error, simulate};
use crate::test_support::graphs::*;

fn try_simulate(run: Submission, script: Value) -> Result<Value, Error> {
    simulate(
        run.admit().unwrap(),
        &serde_json::from_value(script).unwrap(),
    )
    .map(|simulation| json!(simulation))
}

fn simulate_json(run: Submission, script: Value) -> Value {
    try_simulate(run, script).unwrap()
}

fn with_verdict(verdict: &str) -> Value {
    json!({"output": null, "signals": {"verdict": verdict}, "diagnostic": null})
}

fn with_output(value: &str) -> Value {
    json!({"output": {"value": value}})
}

fn endings(simulation: &Value, node: &str) -> Vec<Value> {
    simulation["nodes"][node]
        .as_array()
        .unwrap()
        .iter()
        .map(|execution| execution["ended"].clone())
        .collect()
}

fn with_items(run: Submission, ids: &[&str]) -> Submission {
    run.edit(|run| run.input["items"] = ids.iter().map(|id| json!({"id": id})).collect())
}

#[test]
fn a_write_leaves_its_group_only_if_it_is_promoted_and_its_node_succeeded() {
    for (promoted, outcome, read) in [
        ("task", with_output("new"), "new"),
        ("", with_output("new"), ""),
        ("task", json!({"error": "crash"}), ""),
    ] {
        let graph = submission([
            seq("inner", [writer("write", "task", text())]).promoting(promoted),
            reader("task"),
        ]);
        let simulation = simulate_json(graph, json!({"write": [outcome], "reader": [{}]}));
        assert_eq!(simulation["nodes"]["reader"][0]["input"]["value"], read);
    }
}

#[test]
fn a_record_is_read_with_the_fields_written_into_it() {
    let plan = record([("title?", text())]);
    let graph = submission([
        writer("write", "plan.title", text()),
        step("reader").reading("plan", plan),
    ]);
    let simulation = simulate_json(
        graph,
        json!({"write": [with_output("new")], "reader": [{}]}),
    );
    assert_eq!(
        simulation["nodes"]["reader"][0]["input"]["value"],
        json!({"title": "new"})
    );
}

#[test]
fn a_loop_converges_on_its_last_iteration_too() {
    let graph = || {
        submission([
            loop_node("rounds", verifier("review")).with("until", is("review", "accepted")),
            fail_if("check", is("rounds", "exhausted")),
        ])
    };
    let result = |last| {
        let verdicts = [
            with_verdict("rejected"),
            with_verdict("rejected"),
            with_verdict(last),
        ];
        let script = json!({"review": verdicts, "check_passed": [{}]});
        simulate_json(graph(), script)["result"]["status"].take()
    };
    assert_eq!(
        [result("accepted"), result("rejected")],
        ["succeeded", "failed"]
    );
}

#[test]
fn a_quorum_keeps_its_winners_writes_and_cancels_the_rest() {
    let branches = ["one", "two", "three"].map(|name| writer(name, "task", text()));
    let graph = submission([
        par("panel", kind("quorum").with("count", json!(2)), branches).promoting("task"),
        reader("task"),
    ]);
    let late = with_output("one").with("after", json!({"three": 1}));
    let simulation = simulate_json(
        graph,
        json!({
            "one": [late],
            "two": [{"hang": true}],
            "three": [with_output("three")],
            "reader": [{}],
        }),
    );
    assert_eq!(endings(&simulation, "two"), ["cancelled"]);
    assert_eq!(simulation["nodes"]["reader"][0]["input"]["value"], "one");
}

#[test]
fn every_iteration_runs_every_branch_again() {
    let first = kind("first").with("when", any([is("one", "accepted"), is("two", "accepted")]));
    let graph = submission([loop_node(
        "rounds",
        par("race", first, [verifier("one"), verifier("two")]),
    )]);
    let simulation = simulate_json(
        graph,
        json!({
            "one": [with_verdict("accepted"), with_verdict("rejected")],
            "two": [with_verdict("rejected")],
        }),
    );
    assert_eq!(endings(&simulation, "two"), ["cancelled", "ok", "ok"]);
}

#[test]
fn a_failed_join_does_not_erase_a_rejection() {
    let failing = seq("branch", [step("work"), fail_on_error("work")]);
    let graph = submission([
        par("both", kind("all"), [failing, verifier("review")]),
        fail_if("check", is("review", "rejected")),
    ]);
    let simulation = simulate_json(
        graph,
        json!({"work": [{"error": "crash"}], "review": [with_verdict("rejected")]}),
    );
    assert_eq!(simulation["result"]["status"], "failed");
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
        Submission::with_root(root.with("state", state.clone()))
    };
    let results = |ids: &[&str], second: Value| {
        let items =
            json!({"a": [with_output("A").with("after", json!({"write": 1}))], "b": [second]});
        let simulation = simulate_json(
            with_items(graph(), ids),
            json!({"write": {"key": "value", "items": items}, "reader": [{}]}),
        );
        simulation["nodes"]["reader"][0]["input"]["value"].clone()
    };
    assert_eq!(results(&["a", "b"], with_output("B")), json!(["A", "B"]));
    assert_eq!(results(&["a", "b"], json!({"error": "crash"})), json!([]));
    assert_eq!(results(&["a", "b", "b"], with_output("B")), json!([]));
}

#[test]
fn k_of_map_counts_items_and_a_terminal_in_one_cancels_the_others() {
    let counted = submission([
        map("each", 3, verifier("review")),
        fail_if("check", k_of_map(2, "review", "rejected")),
    ]);
    let verdicts = ["rejected", "accepted", "rejected"].map(with_verdict);
    let script = json!({"review": verdicts});
    assert_eq!(
        simulate_json(with_items(counted, &["a", "b", "c"]), script)["result"]["status"],
        "failed"
    );

    let gated = submission([map(
        "each",
        2,
        seq("item", [step("work"), fail_on_error("work")]),
    )]);
    let simulation = simulate_json(
        with_items(gated, &["a", "b"]),
        json!({"work": [{"hang": true}, {"error": "crash"}]}),
    );
    assert_eq!(endings(&simulation, "work"), ["cancelled", "crash"]);
}

#[test]
fn a_script_that_cannot_be_simulated_is_an_error() {
    let graph = |timeout: Value| submission([step("work").with("timeoutMs", timeout)]);
    let hang = json!({"work": [{"hang": true}]});
    assert_eq!(
        endings(&simulate_json(graph(json!(5)), hang.clone()), "work"),
        ["timeout"]
    );
    assert!(matches!(
        try_simulate(graph(Value::Null), hang),
        Err(Error::Stuck(_))
    ));
    assert!(matches!(
        try_simulate(graph(Value::Null), json!({})),
        Err(Error::MissingOutcome { .. })
    ));
    assert!(matches!(
        try_simulate(graph(Value::Null), json!({"wrok": []})),
        Err(Error::UnknownNode { .. })
    ));
}

#[test]
fn an_output_too_large_for_a_status_fails_the_run() {
    let bindings = json!([{"target": ["task"], "value": {"source": "state", "path": ["task"]}}]);
    let done = succeed("done")
        .with("output", record([("task", text())]))
        .with("bindings", bindings);
    let graph = Submission::with_root(seq("root", [done]))
        .edit(|run| run.input["task"] = json!("x".repeat(1 << 20)));
    assert_eq!(
        simulate_json(graph, json!({}))["result"]["reason"],
        "output_too_large"
    );
}
