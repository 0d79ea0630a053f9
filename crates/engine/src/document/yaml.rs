//! Reads YAML as the JSON that it stands for, and notes where each value is written.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use saphyr_parser::{Event, ScalarStyle};
use serde_json::Value;
use zeroshot_protocol::json::MAX_BYTES;

use super::lost_text::{Scalar, Usage};
use super::size::{self, KEY_BYTES, LIST_BYTES, MAP_BYTES, VALUE_BYTES};
use super::spot::Spot;
use super::yaml_events::Events;
use super::{Contents, SyntaxError};

const MAX_DEPTH: usize = 100;
/// What a value counts for beside its text, against the limit on copies.
const BYTES_PER_VALUE: usize = 8;
/// What a value takes beyond one in JSON, where positions are found only when they are needed.
const POSITION_BYTES: usize = 96;
/// What an anchor takes in the parser's table and in ours.
const ANCHOR_BYTES: usize = 256;

type Written<'a> = (Event<'a>, Range<usize>);

#[derive(Clone)]
struct Parsed {
    value: Value,
    spot: Spot,
    height: usize,
}

struct Anchored {
    parsed: Parsed,
    size: Size,
}

#[derive(Clone, Copy, Default)]
struct Size {
    /// About how long it is when written out.
    text: usize,
    memory: usize,
}

/// Where in the document a value is.
#[derive(Clone, Copy)]
struct Position<'a> {
    depth: usize,
    /// The nearest key around it.
    key: &'a str,
    /// The offset of that key, unless the value is in a list.
    key_start: Option<usize>,
}

struct Reader<'a> {
    text: &'a str,
    events: Events<'a>,
    anchors: HashMap<usize, Anchored>,
    /// Of all the values so far, with their copies.
    size: Size,
    /// Anchors and aliases are copies, which a small file could otherwise multiply without end.
    copied_bytes: usize,
    cut_if_prose: Option<SyntaxError>,
}

pub fn parse(text: &str) -> Result<Contents, SyntaxError> {
    let mut reader = Reader {
        text,
        events: Events::new(text),
        anchors: HashMap::new(),
        size: Size::default(),
        copied_bytes: 0,
        cut_if_prose: None,
    };
    let mut parsed = None;
    loop {
        match reader.events.next()? {
            (Event::StreamEnd, at) => {
                let Parsed { value, spot, .. } =
                    parsed.ok_or(SyntaxError::new(at.start, "the file is empty"))?;
                return Ok(Contents {
                    value,
                    spot,
                    cut_if_prose: reader.cut_if_prose,
                });
            }
            (Event::DocumentStart(_), at) if parsed.is_some() => {
                return Err(SyntaxError::new(
                    at.start,
                    "a second document begins here; keep one in a file",
                ));
            }
            (Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd, _) => {}
            first => {
                parsed = Some(reader.value(
                    first,
                    Position {
                        depth: 0,
                        key: "",
                        key_start: None,
                    },
                )?)
            }
        }
    }
}

impl<'a> Reader<'a> {
    fn value(
        &mut self,
        (event, at): Written<'a>,
        position: Position,
    ) -> Result<Parsed, SyntaxError> {
        let start = at.start;
        let before = self.size;
        self.grow(
            Size {
                text: BYTES_PER_VALUE,
                memory: VALUE_BYTES + POSITION_BYTES,
            },
            start,
        )?;
        let (parsed, anchor) = match event {
            _ if position.depth > MAX_DEPTH => return Err(too_deep(start)),
            Event::Scalar(.., Some(_))
            | Event::SequenceStart(_, Some(_))
            | Event::MappingStart(_, Some(_)) => {
                let message = "YAML takes a leading `!` for a tag; put the text in quotes";
                return Err(SyntaxError::new(start, message));
            }
            Event::Scalar(text, style, anchor, _) => {
                (self.scalar(&text, style, at, position)?, anchor)
            }
            Event::SequenceStart(anchor, _) => (self.list(start, position)?, anchor),
            Event::MappingStart(anchor, _) => (self.map(start, position.depth)?, anchor),
            Event::Alias(anchor) => return self.alias(anchor, start, position.depth),
            _ => {
                return Err(SyntaxError::new(
                    start,
                    "not valid YAML: a value is missing",
                ));
            }
        };
        if anchor != 0 {
            let size = Size {
                text: self.size.text - before.text,
                memory: self.size.memory - before.memory,
            };
            self.count_copy(
                Size {
                    memory: size.memory + ANCHOR_BYTES,
                    ..size
                },
                start,
            )?;
            // The copy is no part of the values around this one.
            self.size.text -= size.text;
            self.anchors.insert(
                anchor,
                Anchored {
                    parsed: parsed.clone(),
                    size,
                },
            );
        }
        Ok(parsed)
    }

