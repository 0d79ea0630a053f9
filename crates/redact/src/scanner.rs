//! Finds whole secrets in files, as they are and without quoting or colour codes. White space is
//! passed over, so wrapping and indenting hide none.

use std::collections::{BTreeMap, BTreeSet};

use aho_corasick::AhoCorasick;

use super::Secret;
use super::forms::{self, MIN_DERIVED_BYTES};
use super::unquote::{self, MAX_ESCAPE_BYTES, Unquoted};
use zeroshot_error::{Error, Result};

/// A shorter value may well be a word, such as `production`, that the work needs.
const MIN_BYTES: usize = 12;

pub struct SecretScanner {
    pub secrets: Vec<Secret>,
    patterns: AhoCorasick,
    /// For each pattern, the place of its secret.
    owners: Vec<usize>,
}

/// The search of one file.
pub struct Search<'a> {
    scanner: &'a SecretScanner,
    /// The end of what was read, in which a match may have begun.
    recent: Vec<u8>,
    /// The same, unquoted. It stops where `undecoded` begins.
    recent_unquoted: Vec<u8>,
    /// The last bytes that were read, in which an escape may be unfinished.
    undecoded: Vec<u8>,
    /// Places among the sieve's secrets.
    pub found: BTreeSet<usize>,
}

impl SecretScanner {
    pub fn new(mut secrets: Vec<Secret>) -> Result<Self> {
        secrets.retain(|secret| dense(secret.value.as_bytes()).count() >= MIN_BYTES);
        let forms = secrets.iter().enumerate().flat_map(|(place, secret)| {
            let encoded = forms::whole(&secret.value)
                .into_iter()
                .map(String::into_bytes);
            let unquoted = unquote::forms_of(&secret.value).into_iter();
            let unquoted = unquoted.filter(|form| dense(form).count() >= MIN_DERIVED_BYTES);
            encoded
                .chain(unquoted)
                .map(move |form| (dense(&form).collect(), place))
        });
        let forms: BTreeMap<Vec<u8>, usize> = forms.collect();
        Ok(Self {
            patterns: AhoCorasick::new(forms.keys()).map_err(Error::permanent)?,
            owners: forms.into_values().collect(),
            secrets,
        })
    }

    pub fn search(&self) -> Search<'_> {
        Search {
            scanner: self,
            recent: Vec::new(),
            recent_unquoted: Vec::new(),
            undecoded: Vec::new(),
            found: BTreeSet::new(),
        }
    }
}

impl Search<'_> {
    pub fn read(&mut self, chunk: &[u8]) {
        let SecretScanner {
            patterns, owners, ..
        } = self.scanner;
        self.recent.extend(dense(chunk));
        self.undecoded.extend_from_slice(chunk);
        let complete = self.undecoded.len().saturating_sub(MAX_ESCAPE_BYTES);
        let unquoted = Unquoted::up_to(&self.undecoded, complete);
        self.undecoded.drain(..unquoted.consumed);
        self.recent_unquoted.extend(dense(&unquoted.bytes));

        // This may be the last chunk, so the rest is searched now, and again with the next one.
        let decoded = self.recent_unquoted.len();
        self.recent_unquoted
            .extend(dense(&Unquoted::new(&self.undecoded).bytes));
        for text in [&self.recent, &self.recent_unquoted] {
            let matches = patterns.find_overlapping_iter(text);
            self.found
                .extend(matches.map(|found| owners[found.pattern()]));
        }
        self.recent_unquoted.truncate(decoded);
        for text in [&mut self.recent, &mut self.recent_unquoted] {
            text.drain(..text.len().saturating_sub(patterns.max_pattern_len()));
        }
    }
}

fn dense(bytes: &[u8]) -> impl Iterator<Item = u8> {
    bytes
        .iter()
        .copied()
        .filter(|byte| !byte.is_ascii_whitespace())
}
