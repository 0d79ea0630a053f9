//! Exchanges the parts of a source file that are tests for those of another version of the file.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

/// A test, in a form that does not depend on its place or its layout.
#[derive(PartialEq, Eq, Hash)]
pub struct InlineTest {
    pub name: String,
    /// The tokens of the test and of the test helpers that it uses, or a doctest's code.
    pub content: BTreeSet<String>,
}

pub struct Part {
    /// What identifies the part in both versions, such as the path of its item.
    pub key: String,
    pub range: Range<usize>,
    pub kind: PartKind,
}

pub enum PartKind {
    /// Code that exists only for tests. `parent` is the key of the `End` of what holds it.
    TestCode { parent: String },
    /// An item's documentation, which may be empty, and the doctests in it.
    Docs { examples: Vec<String> },
    /// The place at which more items can be added to a file or a module.
    End,
}

/// Returns `code` with the tests of `donor`. `find_parts` lists a file's parts.
pub fn exchange(code: &str, donor: &str, find_parts: fn(&str) -> Vec<Part>) -> String {
    let (own_parts, donor_parts) = (find_parts(code), find_parts(donor));
    let (own_by_key, donor_by_key) = (by_key(&own_parts), by_key(&donor_parts));
    let text_of = |part: &Part| &donor[part.range.clone()];
    let mut edits: Vec<(Range<usize>, String)> = Vec::new();
    for part in &own_parts {
        let other = donor_by_key.get(part.key.as_str());
        match (&part.kind, other.map(|other| (&other.kind, text_of(other)))) {
            (PartKind::TestCode { .. }, other) => {
                let text = other.map_or("", |(_, text)| text);
                edits.push((part.range.clone(), text.into()));
            }
            (PartKind::Docs { examples: own }, Some((PartKind::Docs { examples }, text)))
                if !examples.iter().all(|example| own.contains(example)) =>
            {
                edits.push((part.range.clone(), format!("{text}\n")));
            }
            _ => {}
        }
    }
    for part in &donor_parts {
        if let PartKind::TestCode { parent } = &part.kind
            && !own_by_key.contains_key(part.key.as_str())
            && let Some(end) = own_by_key.get(parent.as_str())
        {
            edits.push((end.range.clone(), format!("\n{}\n", text_of(part))));
        }
    }
    edits.sort_by_key(|(range, _)| (range.start, range.end));
    let mut text = String::new();
    let mut position = 0;
    for (range, replacement) in edits {
        if range.start >= position {
            text.extend([&code[position..range.start], &replacement]);
            position = range.end;
        }
    }
    text + &code[position..]
}

/// Gives each key that has occurred before a number, so that keys are unique.
pub fn number_repeated_key(key: String, counts: &mut HashMap<String, usize>) -> String {
    let count = counts.entry(key.clone()).or_default();
    *count += 1;
    format!("{key}#{count}")
}

fn by_key(parts: &[Part]) -> HashMap<&str, &Part> {
    parts.iter().map(|part| (part.key.as_str(), part)).collect()
}
