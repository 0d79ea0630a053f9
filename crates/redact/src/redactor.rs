//! Masks secrets in text and in JSON, including their encoded, quoted and partial forms.

use std::collections::BTreeSet;
use std::ops::{Bound, Range};

use aho_corasick::AhoCorasick;
use serde_json::Value;
use zeroshot_error::{Error, Result};
use zeroshot_protocol::graph::Type;

use crate::encodings::{self, MIN_DERIVED_BYTES};
use crate::secret::{MIN_SECRET_BYTES, Secret};
use crate::unquote::{self, Unquoted};

pub const MASK: &str = "[redacted]";
/// The length of `\U0001f600`, the longest escape for one character.
const MAX_CHARACTER_ESCAPE_BYTES: usize = 10;

pub struct Redactor {
    /// Every form of every secret.
    patterns: BTreeSet<Vec<u8>>,
    /// Searches for the `patterns`, which it numbers in their sorted order.
    matcher: AhoCorasick,
    /// For each pattern, whether it is so short that a match counts only if it contains quoting.
    needs_quoting: Vec<bool>,
    short_lines: Vec<ShortLine>,
}

/// A line of a multi-line secret that is too short to mask wherever it occurs. It is masked only
/// where it touches the same line breaks as in the secret.
struct ShortLine {
    unquoted: Vec<u8>,
    follows_break: bool,
    precedes_break: bool,
}

impl ShortLine {
    fn all_in(secret: &str) -> Vec<Self> {
        let line_count = secret.lines().count();
        if line_count < 2 {
            return Vec::new();
        }
        let lines = secret.lines().map(str::trim).enumerate();
        lines
            .filter(|(_, line)| line.len() < MIN_DERIVED_BYTES)
            .map(|(index, line)| Self {
                unquoted: Unquoted::new(line.as_bytes()).bytes,
                follows_break: index > 0,
                precedes_break: index + 1 < line_count,
            })
            .filter(|line| line.unquoted.len() >= MIN_SECRET_BYTES)
            .collect()
    }

    fn find_in(&self, text: &[u8]) -> Option<Range<usize>> {
        let start = text.len() - text.trim_ascii_start().len();
        let end = text.trim_ascii_end().len();
        let range = if self.follows_break {
            start..start + self.unquoted.len()
        } else {
            end.checked_sub(self.unquoted.len())?..end
        };
        if self.precedes_break && range.end != end {
            return None;
        }
        (text.get(range.clone())? == self.unquoted).then_some(range)
    }
}

impl Redactor {
    pub fn new(secrets: &[Secret]) -> Result<Self> {
        let mut encoded = BTreeSet::new();
        let mut patterns = BTreeSet::new();
        let mut short_lines = Vec::new();
        for Secret { value, .. } in secrets {
            encoded.extend(encodings::whole(value).into_iter().map(String::into_bytes));
            encoded.extend(
                encodings::fragments(value)
                    .into_iter()
                    .map(String::into_bytes),
            );
            patterns.extend(unquote::forms_of(value));
            patterns.extend(encodings::long_lines(value).flat_map(unquote::forms_of));
            short_lines.extend(ShortLine::all_in(value));
        }
        patterns.retain(|pattern| pattern.len() >= MIN_SECRET_BYTES);
        patterns.extend(encoded.iter().cloned());
        let needs_quoting = patterns
            .iter()
            .map(|pattern| pattern.len() < MIN_DERIVED_BYTES && !encoded.contains(pattern))
            .collect();
        Ok(Self {
            matcher: AhoCorasick::new(&patterns).map_err(Error::permanent)?,
            patterns,
            needs_quoting,
            short_lines,
        })
    }

    /// Returns the text with each secret replaced by `[redacted]`.
    pub fn redact(&self, text: &str) -> String {
        let mut redacted = String::with_capacity(text.len());
        let mut copied_up_to = 0;
        for span in self.find_secrets(text) {
            redacted.extend([&text[copied_up_to..span.start], MASK]);
            copied_up_to = span.end;
        }
        redacted + &text[copied_up_to..]
    }

    /// Redacts an answer at every depth. The field names and labels that `value_type` declares are
    /// public, so they are left alone. Otherwise a short password could break a verdict.
    pub fn redact_json(&self, value: Value, value_type: Option<&Type>) -> Value {
        match (value, value_type) {
            (Value::String(label), Some(Type::Enum { values }))
                if values.contains(label.as_str()) =>
            {
                label.into()
            }
            (Value::String(text), _) => self.redact(&text).into(),
            (Value::Number(number), _) if self.has_long_secret(&number.to_string()) => 0.into(),
            (Value::Array(elements), _) => {
                let element_type = value_type.and_then(Type::items);
                elements
                    .into_iter()
                    .map(|element| self.redact_json(element, element_type))
                    .collect()
            }
            (Value::Object(object), _) => {
                let fields = object.into_iter().map(|(key, value)| {
                    match value_type.and_then(|record| record.field(&key)) {
                        Some(field_type) => (key, self.redact_json(value, Some(field_type))),
                        None => (self.redact(&key), self.redact_json(value, None)),
                    }
                });
                fields.collect()
            }
            (other, _) => other,
        }
    }

