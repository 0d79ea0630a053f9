//! Detects a repair loop that has stopped making progress, for plans that set `endOnStall`.
//!
//! The engine does this itself because a guard cannot compare Git trees. A loop has stalled if a
//! repair changed nothing and was rejected again, or if it restored a tree that was rejected
//! before.

use std::collections::{BTreeMap, HashMap};

use zeroshot_protocol::ids::ObjectId;

use super::node_config::VerdictKind;
use super::node_instance::NodeInstance;
use super::rejection::VerifierRejection;

/// Tracks which verifiers have rejected which trees. It sees only the verdicts of its own run, so
/// resuming a stalled run gives the worker another try.
#[derive(Default)]
pub(super) struct StallDetector {
    /// For each tree, the rejections that their verifiers have not since withdrawn.
    rejections: HashMap<ObjectId, BTreeMap<NodeInstance, VerifierRejection>>,
    last_reviewed_tree: Option<ObjectId>,
    /// Whether every rejection since the last step began repeats an earlier rejection of the same
    /// tree. It is `None` if there has been no rejection since then.
    are_all_repeated: Option<bool>,
}

impl StallDetector {
    pub fn record_verdict(
        &mut self,
        verifier: NodeInstance,
        tree: &ObjectId,
        rejection: Option<&VerifierRejection>,
    ) {
        self.last_reviewed_tree = Some(tree.clone());
        let rejections = self.rejections.entry(tree.clone()).or_default();
        if let Some(rejection) = rejection
            && rejection.kind == VerdictKind::Rejected
        {
            let is_repeated = rejections.insert(verifier, rejection.clone()).is_some();
            *self.are_all_repeated.get_or_insert(true) &= is_repeated;
        } else {
            rejections.remove(&verifier);
        }
    }

    /// Called before a step begins. Returns a failure message if the last repair changed nothing.
    pub fn check_before_repair(&mut self) -> Option<String> {
        if self.are_all_repeated.take() != Some(true) {
            return None;
        }
        self.describe(
            "a repair changed nothing",
            self.last_reviewed_tree.as_ref()?,
        )
    }

    /// Called before a verifier begins. Returns a failure message if a repair went back to `tree`,
    /// which was rejected in an earlier round.
    pub fn check_before_review(&self, tree: &ObjectId) -> Option<String> {
        if self.last_reviewed_tree.as_ref() == Some(tree) {
            return None;
        }
        self.describe("a repair brought back files of an earlier round", tree)
    }

    /// Returns the `cause` followed by a rejection of `tree`, or `None` if the tree has none.
    fn describe(&self, cause: &str, tree: &ObjectId) -> Option<String> {
        let rejection = self.rejections.get(tree)?.values().next()?;
        Some(format!(
            "{cause}, and the objection of `{}` stands: {}",
            rejection.node, rejection.message
        ))
    }
}
