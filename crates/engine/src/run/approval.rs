//! Checks at run time that the verifiers in the plan's `requireApproval` accepted the exact tree
//! that is delivered.
//!
//! Admission already proves this for every route (see `check::approval`). The check here uses the
//! recorded verdicts, so that neither check relies on the other.

use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::receipt::DeliveryRecord;
use zeroshot_protocol::text::Name;

use super::Run;
use super::node_instance::NodeInstance;

impl Run {
    /// Returns a failure message if `tree` lacks the approval that its delivery requires.
    pub(super) fn missing_approval(&self, tree: &ObjectId) -> Option<String> {
        if let Some(cause) = self.unreviewed_tests() {
            return Some(cause);
        }
        let approval = self.admitted.plan().require_approval.as_ref()?;
        if approval.is_satisfied(|name, label| self.has_accepted(name, label, tree)) {
            return None;
        }
        let missing: Vec<_> = approval
            .verifiers()
            .into_iter()
            .filter(|(name, label)| !self.has_accepted(name, label, tree))
            .map(|(name, _)| format!("`{name}`"))
            .collect();
        Some(format!(
            "the tree {tree} is not delivered, as it lacks the approval of {}; \
             resume with `--restart`",
            missing.join(", ")
        ))
    }

    /// Returns the verdicts and approvals that go into the receipt for a delivered commit.
    pub(super) fn delivery_record(&self, commit: ObjectId, tree: ObjectId) -> DeliveryRecord {
        let approval = &self.admitted.plan().require_approval;
        let approved_by = approval
            .iter()
            .flat_map(|approval| approval.verifiers())
            .filter(|(name, label)| self.has_accepted(name, label, &tree))
            .map(|(name, _)| name.clone())
            .collect();
        let mut verdicts = Vec::from_iter(self.verdicts.values().cloned());
        for record in verdicts.iter_mut().flat_map(|one| &mut one.reviewer.tests) {
            record.for_reviewers.clear();
        }
        DeliveryRecord {
            approved_by,
            coauthors: self.task.coauthors().into_iter().collect(),
            verdicts,
            commit,
            tree,
        }
    }

    /// Returns whether the verifier's latest verdict is about `tree` and has the accepting `label`.
    /// A verifier that can edit the run's files approves nothing.
    fn has_accepted(&self, verifier: &Name, label: &str, tree: &ObjectId) -> bool {
        // The verifier may be in a map with one item, so look for its first instance.
        let lowest_instance = NodeInstance {
            node: verifier.clone(),
            map_indices: Vec::new(),
        };
        let Some((_, verdict)) = self.verdicts.range(lowest_instance..).next() else {
            return false;
        };
        let Some(config) = self.node_configs.get(verifier) else {
            return false;
        };
        verdict.node == *verifier
            && verdict.tree == *tree
            && !config.is_writer
            && self.has_needed_waivers(verdict)
            && config.has_label(&verdict.signals, label) == Some(true)
    }
}
