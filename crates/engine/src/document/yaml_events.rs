//! The YAML parser's events, with byte offsets and with a bound on the parser's memory.
//!
//! The parser keeps all the tokens of a `[...]` or `{...}` until it knows that no `:` follows, at
//! over 100 bytes each. So its input ends once it has read too far past its last event.

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;
use std::str::Chars;

use saphyr_parser::{BufferedInput, Event, Marker, Parser, Span};

use super::SyntaxError;

/// The most punctuation marks and line breaks that the parser may read in brackets without giving an event.
const MAX_PENDING_MARKS: usize = 60_000;
const TOO_LONG: &str = "this `[...]` or `{...}` has too many values; write one on each line, or give \
    the file a name that ends in `.json` if it is JSON";

pub struct Events<'a> {
    text: &'a str,
    parser: Parser<'a, BufferedInput<Input<'a>>>,
    lookahead: Rc<Lookahead>,
    /// The parser counts characters. This is its latest position, and the same in bytes.
    character_index: usize,
    byte_offset: usize,
}

#[derive(Default)]
struct Lookahead {
    /// The byte offset at which the last event ends.
    start: Cell<usize>,
    marks: Cell<usize>,
    is_exceeded: Cell<bool>,
}

struct Input<'a> {
    text: &'a str,
    rest: Chars<'a>,
    lookahead: Rc<Lookahead>,
}

impl Iterator for Input<'_> {
    type Item = char;

    fn next(&mut self) -> Option<char> {
        let Lookahead {
            start,
            marks,
            is_exceeded,
        } = &*self.lookahead;
        let next = self.rest.next().filter(|_| !is_exceeded.get())?;
        if matches!(
            next,
            ',' | ':' | '?' | '[' | ']' | '{' | '}' | '&' | '*' | '!' | '"' | '\'' | '\n'
        ) {
            marks.set(marks.get() + 1);
            if marks.get() == MAX_PENDING_MARKS {
                is_exceeded.set(!starts_with_text(&self.text[start.get()..]));
            }
        }
        Some(next)
    }
}

/// Whether the next value is a text, which is one token however many marks it has.
fn starts_with_text(rest: &str) -> bool {
    let lines = rest.lines().map(|line| {
        let words = line
            .split_ascii_whitespace()
            .take_while(|word| !word.starts_with('#'));
        words.filter(|word| !word.starts_with(['&', '!']) || word.contains(['[', '{']))
    });
    let mut words = lines
        .flatten()
        .map(|word| word.trim_start_matches(['-', '?', ':', ',', '.']));
    words
        .find(|word| !word.is_empty())
        .is_none_or(|word| !word.starts_with(['[', '{', ']', '}', '&', '!']))
}

impl<'a> Events<'a> {
    pub fn new(text: &'a str) -> Self {
        let lookahead = Rc::<Lookahead>::default();
        let input = Input {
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

    /// Returns the next event, and the bytes in which it is written.
    pub fn next(&mut self) -> Result<(Event<'a>, Range<usize>), SyntaxError> {
        let next = self
            .parser
            .next()
            .unwrap_or(Ok((Event::StreamEnd, Span::default())));
        if self.lookahead.is_exceeded.get() {
            return Err(SyntaxError::new(self.lookahead.start.get(), TOO_LONG));
        }
        let (event, span) = next.map_err(|error| {
            let advice = match error.info() {
                cause if cause.starts_with("mapping values are not allowed") => {
                    "; check the indent, and quote text that has `: ` in it"
                }
                cause if cause.starts_with("unexpected character") => "; put the text in quotes",
                _ => "",
            };
            let message = format!("not valid YAML: {}{advice}", error.info());
            SyntaxError::new(self.offset_of(error.marker()), message)
        })?;
        let bytes = self.offset_of(&span.start)..self.offset_of(&span.end);
        self.lookahead.start.set(bytes.end);
        self.lookahead.marks.set(0);
        Ok((event, bytes))
    }

    /// Moves from the latest position, which is near, so the whole file takes linear time.
    fn offset_of(&mut self, marker: &Marker) -> usize {
        let (before, after) = self.text.split_at(self.byte_offset);
        let distance = marker.index().abs_diff(self.character_index);
        if marker.index() >= self.character_index {
            for next in after.chars().take(distance) {
                self.byte_offset += next.len_utf8();
                self.character_index += 1;
            }
        } else {
            self.byte_offset -= before
                .chars()
                .rev()
                .take(distance)
                .map(char::len_utf8)
                .sum::<usize>();
            self.character_index = marker.index();
        }
        self.byte_offset
    }
}
