//! Finds whole secrets in files, both in the raw bytes and with quoting and colour codes removed.
//!
//! White space is ignored, so that wrapping or indenting a secret does not hide it.

use std::collections::{BTreeMap, BTreeSet};

use aho_corasick::AhoCorasick;
use zeroshot_error::{Error, Result};

use crate::encodings::{self, MIN_DERIVED_BYTES};
use crate::secret::Secret;
use crate::unquote::{self, MAX_ESCAPE_BYTES, Unquoted};

/// Shorter values are not searched for, because they may be words that the work needs, such as
/// `production`.
const MIN_SCANNED_BYTES: usize = 12;

pub struct SecretScanner {
    pub secrets: Vec<Secret>,
    matcher: AhoCorasick,
    /// For each of the matcher's patterns, the index of its secret.
    secret_indexes: Vec<usize>,
}

/// The state of the scan of one file, which is fed to it in chunks.
pub struct FileScan<'a> {
    scanner: &'a SecretScanner,
    /// The end of the input so far, in which a match may have begun.
    recent: Vec<u8>,
    /// The end of the unquoted input, up to where `undecoded` begins.
    recent_unquoted: Vec<u8>,
    /// The last bytes of the input, in which an escape may be unfinished.
    undecoded: Vec<u8>,
    /// The secrets that were found, as indexes into `SecretScanner::secrets`.
    pub found: BTreeSet<usize>,
}

impl SecretScanner {
    /// Returns false if the value is too short to be searched for.
    pub fn can_find(value: &str) -> bool {
        non_whitespace(value.as_bytes()).count() >= MIN_SCANNED_BYTES
    }

    pub fn new(mut secrets: Vec<Secret>) -> Result<Self> {
        secrets.retain(|secret| Self::can_find(&secret.value));
        let mut patterns = BTreeMap::<Vec<u8>, usize>::new();
        for (index, secret) in secrets.iter().enumerate() {
            for form in encodings::whole(&secret.value) {
                patterns.insert(non_whitespace(form.as_bytes()).collect(), index);
            }
            for form in unquote::forms_of(&secret.value) {
                let pattern: Vec<_> = non_whitespace(&form).collect();
                if pattern.len() >= MIN_DERIVED_BYTES {
                    patterns.insert(pattern, index);
                }
            }
        }
        Ok(Self {
            matcher: AhoCorasick::new(patterns.keys()).map_err(Error::permanent)?,
            secret_indexes: patterns.into_values().collect(),
            secrets,
        })
    }

    pub fn start_file(&self) -> FileScan<'_> {
        FileScan {
            scanner: self,
            recent: Vec::new(),
            recent_unquoted: Vec::new(),
            undecoded: Vec::new(),
            found: BTreeSet::new(),
        }
    }
}

impl FileScan<'_> {
    /// Scans the next chunk of the file.
    pub fn feed(&mut self, chunk: &[u8]) {
        let matcher = &self.scanner.matcher;
        self.recent.extend(non_whitespace(chunk));
        self.undecoded.extend_from_slice(chunk);
        let decodable = self.undecoded.len().saturating_sub(MAX_ESCAPE_BYTES);
        let unquoted = Unquoted::up_to(&self.undecoded, decodable);
        self.undecoded.drain(..unquoted.consumed);
        self.recent_unquoted.extend(non_whitespace(&unquoted.bytes));

        // This may be the last chunk, so the undecoded bytes are searched now, and again next time.
        let decoded_length = self.recent_unquoted.len();
        let rest = Unquoted::new(&self.undecoded);
        self.recent_unquoted.extend(non_whitespace(&rest.bytes));
        for text in [&self.recent, &self.recent_unquoted] {
            for found in matcher.find_overlapping_iter(text) {
                let index = self.scanner.secret_indexes[found.pattern()];
                self.found.insert(index);
            }
        }
        self.recent_unquoted.truncate(decoded_length);
        for text in [&mut self.recent, &mut self.recent_unquoted] {
            text.drain(..text.len().saturating_sub(matcher.max_pattern_len()));
        }
    }
}

fn non_whitespace(bytes: &[u8]) -> impl Iterator<Item = u8> {
    bytes
        .iter()
        .copied()
        .filter(|byte| !byte.is_ascii_whitespace())
}
