//! Reads a full graph from a document. After a syntax error it reads each node separately, so that
//! an error in one node does not hide the errors in others.

use std::collections::{HashMap, HashSet};

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use zeroshot_protocol::graph::{
    Choice, Executable, Fail, Graph, Loop, Map, Node, Par, Seq, Succeed,
};

use crate::document::{self, Diagnostics, Document, DocumentError, MAX_DIAGNOSTICS, Pointer};
use crate::spelling;

const SYNTAX: &str = "graph-syntax";
const NODE_KINDS: [&str; 9] = [
    "step", "verifier", "seq", "choice", "par", "loop", "map", "succeed", "fail",
];
/// A graph with this many nodes is refused without being read. Admission allows fewer still.
const MAX_NODES: usize = 5000;
/// The most values that are copied to find one node's error. A larger node gets a vaguer message.
const MAX_COPIED_VALUES: usize = 50_000;
/// How much of each key goes into the pointers that the copier compares. No child is under a longer
/// key, and hashing a long key for each value below it would be slow.
const MAX_KEY_BYTES: usize = 16;

pub fn read(file: &Document) -> Result<Graph, Diagnostics> {
    let root = Pointer::root();
    let nodes = list_nodes(&file.value);
    if nodes.len() == MAX_NODES {
        let message =
            format!("the graph has {MAX_NODES} nodes or more, which is over the limit; split it");
        let error = DocumentError::new(&root.join("root"), "ceiling", message);
        return Err(file.diagnose(&error).into());
    }
    let first_error = match document::deserialize(&file.value, &root, SYNTAX) {
        Ok(graph) => return Ok(graph),
        Err(error) => error,
    };

    let mut diagnostics = Vec::new();
    if let Some(top_level) = copy_without_children(&file.value, &["/root".into()])
        && let Some(error) = error_as::<Graph>(&top_level, &root)
    {
        diagnostics.push(file.diagnose(&error));
    }
    for (pointer, node) in nodes {
        if diagnostics.len() == MAX_DIAGNOSTICS {
            break;
        }
        if let Some(error) = find_node_error(node, &pointer) {
            let name = node["name"].as_str().and_then(|name| name.parse().ok());
            diagnostics.push(file.diagnose(&error).with_node(name));
        }
    }
    if diagnostics.is_empty() {
        diagnostics.push(file.diagnose(&first_error));
    }
    Err(Diagnostics(diagnostics))
}

/// Returns where each node is written, by name. If two nodes share a name, it returns the later
/// one, which is the one that gets the error.
pub fn node_pointers(graph: &Value) -> HashMap<&str, Pointer> {
    let nodes = list_nodes(graph).into_iter();
    nodes
        .filter_map(|(pointer, node)| Some((node["name"].as_str()?, pointer)))
        .collect()
}

/// Returns the graph's nodes in document order, up to [`MAX_NODES`].
fn list_nodes(graph: &Value) -> Vec<(Pointer, &Value)> {
    let mut pending = Vec::new();
    if let Some(root) = graph.get("root") {
        pending.push((Pointer::root().join("root"), root));
    }
    let mut nodes = Vec::new();
    while nodes.len() < MAX_NODES
        && let Some((pointer, node)) = pending.pop()
    {
        for child_path in child_paths(node).into_iter().rev() {
            let child = node.pointer(&child_path).unwrap_or(&Value::Null);
            let segments = child_path.split('/').skip(1);
            let child_pointer =
                segments.fold(pointer.clone(), |parent, segment| parent.join(segment));
            pending.push((child_pointer, child));
        }
        nodes.push((pointer, node));
    }
    nodes
}

