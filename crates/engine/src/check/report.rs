//! Collects validation errors, limits their number and size, and sorts them into document order.

use zeroshot_protocol::text::single_line;

use super::error::{CheckAborted, CheckResult, ValidationError, ValidationErrors};
use super::tree::{NodeId, Tree};

pub const MAX_ERRORS: usize = 100;
const MAX_MESSAGE_BYTES: usize = 1000;

pub struct Report<'a> {
    tree: &'a Tree<'a>,
    errors: Vec<(Option<NodeId>, ValidationError)>,
}

impl<'a> Report<'a> {
    pub fn new(tree: &'a Tree<'a>) -> Self {
        Self {
            tree,
            errors: Vec::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.errors.is_empty()
    }

    /// Adds an error in one node.
    pub fn node_error(
        &mut self,
        node: NodeId,
        code: &'static str,
        message: impl AsRef<str>,
    ) -> CheckResult {
        self.add(Some(node), code, message.as_ref())
    }

    /// Adds an error in the plan, the input or the graph as a whole.
    pub fn general_error(&mut self, code: &'static str, message: impl AsRef<str>) -> CheckResult {
        self.add(None, code, message.as_ref())
    }

    fn add(&mut self, node: Option<NodeId>, code: &'static str, message: &str) -> CheckResult {
        if self.errors.len() == MAX_ERRORS {
            return Err(CheckAborted::TooManyErrors);
        }
        let error = ValidationError {
            code,
            node: node.map(|id| self.tree.name(id).clone()),
            message: single_line(message, MAX_MESSAGE_BYTES),
        };
        self.errors.push((node, error));
        Ok(())
    }

    /// Returns the errors, if there are any. If checking was `aborted`, the last error says why.
    pub fn finish(mut self, aborted: Option<CheckAborted>) -> Result<(), ValidationErrors> {
        self.errors.sort_by_key(|(node, _)| *node);
        let mut errors: Vec<_> = self.errors.into_iter().map(|(_, error)| error).collect();
        errors.dedup();
        errors.extend(aborted.map(CheckAborted::to_error));
        if errors.is_empty() {
            Ok(())
        } else {
            Err(ValidationErrors(errors))
        }
    }
}
