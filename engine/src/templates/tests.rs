use serde_json::{Value, json};

use super::*;
use crate::check::admit;
use crate::simulate::simulate;

fn play(template: Template, delivery: Delivery, script: Value) -> Value {
    let graph = template.graph(Some(delivery)).unwrap();
    let uniform = json!({"harness": "claude", "provider": "anthropic", "model": "m"});
    let plan = bind_uniform(&graph, serde_json::from_value(uniform).unwrap());
    let admitted = admit(graph, plan, json!({"task": "t"})).unwrap();
    json!(simulate(admitted, &serde_json::from_value(script).unwrap()).unwrap())
}

fn review(verdict: &str, output: Value) -> Value {
    json!({"output": output, "signals": {"verdict": verdict}, "diagnostic": {"message": verdict}})
}

fn software_change(worker: Value, code: Value, deliver: Value) -> Value {
    let acceptance = [review("accepted", json!({"title": "T", "description": "D"}))];
    let script =
        json!({"worker": worker, "acceptance": acceptance, "code": code, "deliver": deliver});
    play(Template::SoftwareChange, Delivery::Push, script)
}

#[test]
fn single_worker_fails_with_its_worker() {
    let result = |line| {
        play(Template::SingleWorker, Delivery::None, json!({"worker": [line]}))["result"].take()
    };
    assert_eq!(result(json!({"output": null}))["status"], "succeeded");
    assert_eq!(result(json!({"error": "crash"}))["reason"], "worker_failed");
}

#[test]
fn approved_work_is_pushed_and_the_receipt_is_the_result() {
    let receipt = json!({
        "version": "v1", "mode": "push", "outcome": "pushed",
        "repository": "r", "targetBranch": "main", "headBranch": "b", "headRevision": "c",
    });
    let pushed = json!({"output": receipt, "signals": {"delivery": "pushed"}, "diagnostic": {"message": ""}});
    let code = json!([review("rejected", Value::Null), review("accepted", Value::Null)]);
    let played = software_change(json!([{"output": null}]), code, json!([pushed]));
    assert_eq!(played["result"]["output"], receipt);
    let repair = json!({"task": "t", "acceptanceFeedback": "accepted", "codeFeedback": "rejected"});
    assert_eq!(played["nodes"]["worker"][1]["input"], repair);
    assert_eq!(played["nodes"]["deliver"][0]["input"], json!({"title": "T", "description": "D"}));
}

#[test]
fn nothing_is_delivered_without_both_approvals() {
    let (done, crash) = (json!({"output": null}), json!({"error": "crash"}));
    let (accepted, rejected) = (review("accepted", Value::Null), review("rejected", Value::Null));
    for (worker, code, reason, rounds) in [
        (json!([done]), json!([rejected]), "change_attempts_exhausted", 10),
        (json!([done]), json!([rejected, crash]), "review_failed", 2),
        (json!([done, crash]), json!([rejected, accepted]), "worker_failed", 2),
    ] {
        let played = software_change(worker, code, json!([]));
        assert_eq!(played["result"]["reason"], reason);
        assert_eq!(played["nodes"]["worker"].as_array().unwrap().len(), rounds);
        assert_eq!(played["nodes"].get("deliver"), None);
    }
}

#[test]
fn a_failed_push_fails_the_run() {
    let code = json!([review("accepted", Value::Null)]);
    let played = software_change(json!([{"output": null}]), code, json!([{"error": "crash"}]));
    assert_eq!(played["result"]["reason"], "delivery_failed");
}
