//! Tests the checks of individual nodes, the input, the plan and deliveries.

use serde_json::{Value, json};

use crate::test_support::graphs::*;

fn delivery(worker: &str, label: &str, output: Value) -> Value {
    verifier("deliver")
        .with("worker", json!(worker))
        .with("instructions", Value::Null)
        .with("signals", json!({"delivery": [label]}))
        .with("diagnostic", record([("message", text())]))
        .with("output", output)
}

/// Returns a record type of string fields with these names.
fn strings(names: &str) -> Value {
    names
        .split_whitespace()
        .fold(record([]), |record, name| with_field(record, name, text()))
}

fn with_field(mut outer: Value, name: &str, r#type: Value) -> Value {
    let key = name.trim_end_matches('?');
    outer["fields"][key] = record([(name, r#type)])["fields"][key].take();
    outer
}

fn push() -> Value {
    let mut receipt = strings("repository targetBranch headRevision headBranch");
    for (name, label) in [("version", "v1"), ("mode", "push"), ("outcome", "pushed")] {
        receipt = with_field(receipt, name, one_of(label));
    }
    delivery("builtin.git-delivery.push@1", "pushed", receipt)
}

fn comment() -> Value {
    let receipt = strings(
        "bodyHash commentId destinationUrl discussionId discussionKind mode outcome repository \
         url version sourceRevision?",
    );
    let scope = strings(
        "baseBranch? baseRepository? baseRevision? headBranch? headRepository? headRevision?",
    );
    let task = json!({"source": "state", "path": ["task"]});
    let bindings = json!([{"target": ["url"], "value": task}, {"target": ["body"], "value": task}]);
    delivery(
        "builtin.comment-delivery.post@1",
        "posted",
        record([("receipt", receipt)]),
    )
    .with(
        "input",
        with_field(strings("url body"), "reviewScope?", scope),
    )
    .with("inputBindings", bindings)
}

#[test]
fn names_are_unique_and_some_reasons_reserved() {
    submission([step("done")]).assert_refused("duplicate-name");
    Submission::with_root(fail("stop").with("reason", json!("runtime_lost")))
        .assert_refused("graph-syntax");
}

#[test]
fn attempts_are_bounded() {
    submission([step("work").with("attempts", json!(100))]).assert_admitted();
    submission([step("work").with("attempts", json!(101))]).assert_refused("attempts");
    submission([push().with("attempts", json!(2))]).assert_refused("attempts");
}

#[test]
fn a_shared_worker_has_one_contract() {
    submission([step("one"), step("two").with("worker", json!("one@1"))]).assert_admitted();
    submission([step("one"), verifier("two").with("worker", json!("one@1"))])
        .assert_refused("worker-reuse");
}

#[test]
fn the_input_matches_its_type() {
    submission([])
        .edit(|run| run.input["extra"] = json!(1))
        .assert_refused("input-mismatch");
}

#[test]
fn a_loop_bound_from_the_input_is_a_positive_integer() {
    let bounded = |field: &str, rounds: i64| {
        submission([loop_node("again", step("work")).with("maxIterationsInput", json!([field]))])
            .edit(|run| {
                let declared = run.graph["initialInput"].take();
                run.graph["initialInput"] = with_field(declared, "rounds", kind("integer"));
                run.input["rounds"] = json!(rounds);
            })
    };
    bounded("rounds", 1000).assert_admitted();
    bounded("rounds", 0).assert_refused("loop-input");
    bounded("task", 1).assert_refused("loop-input");
    bounded("rounds", 65_537).assert_refused("ceiling");
}

#[test]
fn the_plan_binds_exactly_the_executables() {
    let binding = |nodes| submission([step("work")]).edit(|run| run.plan["nodes"] = nodes);
    let script = json!({"kind": "script", "command": ["make"]});
    binding(json!({})).assert_refused("binding-missing");
    binding(json!({"work": script, "root": script})).assert_refused("binding-extra");
    binding(json!({"work": {"kind": "git_delivery"}})).assert_refused("delivery-binding");
}

#[test]
fn only_an_agent_needs_instructions() {
    let silent = || submission([step("work").with("instructions", Value::Null)]);
    silent().assert_refused("instructions-missing");
    let script = json!({"kind": "script", "command": ["make"]});
    silent()
        .edit(|run| run.plan["nodes"]["work"] = script)
        .assert_admitted();
}

#[test]
fn the_plan_keeps_its_own_rules() {
    let setting = |key: &str, value| submission([step("work")]).edit(|run| run.plan[key] = value);
    setting("provider", json!("openai")).assert_refused("runtime-invalid");
    setting("activeMemory", json!({"budgetBytes": 16_385})).assert_refused("runtime-syntax");
    setting(
        "globalAgents",
        json!({"postmortem": {"sourceNode": "root"}}),
    )
    .assert_refused("runtime-invalid");
    let lane = json!({"harness": "codex", "provider": "anthropic"});
    submission([step("work")])
        .edit(|run| run.plan["nodes"]["work"]["lane"] = lane)
        .assert_refused("runtime-invalid");
}

#[test]
fn a_run_has_64_variables_at_most() {
    let declaring = |first_of_second: usize| {
        submission([step("one"), step("two")]).edit(|run| {
            for (node, first) in [("one", 0), ("two", first_of_second)] {
                let names: Vec<_> = (first..first + 64)
                    .map(|index| format!("V{index}"))
                    .collect();
                run.plan["nodes"][node]["connections"] = json!({"service": names});
            }
        })
    };
    declaring(0).assert_admitted();
    declaring(1).assert_refused("environment-limit");
}

#[test]
fn a_git_delivery_keeps_its_contract() {
    let adding =
        |name, r#type| push().with("output", with_field(push()["output"].take(), name, r#type));
    submission([push()]).assert_admitted();
    submission([adding("links", strings("branch"))]).assert_admitted();
    submission([adding("extra", text())]).assert_refused("delivery-contract");
    submission([push().with("instructions", json!("Push."))]).assert_refused("delivery-contract");

    let repairable = adding("outcome", one_of("pushed repair_required"));
    submission([repairable.clone()]).assert_refused("delivery-contract");
    submission([repairable.with(
        "signals",
        json!({"delivery": ["pushed", "repair_required"]}),
    )])
    .assert_admitted();

    let bound = |binding| submission([push()]).edit(|run| run.plan["nodes"]["deliver"] = binding);
    bound(json!({"kind": "agent", "model": "model"})).assert_refused("delivery-binding");
    bound(json!({"kind": "git_delivery", "pullRequestFeedback": "ignore"}))
        .assert_refused("delivery-contract");
    bound(json!({"kind": "git_delivery", "labels": ["bot"]})).assert_refused("delivery-contract");
    bound(json!({"kind": "git_delivery", "headBranch": "a/{id}", "signoff": true}))
        .assert_admitted();
}

#[test]
fn one_delivery_runs_alone() {
    submission([push(), push().with("name", json!("again"))]).assert_refused("delivery-count");
    submission([par("both", kind("all"), [push(), step("work")])])
        .assert_refused("delivery-concurrency");
    submission([map("each", 2, push())]).assert_refused("delivery-concurrency");
    submission([map("each", 1, push())]).assert_admitted();
}

#[test]
fn a_comment_goes_last_to_the_address_in_the_input() {
    let to_issue =
        |run: &mut Submission| run.input["task"] = json!("https://github.com/acme/app/issues/7");
    submission([step("work"), comment()])
        .edit(to_issue)
        .assert_admitted();
    submission([comment()]).assert_refused("comment-delivery");
    submission([comment(), step("work")])
        .edit(to_issue)
        .assert_refused("comment-delivery");
    submission([loop_node("again", comment())])
        .edit(to_issue)
        .assert_refused("comment-delivery");
    submission([writer("work", "task", text()), comment()])
        .edit(to_issue)
        .assert_refused("comment-delivery");
}

#[test]
fn all_errors_come_at_once_in_document_order() {
    let nodes = [
        reader("note"),
        fail_on_error("ghost"),
        step("work").with("attempts", json!(101)),
    ];
    let errors = submission(nodes)
        .edit(|run| run.input["task"] = json!(1))
        .errors();
    let codes: Vec<_> = errors.iter().map(|error| error.code).collect();
    assert_eq!(
        codes,
        [
            "input-mismatch",
            "undefined-read",
            "not-dominated",
            "attempts"
        ]
    );
}
