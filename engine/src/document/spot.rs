//! Where each value of a document is written.

use std::collections::BTreeMap;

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
    /// By key or by index.
    pub members: BTreeMap<String, Spot>,
}

impl Spot {
    pub fn at(at: At) -> Self {
        Self { start: at, value: at, members: BTreeMap::new() }
    }

    /// `text` must be valid JSON.
    pub fn of_json(text: &str) -> Self {
        Self::of_part(text, text.trim_start())
    }

    fn of_part(text: &str, part: &str) -> Self {
        let offset = |part: &str| part.as_ptr() as usize - text.as_ptr() as usize;
        let members = match part.as_bytes().first() {
            Some(b'[') => {
                let items: Vec<&RawValue> = serde_json::from_str(part).unwrap_or_default();
                let spots = items.into_iter().map(|item| Self::of_part(text, item.get()));
                (0..).map(|index: usize| index.to_string()).zip(spots).collect()
            }
            Some(b'{') => {
                let members: BTreeMap<String, &RawValue> =
                    serde_json::from_str(part).unwrap_or_default();
                let spots = members.into_iter().map(|(key, value)| {
                    let before =
                        text[..offset(value.get())].trim_end().trim_end_matches(':').trim_end();
                    let start =
                        before.strip_suffix('"').and_then(|key| key.rfind('"')).unwrap_or_default();
                    (key, Self { start: At::Byte(start), ..Self::of_part(text, value.get()) })
                });
                spots.collect()
            }
            _ => BTreeMap::new(),
        };
        Self { members, ..Self::at(At::Byte(offset(part))) }
    }

    pub fn member(&self, key: &str) -> Option<&Self> {
        self.members.get(key)
    }

    /// As far along the steps as the document goes.
    pub fn descend<'a>(&'a self, value: &'a Value, steps: &[String]) -> (&'a Self, &'a Value) {
        match steps
            .split_first()
            .and_then(|(step, rest)| Some((self.member(step)?, inner(value, step)?, rest)))
        {
            Some((spot, value, rest)) => spot.descend(value, rest),
            None => (self, value),
        }
    }

    /// Where `name` is written as a text or a key.
    pub fn find(&self, value: &Value, name: &str) -> Option<At> {
        if value.as_str() == Some(name) {
            return Some(self.value);
        }
        self.members.iter().find_map(|(key, spot)| {
            // A graph's node has messages of its own.
            let value = inner(value, key)
                .filter(|inner| inner.get("kind").and(inner.get("name")).is_none())?;
            if key == name { Some(spot.start) } else { spot.find(value, name) }
        })
    }
}

fn inner<'a>(value: &'a Value, step: &str) -> Option<&'a Value> {
    value.get(step).or_else(|| value.get(step.parse::<usize>().ok()?))
}
