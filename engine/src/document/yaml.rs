//! Reads YAML as the JSON that it stands for, and notes where each value is written.

use std::collections::{BTreeMap, HashMap};

use saphyr_parser::{Event, Marker, Parser, ScalarStyle, Span, StrInput};
use serde_json::{Map, Value};
use zeroshot_protocol::json::MOST_BYTES;

use super::spot::{At, Spot};

const MOST_DEPTH: usize = 100;
/// What a value counts for beside its text, against the limit on size.
const BYTES_PER_VALUE: usize = 8;

type Fault = (At, String);

#[derive(Clone)]
struct Parsed {
    value: Value,
    spot: Spot,
    bytes: usize,
    height: usize,
}

struct Reader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    lines: Vec<&'a str>,
    /// Where the latest event ends.
    end: Marker,
    anchors: HashMap<usize, Parsed>,

    /// Anchors and aliases are copies, which a small file could otherwise multiply without end.
    copied_bytes: usize,
}

pub fn parse(text: &str) -> Result<(Value, Spot), Fault> {
    let mut reader = Reader {
        parser: Parser::new_from_str(text),
        lines: text.lines().collect(),
        end: Marker::default(),
        anchors: HashMap::new(),
        copied_bytes: 0,
    };
    let mut parsed = None;
    loop {
        match reader.next()? {
            (Event::StreamEnd, at) => {
                let Parsed { value, spot, .. } = parsed.ok_or((at, "the file is empty".into()))?;
                return Ok((value, spot));
            }
            (Event::DocumentStart(_), at) if parsed.is_some() => {
                return Err((at, "a second document begins here; keep one in a file".into()));
            }
            (Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd, _) => {}
            first => parsed = Some(reader.value(first, 0)?),
        }
    }
}

impl<'a> Reader<'a> {
    fn next(&mut self) -> Result<(Event<'a>, At), Fault> {
        let at = |marker: &Marker| At::Cell {
            line: marker.line().saturating_sub(1),
            column: marker.col(),
        };
        match self.parser.next().unwrap_or(Ok((Event::StreamEnd, Span::default()))) {
            Ok((event, span)) => {
                self.end = span.end;
                Ok((event, at(&span.start)))
            }
            Err(error) => {
                let advice = match error.info() {
                    cause if cause.starts_with("mapping values are not allowed") => {
                        "; check the indent, and quote text that has `: ` in it"
                    }
                    cause if cause.starts_with("unexpected character") => {
                        "; put the text in quotes"
                    }
                    _ => "",
                };
                Err((at(error.marker()), format!("not valid YAML: {}{advice}", error.info())))
            }
        }
    }

    fn value(&mut self, (event, at): (Event<'a>, At), depth: usize) -> Result<Parsed, Fault> {
        let plain = |value, bytes| Parsed {
            value,
            spot: Spot::at(at),
            bytes: bytes + BYTES_PER_VALUE,
            height: 1,
        };
        let (parsed, anchor) = match event {
            _ if depth > MOST_DEPTH => return Err(too_deep(at)),
            Event::Scalar(.., Some(_))
            | Event::SequenceStart(_, Some(_))
            | Event::MappingStart(_, Some(_)) => {
                return Err((
                    at,
                    "YAML takes a leading `!` for a tag; put the text in quotes".into(),
                ));
            }
            Event::Scalar(text, style, anchor, _) => {
                (plain(scalar(&text, style), text.len()), anchor)
            }
            Event::SequenceStart(anchor, _) => {
                (self.members(plain(Value::Array(Vec::new()), 0), depth)?, anchor)
            }
            Event::MappingStart(anchor, _) => {
                (self.members(plain(Map::new().into(), 0), depth)?, anchor)
            }
            Event::Alias(anchor) => {
                let original = self.anchors.get(&anchor).cloned();
                let original =
                    original.ok_or((at, "an alias cannot stand inside its own anchor".into()))?;
                self.count_copy(&original, at)?;
                return if depth + original.height > MOST_DEPTH {
                    Err(too_deep(at))
                } else {
                    Ok(original)
                };
            }
            _ => return Err((at, "not valid YAML: a value is missing".into())),
        };
        if anchor != 0 {
            self.count_copy(&parsed, at)?;
            self.anchors.insert(anchor, parsed.clone());
        }
        Ok(parsed)
    }

    fn members(&mut self, mut outer: Parsed, depth: usize) -> Result<Parsed, Fault> {
        let mut spots = BTreeMap::new();
        loop {
            let (key, start, first) = match (self.next()?, &outer.value) {
                ((Event::SequenceEnd | Event::MappingEnd, _), _) => break,
                (first, Value::Array(items)) => (items.len().to_string(), first.1, first),
                ((Event::Scalar(key, ScalarStyle::Plain, ..), at), _) if key == "<<" => {
                    return Err((
                        at,
                        "merge keys are not read; repeat the keys, or alias a whole value".into(),
                    ));
                }
                ((Event::Scalar(key, ..), at), _) => (key.into_owned(), at, self.next()?),
                ((_, at), _) => return Err((at, "a key must be plain text".into())),
            };
            if let (Event::Scalar(_, ScalarStyle::Plain, ..), at) = &first {
                self.refuse_mangled(&key, *at)?;
            }
            let Parsed { value, spot, bytes, height } = self.value(first, depth + 1)?;
            (outer.bytes, outer.height) =
                (outer.bytes + key.len() + bytes, outer.height.max(height + 1));
            if spots.insert(key.clone(), Spot { start, ..spot }).is_some() {
                return Err((start, format!("the key `{key}` appears twice; keep one")));
            }
            match &mut outer.value {
                Value::Array(items) => items.push(value),
                members => members[key] = value,
            }
        }
        outer.spot.members = spots.into();
        Ok(outer)
    }

    /// Unquoted, these texts would silently lose their end or their line breaks.
    fn refuse_mangled(&self, key: &str, start: At) -> Result<(), Fault> {
        let (line, column) = (self.end.line().saturating_sub(1), self.end.col());
        if key == "run" && matches!(start, At::Cell { line: first, .. } if first < line) {
            return Err((
                start,
                "YAML would join these lines into one command; write `run: |`".into(),
            ));
        }
        // A comment has a space after its `#`, and `issue #12` has none.
        let is_cut = ["prompt", "instructions", "task"].contains(&key)
            && self.lines.get(line).is_some_and(|text| {
                let mut rest = text.chars().skip(column).skip_while(|next| next.is_whitespace());
                rest.next() == Some('#') && rest.next().is_some_and(|next| !next.is_whitespace())
            });
        match is_cut {
            true => Err((
                At::Cell { line, column },
                "YAML drops the text from this `#` on; put the text in quotes".into(),
            )),
            false => Ok(()),
        }
    }

    fn count_copy(&mut self, copied: &Parsed, at: At) -> Result<(), Fault> {
        self.copied_bytes += copied.bytes;
        match self.copied_bytes > MOST_BYTES {
            true => Err((at, "anchors and aliases copy more than 4 MiB; use fewer".into())),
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

fn too_deep(at: At) -> Fault {
    (at, format!("it is nested more than {MOST_DEPTH} levels deep"))
}
