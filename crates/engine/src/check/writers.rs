//! Which node first writes to a part of the state, whatever becomes of the write.

use std::collections::HashMap;

use zeroshot_protocol::text::Name;

use super::tree::{Id, Tree};

pub struct Writers<'a> {
    at: HashMap<&'a [Name], Id>,
    at_or_under: HashMap<&'a [Name], Id>,
}

impl<'a> Writers<'a> {
    pub fn new(tree: &Tree<'a>) -> Self {
        let mut writers = Self {
            at: HashMap::new(),
            at_or_under: HashMap::new(),
        };
        for (id, node) in tree.executables() {
            for binding in &node.write_bindings {
                writers.at.entry(&binding.target).or_insert(id);
                for prefix in prefixes(&binding.target) {
                    writers.at_or_under.entry(prefix).or_insert(id);
                }
            }
        }
        writers
    }

    /// The first node that writes at, above or under `path`.
    pub fn first(&self, path: &[Name]) -> Option<Id> {
        let above = prefixes(path).filter_map(|prefix| self.at.get(prefix));
        above.chain(self.at_or_under.get(path)).min().copied()
    }
}

fn prefixes(path: &[Name]) -> impl Iterator<Item = &[Name]> {
    (1..=path.len()).map(|length| &path[..length])
}
