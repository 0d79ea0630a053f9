//! Parses YAML into the equivalent JSON value, and records where each value is written.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use saphyr_parser::{Event, ScalarStyle};
use serde_json::Value;
use zeroshot_protocol::json;

use super::ParsedFile;
use super::ambiguous_text::{Scalar, TextKind};
use super::error::SyntaxError;
use super::memory_limit::{
    KEY_BYTES, LIST_BYTES, MAP_BYTES, MAX_MEMORY_BYTES, TOO_MANY_VALUES, VALUE_BYTES,
};
use super::source_map::SourceNode;
use super::yaml_events::{EventReader, SpannedEvent};

const MAX_DEPTH: usize = 100;
/// The most text that anchors and aliases may copy. Without a limit, a small file could multiply
/// its size without bound.
const MAX_COPIED_BYTES: usize = json::MAX_BYTES;
/// The text size that each value counts for in addition to its own characters.
const TEXT_BYTES_PER_VALUE: usize = 8;
/// The memory of a value's position. JSON has no such cost, as its positions are found on demand.
const POSITION_BYTES: usize = 96;
/// The memory of an anchor, in the parser's table and in `Parser::anchors`.
const ANCHOR_BYTES: usize = 256;
/// The anchor id that the YAML parser gives to a value without an anchor.
const NO_ANCHOR: usize = 0;

#[derive(Clone)]
struct ParsedValue {
    value: Value,
    node: SourceNode,
    /// The number of nested levels in the value, including its own.
    height: usize,
}

/// A value with an anchor (`&name`), which an alias (`*name`) can copy.
struct AnchoredValue {
    parsed: ParsedValue,
    size: Size,
}

/// An estimate of the size of one or more values, in bytes.
#[derive(Clone, Copy, Default)]
struct Size {
    /// The length of the values if they were written without aliases.
    text: usize,
    memory: usize,
}

/// What surrounds the value that is being parsed.
#[derive(Clone, Copy, Default)]
struct Context<'a> {
    depth: usize,
    /// The nearest enclosing key.
    key: &'a str,
    /// The offset of that key, or `None` if the value is an item of a list.
    key_start: Option<usize>,
}

struct Parser<'a> {
    text: &'a str,
    events: EventReader<'a>,
    anchors: HashMap<usize, AnchoredValue>,
    /// The size of all values so far, including copies.
    size: Size,
    copied_bytes: usize,
    prose_error: Option<SyntaxError>,
}

pub fn parse(text: &str) -> Result<ParsedFile, SyntaxError> {
    let mut parser = Parser {
        text,
        events: EventReader::new(text),
        anchors: HashMap::new(),
        size: Size::default(),
        copied_bytes: 0,
        prose_error: None,
    };
    let mut root: Option<ParsedValue> = None;
    loop {
        let (event, span) = parser.events.next()?;
        match event {
            Event::StreamEnd => {
                let root = root.ok_or(SyntaxError::new(span.start, "the file is empty"))?;
                return Ok(ParsedFile {
                    value: root.value,
                    source_map: root.node,
                    prose_error: parser.prose_error,
                });
            }
            Event::DocumentStart(_) if root.is_some() => {
                let message = "a second document begins here; keep one document in each file";
                return Err(SyntaxError::new(span.start, message));
            }
            Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd => {}
            _ => root = Some(parser.parse_value(event, span, Context::default())?),
        }
    }
}

