//! Tells a file that a formatter has rewritten from one that a build has made again.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Read;
use std::path::Path;

use cap_std::fs::Dir;
use serde::{Deserialize, Serialize};

use crate::replica::open_regular;

/// A larger file is not taken for source code.
const MAX_SOURCE_BYTES: u64 = 256 << 10;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct TextDigest {
    bytes: u64,
    /// It stays the same whatever the layout, the punctuation and the order of the words.
    words: u64,
}

impl TextDigest {
    /// Returns `None` unless the file is short text.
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

    /// A build gives either the same bytes again, or other words.
    pub fn is_reformatting_of(self, earlier: Self) -> bool {
        self.words == earlier.words && self.bytes != earlier.bytes
    }
}

fn hash(text: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    text.hash(&mut hasher);
    hasher.finish()
}
