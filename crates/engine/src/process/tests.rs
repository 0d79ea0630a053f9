//! Tests that messages about a full graph point at the right line of its file.

use serde_json::Value;

use super::*;
use crate::test_support::graphs::*;

/// Returns each error's code and node, the line of the file that it points at, and its message.
fn errors(graph: &Value) -> Vec<String> {
    let file = Document::parse("g.json", format!("{graph:#}")).unwrap();
    let found =
        Process::load(file, PlanSource::Placeholders, None).and_then(|process| process.check());
    let shown = |error: &Diagnostic| {
        let node = error.node.as_ref().map_or("", |node| node.as_str());
        format!(
            "{} {node} <{}> {}",
            error.code,
            error.excerpt.trim(),
            error.message
        )
    };
    found.unwrap_err().0.iter().map(shown).collect()
}

#[track_caller]
fn assert_each_has(found: Vec<String>, expected: &[&[&str]]) {
    assert_eq!(found.len(), expected.len(), "{found:#?}");
    for (error, parts) in found.iter().zip(expected) {
        assert!(parts.iter().all(|part| error.contains(part)), "{error}");
    }
}

#[test]
fn every_syntax_error_is_found_at_once() {
    let mut graph = submission([step("one"), step("two"), verifier("three")]).graph;
    graph["root"]["children"][0]["atempts"] = json!(2);
    graph["root"]["children"][1]["kind"] = json!("stpe");
    graph["root"]["children"][2]["attempts"] = json!("2");
    assert_each_has(
        errors(&graph),
        &[
            &["one <\"atempts\": 2,>", "did you mean `attempts`?"],
            &["two <\"kind\": \"stpe\",>", "did you mean `step`?"],
            &["three <\"attempts\": \"2\",>"],
        ],
    );
}

#[test]
fn every_validation_error_is_found_at_once() {
    let misspelt = fail_if("route", is("reveiw", "rejected"));
    let graph = submission([
        verifier("review"),
        misspelt,
        writer("count", "task", kind("integer")),
    ])
    .graph;
    assert_each_has(
        errors(&graph),
        &[
            &["route <\"name\": \"reveiw\",>", "did you mean `review`?"],
            &["type-mismatch count <", "integer", "string"],
        ],
    );
}

#[test]
fn a_missed_case_is_named() {
    let arms = [
        (is("review", "accepted rejected"), step("on")),
        (is("review", "crash malformed refusal"), fail("stop")),
    ];
    let graph = submission([verifier("review"), choice("route", arms)]).graph;
    assert_each_has(
        errors(&graph),
        &[&[
            "not-exhaustive route <\"name\": \"review\",>",
            "when `review` times out",
        ]],
    );
}

#[test]
fn a_fail_cannot_use_a_reason_that_the_manual_lists_as_the_engines() {
    let manual = include_str!("../../../../docs/runs.md");
    let table = manual
        .split_once("| Reason | Cause |\n")
        .unwrap()
        .1
        .split("\n\n")
        .next()
        .unwrap();
    let cells = table.lines().filter_map(|row| row.split('|').nth(1));
    let reasons: Vec<_> = cells
        .flat_map(|cell| cell.split('`').skip(1).step_by(2))
        .collect();
    assert!(reasons.len() >= 17, "{reasons:?}");
    for reason in reasons.into_iter().chain(["unhandled", "runtime_lost"]) {
        let full = Submission::with_root(fail("stop").with("reason", json!(reason))).graph;
        let short = json!({"steps": [{"step": "work", "run": "make"}, {"fail": reason}]});
        for graph in [full, short] {
            assert_each_has(errors(&graph), &[&[&format!("`{reason}` is reserved")]]);
        }
    }
}

#[test]
fn a_file_can_hold_a_graph_of_4000_steps_that_pass_a_value_on() {
    let record =
        json!({"kind": "record", "fields": {"note": {"type": kind("string"), "required": true}}});
    let step = json!({
        "kind": "step", "name": "a", "worker": "relay@1", "instructions": "Work.", "attempts": 1,
        "input": record, "output": record,
        "inputBindings": [{"target": ["note"], "value": {"source": "state", "path": ["note"]}}],
        "writeBindings": [{
            "target": ["note"],
            "value": {"node": "a", "channel": "out", "path": ["note"]},
        }],
    });
    assert!(Document::parse("g.json", json!(vec![step; 4096]).to_string()).is_ok());
}