impl<'a> Parser<'a> {
    /// Parses the value that starts with `event`.
    fn parse_value(
        &mut self,
        event: Event<'a>,
        span: Range<usize>,
        context: Context,
    ) -> Result<ParsedValue, SyntaxError> {
        let start = span.start;
        let size_before = self.size;
        let overhead = Size {
            text: TEXT_BYTES_PER_VALUE,
            memory: VALUE_BYTES + POSITION_BYTES,
        };
        self.add_size(overhead, start)?;
        if context.depth > MAX_DEPTH {
            return Err(too_deep(start));
        }
        let (parsed, anchor) = match event {
            Event::Scalar(.., Some(_tag))
            | Event::SequenceStart(_, Some(_tag))
            | Event::MappingStart(_, Some(_tag)) => {
                let message = "YAML reads a leading `!` as a tag; put the text in quotes";
                return Err(SyntaxError::new(start, message));
            }
            Event::Scalar(text, style, anchor, _) => {
                (self.parse_scalar(&text, style, span, context)?, anchor)
            }
            Event::SequenceStart(anchor, _) => (self.parse_list(start, context)?, anchor),
            Event::MappingStart(anchor, _) => (self.parse_map(start, context.depth)?, anchor),
            Event::Alias(anchor) => return self.expand_alias(anchor, start, context.depth),
            _ => {
                return Err(SyntaxError::new(
                    start,
                    "not valid YAML: a value is missing",
                ));
            }
        };
        if anchor != NO_ANCHOR {
            let size = Size {
                text: self.size.text - size_before.text,
                memory: self.size.memory - size_before.memory,
            };
            let stored_size = Size {
                memory: size.memory + ANCHOR_BYTES,
                ..size
            };
            self.add_copy(stored_size, start)?;
            // The stored copy is not part of the text of the enclosing values.
            self.size.text -= size.text;
            let parsed = parsed.clone();
            self.anchors.insert(anchor, AnchoredValue { parsed, size });
        }
        Ok(parsed)
    }

    fn parse_scalar(
        &mut self,
        text: &str,
        style: ScalarStyle,
        span: Range<usize>,
        context: Context,
    ) -> Result<ParsedValue, SyntaxError> {
        let size = Size {
            text: text.len(),
            memory: 0,
        };
        self.add_size(size, span.start)?;
        let value = scalar_value(text, style);
        if value.is_string() {
            let scalar = Scalar {
                source: self.text,
                start: span.start,
                end: span.end,
                key_start: context.key_start.unwrap_or(span.start),
                style,
                value: text,
            };
            let is_in_list = context.key_start.is_none();
            scalar.check(TextKind::from_key(context.key, is_in_list))?;
            if self.prose_error.is_none() {
                self.prose_error = scalar.check(TextKind::Prose).err();
            }
        }
        Ok(ParsedValue {
            value,
            node: SourceNode::at(span.start),
            height: 1,
        })
    }

    fn parse_list(&mut self, start: usize, outer: Context) -> Result<ParsedValue, SyntaxError> {
        let size = Size {
            text: 0,
            memory: LIST_BYTES,
        };
        self.add_size(size, start)?;
        let context = Context {
            depth: outer.depth + 1,
            key_start: None,
            ..outer
        };
        let mut items = Vec::new();
        let mut nodes = Vec::new();
        let mut height = 0;
        while let Some((event, span)) = self.next_in_collection()? {
            let item = self.parse_value(event, span, context)?;
            items.push(item.value);
            nodes.push(item.node);
            height = height.max(item.height);
        }
        Ok(ParsedValue {
            value: items.into(),
            node: SourceNode::at(start).with_children(nodes),
            height: height + 1,
        })
    }

    fn parse_map(&mut self, start: usize, depth: usize) -> Result<ParsedValue, SyntaxError> {
        let size = Size {
            text: 0,
            memory: MAP_BYTES,
        };
        self.add_size(size, start)?;
        let mut fields = BTreeMap::new();
        let mut merged = Vec::new();
        let mut height = 0;
        while let Some((key_event, key_span)) = self.next_in_collection()? {
            let key_start = key_span.start;
            let is_merge =
                matches!(&key_event, Event::Scalar(key, ScalarStyle::Plain, ..) if key == "<<");
            let key = parse_key(key_event, key_start)?;
            if fields.contains_key(&key) {
                let message = format!("the key `{key}` appears twice; keep one");
                return Err(SyntaxError::new(key_start, message));
            }
            let key_size = Size {
                text: key.len(),
                memory: KEY_BYTES,
            };
            self.add_size(key_size, key_start)?;
            let context = Context {
                depth: depth + 1,
                key: &key,
                key_start: Some(key_start),
            };
            let (event, span) = self.events.next()?;
            let field = self.parse_value(event, span, context)?;
            height = height.max(field.height);
            if is_merge {
                merged.extend(merged_fields(field, key_start)?);
            } else {
                fields.insert(key, (field.value, field.node.with_key_at(key_start)));
            }
        }
        for (key, field) in merged {
            fields.entry(key).or_insert(field);
        }
        let (object, nodes): (serde_json::Map<_, _>, _) = fields
            .into_iter()
            .map(|(key, (value, node))| ((key, value), node))
            .unzip();
        Ok(ParsedValue {
            value: object.into(),
            node: SourceNode::at(start).with_children(nodes),
            height: height + 1,
        })
    }

