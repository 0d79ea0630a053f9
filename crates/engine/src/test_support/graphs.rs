//! Builders that keep a test's graph to a few lines. A list of names or labels is passed as one
//! string, separated by spaces.

use serde_json::{Value, json};
use zeroshot_protocol::graph::{Delivery, Graph, Type};
use zeroshot_protocol::json::parse;
use zeroshot_protocol::plan::{RuntimePlan, UniformPlan};

use crate::check::{Admitted, ValidationError, ValidationErrors, admit, contracts};

/// The labels of all errors.
pub const ERRORS: &str = "crash malformed refusal timeout";

/// Returns `{"kind": name}`, which is the whole of a simple type or join.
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

/// Returns a record type. A field whose name ends in `?` is optional.
pub fn record<const N: usize>(fields: [(&str, Value); N]) -> Value {
    let fields = fields.map(|(name, r#type)| {
        (
            name.trim_end_matches('?'),
            json!({"type": r#type, "required": !name.ends_with('?')}),
        )
    });
    json!({"kind": "record", "fields": Value::from_iter(fields)})
}

/// Returns the state type that every group has unless a test replaces it.
fn default_state() -> Value {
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

/// Returns a selector for a dotted path, which reads from the map item if it starts with `item.`.
fn selector(source: &str) -> Value {
    match source.strip_prefix("item.") {
        Some(rest) => json!({"source": "item", "path": path(rest)}),
        None => json!({"source": "state", "path": path(source)}),
    }
}

/// Methods that change a node, or any other JSON object.
pub trait Builder: Sized {
    fn with(self, key: &str, value: Value) -> Self;

    fn promoting(self, paths: &str) -> Self {
        self.with(
            "promotedStatePaths",
            words(paths).into_iter().map(path).collect(),
        )
    }

    /// Binds the input field `value` to `source`.
    fn reading(self, source: &str, input_type: Value) -> Self {
        self.with("input", record([("value", input_type)])).with(
            "inputBindings",
            json!([{"target": ["value"], "value": selector(source)}]),
        )
    }

    /// Writes the output field `value` of the node `source` to `target` in the state.
    fn copying(self, source: &str, target: &str) -> Self {
        let value = json!({"node": source, "channel": "out", "path": ["value"]});
        self.with(
            "writeBindings",
            json!([{"target": path(target), "value": value}]),
        )
    }
}

impl Builder for Value {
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

/// Returns a step that writes its output, of the type `value`, to `target` in the state.
pub fn writer(name: &str, target: &str, value: Value) -> Value {
    step(name)
        .with("output", record([("value", value)]))
        .copying(name, target)
}

/// Returns a step called `reader` that reads a string from `source`.
pub fn reader(source: &str) -> Value {
    step("reader").reading(source, text())
}

/// Returns a delivery that pushes.
pub fn push(name: &str) -> Value {
    let outcome = serde_json::from_value(json!(["pushed"])).unwrap();
    let receipt = contracts::git_receipt(Delivery::Push, outcome, &Type::Null {});
    let node = verifier(name)
        .with("worker", json!("builtin.git-delivery.push@1"))
        .with("instructions", Value::Null);
    let node = node
        .with("signals", json!({"delivery": ["pushed"]}))
        .with("output", json!(receipt));
    node.with("diagnostic", json!(contracts::message_diagnostic()))
}

pub fn succeed(name: &str) -> Value {
    json!({"kind": "succeed", "name": name, "output": kind("null"), "bindings": []})
}

pub fn fail(name: &str) -> Value {
    json!({"kind": "fail", "name": name, "reason": "failed"})
}

fn group(kind: &str, name: &str) -> Value {
    json!({"kind": kind, "name": name, "state": default_state(), "promotedStatePaths": []})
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

pub fn if_else(name: &str, when: Value, then: Value, otherwise: Value) -> Value {
    choice(name, [(when, then)]).with("otherwise", otherwise)
}

/// Returns a choice that fails the run if the guard is true.
pub fn fail_if(name: &str, when: Value) -> Value {
    if_else(
        name,
        when,
        fail(&format!("{name}_failed")),
        step(&format!("{name}_passed")),
    )
}

/// Returns a choice that fails the run if a node had an error.
pub fn fail_on_error(node: &str) -> Value {
    fail_if(&format!("{node}_gate"), is(node, ERRORS))
}

pub fn par(name: &str, join: Value, branches: impl IntoIterator<Item = Value>) -> Value {
    group("par", name)
        .with("join", join)
        .with("branches", branches.into_iter().collect())
}

/// Returns a loop of at most three iterations.
pub fn loop_node(name: &str, body: Value) -> Value {
    group("loop", name)
        .with("body", body)
        .with("maxIterations", json!(3))
}

/// Returns a map over the state's `items`.
pub fn map(name: &str, max_items: u64, body: Value) -> Value {
    let map = group("map", name).with("over", selector("items"));
    map.with("body", body).with("maxItems", json!(max_items))
}

/// Returns the control of `node` to which the first of the labels belongs.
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

/// Returns a guard that is true if `node` ended with one of the labels.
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

/// A graph, with a plan that binds one agent to every node and an input for the default state.
pub struct Submission {
    pub graph: Value,
    pub plan: Value,
    pub input: Value,
}

/// Returns a submission whose graph runs the nodes in order and then succeeds.
pub fn submission(nodes: impl IntoIterator<Item = Value>) -> Submission {
    Submission::with_root(seq("root", nodes.into_iter().chain([succeed("done")])))
}

impl Submission {
    pub fn with_root(root: Value) -> Self {
        let graph = json!({
            "profile": "openengine.graph.full/v1",
            "policy": {"policy": "policy@1", "default": "deny"},
            "initialInput": default_state(),
        })
        .with("root", root);
        let uniform = br#"{"harness": "claude", "provider": "anthropic", "model": "model"}"#;
        let plan = parse::<UniformPlan>(uniform)
            .unwrap()
            .bind(&deserialize(&graph));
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

    pub fn admit(&self) -> Result<Admitted, ValidationErrors> {
        let graph: Graph = deserialize(&self.graph);
        let plan: RuntimePlan = deserialize(&self.plan);
        admit(graph, plan, self.input.clone())
    }

    pub fn errors(&self) -> Vec<ValidationError> {
        self.admit().err().map_or(Vec::new(), |errors| errors.0)
    }

    #[track_caller]
    pub fn assert_admitted(&self) {
        assert_eq!(self.errors(), []);
    }

    /// Asserts that admission finds exactly one error, with this code, and returns its message.
    #[track_caller]
    pub fn assert_refused(&self, code: &str) -> String {
        match &self.errors()[..] {
            [error] if error.code == code => error.message.clone(),
            errors => panic!("expected one `{code}`, found {errors:#?}"),
        }
    }
}

fn deserialize<T: serde::de::DeserializeOwned>(value: &Value) -> T {
    parse(value.to_string().as_bytes()).unwrap()
}