    /// Returns how many bytes of an unfinished line can be logged now without splitting a secret.
    /// The prefix ends after a space. If the output `is_paused`, it may also be the whole text.
    pub fn safe_prefix_length(&self, text: &str, is_paused: bool) -> usize {
        let bytes = text.as_bytes();
        let escape_start = find_unfinished_escape(bytes);
        let unquoted = Unquoted::up_to(bytes, escape_start.unwrap_or(bytes.len()));
        let plain_start = self.find_unfinished_match(bytes);
        let quoted_start = self
            .find_unfinished_match(&unquoted.bytes)
            .map(|start| unquoted.original_range(start..start + 1).start);
        let unfinished_spans = [plain_start, quoted_start, escape_start]
            .into_iter()
            .flatten()
            .map(|start| start..text.len() + 1);
        let mut is_inside_secret = vec![false; text.len() + 1];
        for span in unfinished_spans.chain(self.find_secrets(text)) {
            is_inside_secret[span.start + 1..span.end].fill(true);
        }
        if is_paused && !is_inside_secret[text.len()] {
            return text.len();
        }
        text.rmatch_indices(' ')
            .map(|(index, _)| index + 1)
            .find(|length| !is_inside_secret[*length])
            .unwrap_or(0)
    }

    /// Returns the ranges of the text that hold a secret, in order. Overlapping matches are merged,
    /// so that masking one secret does not leave the rest of another visible.
    fn find_secrets(&self, text: &str) -> Vec<Range<usize>> {
        let bytes = text.as_bytes();
        let mut spans = self.find_matches(bytes, |range| range);
        if Unquoted::is_needed_for(bytes) {
            let unquoted = Unquoted::new(bytes);
            let to_original = |range| unquoted.original_range(range);
            spans.extend(self.find_matches(&unquoted.bytes, to_original));
        }
        spans.sort_by_key(|span| span.end);
        let mut merged = Vec::new();
        for span in spans {
            let start = text.floor_char_boundary(span.start);
            let end = text.ceil_char_boundary(span.end);
            push_merged(&mut merged, start..end);
        }
        merged
    }

    /// Returns the matches in `bytes`, each mapped to a range of the text with `to_original`.
    fn find_matches(
        &self,
        bytes: &[u8],
        to_original: impl Fn(Range<usize>) -> Range<usize>,
    ) -> Vec<Range<usize>> {
        let mut spans = Vec::new();
        for found in self.matcher.find_overlapping_iter(bytes) {
            let span = to_original(found.range());
            let has_quoting = span.len() > found.len();
            if has_quoting || !self.needs_quoting[found.pattern()] {
                push_merged(&mut spans, span);
            }
        }
        for line in &self.short_lines {
            spans.extend(line.find_in(bytes).map(&to_original));
        }
        spans
    }

    /// Returns the start of the longest suffix that later text could extend into a match.
    fn find_unfinished_match(&self, text: &[u8]) -> Option<usize> {
        let earliest = text.len().saturating_sub(self.matcher.max_pattern_len());
        (earliest..text.len()).find(|start| {
            let suffix = &text[*start..];
            let after_suffix = (Bound::Excluded(suffix), Bound::Unbounded);
            let next_pattern = self.patterns.range::<[u8], _>(after_suffix).next();
            next_pattern.is_some_and(|pattern| pattern.starts_with(suffix))
        })
    }

    /// Returns true if a number contains a long secret. Short ones, such as a port, turn up in
    /// answers by chance.
    fn has_long_secret(&self, digits: &str) -> bool {
        self.matcher
            .find_overlapping_iter(digits)
            .any(|found| found.len() >= MIN_DERIVED_BYTES)
    }
}

/// Returns the start of an escape that may have been cut off by the end of the text.
fn find_unfinished_escape(text: &[u8]) -> Option<usize> {
    let earliest = text.len().saturating_sub(MAX_CHARACTER_ESCAPE_BYTES);
    (earliest..text.len())
        .rev()
        .take_while(|index| text[*index] != b' ')
        .find(|index| matches!(text[*index], b'\\' | b'&'))
}

/// Appends a span, and merges it with those that it overlaps. It must not end before any of them.
fn push_merged(spans: &mut Vec<Range<usize>>, mut span: Range<usize>) {
    while let Some(earlier) = spans.pop_if(|earlier| earlier.end > span.start) {
        span.start = span.start.min(earlier.start);
    }
    spans.push(span);
}