    /// Returns the first event of the next item or key, or `None` at the end of a list or map.
    fn next_in_collection(&mut self) -> Result<Option<SpannedEvent<'a>>, SyntaxError> {
        match self.events.next()? {
            (Event::SequenceEnd | Event::MappingEnd, _) => Ok(None),
            next => Ok(Some(next)),
        }
    }

    fn expand_alias(
        &mut self,
        anchor: usize,
        start: usize,
        depth: usize,
    ) -> Result<ParsedValue, SyntaxError> {
        let Some(anchored) = self.anchors.get(&anchor) else {
            let message = "an alias cannot be used inside its own anchor; move it out";
            return Err(SyntaxError::new(start, message));
        };
        if depth + anchored.parsed.height > MAX_DEPTH {
            return Err(too_deep(start));
        }
        self.add_copy(anchored.size, start)?;
        Ok(self.anchors[&anchor].parsed.clone())
    }

    /// Counts a copy that an anchor or an alias makes. Fails at `offset` if it exceeds a limit.
    fn add_copy(&mut self, size: Size, offset: usize) -> Result<(), SyntaxError> {
        self.copied_bytes += size.text;
        if self.copied_bytes > MAX_COPIED_BYTES || self.size.memory + size.memory > MAX_MEMORY_BYTES
        {
            let message = "anchors and aliases copy more than 4 MiB, or too many values; use fewer";
            return Err(SyntaxError::new(offset, message));
        }
        self.add_size(size, offset)
    }

    /// Adds to the document's size. Fails at `offset` if it exceeds the memory limit.
    fn add_size(&mut self, size: Size, offset: usize) -> Result<(), SyntaxError> {
        self.size.text += size.text;
        self.size.memory += size.memory;
        if self.size.memory > MAX_MEMORY_BYTES {
            return Err(SyntaxError::new(offset, TOO_MANY_VALUES));
        }
        Ok(())
    }
}

type Field = (String, (Value, SourceNode));

/// Returns the fields of the map, or list of maps, that follows the merge key `<<` at `offset`.
fn merged_fields(parsed: ParsedValue, offset: usize) -> Result<Vec<Field>, SyntaxError> {
    let maps = match parsed.value {
        Value::Array(maps) => maps.into_iter().zip(parsed.node.into_children()).collect(),
        map => vec![(map, parsed.node)],
    };
    let mut fields = Vec::new();
    for (map, node) in maps {
        let Value::Object(map) = map else {
            let message = "`<<` merges a map or a list of maps; give it one, or quote the key";
            return Err(SyntaxError::new(offset, message));
        };
        let located = map.into_iter().zip(node.into_children());
        fields.extend(located.map(|((key, value), node)| (key, (value, node))));
    }
    Ok(fields)
}

fn parse_key(event: Event, offset: usize) -> Result<String, SyntaxError> {
    match event {
        Event::Scalar(key, ..) => Ok(key.to_string()),
        _ => Err(SyntaxError::new(offset, "a key must be plain text")),
    }
}

/// Converts a scalar to a JSON value. Apart from the spellings of null and booleans below, a scalar
/// is a string unless JSON reads it as something else. So `no` and `1:30` are strings.
fn scalar_value(text: &str, style: ScalarStyle) -> Value {
    if style != ScalarStyle::Plain {
        return text.into();
    }
    match text {
        "" | "~" => Value::Null,
        "True" | "TRUE" => true.into(),
        "False" | "FALSE" => false.into(),
        _ => serde_json::from_str(text).unwrap_or_else(|_| text.into()),
    }
}

fn too_deep(offset: usize) -> SyntaxError {
    let message = format!("this value is nested more than {MAX_DEPTH} levels deep");
    SyntaxError::new(offset, message)
}
