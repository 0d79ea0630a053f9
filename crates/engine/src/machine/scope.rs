//! State and controls, as a chain of layers. A group's "private copy" is one more layer, so
//! entering a group or starting a branch copies nothing.

use std::collections::{BTreeMap, HashMap};

use serde_json::{Map, Value};
use zeroshot_protocol::ending::NodeError;
use zeroshot_protocol::graph::{DataSelector, DataSource, Path};
use zeroshot_protocol::text::Name;

/// How a node ended.
#[derive(Debug)]
pub enum Mark {
    /// A verifier's whole answer, or a step's as `{"output": ...}`.
    Answered(Value),
    Failed(NodeError),
    Group(&'static str),
}

/// What a node, with all inside it, has added to the state and the controls.
#[derive(Debug, Default)]
pub struct Layer {
    /// No path here is a prefix of another.
    writes: BTreeMap<Vec<Name>, Value>,
    /// One mark for a node, or one for each item once its map has ended.
    marks: HashMap<Name, Vec<Mark>>,
}

impl Layer {
    pub fn write(&mut self, path: &[Name], value: Value) {
        for length in 0..path.len() {
            if let Some(ancestor) = self.writes.get_mut(&path[..length]) {
                return set(ancestor, &path[length..], value);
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

    pub fn mark(&mut self, node: &Name, mark: Mark) {
        self.marks.insert(node.clone(), vec![mark]);
    }

    /// Lays a later node's layer over this one.
    pub fn absorb(&mut self, later: Layer) {
        for (path, value) in later.writes {
            self.write(&path, value);
        }
        self.marks.extend(later.marks);
    }

    /// Adds the marks of a map item or of a branch whose writes are dropped.
    pub fn gather_marks(&mut self, other: Layer) {
        for (node, marks) in other.marks {
            self.marks.entry(node).or_default().extend(marks);
        }
    }

    pub fn forget_marks(&mut self) {
        self.marks.clear();
    }

    /// Keeps the writes at or under `paths`, and all marks.
    pub fn promote(self, paths: &[Path]) -> Layer {
        let mut promoted = Layer::default();
        for path in paths {
            if let Some(Some(whole)) = self.covering(path) {
                promoted.write(path, whole.clone());
            }
            for (path, value) in self.writes_under(path) {
                promoted.write(path, value.clone());
            }
        }
        Layer {
            marks: self.marks,
            ..promoted
        }
    }

    /// The value at `path`, given what the layers below hold there.
    pub fn read(&self, path: &[Name], below: impl FnOnce() -> Option<Value>) -> Option<Value> {
        if let Some(whole) = self.covering(path) {
            return whole.cloned();
        }
        let mut value = below();
        for (inner, part) in self.writes_under(path) {
            set(
                value.get_or_insert_default(),
                &inner[path.len()..],
                part.clone(),
            );
        }
        value
    }

    /// If `path` or an ancestor was written: what that left at `path`.
    fn covering(&self, path: &[Name]) -> Option<Option<&Value>> {
        (0..=path.len()).find_map(|length| {
            let written = self.writes.get(&path[..length])?;
            Some(
                path[length..]
                    .iter()
                    .try_fold(written, |value, name| value.get(name.as_str())),
            )
        })
    }

    fn writes_under(&self, path: &[Name]) -> impl Iterator<Item = (&Vec<Name>, &Value)> {
        self.writes
            .range(path.to_vec()..)
            .take_while(move |(inner, _)| inner.starts_with(path))
    }
}

/// Puts `value` at `path`, making records on the way.
pub fn set(mut target: &mut Value, path: &[Name], value: Value) {
    for name in path {
        if !target.is_object() {
            *target = Map::new().into();
        }
        target = &mut target[name.as_str()];
    }
    *target = value;
}

/// All that a node can see.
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

    pub fn with(&'a self, layer: &'a Layer) -> Self {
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

    pub fn marks(&self, node: &Name) -> &'a [Mark] {
        match self.layer.marks.get(node) {
            Some(marks) => marks,
            None => self.outer.map_or(&[], |outer| outer.marks(node)),
        }
    }

    fn read(&self, path: &[Name]) -> Option<Value> {
        self.layer.read(path, || self.outer?.read(path))
    }
}
