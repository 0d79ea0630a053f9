//! Each verifier's latest verdict, and whether those approve a tree.

use std::collections::BTreeMap;

use serde_json::Value;
use zeroshot_protocol::approval::{Verdict, deciding};
use zeroshot_protocol::graph::Labels;
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::receipt::DeliveryRecord;
use zeroshot_protocol::text::Name;

use super::{Instance, Run};

pub(super) type Verdicts = BTreeMap<Instance, Verdict>;

/// Whether the deciding signals gave `label`. `None` if no signal has it.
pub(super) fn gives(declared: &BTreeMap<Name, Labels>, given: &Value, label: &str) -> Option<bool> {
    deciding(declared, label)
        .map(|(_, (signal, _))| given[signal.as_str()] == label)
        .reduce(|all, one| all && one)
}

impl Run {
    /// Why `tree` may not be delivered. Admission has ruled that out; this does not rely on it.
    pub(super) fn lack_of_approval(&self, tree: &ObjectId) -> Option<String> {
        let approval = self.admitted.plan().require_approval.as_ref()?;
        if approval.is_given(|name, label| self.has_accepted(name, label, tree)) {
            return None;
        }
        let lacking = approval.verifiers().into_iter();
        let lacking = lacking.filter(|(name, label)| !self.has_accepted(name, label, tree));
        let names: Vec<_> = lacking.map(|(name, _)| format!("`{name}`")).collect();
        Some(format!(
            "the tree {tree} is not delivered, as it lacks the approval of {}; resume with `--restart`",
            names.join(", ")
        ))
    }

    pub(super) fn delivery_record(&self, commit: ObjectId, tree: ObjectId) -> DeliveryRecord {
        let required = self
            .admitted
            .plan()
            .require_approval
            .iter()
            .flat_map(|all| all.verifiers());
        let approvers = required.filter(|(name, label)| self.has_accepted(name, label, &tree));
        DeliveryRecord {
            approved_by: approvers.map(|(name, _)| name.clone()).collect(),
            verdicts: self.verdicts.values().cloned().collect(),
            commit,
            tree,
        }
    }

    fn has_accepted(&self, name: &Name, label: &str, tree: &ObjectId) -> bool {
        let first = self.verdicts.range((name.clone(), Vec::new())..).next();
        first
            .zip(self.rules.get(name))
            .is_some_and(|((_, verdict), rules)| {
                (&verdict.node, &verdict.tree) == (name, tree)
                    && !rules.writes
                    && gives(&rules.signals, &verdict.signals, label) == Some(true)
            })
    }
}
