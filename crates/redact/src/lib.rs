//! Keeps a run's secrets out of its record.
//!
//! This catches accidents, such as `env` or a verbose `curl`. An agent that is given a secret and
//! sets out to smuggle it can always find an encoding that is not listed here.

mod forms;
mod scanner;
mod unquote;

use std::collections::BTreeSet;
use std::ops::{Bound, Range};

use aho_corasick::AhoCorasick;
use serde_json::Value;
use zeroshot_error::{Error, Result};
use zeroshot_protocol::credentials::GitCredentials;
use zeroshot_protocol::graph::Type;
use zeroshot_protocol::submission::Secrets;

use self::forms::MIN_DERIVED_BYTES;
pub use self::scanner::SecretScanner;
use self::unquote::Unquoted;

const MASK: &str = "[redacted]";
/// Anything shorter would mask ordinary text all over the log.
const MIN_BYTES: usize = 4;
/// The length of `\U0001f600`, the longest escape for one character.
const MAX_CHARACTER_ESCAPE_BYTES: usize = 10;
/// Fields that travel with credentials, and that an error message is useless without.
const PUBLIC_ENDINGS: [&str; 6] = [
    "_REGION",
    "_BASE_URL",
    "_HOST",
    "_PORT",
    "_MODEL",
    "_API_VERSION",
];

#[derive(Clone)]
pub struct Secret {
    /// What a message calls it.
    pub name: String,
    pub value: String,
}

impl Secret {
    /// `None` for a setting, or a value that is too short to mask.
    pub fn of_field(name: &str, value: &str) -> Option<Self> {
        (!is_public(name, value) && value.len() >= MIN_BYTES).then(|| Self {
            name: name.into(),
            value: value.into(),
        })
    }
}

/// The values of a run that are to be kept secret.
pub fn secrets_of(secrets: &Secrets) -> Vec<Secret> {
    let fields = secrets.connections.values().flatten();
    let fields = fields.map(|(name, value)| (name.as_str(), value.expose().trim()));
    let git = secrets
        .git
        .iter()
        .flat_map(|credentials| match credentials {
            GitCredentials::Https { password, .. } => [Some(("the Git password", password)), None],
            GitCredentials::Ssh {
                private_key,
                forge_token,
                ..
            } => [
                Some(("the SSH key", private_key)),
                forge_token
                    .as_ref()
                    .map(|token| ("the forge's token", token)),
            ],
            GitCredentials::User { forge_token, .. } => [
                forge_token
                    .as_ref()
                    .map(|token| ("the forge's token", token)),
                None,
            ],
            GitCredentials::GithubApp { private_key, .. } => {
                [Some(("the GitHub App's key", private_key)), None]
            }
        });
    let git = git
        .flatten()
        .map(|(name, value)| (name, value.expose().trim()));
    let all = fields
        .chain(git)
        .flat_map(|(name, value)| [Secret::of_field(name, value), password_in(name, value)]);
    all.flatten().collect()
}

/// A local run's nodes get these variables.
pub fn proxy_passwords() -> impl Iterator<Item = Secret> {
    crate::PROXIES
        .into_iter()
        .filter_map(|name| password_in(name, &std::env::var(name).ok()?))
}

/// Programs take an address apart, and print its password alone.
fn password_in(name: &str, address: &str) -> Option<Secret> {
    let url = url::Url::parse(address).ok()?;
    let password = url
        .password()
        .filter(|password| password.len() >= MIN_DERIVED_BYTES)?;
    Some(Secret {
        name: name.into(),
        value: password.into(),
    })
}

fn is_public(name: &str, value: &str) -> bool {
    let ends_so = PUBLIC_ENDINGS
        .iter()
        .any(|ending| format!("_{name}").ends_with(ending));
    matches!(name, "GATEWAY_API" | "GIT_USERNAME" | "GIT_SSH_KNOWN_HOSTS")
        || ends_so && !value.contains(['@', '?'])
}

