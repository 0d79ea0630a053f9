//! Wraps the YAML parser to give its events byte offsets and to limit its memory.
//!
//! The parser buffers all the tokens of a `[...]` or `{...}` until it knows that no `:` follows,
//! at over 100 bytes each. This module therefore ends the parser's input once the parser has read
//! too far past its last event.

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;
use std::str::Chars;

use saphyr_parser::{BufferedInput, Event, Marker, Parser, Span};

use super::error::SyntaxError;

/// The characters that can start or end a token.
const DELIMITERS: [char; 13] = [
    ',', ':', '?', '[', ']', '{', '}', '&', '*', '!', '"', '\'', '\n',
];
/// The most delimiters that the parser may read inside brackets without producing an event.
const MAX_LOOKAHEAD_DELIMITERS: usize = 60_000;
const LOOKAHEAD_EXCEEDED: &str = "this `[...]` or `{...}` has too many values; write one on each \
    line, or give the file a name that ends in `.json` if it is JSON";

/// An event, and the range of bytes in which it is written.
pub type SpannedEvent<'a> = (Event<'a>, Range<usize>);

pub struct EventReader<'a> {
    text: &'a str,
    parser: Parser<'a, BufferedInput<LimitedInput<'a>>>,
    lookahead: Rc<Lookahead>,
    /// The parser's latest position. The parser counts characters, not bytes.
    character_index: usize,
    /// The same position in bytes.
    byte_offset: usize,
}

/// How far the parser has read past its last event. The reader and the input share this state.
#[derive(Default)]
struct Lookahead {
    /// The byte offset at which the last event ends.
    start: Cell<usize>,
    delimiters: Cell<usize>,
    is_exceeded: Cell<bool>,
}

/// The parser's input, which ends early when the lookahead exceeds its limit.
struct LimitedInput<'a> {
    text: &'a str,
    rest: Chars<'a>,
    lookahead: Rc<Lookahead>,
}

impl Iterator for LimitedInput<'_> {
    type Item = char;

    fn next(&mut self) -> Option<char> {
        let lookahead = &*self.lookahead;
        if lookahead.is_exceeded.get() {
            return None;
        }
        let next = self.rest.next()?;
        if DELIMITERS.contains(&next) {
            let delimiters = lookahead.delimiters.get() + 1;
            lookahead.delimiters.set(delimiters);
            if delimiters == MAX_LOOKAHEAD_DELIMITERS {
                let pending = &self.text[lookahead.start.get()..];
                lookahead.is_exceeded.set(!starts_with_scalar(pending));
            }
        }
        Some(next)
    }
}

/// Returns whether the next value is a scalar, which is one token however many delimiters it has.
fn starts_with_scalar(text: &str) -> bool {
    let is_anchor_or_tag = |word: &str| word.starts_with(['&', '!']) && !word.contains(['[', '{']);
    let words_outside_comments = text.lines().flat_map(|line| {
        line.split_ascii_whitespace()
            .take_while(|word| !word.starts_with('#'))
    });
    words_outside_comments
        .filter(|word| !is_anchor_or_tag(word))
        .map(|word| word.trim_start_matches(['-', '?', ':', ',', '.']))
        .find(|word| !word.is_empty())
        .is_none_or(|word| !word.starts_with(['[', '{', ']', '}', '&', '!']))
}

impl<'a> EventReader<'a> {
    pub fn new(text: &'a str) -> Self {
        let lookahead = Rc::<Lookahead>::default();
        let input = LimitedInput {
            text,
            rest: text.chars(),
            lookahead: lookahead.clone(),
        };
        Self {
            text,
            parser: Parser::new_from_iter(input),
            lookahead,
            character_index: 0,
            byte_offset: 0,
        }
    }

    /// Returns the next event. After the end of the text, that is always `StreamEnd`.
    pub fn next(&mut self) -> Result<SpannedEvent<'a>, SyntaxError> {
        let next = self
            .parser
            .next()
            .unwrap_or(Ok((Event::StreamEnd, Span::default())));
        if self.lookahead.is_exceeded.get() {
            return Err(SyntaxError::new(
                self.lookahead.start.get(),
                LOOKAHEAD_EXCEEDED,
            ));
        }
        let (event, span) = next.map_err(|error| {
            let cause = error.info();
            let advice = if cause.starts_with("mapping values are not allowed") {
                "; check the indent, and quote text that has `: ` in it"
            } else if cause.starts_with("unexpected character") {
                "; put the text in quotes"
            } else if cause.ends_with("unknown anchor") {
                "; put text that begins with `*` in quotes"
            } else {
                ""
            };
            let message = format!("not valid YAML: {cause}{advice}");
            SyntaxError::new(self.byte_offset_of(error.marker()), message)
        })?;
        let bytes = self.byte_offset_of(&span.start)..self.byte_offset_of(&span.end);
        self.lookahead.start.set(bytes.end);
        self.lookahead.delimiters.set(0);
        Ok((event, bytes))
    }

    /// Converts a position of the parser's to a byte offset. It counts from the latest position,
    /// which is close by, so that converting all positions of a file takes linear time.
    fn byte_offset_of(&mut self, marker: &Marker) -> usize {
        let (before, after) = self.text.split_at(self.byte_offset);
        let distance = marker.index().abs_diff(self.character_index);
        if marker.index() >= self.character_index {
            for next in after.chars().take(distance) {
                self.byte_offset += next.len_utf8();
                self.character_index += 1;
            }
        } else {
            let skipped = before.chars().rev().take(distance);
            self.byte_offset -= skipped.map(char::len_utf8).sum::<usize>();
            self.character_index = marker.index();
        }
        self.byte_offset
    }
}