/// Returns the JSON Pointers of a node's children, relative to the node.
fn child_paths(node: &Value) -> Vec<String> {
    let indexes = |key: &str| 0..node[key].as_array().map_or(0, Vec::len);
    let arm_suffix = if node["kind"] == "choice" {
        "/node"
    } else {
        ""
    };
    let children = indexes("children").map(|index| format!("/children/{index}"));
    let branches = indexes("branches").map(|index| format!("/branches/{index}{arm_suffix}"));
    children
        .chain(branches)
        .chain(["/otherwise".into(), "/body".into()])
        .filter(|path| node.pointer(path).is_some_and(|child| !child.is_null()))
        .take(MAX_NODES)
        .collect()
}

/// Returns the first syntax error in the node itself, ignoring its children.
fn find_node_error(node: &Value, pointer: &Pointer) -> Option<DocumentError> {
    let mut node = copy_without_children(node, &child_paths(node))?;
    let mut error = error_as::<Node>(&node, pointer)?;
    let Some(object) = node.as_object_mut() else {
        return Some(error);
    };
    // Serde cannot give a path inside a tagged enum, so read the node again as its variant.
    let kind = object.remove("kind").unwrap_or_default();
    let precise_error = match kind.as_str().unwrap_or_default() {
        "step" | "verifier" => error_as::<Executable>(&node, pointer),
        "seq" => error_as::<Seq>(&node, pointer),
        "choice" => error_as::<Choice>(&node, pointer),
        "par" => error_as::<Par>(&node, pointer),
        "loop" => error_as::<Loop>(&node, pointer),
        "map" => error_as::<Map>(&node, pointer),
        "succeed" => error_as::<Succeed>(&node, pointer),
        "fail" => error_as::<Fail>(&node, pointer),
        "" => None,
        unknown => {
            let hint = spelling::hint(unknown, NODE_KINDS);
            let message = format!("unknown kind of node `{unknown}`{hint}");
            Some(DocumentError::new(&pointer.join("kind"), SYNTAX, message))
        }
    };
    // The diagnostic shows the node's name anyway.
    let prefix = Node::error_prefix(node["name"].as_str().unwrap_or_default());
    if let Some(message) = error.message.strip_prefix(&prefix) {
        error.message = message.into();
    }
    Some(precise_error.unwrap_or(error))
}

/// Returns the error, if any, from reading `value` as a `T`.
fn error_as<T: DeserializeOwned>(value: &Value, pointer: &Pointer) -> Option<DocumentError> {
    document::deserialize::<T>(value, pointer, SYNTAX).err()
}

/// Copies a value, with a valid placeholder node at each of the `child_paths`. The children may be
/// most of the file, and are not copied. Returns `None` if the rest is too large.
fn copy_without_children(value: &Value, child_paths: &[String]) -> Option<Value> {
    let mut copier = Copier {
        child_paths: child_paths.iter().map(String::as_str).collect(),
        current_path: String::new(),
        remaining_values: MAX_COPIED_VALUES,
    };
    copier.copy(value)
}

struct Copier<'a> {
    child_paths: HashSet<&'a str>,
    /// The JSON Pointer of the value that is being copied.
    current_path: String,
    remaining_values: usize,
}

impl Copier<'_> {
    fn copy(&mut self, value: &Value) -> Option<Value> {
        self.remaining_values = self.remaining_values.checked_sub(1)?;
        if self.child_paths.contains(self.current_path.as_str()) {
            return Some(json!({"kind": "fail", "name": "placeholder", "reason": "placeholder"}));
        }
        match value {
            Value::Array(items) => items
                .iter()
                .enumerate()
                .map(|(index, item)| self.copy_nested(&index.to_string(), item))
                .collect(),
            Value::Object(object) => object
                .iter()
                .map(|(key, field)| Some((key.clone(), self.copy_nested(key, field)?)))
                .collect(),
            _ => Some(value.clone()),
        }
    }

    fn copy_nested(&mut self, segment: &str, value: &Value) -> Option<Value> {
        let parent_length = self.current_path.len();
        self.current_path.push('/');
        self.current_path
            .push_str(&segment[..segment.floor_char_boundary(MAX_KEY_BYTES)]);
        let copy = self.copy(value);
        self.current_path.truncate(parent_length);
        copy
    }
}
