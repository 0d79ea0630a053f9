//! Where each value of a document is written.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

/// The position of one value. A document can have very many, so offsets take 32 bits.
#[derive(Clone)]
pub struct Spot {
    key_offset: u32,
    value_offset: u32,
    /// In the order of the value's members. In JSON, they are found only when they are needed.
    members: OnceCell<Box<[Spot]>>,
}

/// A value with its position, in the text of its document.
#[derive(Clone, Copy)]
pub struct Located<'a> {
    pub text: &'a str,
    pub value: &'a Value,
    pub spot: &'a Spot,
}

impl Spot {
    pub fn at(offset: usize) -> Self {
        Self {
            key_offset: offset as u32,
            value_offset: offset as u32,
            members: OnceCell::new(),
        }
    }

    pub fn with_key_at(self, offset: usize) -> Self {
        Self {
            key_offset: offset as u32,
            ..self
        }
    }

    pub fn with_members(self, members: Vec<Self>) -> Self {
        Self {
            members: members.into_boxed_slice().into(),
            ..self
        }
    }
}

impl<'a> Located<'a> {
    /// The byte offset of its key if it has one, and otherwise of the value.
    pub fn start(self) -> usize {
        self.spot.key_offset as usize
    }

    pub fn value_start(self) -> usize {
        self.spot.value_offset as usize
    }

    /// The member with this key or index.
    pub fn member(self, step: &str) -> Option<Self> {
        let (index, value) = match self.value {
            Value::Array(items) => step
                .parse()
                .ok()
                .and_then(|index| Some((index, items.get(index)?)))?,
            Value::Object(members) => (
                members.keys().position(|key| key == step)?,
                members.get(step)?,
            ),
            _ => return None,
        };
        Some(Self {
            value,
            spot: self.spots().get(index)?,
            ..self
        })
    }

    /// Follows the steps as far as the document has them.
    pub fn descend(self, steps: &[&str]) -> Self {
        let next = steps.first().and_then(|step| self.member(step));
        next.map_or(self, |next| next.descend(&steps[1..]))
    }

    /// Where `name` is written as a text or a key.
    pub fn find(self, name: &str) -> Option<usize> {
        let mut steps = Vec::new();
        let is_key = path_to(self.value, name, &mut steps)?;
        let found = self.descend(&steps.iter().rev().map(String::as_str).collect::<Vec<_>>());
        Some(if is_key {
            found.start()
        } else {
            found.value_start()
        })
    }

    fn spots(self) -> &'a [Spot] {
        self.spot
            .members
            .get_or_init(|| self.json_spots().unwrap_or_default().into())
    }

    fn json_spots(self) -> Option<Vec<Spot>> {
        let offset = |value: &RawValue| value.get().as_ptr() as usize - self.text.as_ptr() as usize;
        let reader = &mut serde_json::Deserializer::from_str(self.text.get(self.value_start()..)?);
        let Value::Object(members) = self.value else {
            let items = Vec::<&RawValue>::deserialize(reader).ok()?;
            return Some(
                items
                    .into_iter()
                    .map(|item| Spot::at(offset(item)))
                    .collect(),
            );
        };
        let written = BTreeMap::<String, &RawValue>::deserialize(reader).ok()?;
        let spots = members.keys().map(|key| {
            let value = offset(written.get(key)?);
            let before = self.text[..value]
                .trim_end()
                .trim_end_matches(':')
                .trim_end();
            let key = before
                .strip_suffix('"')
                .and_then(|key| key.rfind('"'))
                .unwrap_or_default();
            Some(Spot::at(value).with_key_at(key))
        });
        spots.collect()
    }
}

/// Adds the steps that lead to `name`, the innermost first. Returns whether it is a key there.
fn path_to(value: &Value, name: &str, steps: &mut Vec<String>) -> Option<bool> {
    // A graph's node has messages of its own.
    let is_searched = |inner: &Value| inner.get("kind").is_none() || inner.get("name").is_none();
    let (step, is_key) = match value {
        Value::Array(items) => {
            let mut items = items
                .iter()
                .enumerate()
                .filter(|(_, item)| is_searched(item));
            items.find_map(|(index, item)| {
                path_to(item, name, steps).map(|is_key| (index.to_string(), is_key))
            })?
        }
        Value::Object(members) => members
            .iter()
            .filter(|(_, member)| is_searched(member))
            .find_map(|(key, member)| {
                let is_key = key == name || path_to(member, name, steps)?;
                Some((key.clone(), is_key))
            })?,
        _ => return (value.as_str() == Some(name)).then_some(false),
    };
    steps.push(step);
    Some(is_key)
}
