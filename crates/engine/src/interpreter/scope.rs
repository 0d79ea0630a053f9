//! Stores the graph's state and the outcomes of its nodes, as a chain of layers.
//!
//! Each group works on a private copy of the state. That copy is one more layer on the chain, so
//! entering a group or starting a branch copies no data.

use std::collections::{BTreeMap, HashMap};

use serde_json::{Map, Value};
use zeroshot_protocol::ending::NodeError;
use zeroshot_protocol::graph::{DataSelector, DataSource, Path};
use zeroshot_protocol::text::Name;

/// How a node ended. Guards test these outcomes.
#[derive(Debug)]
pub enum NodeOutcome {
    /// A verifier's whole answer, or a step's answer wrapped as `{"output": ...}`.
    Answered(Value),
    Failed(NodeError),
    /// The label with which a loop, map or par ended, such as `converged`.
    Group(&'static str),
}

/// The writes and the outcomes that a node and its descendants have produced.
#[derive(Debug, Default)]
pub struct Layer {
    /// The written values by path. No path here is a prefix of another.
    writes: BTreeMap<Vec<Name>, Value>,
    /// The outcome of each node. After a map has ended, its nodes have one outcome for each item.
    outcomes: HashMap<Name, Vec<NodeOutcome>>,
}

impl Layer {
    pub fn write(&mut self, path: &[Name], value: Value) {
        for length in 0..path.len() {
            if let Some(ancestor) = self.writes.get_mut(&path[..length]) {
                set_at_path(ancestor, &path[length..], value);
                return;
            }
        }
        let replaced: Vec<_> = self
            .writes_under(path)
            .map(|(path, _)| path.clone())
            .collect();
        for path in replaced {
            self.writes.remove(&path);
        }
        self.writes.insert(path.to_vec(), value);
    }

    pub fn set_outcome(&mut self, node: &Name, outcome: NodeOutcome) {
        self.outcomes.insert(node.clone(), vec![outcome]);
    }

    /// Applies the layer of a later node on top of this one.
    pub fn merge(&mut self, later: Layer) {
        for (path, value) in later.writes {
            self.write(&path, value);
        }
        self.outcomes.extend(later.outcomes);
    }

    /// Adds the outcomes of `other` to those that each node already has, and drops its writes.
    pub fn append_outcomes(&mut self, other: Layer) {
        for (node, outcomes) in other.outcomes {
            self.outcomes.entry(node).or_default().extend(outcomes);
        }
    }

    pub fn clear_outcomes(&mut self) {
        self.outcomes.clear();
    }

    /// Returns what leaves a group: the writes at or under `paths`, and all outcomes.
    pub fn promote(self, paths: &[Path]) -> Layer {
        let mut promoted = Layer::default();
        for path in paths {
            if let Some(Some(value)) = self.find_in_enclosing_write(path) {
                promoted.write(path, value.clone());
            }
            for (path, value) in self.writes_under(path) {
                promoted.write(path, value.clone());
            }
        }
        promoted.outcomes = self.outcomes;
        promoted
    }

    /// Returns the value at `path`. `read_outer` reads the same path from the outer layers, and is
    /// called only if this layer has not replaced the whole value.
    pub fn read(&self, path: &[Name], read_outer: impl FnOnce() -> Option<Value>) -> Option<Value> {
        if let Some(value) = self.find_in_enclosing_write(path) {
            return value.cloned();
        }
        let mut value = read_outer();
        for (inner_path, part) in self.writes_under(path) {
            let relative_path = &inner_path[path.len()..];
            set_at_path(value.get_or_insert_default(), relative_path, part.clone());
        }
        value
    }

    /// Looks for a write to `path` or to one of its prefixes. Returns `None` if there is no such
    /// write, and `Some(None)` if the written value has nothing at `path`.
    fn find_in_enclosing_write(&self, path: &[Name]) -> Option<Option<&Value>> {
        (0..=path.len()).find_map(|length| {
            let (prefix, rest) = path.split_at(length);
            let written = self.writes.get(prefix)?;
            Some(
                rest.iter()
                    .try_fold(written, |value, name| value.get(name.as_str())),
            )
        })
    }

    /// Returns the writes whose paths start with `path`.
    fn writes_under(&self, path: &[Name]) -> impl Iterator<Item = (&Vec<Name>, &Value)> {
        self.writes
            .range(path.to_vec()..)
            .take_while(move |(inner_path, _)| inner_path.starts_with(path))
    }
}

/// Stores `value` at `path` in `target`, and creates the objects on the way.
pub fn set_at_path(mut target: &mut Value, path: &[Name], value: Value) {
    for name in path {
        if !target.is_object() {
            *target = Map::new().into();
        }
        target = &mut target[name.as_str()];
    }
    *target = value;
}

/// Everything that a node can read: a chain of layers, and the item of the nearest map.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    layer: &'a Layer,
    outer: Option<&'a Scope<'a>>,
    item: Option<&'a Value>,
}

impl<'a> Scope<'a> {
    pub fn root(layer: &'a Layer) -> Self {
        Self {
            layer,
            outer: None,
            item: None,
        }
    }

    pub fn with_layer(&'a self, layer: &'a Layer) -> Self {
        Self {
            layer,
            outer: Some(self),
            item: self.item,
        }
    }

    pub fn with_item(self, item: &'a Value) -> Self {
        Self {
            item: Some(item),
            ..self
        }
    }

    pub fn select(&self, selector: &DataSelector) -> Option<Value> {
        match selector.source {
            DataSource::State => self.read(&selector.path),
            DataSource::Item => selector.path.find(self.item?).cloned(),
        }
    }

    /// Returns the outcomes of `node` from the innermost layer that has any.
    pub fn outcomes(&self, node: &Name) -> &'a [NodeOutcome] {
        match self.layer.outcomes.get(node) {
            Some(outcomes) => outcomes,
            None => self.outer.map_or(&[], |outer| outer.outcomes(node)),
        }
    }

    fn read(&self, path: &[Name]) -> Option<Value> {
        self.layer.read(path, || self.outer?.read(path))
    }
}