    fn scalar(
        &mut self,
        text: &str,
        style: ScalarStyle,
        at: Range<usize>,
        position: Position,
    ) -> Result<Parsed, SyntaxError> {
        self.grow(
            Size {
                text: text.len(),
                memory: 0,
            },
            at.start,
        )?;
        let value = scalar(text, style);
        if value.is_string() {
            let key_start = position.key_start.unwrap_or(at.start);
            let written = Scalar {
                file: self.text,
                start: at.start,
                end: at.end,
                key_start,
                style,
                value: text,
            };
            written.check(Usage::of(position.key, position.key_start.is_none()))?;
            if self.cut_if_prose.is_none() {
                self.cut_if_prose = written.check(Usage::Prose).err();
            }
        }
        Ok(Parsed {
            value,
            spot: Spot::at(at.start),
            height: 1,
        })
    }

    fn list(&mut self, start: usize, outer: Position) -> Result<Parsed, SyntaxError> {
        self.grow(
            Size {
                text: 0,
                memory: LIST_BYTES,
            },
            start,
        )?;
        let position = Position {
            depth: outer.depth + 1,
            key_start: None,
            ..outer
        };
        let mut items = Vec::new();
        let mut spots = Vec::new();
        let mut height = 0;
        while let Some(first) = self.next_member()? {
            let item = self.value(first, position)?;
            items.push(item.value);
            spots.push(item.spot);
            height = height.max(item.height);
        }
        Ok(Parsed {
            value: items.into(),
            spot: Spot::at(start).with_members(spots),
            height: height + 1,
        })
    }

    fn map(&mut self, start: usize, depth: usize) -> Result<Parsed, SyntaxError> {
        self.grow(
            Size {
                text: 0,
                memory: MAP_BYTES,
            },
            start,
        )?;
        let mut members = BTreeMap::new();
        let mut height = 0;
        while let Some((event, at)) = self.next_member()? {
            let key = match event {
                Event::Scalar(key, ScalarStyle::Plain, ..) if key == "<<" => {
                    let message =
                        "merge keys are not read; repeat the keys, or alias a whole value";
                    return Err(SyntaxError::new(at.start, message));
                }
                Event::Scalar(key, ..) => key.to_string(),
                _ => return Err(SyntaxError::new(at.start, "a key must be plain text")),
            };
            if members.contains_key(&key) {
                return Err(SyntaxError::new(
                    at.start,
                    format!("the key `{key}` appears twice; keep one"),
                ));
            }
            self.grow(
                Size {
                    text: key.len(),
                    memory: KEY_BYTES,
                },
                at.start,
            )?;
            let first = self.events.next()?;
            let member = self.value(
                first,
                Position {
                    depth: depth + 1,
                    key: &key,
                    key_start: Some(at.start),
                },
            )?;
            height = height.max(member.height);
            members.insert(key, (member.value, member.spot.with_key_at(at.start)));
        }
        let (members, spots): (serde_json::Map<_, _>, _) = members
            .into_iter()
            .map(|(key, (value, spot))| ((key, value), spot))
            .unzip();
        Ok(Parsed {
            value: members.into(),
            spot: Spot::at(start).with_members(spots),
            height: height + 1,
        })
    }

    /// Returns the first event of the next item or key, or `None` at the end of a list or map.
    fn next_member(&mut self) -> Result<Option<Written<'a>>, SyntaxError> {
        let next = self.events.next()?;
        Ok(
            Some(next)
                .filter(|(event, _)| !matches!(event, Event::SequenceEnd | Event::MappingEnd)),
        )
    }

    fn alias(&mut self, anchor: usize, start: usize, depth: usize) -> Result<Parsed, SyntaxError> {
        let Some(Anchored { parsed, size }) = self.anchors.get(&anchor) else {
            return Err(SyntaxError::new(
                start,
                "an alias cannot stand inside its own anchor",
            ));
        };
        if depth + parsed.height > MAX_DEPTH {
            return Err(too_deep(start));
        }
        self.count_copy(*size, start)?;
        Ok(self.anchors[&anchor].parsed.clone())
    }

    fn count_copy(&mut self, size: Size, offset: usize) -> Result<(), SyntaxError> {
        self.copied_bytes += size.text;
        if self.copied_bytes > MAX_BYTES || self.size.memory + size.memory > size::MAX_BYTES {
            let message = "anchors and aliases copy more than 4 MiB, or too many values; use fewer";
            return Err(SyntaxError::new(offset, message));
        }
        self.grow(size, offset)
    }

    fn grow(&mut self, size: Size, offset: usize) -> Result<(), SyntaxError> {
        self.size.text += size.text;
        self.size.memory += size.memory;
        match self.size.memory > size::MAX_BYTES {
            true => Err(SyntaxError::new(offset, size::TOO_MANY_VALUES)),
            false => Ok(()),
        }
    }
}

/// Beside these, only what JSON would read as something else is not text, so `no` and `1:30` stay text.
fn scalar(text: &str, style: ScalarStyle) -> Value {
    match (style, text) {
        (ScalarStyle::Plain, "" | "~") => Value::Null,
        (ScalarStyle::Plain, "True" | "TRUE") => true.into(),
        (ScalarStyle::Plain, "False" | "FALSE") => false.into(),
        (ScalarStyle::Plain, _) => serde_json::from_str(text).unwrap_or_else(|_| text.into()),
        _ => text.into(),
    }
}

fn too_deep(offset: usize) -> SyntaxError {
    SyntaxError::new(
        offset,
        format!("it is nested more than {MAX_DEPTH} levels deep"),
    )
}
