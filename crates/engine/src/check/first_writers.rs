//! An index of the first node that writes each path of the state, whether or not the write is
//! promoted.

use std::collections::HashMap;

use zeroshot_protocol::text::Name;

use super::tree::{NodeId, Tree};

pub struct FirstWriters<'a> {
    /// The first node that writes exactly this path.
    exact: HashMap<&'a [Name], NodeId>,
    /// The first node that writes this path or a path under it.
    at_or_under: HashMap<&'a [Name], NodeId>,
}

impl<'a> FirstWriters<'a> {
    pub fn new(tree: &Tree<'a>) -> Self {
        let mut writers = Self {
            exact: HashMap::new(),
            at_or_under: HashMap::new(),
        };
        for (id, node) in tree.executables() {
            for binding in &node.write_bindings {
                writers.exact.entry(&binding.target).or_insert(id);
                for prefix in prefixes(&binding.target) {
                    writers.at_or_under.entry(prefix).or_insert(id);
                }
            }
        }
        writers
    }

    /// Returns the first node that writes `path`, a prefix of it, or a path under it.
    pub fn find(&self, path: &[Name]) -> Option<NodeId> {
        let prefix_writers = prefixes(path).filter_map(|prefix| self.exact.get(prefix));
        prefix_writers
            .chain(self.at_or_under.get(path))
            .min()
            .copied()
    }
}

fn prefixes(path: &[Name]) -> impl Iterator<Item = &[Name]> {
    (1..=path.len()).map(|length| &path[..length])
}
