//! Records where each value of a document is written, in a tree with the same shape as the value.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

/// The position of one value and of the values inside it. Offsets are in bytes, and take only 32
/// bits because a document can have very many values.
#[derive(Clone)]
pub struct SourceNode {
    key_offset: u32,
    value_offset: u32,
    /// The positions of the items or fields, in the order in which the `Value` holds them. For
    /// JSON, they are computed on first use.
    children: OnceCell<Box<[SourceNode]>>,
}

/// A value together with its position and the text of its document.
#[derive(Clone, Copy)]
pub struct LocatedValue<'a> {
    pub text: &'a str,
    pub value: &'a Value,
    pub node: &'a SourceNode,
}

/// Whether a name was found as a key or as a string value.
enum FoundAs {
    Key,
    Value,
}

impl SourceNode {
    pub fn at(offset: usize) -> Self {
        Self {
            key_offset: offset as u32,
            value_offset: offset as u32,
            children: OnceCell::new(),
        }
    }

    pub fn with_key_at(self, offset: usize) -> Self {
        Self {
            key_offset: offset as u32,
            ..self
        }
    }

    pub fn into_children(self) -> Vec<Self> {
        self.children.into_inner().unwrap_or_default().into()
    }

    pub fn with_children(self, children: Vec<Self>) -> Self {
        Self {
            children: children.into_boxed_slice().into(),
            ..self
        }
    }
}

impl<'a> LocatedValue<'a> {
    /// Returns the offset of the value's key, or of the value itself if it has no key.
    pub fn key_offset(self) -> usize {
        self.node.key_offset as usize
    }

    fn value_offset(self) -> usize {
        self.node.value_offset as usize
    }

    /// Returns the field with this key, or the item with this index.
    pub fn child(self, segment: &str) -> Option<Self> {
        let (index, value) = match self.value {
            Value::Array(items) => {
                let index: usize = segment.parse().ok()?;
                (index, items.get(index)?)
            }
            Value::Object(object) => {
                let index = object.keys().position(|key| key == segment)?;
                (index, object.get(segment)?)
            }
            _ => return None,
        };
        let node = self.child_nodes().get(index)?;
        Some(Self {
            value,
            node,
            ..self
        })
    }

    /// Follows the keys and indexes as far as they exist.
    pub fn descend(self, segments: &[&str]) -> Self {
        match segments.first().and_then(|segment| self.child(segment)) {
            Some(child) => child.descend(&segments[1..]),
            None => self,
        }
    }

    /// Returns the offset at which `name` appears in this value, as a key or as a whole string.
    pub fn find(self, name: &str) -> Option<usize> {
        let mut reversed_path = Vec::new();
        let found_as = search(self.value, name, &mut reversed_path)?;
        let path: Vec<_> = reversed_path.iter().rev().map(String::as_str).collect();
        let found = self.descend(&path);
        Some(match found_as {
            FoundAs::Key => found.key_offset(),
            FoundAs::Value => found.value_offset(),
        })
    }

    fn child_nodes(self) -> &'a [SourceNode] {
        self.node
            .children
            .get_or_init(|| self.parse_json_children().unwrap_or_default().into())
    }

    /// Finds the positions of a JSON value's children by parsing its text again.
    fn parse_json_children(self) -> Option<Vec<SourceNode>> {
        // A `RawValue` borrows from the text, so its address gives its offset.
        let offset_of = |raw: &RawValue| raw.get().as_ptr() as usize - self.text.as_ptr() as usize;
        let mut parser = serde_json::Deserializer::from_str(self.text.get(self.value_offset()..)?);
        let Value::Object(object) = self.value else {
            let items = Vec::<&RawValue>::deserialize(&mut parser).ok()?;
            let nodes = items
                .into_iter()
                .map(|item| SourceNode::at(offset_of(item)));
            return Some(nodes.collect());
        };
        let raw_fields = BTreeMap::<String, &RawValue>::deserialize(&mut parser).ok()?;
        let nodes = object.keys().map(|key| {
            let value_offset = offset_of(raw_fields.get(key)?);
            let up_to_key_end = self.text[..value_offset]
                .trim_end()
                .trim_end_matches(':')
                .trim_end();
            let key_offset = up_to_key_end
                .strip_suffix('"')
                .and_then(|text| text.rfind('"'));
            Some(SourceNode::at(value_offset).with_key_at(key_offset.unwrap_or_default()))
        });
        nodes.collect()
    }
}

/// Searches `value` for `name`, and appends the path to it to `reversed_path`, innermost first.
/// Nested graph nodes are skipped, because each of them gets its own messages.
fn search(value: &Value, name: &str, reversed_path: &mut Vec<String>) -> Option<FoundAs> {
    let is_graph_node = |value: &Value| value.get("kind").is_some() && value.get("name").is_some();
    match value {
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                if !is_graph_node(item)
                    && let Some(found_as) = search(item, name, reversed_path)
                {
                    reversed_path.push(index.to_string());
                    return Some(found_as);
                }
            }
            None
        }
        Value::Object(object) => {
            for (key, field) in object.iter().filter(|(_, field)| !is_graph_node(field)) {
                let found_as = if key == name {
                    Some(FoundAs::Key)
                } else {
                    search(field, name, reversed_path)
                };
                if found_as.is_some() {
                    reversed_path.push(key.clone());
                    return found_as;
                }
            }
            None
        }
        _ => (value.as_str() == Some(name)).then_some(FoundAs::Value),
    }
}
