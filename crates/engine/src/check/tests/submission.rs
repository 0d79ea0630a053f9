//! Single nodes, the input, the plan and delivery.

use serde_json::{Value, json};

use crate::test_graphs::*;

fn delivery(worker: &str, label: &str, output: Value) -> Value {
    verifier("deliver")
        .with("worker", json!(worker))
        .with("instructions", Value::Null)
        .with("signals", json!({"delivery": [label]}))
        .with("diagnostic", record([("message", text())]))
        .with("output", output)
}

/// A record of the strings with these names.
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
    run([step("done")]).is_refused("duplicate-name");
    Run::of(fail("stop").with("reason", json!("runtime_lost"))).is_refused("graph-syntax");
}

#[test]
fn attempts_are_bounded() {
    run([step("work").with("attempts", json!(100))]).is_admitted();
    run([step("work").with("attempts", json!(101))]).is_refused("attempts");
    run([push().with("attempts", json!(2))]).is_refused("attempts");
}

#[test]
fn a_shared_worker_has_one_contract() {
    run([step("one"), step("two").with("worker", json!("one@1"))]).is_admitted();
    run([step("one"), verifier("two").with("worker", json!("one@1"))]).is_refused("worker-reuse");
}

#[test]
fn the_input_matches_its_type() {
    run([])
        .edit(|run| run.input["extra"] = json!(1))
        .is_refused("input-mismatch");
}

#[test]
fn a_loop_bound_from_the_input_is_a_positive_integer() {
    let bounded = |field: &str, rounds: i64| {
        run([repeat("again", step("work")).with("maxIterationsInput", json!([field]))]).edit(
            |run| {
                let declared = run.graph["initialInput"].take();
                run.graph["initialInput"] = with_field(declared, "rounds", kind("integer"));
                run.input["rounds"] = json!(rounds);
            },
        )
    };
    bounded("rounds", 1000).is_admitted();
    bounded("rounds", 0).is_refused("loop-input");
    bounded("task", 1).is_refused("loop-input");
    bounded("rounds", 65_537).is_refused("ceiling");
}

#[test]
fn the_plan_binds_exactly_the_executables() {
    let binding = |nodes| run([step("work")]).edit(|run| run.plan["nodes"] = nodes);
    let script = json!({"kind": "script", "command": ["make"]});
    binding(json!({})).is_refused("binding-missing");
    binding(json!({"work": script, "root": script})).is_refused("binding-extra");
    binding(json!({"work": {"kind": "git_delivery"}})).is_refused("delivery-binding");
}

#[test]
fn only_an_agent_needs_instructions() {
    let silent = || run([step("work").with("instructions", Value::Null)]);
    silent().is_refused("instructions-missing");
    let script = json!({"kind": "script", "command": ["make"]});
    silent()
        .edit(|run| run.plan["nodes"]["work"] = script)
        .is_admitted();
}

#[test]
fn the_plan_keeps_its_own_rules() {
    let setting = |key: &str, value| run([step("work")]).edit(|run| run.plan[key] = value);
    setting("provider", json!("openai")).is_refused("runtime-invalid");
    setting("activeMemory", json!({"budgetBytes": 16_385})).is_refused("runtime-syntax");
    setting(
        "globalAgents",
        json!({"postmortem": {"sourceNode": "root"}}),
    )
    .is_refused("runtime-invalid");
    let lane = json!({"harness": "codex", "provider": "anthropic"});
    run([step("work")])
        .edit(|run| run.plan["nodes"]["work"]["lane"] = lane)
        .is_refused("runtime-invalid");
}

#[test]
fn a_run_has_64_variables_at_most() {
    let declaring = |first_of_second: usize| {
        run([step("one"), step("two")]).edit(|run| {
            for (node, first) in [("one", 0), ("two", first_of_second)] {
                let names: Vec<_> = (first..first + 64)
                    .map(|index| format!("V{index}"))
                    .collect();
                run.plan["nodes"][node]["connections"] = json!({"service": names});
            }
        })
    };
    declaring(0).is_admitted();
    declaring(1).is_refused("environment-limit");
}

#[test]
fn a_git_delivery_keeps_its_contract() {
    let adding =
        |name, r#type| push().with("output", with_field(push()["output"].take(), name, r#type));
    run([push()]).is_admitted();
    run([adding("links", strings("branch"))]).is_admitted();
    run([adding("extra", text())]).is_refused("delivery-contract");
    run([push().with("instructions", json!("Push."))]).is_refused("delivery-contract");

    let repairable = adding("outcome", one_of("pushed repair_required"));
    run([repairable.clone()]).is_refused("delivery-contract");
    run([repairable.with(
        "signals",
        json!({"delivery": ["pushed", "repair_required"]}),
    )])
    .is_admitted();

    let bound = |binding| run([push()]).edit(|run| run.plan["nodes"]["deliver"] = binding);
    bound(json!({"kind": "agent", "model": "model"})).is_refused("delivery-binding");
    bound(json!({"kind": "git_delivery", "pullRequestFeedback": "ignore"}))
        .is_refused("delivery-contract");
}

#[test]
fn one_delivery_runs_alone() {
    run([push(), push().with("name", json!("again"))]).is_refused("delivery-count");
    run([par("both", kind("all"), [push(), step("work")])]).is_refused("delivery-concurrency");
    run([map("each", 2, push())]).is_refused("delivery-concurrency");
    run([map("each", 1, push())]).is_admitted();
}

#[test]
fn a_comment_goes_last_to_the_address_in_the_input() {
    let to_issue =
        |run: &mut Run| run.input["task"] = json!("https://github.com/acme/app/issues/7");
    run([step("work"), comment()]).edit(to_issue).is_admitted();
    run([comment()]).is_refused("comment-delivery");
    run([comment(), step("work")])
        .edit(to_issue)
        .is_refused("comment-delivery");
    run([repeat("again", comment())])
        .edit(to_issue)
        .is_refused("comment-delivery");
    run([writer("work", "task", text()), comment()])
        .edit(to_issue)
        .is_refused("comment-delivery");
}

#[test]
fn all_faults_come_at_once_in_document_order() {
    let nodes = [
        reader("note"),
        gate("ghost"),
        step("work").with("attempts", json!(101)),
    ];
    let faults = run(nodes).edit(|run| run.input["task"] = json!(1)).faults();
    let codes: Vec<_> = faults.iter().map(|fault| fault.code).collect();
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
