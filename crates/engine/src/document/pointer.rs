//! The path from the root of a document to one of its values.

use std::sync::Arc;

/// The keys and list indexes that lead to a value, like a JSON Pointer. It is a linked list, so
/// that many pointers can share their common prefix.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Pointer(Option<Arc<(Pointer, String)>>);

impl Pointer {
    /// Returns the pointer to the whole document.
    pub fn root() -> Self {
        Self(None)
    }

    /// Returns this pointer, extended by a key or an index.
    pub fn join(&self, segment: impl ToString) -> Self {
        Self(Some(Arc::new((self.clone(), segment.to_string()))))
    }

    /// Returns this pointer without its last segment. The root is its own parent.
    pub fn parent(&self) -> Self {
        match self.0.as_deref() {
            Some((parent, _)) => parent.clone(),
            None => Self::root(),
        }
    }

    /// Returns the keys and indexes, outermost first.
    pub(super) fn segments(&self) -> Vec<&str> {
        let links = std::iter::successors(self.0.as_deref(), |(parent, _)| parent.0.as_deref());
        let mut segments: Vec<_> = links.map(|(_, segment)| segment.as_str()).collect();
        segments.reverse();
        segments
    }
}
