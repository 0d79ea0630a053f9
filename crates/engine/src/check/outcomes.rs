//! Encodes the ways in which nodes can end as boolean variables.
//!
//! Every assignment of the variables is a possible outcome, so formulas need no side conditions.
//! Inside a loop or a map, the variables describe the current iteration or item. After a loop, they
//! describe its last iteration.

use std::collections::HashMap;

use zeroshot_protocol::graph::Guard;
use zeroshot_protocol::text::Name;

use super::controls::{ControlKind, ERROR_LABELS, ResolvedControl};
use super::error::CheckResult;
use super::formula::{FALSE, Formula, FormulaStore};
use super::limits::MAX_MAP_ITEMS;
use super::tree::{NodeId, Tree};
use super::work_budget::WorkBudget;

/// One boolean about one node. Variables are ordered by node first, because a formula is cheap to
/// extend with greater variables, and the analysis visits nodes in order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Variable {
    node: NodeId,
    kind: VariableKind,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum VariableKind {
    /// One bit of the number of map items in which a control has a given label. `bit` is the first
    /// field because sums stay small if bits of equal weight are adjacent in the variable order.
    CountBit {
        bit: u8,
        control: ControlKind,
        label: u32,
    },
    /// One step of the binary search that picks a control's label. True means the upper half.
    LabelBit {
        control: ControlKind,
        depth: u8,
    },
    Flag(Flag),
}

/// A fact about a node that may be true or false.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Flag {
    /// The node ended with an error.
    Failed,
    /// The node has an outcome, in a case in which the route does not determine that.
    HasRun,
    /// The node continues, in a case in which the labels that guards can see do not determine that.
    Continues,
}

/// Builds the formulas for the basic facts about nodes.
pub struct Outcomes<'a> {
    pub formulas: FormulaStore<'a, Variable>,
    pub budget: &'a WorkBudget,
    tree: &'a Tree<'a>,
    /// The greatest `k_of_map` count that tests each node. No guard can tell greater numbers apart,
    /// so this bounds the bits that a counter needs.
    max_counts: HashMap<&'a Name, u64>,
}

impl<'a> Outcomes<'a> {
    pub fn new(tree: &'a Tree<'a>, budget: &'a WorkBudget) -> Self {
        let mut max_counts = HashMap::new();
        for guard in tree.ids().flat_map(|id| tree.guards(id)) {
            if let Guard::KOfMap { count, value, .. } = guard {
                let max_count = max_counts.entry(&value.name).or_insert(1);
                *max_count = count.get().clamp(*max_count, MAX_MAP_ITEMS);
            }
        }
        Self {
            formulas: FormulaStore::new(budget),
            budget,
            tree,
            max_counts,
        }
    }

    pub fn flag(&self, node: NodeId, flag: Flag) -> CheckResult<Formula> {
        self.variable(node, VariableKind::Flag(flag))
    }

    pub fn succeeded(&self, node: NodeId) -> CheckResult<Formula> {
        self.formulas.not(self.flag(node, Flag::Failed)?)
    }

    /// Returns the condition under which a loop converges, or a map does not overflow.
    pub fn ends_well(&self, group_control: &ResolvedControl) -> CheckResult<Formula> {
        self.has_label(group_control, &[true, false])
    }

    /// Returns the condition under which the control has a label in `mask`, given that its node
    /// ran.
    pub fn has_label(&self, control: &ResolvedControl, mask: &[bool]) -> CheckResult<Formula> {
        let label = self.encode_labels(control, mask, 0)?;
        let has_control = match control.kind {
            ControlKind::Signal(_) => self.succeeded(control.node)?,
            ControlKind::Error => self.flag(control.node, Flag::Failed)?,
            ControlKind::Ending | ControlKind::Join => return Ok(label),
        };
        self.formulas.and(has_control, label)
    }

    /// Returns the condition under which at least `count` items of the nearest map have a label in
    /// `mask`.
    ///
    /// Each label has a binary counter. If the counters add up to more items than the map allows,
    /// they are read as zero. Different nodes are counted independently, which can only add cases
    /// that never happen, and so is safe.
    pub fn at_least_items(
        &self,
        control: &ResolvedControl,
        mask: &[bool],
        count: u64,
    ) -> CheckResult<Formula> {
        let Some((_, map)) = self.tree.enclosing_maps(control.node).next() else {
            return Ok(FALSE);
        };
        let mut matching_counters = Vec::new();
        let mut all_counters = Vec::new();
        for (label, &is_selected) in (0..).zip(mask) {
            all_counters.push((control.kind, label));
            if is_selected {
                matching_counters.push((control.kind, label));
            }
        }
        if let ControlKind::Signal(_) = control.kind {
            // An item in which the verifier failed has no signal.
            let error_labels = 0..ERROR_LABELS.len() as u32;
            all_counters.extend(error_labels.map(|label| (ControlKind::Error, label)));
        }
        let has_enough = self.sum_at_least(control.node, &matching_counters, count)?;
        let has_too_many =
            self.sum_at_least(control.node, &all_counters, map.max_items.get() + 1)?;
        self.formulas.and_not(has_enough, has_too_many)
    }

    fn variable(&self, node: NodeId, kind: VariableKind) -> CheckResult<Formula> {
        self.formulas.variable(Variable { node, kind })
    }

    /// Returns the condition under which the label bits from `depth` on pick a label in `mask`.
    fn encode_labels(
        &self,
        control: &ResolvedControl,
        mask: &[bool],
        depth: u8,
    ) -> CheckResult<Formula> {
        if !mask.contains(&true) || !mask.contains(&false) {
            return Ok(mask.contains(&true).into());
        }
        let (lower, upper) = mask.split_at(mask.len() / 2);
        let kind = VariableKind::LabelBit {
            control: control.kind,
            depth,
        };
        self.formulas.if_then_else(
            self.variable(control.node, kind)?,
            self.encode_labels(control, upper, depth + 1)?,
            self.encode_labels(control, lower, depth + 1)?,
        )
    }

    /// Returns the condition under which the counters add up to at least `total`. A counter is
    /// identified by a control and the index of one of its labels.
    fn sum_at_least(
        &self,
        node: NodeId,
        counters: &[(ControlKind, u32)],
        total: u64,
    ) -> CheckResult<Formula> {
        let max_count = self.max_counts.get(self.tree.name(node)).unwrap_or(&1);
        let mut terms = Vec::new();
        for bit in 0..=max_count.ilog2() as u8 {
            for &(control, label) in counters {
                let kind = VariableKind::CountBit {
                    bit,
                    control,
                    label,
                };
                terms.push((self.variable(node, kind)?, 1 << bit));
            }
        }
        self.formulas.weighted_sum_at_least(total, &terms)
    }
}
