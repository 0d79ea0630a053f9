//! The ways in which nodes can end, as boolean variables.
//!
//! Every assignment of the variables is a possible outcome, so formulas need no side conditions.
//! Inside a loop or a map the variables speak of the current iteration or item, and after a loop
//! of the last iteration.

use std::collections::HashMap;

use zeroshot_protocol::graph::Guard;
use zeroshot_protocol::text::Name;

use super::budget::Budget;
use super::ceilings::MAX_ITEMS;
use super::controls::{ERRORS, Kind, Selected};
use super::formula::{FALSE, Formula, Formulas};
use super::report::Checked;
use super::tree::{Id, Tree};

/// Ordered by node first, so that each later node extends a formula at its cheap end.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Variable {
    node: Id,
    role: Role,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Role {
    /// A bit of the number of map items with one label. Sums stay small if equal bits are adjacent.
    Count {
        bit: u8,
        control: Kind,
        label: u32,
    },
    /// One of the halvings that pick a control's label.
    Label {
        control: Kind,
        halving: u8,
    },
    Flag(Flag),
}

/// A fact about a node that may go either way.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Flag {
    Failed,
    /// It has left controls, where the route does not settle that.
    HasRun,
    /// It leads on, where the labels that guards can see do not settle that.
    Continues,
}

pub struct Outcomes<'a> {
    pub formulas: Formulas<'a, Variable>,
    pub budget: &'a Budget,
    tree: &'a Tree<'a>,
    /// The greatest `k_of_map` count for each node. No guard can tell greater numbers apart.
    greatest_count: HashMap<&'a Name, u64>,
}

impl<'a> Outcomes<'a> {
    pub fn new(tree: &'a Tree<'a>, budget: &'a Budget) -> Self {
        let mut greatest_count = HashMap::new();
        for guard in tree.ids().flat_map(|id| tree.guards(id)) {
            if let Guard::KOfMap { count, value, .. } = guard {
                let greatest = greatest_count.entry(&value.name).or_insert(1);
                *greatest = count.get().clamp(*greatest, MAX_ITEMS);
            }
        }
        Self {
            formulas: Formulas::new(budget),
            budget,
            tree,
            greatest_count,
        }
    }

    pub fn flag(&self, node: Id, flag: Flag) -> Checked<Formula> {
        self.formulas.variable(Variable {
            node,
            role: Role::Flag(flag),
        })
    }

    pub fn succeeded(&self, node: Id) -> Checked<Formula> {
        self.formulas.not(self.flag(node, Flag::Failed)?)
    }

    /// True where a node that ran has one of the `chosen` labels, given in the control's order.
    pub fn has_label(&self, control: &Selected, chosen: &[bool]) -> Checked<Formula> {
        let label = self.label_among(control, chosen, 0)?;
        match control.kind {
            Kind::Signal(_) => self.formulas.and(self.succeeded(control.node)?, label),
            Kind::Error => self
                .formulas
                .and(self.flag(control.node, Flag::Failed)?, label),
            Kind::Ending | Kind::Join => Ok(label),
        }
    }

    fn label_among(&self, control: &Selected, chosen: &[bool], halving: u8) -> Checked<Formula> {
        if !(chosen.contains(&true) && chosen.contains(&false)) {
            return Ok(chosen.contains(&true).into());
        }
        let (lower, upper) = chosen.split_at(chosen.len() / 2);
        let role = Role::Label {
            control: control.kind,
            halving,
        };
        self.formulas.choose(
            self.formulas.variable(Variable {
                node: control.node,
                role,
            })?,
            self.label_among(control, upper, halving + 1)?,
            self.label_among(control, lower, halving + 1)?,
        )
    }

    /// True where at least `count` items of the nearest map have one of the `chosen` labels.
    ///
    /// Each label has a binary counter. Counters that add up to more items than the map allows
    /// stand for no items. Different nodes are counted apart, which can only add outcomes.
    pub fn items_with(&self, control: &Selected, chosen: &[bool], count: u64) -> Checked<Formula> {
        let Some((_, map)) = self.tree.maps_around(control.node).next() else {
            return Ok(FALSE);
        };
        let labels = || (0..chosen.len() as u32).map(|label| (control.kind, label));
        let matching = labels().zip(chosen).filter(|(_, chosen)| **chosen);
        let matching: Vec<_> = matching.map(|(counter, _)| counter).collect();
        let mut exclusive: Vec<_> = labels().collect();
        if let Kind::Signal(_) = control.kind {
            // An item in which the verifier failed has no signal.
            exclusive.extend((0..ERRORS.len() as u32).map(|label| (Kind::Error, label)));
        }
        self.formulas.and_not(
            self.sum_at_least(control.node, &matching, count)?,
            self.sum_at_least(control.node, &exclusive, map.max_items.get() + 1)?,
        )
    }

    fn sum_at_least(&self, node: Id, counters: &[(Kind, u32)], total: u64) -> Checked<Formula> {
        let greatest = self.greatest_count.get(self.tree.name(node)).unwrap_or(&1);
        let mut terms = Vec::new();
        for bit in 0..=greatest.ilog2() as u8 {
            for &(control, label) in counters {
                let role = Role::Count {
                    bit,
                    control,
                    label,
                };
                terms.push((self.formulas.variable(Variable { node, role })?, 1 << bit));
            }
        }
        self.formulas.weigh_at_least(total, &terms)
    }
}
