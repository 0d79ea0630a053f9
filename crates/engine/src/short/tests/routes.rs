//! Tests the routes that compiled short files take, and the plans that they produce.

use serde_json::{Value, json};

use super::*;
use crate::simulate::simulate;

fn simulate_json(text: &str, input: Value, script: Value) -> Value {
    let input = Document::parse("input.json", input.to_string()).unwrap();
    let (admitted, _) = load(text, PlanSource::Placeholders)
        .unwrap()
        .admit(&input)
        .unwrap();
    json!(simulate(admitted, &serde_json::from_value(script).unwrap()).unwrap())
}

fn inputs(simulation: &Value, node: &str, field: &str) -> Value {
    simulation["nodes"][node]
        .as_array()
        .unwrap()
        .iter()
        .map(|run| run["input"][field].clone())
        .collect()
}

fn verdict(verdict: &str, message: &str) -> Value {
    json!({"verdict": verdict, "message": message})
}

#[test]
fn a_repair_gets_the_message_of_the_check_that_rejected_and_later_checks_wait() {
    let text = "steps:
      - loop: change
        rounds: 3
        steps: [{step: worker, prompt: p}, {command: lint, run: l}, {review: code, prompt: p}]
      - {step: after, run: a}";
    let script = json!({
        "worker": [{}], "after": [{}],
        "lint": [verdict("rejected", "E501"), verdict("accepted", "")],
        "code": [verdict("rejected", "Racy."), verdict("accepted", "")],
    });
    let simulation = simulate_json(text, json!({"task": "t"}), script);
    assert_eq!(simulation["result"]["status"], "succeeded");
    assert_eq!(
        inputs(&simulation, "worker", "lintFeedback"),
        json!(["", "E501", ""])
    );
    assert_eq!(
        inputs(&simulation, "worker", "codeFeedback"),
        json!(["", "", "Racy."])
    );
    assert_eq!(inputs(&simulation, "code", "task"), json!(["t", "t"]));
    assert_eq!(inputs(&simulation, "after", "task"), json!([null]));
}

#[test]
fn outputs_reach_later_steps_but_no_reviewer_that_does_not_ask() {
    let text = "result: [plan]
steps:
  - {ask: planner, prompt: p, output: {plan: string}}
  - {step: worker, prompt: p}
  - {review: blind, prompt: p}
  - {review: told, prompt: p, reads: [plan]}";
    let accept = json!([verdict("accepted", "")]);
    let script = json!({
        "planner": [{"output": {"plan": "P"}}],
        "worker": [{}],
        "blind": accept,
        "told": accept,
    });
    let simulation = simulate_json(text, json!({"task": "t"}), script);
    let given = ["worker", "blind", "told"].map(|node| &simulation["nodes"][node][0]["input"]);
    assert_eq!(
        json!(given),
        json!([{"task": "t", "plan": "P"}, {"task": "t"}, {"plan": "P"}])
    );
    assert_eq!(simulation["result"]["output"], json!({"plan": "P"}));
}

#[test]
fn each_collects_in_order_and_its_rejections_reach_the_repair() {
    let text = "input: {files: [{path: string}]}
result: [notes]
steps:
  - each: notes
    over: files
    maxItems: 2
    steps: [{ask: read, prompt: p, output: {note: string}}]
  - loop: change
    rounds: 2
    steps:
      - {step: worker, prompt: p}
      - {each: every, over: files, maxItems: 2, steps: [{review: check, prompt: p}]}";
    let script = json!({
        "read": [{"output": {"note": "a"}}, {"output": {"note": "b"}}], "worker": [{}],
        "check": [
            verdict("accepted", "fine"),
            verdict("rejected", "b is bad"),
            verdict("accepted", ""),
        ],
    });
    let files = |paths: &[&str]| {
        let files: Value = paths.iter().map(|path| json!({"path": path})).collect();
        json!({"files": files})
    };
    let simulation = simulate_json(text, files(&["a", "b"]), script.clone());
    assert_eq!(
        inputs(&simulation, "read", "item"),
        json!([{"path": "a"}, {"path": "b"}])
    );
    assert_eq!(
        inputs(&simulation, "worker", "checkFeedback"),
        json!([[], ["fine", "b is bad"]])
    );
    assert_eq!(
        simulation["result"]["output"],
        json!({"notes": {"note": ["a", "b"]}})
    );
    assert_eq!(
        simulate_json(text, files(&["a", "b", "c"]), script)["result"]["reason"],
        "notes_overflow"
    );
}

