//! A worker writes, two reviewers judge, and a rejection goes back to the worker, ten times at most.

use serde_json::{Value, json};
use zeroshot_protocol::graph::Graph;

use super::Delivery;
use super::parts::{self, *};

const ROUNDS: u32 = 10;
const REVIEWERS: [&str; 2] = ["acceptance", "code"];
/// What the reviewers write, and the next round or the delivery reads.
const REVIEWED: [&str; 4] = ["acceptanceFeedback", "codeFeedback", "title", "description"];
const RECEIPT_STRINGS: [&str; 4] = ["repository", "targetBranch", "headBranch", "headRevision"];
const RECEIPT_LABELS: [(&str, &str); 3] =
    [("version", "v1"), ("mode", "push"), ("outcome", "pushed")];

pub fn graph(delivery: Delivery) -> Graph {
    let mut input = record(&["task"]);
    input["fields"]["issueNumber"] = field(json!({"kind": "string"}), false);
    let reviewed = if delivery == Delivery::Push { &REVIEWED[..] } else { &REVIEWED[..2] };
    let state = record(&[&["task"], reviewed].concat());
    let group = |kind, name, more| group(kind, name, &state, reviewed, more);

    let worker = step(
        "worker",
        include_str!("prompts/worker.md"),
        &["task", "acceptanceFeedback", "codeFeedback"],
    );
    let reviewers = json!({"branches": [acceptance(delivery), code()], "join": {"kind": "all"}});
    let reviews = group("par", "parallel_reviews", reviewers);
    let round = json!([worker, checked("worker", "worker_failed", &state, reviewed, reviews)]);
    let review_failed = json!({"kind": "any", "guards": REVIEWERS.map(has_error)});
    let approved = json!({"kind": "all", "guards": REVIEWERS.map(accepts)});
    let rounds = json!({
        "body": group("seq", "round", json!({"children": round})),
        "maxIterations": ROUNDS,
        "until": {"kind": "any", "guards": [review_failed, approved]},
    });
    let outcomes = json!({
        "branches": [
            {"when": review_failed, "node": fail("review_failed")},
            {"when": approved, "node": finish(delivery, &state)},
        ],
        "otherwise": fail("change_attempts_exhausted"),
    });
    let outcome = parts::group("choice", "outcome", &state, &[], outcomes);
    let children = json!({"children": [group("loop", "change_loop", rounds), outcome]});
    parts::graph(&input, parts::group("seq", "run", &state, &[], children))
}

fn reviewer(name: &str, focus: &str) -> Value {
    let instructions = format!("{focus}\n{}", include_str!("prompts/reviewer.md"));
    let verifier = json!({
        "kind": "verifier",
        "signals": {"verdict": ["accepted", "rejected"]},
        "diagnostic": record(&["message"]),
        "writeBindings": [write(&format!("{name}Feedback"), name, "diagnostic", "message")],
        "attempts": 2,
    });
    merged(step(name, &instructions, &["task"]), verifier)
}

fn code() -> Value {
    reviewer("code", include_str!("prompts/code.md"))
}

fn acceptance(delivery: Delivery) -> Value {
    let focus = include_str!("prompts/acceptance.md");
    if delivery == Delivery::None {
        return reviewer("acceptance", focus);
    }
    let mut node =
        reviewer("acceptance", &format!("{focus}\n{}", include_str!("prompts/summary.md")));
    node["output"] = record(&["title", "description"]);
    if let Some(writes) = node["writeBindings"].as_array_mut() {
        writes.extend(["title", "description"].map(|name| write(name, "acceptance", "out", name)));
    }
    node
}

fn accepts(reviewer: &str) -> Value {
    let verdict = json!({"name": reviewer, "source": "signal", "field": "verdict"});
    json!({"kind": "in", "value": verdict, "labels": ["accepted"]})
}

fn finish(delivery: Delivery, state: &Value) -> Value {
    let done = json!({"kind": "succeed", "name": "done", "output": no_value(), "bindings": []});
    if delivery == Delivery::None {
        return done;
    }
    let receipt = receipt();
    let names = [&RECEIPT_STRINGS[..], &RECEIPT_LABELS.map(|(name, _)| name)].concat();
    let writes: Vec<_> = names.iter().map(|name| write(name, "deliver", "out", name)).collect();
    let deliver = json!({
        "kind": "verifier",
        "name": "deliver",
        "worker": "builtin.git-delivery.push@1",
        "input": record(&["title", "description"]),
        "inputBindings": reads(&["title", "description"]),
        "output": receipt,
        "signals": {"delivery": ["pushed"]},
        "diagnostic": record(&["message"]),
        "writeBindings": writes,
        "attempts": 1,
    });
    let mut state = state.clone();
    for name in &names {
        state["fields"][name] = field(receipt["fields"][name]["type"].clone(), false);
    }
    let done = merged(done, json!({"output": receipt, "bindings": reads(&names)}));
    let children = json!([deliver, checked("deliver", "delivery_failed", &state, &[], done)]);
    group("seq", "delivery", &state, &[], json!({"children": children}))
}

fn receipt() -> Value {
    let mut receipt = record(&RECEIPT_STRINGS);
    for (name, label) in RECEIPT_LABELS {
        receipt["fields"][name] = field(json!({"kind": "enum", "values": [label]}), true);
    }
    receipt
}
