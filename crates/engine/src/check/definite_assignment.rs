//! Proves that the state holds a value whenever a node starts, as a compiler proves that a variable
//! is assigned before it is used.
//!
//! The search goes backwards from the node: through its earlier siblings, then out to its group and
//! that group's earlier siblings. It collects the conditions under which the value was written. It
//! succeeds when they cover every route to the node, and fails at a write that could have removed
//! the value.

use std::cell::RefCell;
use std::collections::HashMap;

use serde_json::Value;
use zeroshot_protocol::graph::{DataSource, Map, Node, Par, Type};
use zeroshot_protocol::text::Name;

use super::controls::{ERROR_LABELS, ResolvedControl};
use super::error::CheckResult;
use super::first_writers::FirstWriters;
use super::flow::Flow;
use super::formula::{FALSE, Formula, TRUE};
use super::state_types::StateTypes;
use super::tree::NodeId;
use super::types;
use super::writes::{Write, Writes};

pub struct DefiniteAssignment<'a> {
    pub state: &'a StateTypes<'a>,
    flow: &'a Flow<'a>,
    pub writes: &'a Writes<'a>,
    pub first_writers: &'a FirstWriters<'a>,
    input: &'a Value,
    /// For each path, the last node at which it was proven to be assigned, and with which type. A
    /// search stops at that node, so that a long chain of readers takes linear time.
    proofs: RefCell<HashMap<Vec<Name>, (NodeId, Type)>>,
}

/// A value that must be present at a path of the state, with a given type.
#[derive(Clone, Copy)]
pub struct RequiredValue<'a> {
    pub path: &'a [Name],
    pub r#type: &'a Type,
}

/// What a query assumes about the outcomes of nodes.
#[derive(Clone, Copy, PartialEq)]
enum Assumptions {
    None,
    /// No writer fails, and no map overflows.
    NoErrors,
    /// No writer fails, no map overflows, and every join is reached.
    NoErrorsOrFailedJoins,
}

/// What a write does to a required value.
#[derive(PartialEq)]
enum WriteEffect {
    Assigns,
    /// The write may remove the value, or change its type.
    Invalidates,
    Unrelated,
}

impl<'a> DefiniteAssignment<'a> {
    pub fn new(
        state: &'a StateTypes,
        flow: &'a Flow,
        writes: &'a Writes,
        first_writers: &'a FirstWriters,
        input: &'a Value,
    ) -> Self {
        Self {
            state,
            flow,
            writes,
            first_writers,
            input,
            proofs: RefCell::default(),
        }
    }

    /// Returns whether an error that was already reported may be the reason why a value seems
    /// absent at this node. Such a follow-on error is not reported.
    pub fn is_affected_by_error(&self, id: NodeId) -> bool {
        let end = self.state.tree.subtree(id).end;
        let has_invalid_write = self
            .writes
            .first_invalid_writer
            .is_some_and(|writer| writer < end);
        has_invalid_write || self.flow.is_affected_by_error(id)
    }