#[test]
fn a_node_on_another_agent_inherits_no_setting_of_the_default_agent() {
    let text = "agent: claude
model: opus
effort: max
steps:
  - {step: usual, prompt: p}
  - {review: other, prompt: p, agent: codex, model: gpt}
  - {command: gate, run: [make, test], connections: {db: [URL]}}";
    let plan = |plan| json!(load(text, plan).unwrap().plan);
    let own = plan(PlanSource::Absent);
    assert_eq!(
        (&own["harness"], &own["provider"]),
        (&json!("claude"), &json!("anthropic"))
    );
    let usual = &own["nodes"]["usual"];
    let other = &own["nodes"]["other"];
    let gate = &own["nodes"]["gate"];
    assert_eq!(
        json!([usual["model"], usual["effort"], usual["lane"]]),
        json!(["opus", "max", null])
    );
    let lane = json!({"harness": "codex", "provider": "openai"});
    assert_eq!(
        json!([other["model"], other["effort"], other["lane"]]),
        json!(["gpt", null, lane])
    );
    assert_eq!(
        *gate,
        json!({
            "kind": "script",
            "command": ["make", "test"],
            "gate": true,
            "connections": {"db": ["URL"]},
        })
    );
    let uniform = r#"{"harness": "claude", "provider": "gateway", "model": "haiku"}"#;
    let replaced = plan(PlanSource::Uniform(
        Document::parse("u.json", uniform.into()).unwrap(),
    ));
    assert_eq!(
        json!([replaced["provider"], replaced["nodes"]["usual"]["model"]]),
        json!(["gateway", "haiku"])
    );
    assert_eq!(replaced["nodes"]["other"], own["nodes"]["other"]);
}

#[test]
fn a_typo_in_a_script_is_refused() {
    let process = load(
        "steps: [{review: code, prompt: p}]",
        PlanSource::Placeholders,
    )
    .unwrap();
    for (outcome, cause) in [
        (json!({"eror": "crash"}), "did you mean `error`?"),
        (
            json!({"verdict": "rejectd"}),
            "`verdict` must be accepted | rejected",
        ),
        (json!({}), "`verdict` must be"),
    ] {
        let input = Document::parse("i.yaml", "task: t".into()).unwrap();
        let script = serde_json::from_value(json!({"code": [outcome]})).unwrap();
        let error = simulate(process.admit(&input).unwrap().0, &script)
            .unwrap_err()
            .to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_loop_in_a_loop_runs_all_its_checks_and_both_repair() {
    let text = "steps:
      - loop: ship
        rounds: 2
        steps:
          - loop: change
            rounds: 2
            steps: [{step: worker, prompt: p}, {command: lint, run: l}, {review: code, prompt: p}]
          - deliver: merge";
    let script = json!({
        "worker": [{}],
        "lint": [verdict("rejected", "E501"), verdict("accepted", "")],
        "code": [verdict("accepted", "")],
        "deliver": [{"delivery": "conflict", "message": "a.rs"}, {"delivery": "merged"}],
    });
    let simulation = simulate_json(text, json!({"task": "t"}), script);
    assert_eq!(simulation["result"]["output"]["outcome"], "merged");
    assert_eq!(
        inputs(&simulation, "worker", "lintFeedback"),
        json!(["", "E501", ""])
    );
    assert_eq!(
        inputs(&simulation, "worker", "deliveryFeedback"),
        json!(["", "", "a.rs"])
    );
    assert_eq!(inputs(&simulation, "code", "task"), json!(["t", "t", "t"]));
}

#[test]
fn a_quorum_delivers_what_enough_checks_accept() {
    let vote = "{parallel: vote, quorum: 2, steps: [\
                {review: a, prompt: p}, {review: b, prompt: p}, {command: c, run: c}]}";
    for (steps, rejected_reason) in [
        (format!("{{step: w, prompt: p}}, {vote}"), "vote_rejected"),
        (
            format!("{{loop: l, rounds: 2, steps: [{{step: w, prompt: p}}, {vote}]}}"),
            "l_exhausted",
        ),
    ] {
        let process = load(
            &format!("steps: [{steps}, {{deliver: push}}]"),
            PlanSource::Placeholders,
        )
        .unwrap();
        assert_eq!(
            json!(process.plan.require_approval)["verifiers"],
            json!([{"verifiers": ["a", "b", "c"], "quorum": 2}])
        );
        let reason = |b: Value| {
            let script = json!({
                "w": [{}],
                "a": [{"verdict": "accepted"}],
                "b": [b],
                "c": [{"verdict": "rejected"}],
                "deliver": [{"delivery": "pushed"}],
            });
            let input = Document::parse("i.json", json!({"task": ""}).to_string()).unwrap();
            let simulation = simulate(
                process.admit(&input).unwrap().0,
                &serde_json::from_value(script).unwrap(),
            );
            json!(simulation.unwrap().result)["reason"].take()
        };
        assert_eq!(reason(json!({"verdict": "accepted"})), Value::Null);
        assert_eq!(reason(json!({"verdict": "rejected"})), rejected_reason);
        assert_eq!(reason(json!({"error": "crash"})), "vote_failed");
    }
}

#[test]
fn a_reviews_answers_play_no_part_in_its_approval() {
    let branch = "{branch: r, cases: {accepted: [], deferred: []}}";
    let text = format!(
        "steps: [{{review: r, prompt: p, answers: [accepted, deferred]}}, \
         {branch}, {{deliver: push}}]"
    );
    assert_eq!(
        json!(
            load(&text, PlanSource::Placeholders)
                .unwrap()
                .plan
                .require_approval
        ),
        json!({"verifiers": ["r"]})
    );
}