pub struct Redactor {
    forms: BTreeSet<Vec<u8>>,
    /// Finds the `forms`, which it numbers in their order.
    finder: AhoCorasick,
    /// For each form, whether it is so short that it counts only with quoting inside it.
    needs_quoting: Vec<bool>,
    short_lines: Vec<ShortLine>,
}

/// A line of a secret that is too short to mask wherever it occurs. It is masked where it is next
/// to the same line breaks as in the secret.
struct ShortLine {
    unquoted: Vec<u8>,
    follows_break: bool,
    precedes_break: bool,
}

impl ShortLine {
    fn all_of(secret: &str) -> impl Iterator<Item = Self> {
        let count = secret.lines().count();
        let lines = secret
            .lines()
            .enumerate()
            .filter(move |(_, line)| count > 1 && line.trim().len() < MIN_DERIVED_BYTES);
        let lines = lines.map(move |(index, line)| Self {
            unquoted: Unquoted::new(line.trim().as_bytes()).bytes,
            follows_break: index > 0,
            precedes_break: index + 1 < count,
        });
        lines.filter(|line| line.unquoted.len() >= MIN_BYTES)
    }

    fn find_in(&self, text: &[u8]) -> Option<Range<usize>> {
        let start = text.len() - text.trim_ascii_start().len();
        let end = text.trim_ascii_end().len();
        let range = match self.follows_break {
            true => start..start + self.unquoted.len(),
            false => end.checked_sub(self.unquoted.len())?..end,
        };
        let is_placed = !self.precedes_break || range.end == end;
        (is_placed && text.get(range.clone())? == self.unquoted).then_some(range)
    }
}

impl Redactor {
    pub fn new(secrets: &[Secret]) -> Result<Self> {
        let values = secrets.iter().map(|secret| secret.value.as_str());
        let encoded = values
            .clone()
            .flat_map(|value| [forms::whole(value), forms::pieces(value)]);
        let encoded: BTreeSet<_> = encoded.flatten().map(String::into_bytes).collect();
        let lines = values.clone().flat_map(str::lines).map(str::trim);
        let lines = lines.filter(|line| line.len() >= MIN_DERIVED_BYTES);
        let unquoted = values.clone().chain(lines).flat_map(unquote::forms_of);
        let mut forms: BTreeSet<_> = unquoted.filter(|form| form.len() >= MIN_BYTES).collect();
        forms.extend(encoded.iter().cloned());
        let needs_quoting = forms
            .iter()
            .map(|form| form.len() < MIN_DERIVED_BYTES && !encoded.contains(form));
        Ok(Self {
            finder: AhoCorasick::new(&forms).map_err(Error::permanent)?,
            needs_quoting: needs_quoting.collect(),
            short_lines: values.flat_map(ShortLine::all_of).collect(),
            forms,
        })
    }

    /// Returns the parts of the text that hold a secret, in order. Matches that overlap make one
    /// part, so that no secret uncovers the rest of another.
    fn find(&self, text: &str) -> Vec<Range<usize>> {
        let mut spans = Vec::new();
        self.find_forms(text.as_bytes(), |range| range, &mut spans);
        if Unquoted::is_needed_for(text.as_bytes()) {
            let unquoted = Unquoted::new(text.as_bytes());
            self.find_forms(
                &unquoted.bytes,
                |range| unquoted.original(range),
                &mut spans,
            );
        }
        spans.sort_by_key(|span| span.end);
        let mut merged = Vec::new();
        for Range { start, end } in spans {
            merge(
                &mut merged,
                text.floor_char_boundary(start)..text.ceil_char_boundary(end),
            );
        }
        merged
    }

    /// Adds the matches in `bytes` to `spans`, as the ranges of the text that `original` gives.
    fn find_forms(
        &self,
        bytes: &[u8],
        original: impl Fn(Range<usize>) -> Range<usize>,
        spans: &mut Vec<Range<usize>>,
    ) {
        let mut merged = Vec::new();
        for found in self.finder.find_overlapping_iter(bytes) {
            let span = original(found.range());
            if span.len() > found.len() || !self.needs_quoting[found.pattern()] {
                merge(&mut merged, span);
            }
        }
        spans.extend(merged);
        spans.extend(
            self.short_lines
                .iter()
                .filter_map(|line| line.find_in(bytes))
                .map(original),
        );
    }

