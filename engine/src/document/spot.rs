//! Where each value of a document is written.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

#[derive(Debug, Clone, Copy)]
pub enum At {
    Byte(usize),
    /// Both counted from 0, the column in characters.
    Cell {
        line: usize,
        column: usize,
    },
}

#[derive(Clone)]
pub struct Spot {
    /// Of its key, if it has one.
    pub start: At,
    pub value: At,
    /// By key or by index. In JSON, they are found only once there is something to point at.
    pub members: OnceCell<BTreeMap<String, Spot>>,
}

impl Spot {
    pub fn at(at: At) -> Self {
        Self { start: at, value: at, members: OnceCell::new() }
    }

    pub fn members(&self, text: &str) -> &BTreeMap<String, Spot> {
        self.members.get_or_init(|| match self.value {
            At::Byte(offset) => json_members(text, &text[offset..]).unwrap_or_default(),
            At::Cell { .. } => BTreeMap::new(),
        })
    }

    /// As far along the steps as the document goes.
    pub fn descend<'a>(
        &'a self,
        text: &str,
        value: &'a Value,
        steps: &[String],
    ) -> (&'a Self, &'a Value) {
        let next =
            steps.first().and_then(|step| self.members(text).get(step).zip(inner(value, step)));
        next.map_or((self, value), |(spot, value)| spot.descend(text, value, &steps[1..]))
    }

    /// Where `name` is written as a text or a key.
    pub fn find(&self, text: &str, value: &Value, name: &str) -> Option<At> {
        if value.as_str() == Some(name) {
            return Some(self.value);
        }
        self.members(text).iter().find_map(|(key, spot)| {
            // A graph's node has messages of its own.
            let value = inner(value, key)
                .filter(|inner| inner.get("kind").and(inner.get("name")).is_none())?;
            if key == name { Some(spot.start) } else { spot.find(text, value, name) }
        })
    }
}

/// Of the value with which `rest` of the text begins.
fn json_members(text: &str, rest: &str) -> serde_json::Result<BTreeMap<String, Spot>> {
    let offset = |value: &RawValue| value.get().as_ptr() as usize - text.as_ptr() as usize;
    let reader = &mut serde_json::Deserializer::from_str(rest);
    if rest.starts_with('[') {
        let items = Vec::<&RawValue>::deserialize(reader)?.into_iter().enumerate();
        return Ok(items
            .map(|(index, item)| (index.to_string(), Spot::at(At::Byte(offset(item)))))
            .collect());
    }
    let spots =
        BTreeMap::<String, &RawValue>::deserialize(reader)?.into_iter().map(|(key, value)| {
            let before = text[..offset(value)].trim_end().trim_end_matches(':').trim_end();
            let start = before.strip_suffix('"').and_then(|key| key.rfind('"')).unwrap_or_default();
            (key, Spot { start: At::Byte(start), ..Spot::at(At::Byte(offset(value))) })
        });
    Ok(spots.collect())
}

fn inner<'a>(value: &'a Value, step: &str) -> Option<&'a Value> {
    value.get(step).or_else(|| value.get(step.parse::<usize>().ok()?))
}
