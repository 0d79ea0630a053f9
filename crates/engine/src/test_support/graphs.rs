//! Builders that keep a test's graph to a few lines.

use serde_json::{Value, json};
use zeroshot_protocol::graph::{Delivery, Graph, Type};
use zeroshot_protocol::json::parse;
use zeroshot_protocol::plan::{RuntimePlan, UniformPlan};

use crate::check::{Admitted, Fault, Faults, admit, contracts};

pub const ERRORS: &str = "crash malformed refusal timeout";

pub fn kind(name: &str) -> Value {
    json!({"kind": name})
}

pub fn text() -> Value {
    kind("string")
}

pub fn one_of(labels: &str) -> Value {
    json!({"kind": "enum", "values": words(labels)})
}

pub fn list(items: Value) -> Value {
    json!({"kind": "array", "items": items})
}

/// A field whose name ends in `?` is optional.
pub fn record<const N: usize>(fields: [(&str, Value); N]) -> Value {
    let fields = fields.map(|(name, r#type)| {
        (
            name.trim_end_matches('?'),
            json!({"type": r#type, "required": !name.ends_with('?')}),
        )
    });
    json!({"kind": "record", "fields": Value::from_iter(fields)})
}

/// The state of every group that is not given another.
fn usual_state() -> Value {
    record([
        ("task", text()),
        ("note?", text()),
        ("score?", kind("number")),
        ("level?", one_of("low high")),
        ("plan", record([("title?", text())])),
        ("items", list(record([("id", text())]))),
        ("results?", list(text())),
    ])
}

fn words(text: &str) -> Vec<&str> {
    text.split_whitespace().collect()
}

fn path(text: &str) -> Vec<&str> {
    text.split('.').collect()
}

fn selector(source: &str) -> Value {
    match source.strip_prefix("item.") {
        Some(rest) => json!({"source": "item", "path": path(rest)}),
        None => json!({"source": "state", "path": path(source)}),
    }
}

pub trait Edit: Sized {
    fn with(self, key: &str, value: Value) -> Self;

    fn promoting(self, paths: &str) -> Self {
        self.with(
            "promotedStatePaths",
            words(paths).into_iter().map(path).collect(),
        )
    }

    fn reading(self, source: &str, wanted: Value) -> Self {
        self.with("input", record([("value", wanted)])).with(
            "inputBindings",
            json!([{"target": ["value"], "value": selector(source)}]),
        )
    }

    /// Writes the output field `value` of the node `source`.
    fn copying(self, source: &str, target: &str) -> Self {
        let value = json!({"node": source, "channel": "out", "path": ["value"]});
        self.with(
            "writeBindings",
            json!([{"target": path(target), "value": value}]),
        )
    }
}

impl Edit for Value {
    fn with(mut self, key: &str, value: Value) -> Self {
        self[key] = value;
        self
    }
}

pub fn step(name: &str) -> Value {
    json!({
        "kind": "step", "name": name, "worker": format!("{name}@1"), "instructions": "Work.",
        "input": kind("null"), "output": kind("null"), "inputBindings": [], "writeBindings": [],
        "attempts": 1,
    })
}

pub fn verifier(name: &str) -> Value {
    step(name)
        .with("kind", json!("verifier"))
        .with("signals", json!({"verdict": ["accepted", "rejected"]}))
        .with("diagnostic", kind("null"))
}

pub fn writer(name: &str, target: &str, value: Value) -> Value {
    step(name)
        .with("output", record([("value", value)]))
        .copying(name, target)
}

pub fn reader(source: &str) -> Value {
    step("reader").reading(source, text())
}

pub fn push(name: &str) -> Value {
    let outcome = serde_json::from_value(json!(["pushed"])).unwrap();
    let receipt = contracts::git_receipt(Delivery::Push, outcome, &Type::Null {});
    let node = verifier(name)
        .with("worker", json!("builtin.git-delivery.push@1"))
        .with("instructions", Value::Null);
    let node = node
        .with("signals", json!({"delivery": ["pushed"]}))
        .with("output", json!(receipt));
    node.with("diagnostic", json!(contracts::message()))
}

pub fn succeed(name: &str) -> Value {
    json!({"kind": "succeed", "name": name, "output": kind("null"), "bindings": []})
}

pub fn fail(name: &str) -> Value {
    json!({"kind": "fail", "name": name, "reason": "failed"})
}

fn group(kind: &str, name: &str) -> Value {
    json!({"kind": kind, "name": name, "state": usual_state(), "promotedStatePaths": []})
}

pub fn seq(name: &str, children: impl IntoIterator<Item = Value>) -> Value {
    group("seq", name).with("children", children.into_iter().collect())
}

pub fn choice(name: &str, arms: impl IntoIterator<Item = (Value, Value)>) -> Value {
    let arms = arms
        .into_iter()
        .map(|(when, node)| json!({"when": when, "node": node}));
    group("choice", name).with("branches", arms.collect())
}

pub fn either(name: &str, when: Value, then: Value, otherwise: Value) -> Value {
    choice(name, [(when, then)]).with("otherwise", otherwise)
}

/// A choice that fails the run when the guard is true.
pub fn unless(name: &str, when: Value) -> Value {
    either(
        name,
        when,
        fail(&format!("{name}_failed")),
        step(&format!("{name}_passed")),
    )
}

/// A choice that fails the run when a node had an error.
pub fn gate(node: &str) -> Value {
    unless(&format!("{node}_gate"), is(node, ERRORS))
}

pub fn par(name: &str, join: Value, branches: impl IntoIterator<Item = Value>) -> Value {
    group("par", name)
        .with("join", join)
        .with("branches", branches.into_iter().collect())
}

pub fn repeat(name: &str, body: Value) -> Value {
    group("loop", name)
        .with("body", body)
        .with("maxIterations", json!(3))
}

pub fn map(name: &str, max_items: u64, body: Value) -> Value {
    let map = group("map", name).with("over", selector("items"));
    map.with("body", body).with("maxItems", json!(max_items))
}

/// The control of `node` to which the first of the labels belongs.
fn control(node: &str, labels: &str) -> Value {
    let (source, field) = match words(labels)[0] {
        "crash" | "malformed" | "refusal" | "timeout" => ("error", None),
        "converged" | "exhausted" => ("group", Some("terminated")),
        "ok" | "overflow" => ("group", Some("overflow")),
        "reached" | "quorum_unreachable" => ("group", Some("joined")),
        "satisfied" | "no_satisfier" => ("group", Some("raced")),
        _ => ("signal", Some("verdict")),
    };
    json!({"name": node, "source": source, "field": field})
}

pub fn is(node: &str, labels: &str) -> Value {
    json!({"kind": "in", "value": control(node, labels), "labels": words(labels)})
}

pub fn k_of_map(count: u64, node: &str, labels: &str) -> Value {
    is(node, labels)
        .with("kind", json!("k_of_map"))
        .with("count", json!(count))
}

pub fn k_of_n(count: u64, nodes: &str, labels: &str) -> Value {
    let values: Value = words(nodes)
        .into_iter()
        .map(|node| control(node, labels))
        .collect();
    json!({"kind": "k_of_n", "count": count, "values": values, "labels": words(labels)})
}

pub fn all(guards: impl IntoIterator<Item = Value>) -> Value {
    kind("all").with("guards", guards.into_iter().collect())
}

pub fn any(guards: impl IntoIterator<Item = Value>) -> Value {
    kind("any").with("guards", guards.into_iter().collect())
}

pub fn not(guard: Value) -> Value {
    kind("not").with("guard", guard)
}

/// A submission: one agent for every node, and an input that suits the usual state.
pub struct Run {
    pub graph: Value,
    pub plan: Value,
    pub input: Value,
}

/// A run of the nodes in order, followed by a `succeed`.
pub fn run(nodes: impl IntoIterator<Item = Value>) -> Run {
    Run::of(seq("root", nodes.into_iter().chain([succeed("done")])))
}

impl Run {
    pub fn of(root: Value) -> Self {
        let graph = json!({
            "profile": "openengine.graph.full/v1",
            "policy": {"policy": "policy@1", "default": "deny"},
            "initialInput": usual_state(),
        })
        .with("root", root);
        let uniform = br#"{"harness": "claude", "provider": "anthropic", "model": "model"}"#;
        let plan = parse::<UniformPlan>(uniform).unwrap().bind(&read(&graph));
        Self {
            graph,
            plan: json!(plan),
            input: json!({"task": "", "plan": {}, "items": []}),
        }
    }

    pub fn edit(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    pub fn requiring(self, approval: Value) -> Self {
        self.edit(|run| run.plan["requireApproval"] = approval)
    }

    pub fn admit(&self) -> Result<Admitted, Faults> {
        let (graph, plan): (Graph, RuntimePlan) = (read(&self.graph), read(&self.plan));
        admit(graph, plan, self.input.clone())
    }

    pub fn faults(&self) -> Vec<Fault> {
        self.admit().err().map_or(Vec::new(), |faults| faults.0)
    }

    #[track_caller]
    pub fn is_admitted(&self) {
        assert_eq!(self.faults(), []);
    }

    /// Expects exactly one fault, and gives its message.
    #[track_caller]
    pub fn is_refused(&self, code: &str) -> String {
        match &self.faults()[..] {
            [fault] if fault.code == code => fault.message.clone(),
            faults => panic!("expected one `{code}`, found {faults:#?}"),
        }
    }
}

fn read<T: serde::de::DeserializeOwned>(value: &Value) -> T {
    parse(value.to_string().as_bytes()).unwrap()
}
