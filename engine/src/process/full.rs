//! Reads a graph that is written out in full, node by node, so that one's fault hides no other's.

use std::collections::HashMap;

use serde_json::{Value, json};
use zeroshot_protocol::graph::{
    Choice, Executable, Fail, Graph, Loop, Map, Node, Par, Seq, Succeed,
};

use crate::document::{self, Diagnostic, Diagnostics, Document, Flaw, Pointer};
use crate::spelling;

const SYNTAX: &str = "graph-syntax";
const KINDS: [&str; 9] =
    ["step", "verifier", "seq", "choice", "par", "loop", "map", "succeed", "fail"];
const MOST_FLAWS: usize = 100;
/// More than an admitted graph can have. Further nodes are not searched for faults.
const MAX_NODES_SEARCHED: usize = 5000;

pub fn read(file: &Document) -> Result<Graph, Diagnostics> {
    let whole = match document::read(&file.value, &Pointer::default(), SYNTAX) {
        Ok(graph) => return Ok(graph),
        Err(whole) => whole,
    };
    let mut top = file.value.clone();
    top.get_mut("root").into_iter().for_each(|root| *root = placeholder());
    let top = document::read::<Graph>(&top, &Pointer::default(), SYNTAX).err();
    let of_nodes = nodes(&file.value).into_iter().filter_map(|(at, node)| {
        let name = node["name"].as_str().and_then(|name| name.parse().ok());
        Some(Diagnostic::of_node(file.explain(&flaw_of(node, &at)?), name))
    });
    let found: Vec<_> =
        top.iter().map(|flaw| file.explain(flaw)).chain(of_nodes).take(MOST_FLAWS).collect();
    Err(if found.is_empty() { file.explain(&whole).into() } else { Diagnostics(found) })
}

/// Where each node is written. Of two with one name, the later, which is the one at fault.
pub fn places(graph: &Value) -> HashMap<&str, Pointer> {
    let nodes = nodes(graph).into_iter();
    nodes.filter_map(|(at, node)| Some((node["name"].as_str()?, at))).collect()
}

/// In document order.
fn nodes(graph: &Value) -> Vec<(Pointer, &Value)> {
    let mut pending =
        Vec::from_iter(graph.get("root").map(|root| (Pointer::default().to("root"), root)));
    let mut nodes = Vec::new();
    while let Some((at, node)) = pending.pop().filter(|_| nodes.len() < MAX_NODES_SEARCHED) {
        for slot in child_slots(node).into_iter().rev() {
            let child = node.pointer(&slot).unwrap_or(&Value::Null);
            pending.push((slot.split('/').skip(1).fold(at.clone(), |at, step| at.to(step)), child));
        }
        nodes.push((at, node));
    }
    nodes
}

/// The JSON pointers of the nodes directly inside this one.
fn child_slots(node: &Value) -> Vec<String> {
    let list = |key: &'static str, inner: &'static str| {
        (0..node[key].as_array().map_or(0, Vec::len))
            .map(move |index| format!("/{key}/{index}{inner}"))
    };
    let arm = if node["kind"] == "choice" { "/node" } else { "" };
    let slots = list("children", "")
        .chain(list("branches", arm))
        .chain(["/otherwise".into(), "/body".into()]);
    slots
        .filter(|slot| node.pointer(slot).is_some_and(|child| !child.is_null()))
        .take(MAX_NODES_SEARCHED)
        .collect()
}

fn flaw_of(node: &Value, at: &Pointer) -> Option<Flaw> {
    let mut own = node.clone();
    for slot in child_slots(node) {
        own.pointer_mut(&slot).into_iter().for_each(|child| *child = placeholder());
    }
    let whole = document::read::<Node>(&own, at, SYNTAX).err()?;
    let Some(kind) = own.as_object_mut().map(|members| members.remove("kind").unwrap_or_default())
    else {
        return Some(whole);
    };
    let closer = match kind.as_str().unwrap_or_default() {
        "step" | "verifier" => document::read::<Executable>(&own, at, SYNTAX).err(),
        "seq" => document::read::<Seq>(&own, at, SYNTAX).err(),
        "choice" => document::read::<Choice>(&own, at, SYNTAX).err(),
        "par" => document::read::<Par>(&own, at, SYNTAX).err(),
        "loop" => document::read::<Loop>(&own, at, SYNTAX).err(),
        "map" => document::read::<Map>(&own, at, SYNTAX).err(),
        "succeed" => document::read::<Succeed>(&own, at, SYNTAX).err(),
        "fail" => document::read::<Fail>(&own, at, SYNTAX).err(),
        "" => None,
        other => Some(Flaw {
            at: at.to("kind"),
            code: SYNTAX,
            message: format!("`{other}` is no kind of node{}", spelling::hint(other, KINDS)),
        }),
    };
    let message =
        whole.message.split_once("`: ").map_or(&*whole.message, |(_, message)| message).into();
    Some(closer.unwrap_or(Flaw { message, ..whole }))
}

fn placeholder() -> Value {
    json!({"kind": "fail", "name": "placeholder", "reason": "placeholder"})
}