    pub fn text(&self, text: &str) -> String {
        let (mut redacted, mut copied) = (String::with_capacity(text.len()), 0);
        for span in self.find(text) {
            redacted.extend([&text[copied..span.start], MASK]);
            copied = span.end;
        }
        redacted + &text[copied..]
    }

    /// Where text that will go on can be cut with no secret on both sides: after a space, or after a
    /// pause at its end.
    pub fn last_break(&self, text: &str, is_paused: bool) -> usize {
        let bytes = text.as_bytes();
        // The text may end in the middle of an escape.
        let tail = bytes
            .iter()
            .enumerate()
            .rev()
            .take(MAX_CHARACTER_ESCAPE_BYTES);
        let mut tail = tail.take_while(|(_, byte)| **byte != b' ');
        let escape = tail
            .find(|(_, byte)| b"\\&".contains(byte))
            .map(|(start, _)| start);
        let unquoted = Unquoted::up_to(bytes, escape.unwrap_or(bytes.len()));
        let quoted_start = self.unfinished_form(&unquoted.bytes);
        let quoted_start = quoted_start.map(|start| unquoted.original(start..start + 1).start);
        let undecided = [self.unfinished_form(bytes), quoted_start, escape]
            .into_iter()
            .flatten();
        let mut is_inside = vec![false; text.len() + 1];
        for span in undecided
            .map(|start| start..text.len() + 1)
            .chain(self.find(text))
        {
            is_inside[span.start + 1..span.end].fill(true);
        }
        let spaces = text.rmatch_indices(' ').map(|(place, _)| place + 1);
        is_paused
            .then_some(text.len())
            .into_iter()
            .chain(spaces)
            .find(|place| !is_inside[*place])
            .unwrap_or(0)
    }

    /// Where a form begins that later text could complete.
    fn unfinished_form(&self, text: &[u8]) -> Option<usize> {
        (text.len().saturating_sub(self.finder.max_pattern_len())..text.len()).find(|start| {
            let rest = &text[*start..];
            let mut later = self
                .forms
                .range::<[u8], _>((Bound::Excluded(rest), Bound::Unbounded));
            later.next().is_some_and(|form| form.starts_with(rest))
        })
    }

    /// An answer. The field names and labels that its type declares are public, and stay as they
    /// are, or a short password could break a verdict.
    pub fn answer(&self, value: Value, declared: Option<&Type>) -> Value {
        match (value, declared) {
            (Value::String(label), Some(Type::Enum { values }))
                if values.contains(label.as_str()) =>
            {
                label.into()
            }
            (Value::String(text), _) => self.text(&text).into(),
            (Value::Number(number), _) if self.is_long_secret(&number.to_string()) => 0.into(),
            (Value::Array(members), _) => {
                let items = declared.and_then(Type::items);
                members
                    .into_iter()
                    .map(|member| self.answer(member, items))
                    .collect()
            }
            (Value::Object(members), _) => {
                let members = members.into_iter().map(|(key, member)| {
                    match declared.and_then(|record| record.field(&key)) {
                        Some(field) => (key, self.answer(member, Some(field))),
                        None => (self.text(&key), self.answer(member, None)),
                    }
                });
                members.collect()
            }
            (other, _) => other,
        }
    }

    /// A short number, such as a port, turns up in answers by chance.
    fn is_long_secret(&self, digits: &str) -> bool {
        self.finder
            .find_overlapping_iter(digits)
            .any(|found| found.len() >= MIN_DERIVED_BYTES)
    }
}

/// Adds a span that ends no earlier than the others, and joins it with those that it overlaps.
fn merge(spans: &mut Vec<Range<usize>>, mut span: Range<usize>) {
    while let Some(earlier) = spans.pop_if(|earlier| earlier.end > span.start) {
        span.start = span.start.min(earlier.start);
    }
    spans.push(span);
}

#[cfg(test)]
mod tests;

/// Variables that a local run's nodes get, and that may hold a password.
pub const PROXIES: [&str; 4] = ["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"];
