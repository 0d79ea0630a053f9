//! Reads a graph that is written out in full, node by node, so that one's fault hides no other's.

use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};
use zeroshot_protocol::graph::{
    Choice, Executable, Fail, Graph, Loop, Map, Node, Par, Seq, Succeed,
};

use crate::document::{self, Diagnostic, Diagnostics, Document, Flaw, Pointer};
use crate::spelling;

const SYNTAX: &str = "graph-syntax";
const KINDS: [&str; 9] = [
    "step", "verifier", "seq", "choice", "par", "loop", "map", "succeed", "fail",
];
const MAX_FLAWS: usize = 100;
/// More than an admitted graph can have. A graph that reaches it is refused without being read.
const MAX_NODES: usize = 5000;
/// The most values that are copied to find a node's own fault. A larger node gets a vaguer message.
const MAX_COPIED_VALUES: usize = 50_000;

pub fn read(file: &Document) -> Result<Graph, Diagnostics> {
    let nodes = nodes(&file.value);
    if nodes.len() == MAX_NODES {
        let message =
            format!("the graph has {MAX_NODES} nodes or more, which is over the limit; split it");
        let flaw = Flaw {
            at: Pointer::default().to("root"),
            code: "ceiling",
            message,
        };
        return Err(file.explain(&flaw).into());
    }
    let whole = match document::read(&file.value, &Pointer::default(), SYNTAX) {
        Ok(graph) => return Ok(graph),
        Err(whole) => whole,
    };
    let top = without_children(&file.value, &["/root".into()]);
    let top = top.and_then(|top| document::read::<Graph>(&top, &Pointer::default(), SYNTAX).err());
    let of_nodes = nodes.into_iter().filter_map(|(at, node)| {
        let name = node["name"].as_str().and_then(|name| name.parse().ok());
        Some(Diagnostic::of_node(
            file.explain(&flaw_of(node, &at)?),
            name,
        ))
    });
    let found: Vec<_> = top
        .iter()
        .map(|flaw| file.explain(flaw))
        .chain(of_nodes)
        .take(MAX_FLAWS)
        .collect();
    Err(if found.is_empty() {
        file.explain(&whole).into()
    } else {
        Diagnostics(found)
    })
}

/// Where each node is written. Of two with one name, the later, which is the one at fault.
pub fn places(graph: &Value) -> HashMap<&str, Pointer> {
    let nodes = nodes(graph).into_iter();
    nodes
        .filter_map(|(at, node)| Some((node["name"].as_str()?, at)))
        .collect()
}

/// In document order.
fn nodes(graph: &Value) -> Vec<(Pointer, &Value)> {
    let mut pending = Vec::from_iter(
        graph
            .get("root")
            .map(|root| (Pointer::default().to("root"), root)),
    );
    let mut nodes = Vec::new();
    while let Some((at, node)) = pending.pop().filter(|_| nodes.len() < MAX_NODES) {
        for slot in child_slots(node).into_iter().rev() {
            let child = node.pointer(&slot).unwrap_or(&Value::Null);
            pending.push((
                slot.split('/')
                    .skip(1)
                    .fold(at.clone(), |at, step| at.to(step)),
                child,
            ));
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
    let arm = if node["kind"] == "choice" {
        "/node"
    } else {
        ""
    };
    let slots = list("children", "")
        .chain(list("branches", arm))
        .chain(["/otherwise".into(), "/body".into()]);
    slots
        .filter(|slot| node.pointer(slot).is_some_and(|child| !child.is_null()))
        .take(MAX_NODES)
        .collect()
}

fn flaw_of(node: &Value, at: &Pointer) -> Option<Flaw> {
    let mut own = without_children(node, &child_slots(node))?;
    let whole = document::read::<Node>(&own, at, SYNTAX).err()?;
    let Some(kind) = own
        .as_object_mut()
        .map(|members| members.remove("kind").unwrap_or_default())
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
            message: format!(
                "`{other}` is no kind of node{}",
                spelling::hint(other, KINDS)
            ),
        }),
    };
    let message = whole
        .message
        .split_once("`: ")
        .map_or(&*whole.message, |(_, message)| message)
        .into();
    Some(closer.unwrap_or(Flaw { message, ..whole }))
}

/// Copies a value, with a placeholder at each of these JSON pointers. What they replace may be
/// most of the file, and is not copied. Returns `None` if the rest is too large.
fn without_children(value: &Value, slots: &[String]) -> Option<Value> {
    let slots = slots.iter().map(String::as_str).collect();
    Copier {
        slots,
        pointer: String::new(),
        values_left: MAX_COPIED_VALUES,
    }
    .copy(value)
}

struct Copier<'a> {
    slots: HashSet<&'a str>,
    /// The JSON pointer of the value that is being copied.
    pointer: String,
    values_left: usize,
}

impl Copier<'_> {
    fn copy(&mut self, value: &Value) -> Option<Value> {
        self.values_left = self.values_left.checked_sub(1)?;
        match value {
            _ if self.slots.contains(&*self.pointer) => Some(placeholder()),
            Value::Array(items) => items
                .iter()
                .enumerate()
                .map(|(index, item)| self.copy_member(&index.to_string(), item))
                .collect(),
            Value::Object(members) => members
                .iter()
                .map(|(key, member)| Some((key.clone(), self.copy_member(key, member)?)))
                .collect(),
            _ => Some(value.clone()),
        }
    }

    fn copy_member(&mut self, step: &str, member: &Value) -> Option<Value> {
        let length = self.pointer.len();
        // No slot has a long key, and hashing one for each value below it would take long.
        self.pointer
            .extend(["/", &step[..step.floor_char_boundary(16)]]);
        let copy = self.copy(member);
        self.pointer.truncate(length);
        copy
    }
}

fn placeholder() -> Value {
    json!({"kind": "fail", "name": "placeholder", "reason": "placeholder"})
}
