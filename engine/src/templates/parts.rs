//! Shorthand for the JSON of a graph. In templates, every state field is a string.

use serde_json::{Map, Value, json};
use zeroshot_protocol::graph::Graph;

pub fn graph(input: &Value, root: Value) -> Graph {
    let graph = json!({
        "profile": "openengine.graph.full/v1",
        "initialInput": input,
        "policy": {"policy": "policy.native-v2@1", "default": "deny"},
        "root": root,
    });
    serde_json::from_value(graph).expect("a template is well formed")
}

pub fn no_value() -> Value {
    json!({"kind": "null"})
}

pub fn field(r#type: Value, required: bool) -> Value {
    json!({"type": r#type, "required": required})
}

/// A record of required strings.
pub fn record(names: &[&str]) -> Value {
    let string = |name: &&str| (name.to_string(), field(json!({"kind": "string"}), true));
    json!({"kind": "record", "fields": names.iter().map(string).collect::<Map<_, _>>()})
}

/// `object`, with the members of `more` added or replaced.
pub fn merged(mut object: Value, more: Value) -> Value {
    if let (Value::Object(object), Value::Object(more)) = (&mut object, more) {
        object.extend(more);
    }
    object
}

/// Binds each of these state fields to the input field of the same name.
pub fn reads(names: &[&str]) -> Value {
    let read = |name| json!({"target": [name], "value": {"source": "state", "path": [name]}});
    names.iter().map(read).collect()
}

pub fn write(target: &str, node: &str, channel: &str, source: &str) -> Value {
    json!({"target": [target], "value": {"node": node, "channel": channel, "path": [source]}})
}

pub fn step(name: &str, instructions: &str, inputs: &[&str]) -> Value {
    json!({
        "kind": "step",
        "name": name,
        "worker": format!("builtin.agent.{name}@1"),
        "instructions": instructions,
        "input": record(inputs),
        "output": no_value(),
        "inputBindings": reads(inputs),
        "writeBindings": [],
        "attempts": 1,
    })
}

pub fn group(kind: &str, name: &str, state: &Value, promoted: &[&str], more: Value) -> Value {
    let promoted: Vec<_> = promoted.iter().map(|name| [name]).collect();
    merged(
        json!({"kind": kind, "name": name, "state": state, "promotedStatePaths": promoted}),
        more,
    )
}

pub fn fail(reason: &str) -> Value {
    json!({"kind": "fail", "name": reason, "reason": reason})
}

pub fn has_error(node: &str) -> Value {
    let labels = ["crash", "malformed", "refusal", "timeout"];
    json!({"kind": "in", "value": {"name": node, "source": "error"}, "labels": labels})
}

/// Fails the run with `reason` if `node` had an error, and otherwise goes on to `next`.
pub fn checked(node: &str, reason: &str, state: &Value, promoted: &[&str], next: Value) -> Value {
    let arms =
        json!({"branches": [{"when": has_error(node), "node": fail(reason)}], "otherwise": next});
    group("choice", &format!("check_{node}"), state, promoted, arms)
}