    /// Returns whether the value is present whenever the node `id` starts.
    pub fn is_assigned_before(&self, id: NodeId, value: RequiredValue) -> CheckResult<bool> {
        let budget = self.state.budget;
        let proven_at = match self.proofs.borrow().get(value.path) {
            Some((node, proven)) if types::is_assignable(proven, value.r#type, budget)? => {
                Some(*node)
            }
            _ => None,
        };
        let is_assigned = self.search_backwards(id, value, proven_at)?;
        if is_assigned {
            budget.spend(types::size(value.r#type))?;
            let proof = (id, value.r#type.clone());
            self.proofs.borrow_mut().insert(value.path.to_vec(), proof);
        }
        Ok(is_assigned)
    }

    /// Returns whether every route through a group writes the value, provided that nothing fails.
    pub fn is_written_in(&self, group: NodeId, value: RequiredValue) -> CheckResult<bool> {
        let assigned = self.assigns(group, value, Assumptions::NoErrorsOrFailedJoins)?;
        let continues = self.flow.of(group).continues;
        Ok(assigned != FALSE && self.flow.formulas().implies(continues, assigned)?)
    }

    fn search_backwards(
        &self,
        id: NodeId,
        value: RequiredValue,
        proven_at: Option<NodeId>,
    ) -> CheckResult<bool> {
        let tree = self.state.tree;
        let budget = self.state.budget;
        // The routes to the node on which no write has been found yet.
        let mut uncovered = self.flow.of(id).starts;
        for (child, group) in tree.edges_to_root(id) {
            let mut collected_paths = self.state.collected_paths(child)?;
            let is_collected = collected_paths.any(|path| types::paths_overlap(path, value.path));
            let declared = self.state.enclosing(child);
            if !is_collected && types::guarantees(declared, value.path, value.r#type, budget)? {
                return Ok(true);
            }
            match tree.node(group) {
                Node::Seq(_) => {
                    let siblings = tree.children(group);
                    let earlier = &siblings[..siblings.partition_point(|&other| other < child)];
                    for &sibling in earlier.iter().rev() {
                        let assigned = self.assigns(sibling, value, Assumptions::None)?;
                        if assigned != FALSE {
                            uncovered = self.flow.formulas().and_not(uncovered, assigned)?;
                            if uncovered == FALSE {
                                return Ok(true);
                            }
                        }
                        if self.may_invalidate(sibling, value)? {
                            return Ok(false);
                        }
                        if proven_at == Some(sibling) {
                            return Ok(true);
                        }
                    }
                }
                // An earlier iteration may have run the whole body.
                Node::Loop(_) if self.may_invalidate(child, value)? => return Ok(false),
                // A path that a map collects starts out empty in each item.
                Node::Map(_) if self.promotes(group, value.path)? => return Ok(false),
                _ => {}
            }
        }
        types::guarantees(&self.state.initial, value.path, value.r#type, budget)
    }

    /// Returns the condition under which a node that completes has itself assigned the value, in
    /// the state of its enclosing group.
    fn assigns(
        &self,
        id: NodeId,
        value: RequiredValue,
        assumptions: Assumptions,
    ) -> CheckResult<Formula> {
        let tree = self.state.tree;
        let formulas = self.flow.formulas();
        let Some(write) = self.find_write(id, value, WriteEffect::Assigns)? else {
            return Ok(FALSE);
        };
        match tree.node(id) {
            Node::Step(_) | Node::Verifier(_) if !write.is_required => Ok(FALSE),
            Node::Step(_) | Node::Verifier(_) if assumptions != Assumptions::None => Ok(TRUE),
            Node::Step(_) | Node::Verifier(_) => self.flow.outcomes.succeeded(id),
            Node::Seq(_) => {
                let mut assigned = FALSE;
                for &child in tree.children(id) {
                    if self.may_invalidate(child, value)? {
                        assigned = FALSE;
                    }
                    assigned = formulas.or(assigned, self.assigns(child, value, assumptions)?)?;
                }
                Ok(assigned)
            }
            Node::Choice(_) => {
                let mut assigned = FALSE;
                for &arm in tree.children(id) {
                    let is_taken = self.flow.of(arm).is_selected;
                    let by_arm = formulas.and(is_taken, self.assigns(arm, value, assumptions)?)?;
                    assigned = formulas.or(assigned, by_arm)?;
                }
                Ok(assigned)
            }
            Node::Loop(_) => self.assigns(tree.body(id), value, assumptions),
            Node::Par(par) => self.par_assigns(id, par, value, assumptions),
            Node::Map(map) => self.map_assigns(id, map, value, assumptions),
            Node::Succeed(_) | Node::Fail(_) => Ok(FALSE),
        }
    }

    /// A par assigns the value if its join is reached, and cannot have been reached by branches
    /// that all leave the value unassigned.
    fn par_assigns(
        &self,
        id: NodeId,
        par: &Par,
        value: RequiredValue,
        assumptions: Assumptions,
    ) -> CheckResult<Formula> {
        let formulas = self.flow.formulas();
        let mut counts_without_assigning = Vec::new();
        for &branch in self.state.tree.children(id) {
            let branch_flow = self.flow.of(branch);
            // No later guard can rule out the errors of a branch that may lose the race.
            let assumptions = if branch_flow.always_runs {
                assumptions
            } else {
                Assumptions::None
            };
            let assigned = self.assigns(branch, value, assumptions)?;
            if par.required_branches() > 1 && self.may_invalidate(branch, value)? {
                return Ok(FALSE);
            }
            counts_without_assigning.push(formulas.and_not(branch_flow.is_selected, assigned)?);
        }
        let joins = match assumptions {
            Assumptions::NoErrorsOrFailedJoins => TRUE,
            _ => self.flow.of(id).joins,
        };
        let joins_without_assigning =
            formulas.at_least(par.required_branches() as u64, &counts_without_assigning)?;
        formulas.and_not(joins, joins_without_assigning)
    }

    /// A map assigns a list if it does not overflow and every item writes its element.
    fn map_assigns(
        &self,
        id: NodeId,
        map: &Map,
        value: RequiredValue,
        assumptions: Assumptions,
    ) -> CheckResult<Formula> {
        let formulas = self.flow.formulas();
        let Some(element_type) = value.r#type.items() else {
            return Ok(FALSE);
        };
        let element = RequiredValue {
            r#type: element_type,
            ..value
        };
        let body = self.state.tree.body(id);
        let every_item_writes = |assumptions| {
            let assigned = self.assigns(body, element, assumptions)?;
            formulas.implies(self.flow.of(body).continues, assigned)
        };
        if assumptions != Assumptions::None {
            return Ok(every_item_writes(assumptions)?.into());
        }
        if !every_item_writes(Assumptions::NoErrors)? {
            return Ok(FALSE);
        }
        let mut assigned = self.does_not_overflow(id, map)?;
        if !every_item_writes(Assumptions::None)? {
            // A writer may fail, so a guard must rule that out for every item. No guard outside can
            // count the writers of an inner map, so an inner map never passes this test.
            let writes = self.writes.of(body).iter();
            for write in writes.filter(|write| write.path == value.path) {
                let error = ResolvedControl::error_of(write.writer);
                let any_error = [true; ERROR_LABELS.len()];
                let some_item_failed = self.flow.outcomes.at_least_items(&error, &any_error, 1)?;
                assigned = formulas.and_not(assigned, some_item_failed)?;
            }
        }
        Ok(assigned)
    }

    /// Returns the condition under which a map does not overflow. It is `TRUE` if the list comes
    /// straight from the run's input and is short enough.
    fn does_not_overflow(&self, id: NodeId, map: &Map) -> CheckResult<Formula> {
        let input_list = map.over.path.find(self.input).and_then(Value::as_array);
        let is_known_to_fit = map.over.source == DataSource::State
            && input_list.map_or(0, Vec::len) as u64 <= map.max_items.get()
            && self.first_writers.find(&map.over.path).is_none();
        match ResolvedControl::of_group(self.state.tree, id) {
            Some((_, overflow)) if !is_known_to_fit => self.flow.outcomes.ends_well(&overflow),
            _ => Ok(TRUE),
        }
    }

    fn promotes(&self, group: NodeId, path: &[Name]) -> CheckResult<bool> {
        let promoted = self.state.tree.promoted_paths(group);
        self.state.budget.spend(promoted.len())?;
        Ok(promoted.iter().any(|promoted| path.starts_with(promoted)))
    }

    fn may_invalidate(&self, id: NodeId, value: RequiredValue) -> CheckResult<bool> {
        Ok(self
            .find_write(id, value, WriteEffect::Invalidates)?
            .is_some())
    }

    /// Returns the first write of the node `id` that has this effect on the value.
    fn find_write(
        &self,
        id: NodeId,
        value: RequiredValue,
        effect: WriteEffect,
    ) -> CheckResult<Option<&Write<'_>>> {
        self.state.budget.spend(1 + self.writes.of(id).len())?;
        for write in self.writes.of(id) {
            if self.effect_of(write, value)? == effect {
                return Ok(Some(write));
            }
        }
        Ok(None)
    }

    fn effect_of(&self, write: &Write, value: RequiredValue) -> CheckResult<WriteEffect> {
        let budget = self.state.budget;
        // The write replaces the value itself, or a record that contains it.
        if let Some(inner_path) = value.path.strip_prefix(write.path) {
            if types::guarantees(&write.r#type, inner_path, value.r#type, budget)? {
                return Ok(WriteEffect::Assigns);
            }
            return Ok(WriteEffect::Invalidates);
        }
        // The write replaces a field inside the value.
        if let Some(inner_path) = write.path.strip_prefix(value.path)
            && let Some(field) = types::find(value.r#type, inner_path)
            && !types::is_assignable(&write.r#type, field.r#type, budget)?
        {
            return Ok(WriteEffect::Invalidates);
        }
        Ok(WriteEffect::Unrelated)
    }
}
