//! Hashes a text file in a way that tells reformatting from regeneration by a build.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Read;
use std::path::Path;

use cap_std::fs::Dir;
use serde::{Deserialize, Serialize};

use crate::file_copy::open_regular;

/// Larger files are assumed not to be source code.
const MAX_SOURCE_BYTES: u64 = 256 << 10;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct TextDigest {
    /// A hash of the exact text.
    bytes: u64,
    /// A hash of the set of words, which ignores layout, punctuation and order.
    words: u64,
}

impl TextDigest {
    /// Returns the digest of a file, or `None` if it is large, unreadable or not text.
    pub fn of(root: &Dir, path: &Path) -> Option<Self> {
        let mut file = open_regular(root, path).ok()?;
        if file.metadata().ok()?.len() > MAX_SOURCE_BYTES {
            return None;
        }
        let mut text = String::new();
        file.by_ref()
            .take(MAX_SOURCE_BYTES)
            .read_to_string(&mut text)
            .ok()?;
        let words: HashSet<_> = text
            .split(|character: char| !character.is_alphanumeric())
            .collect();
        let words = words.into_iter().filter(|word| !word.is_empty());
        Some(Self {
            bytes: hash(&text),
            words: words.map(hash).fold(0, u64::wrapping_add),
        })
    }

    /// Returns true if the text changed but its words did not. A build would produce either the
    /// same bytes or different words.
    pub fn is_reformatting_of(self, earlier: Self) -> bool {
        self.words == earlier.words && self.bytes != earlier.bytes
    }
}

fn hash(text: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    text.hash(&mut hasher);
    hasher.finish()
}
