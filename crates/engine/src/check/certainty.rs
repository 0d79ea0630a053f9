//! Whether the state is sure to hold a value, given the outcomes that lead to a node.
//!
//! The search goes backwards from the node: through its earlier siblings, then out to its group
//! and that group's earlier siblings. It gathers the outcomes under which the value was written,
//! until they cover every way to get there, or a write is met that could have undone the value.

use std::cell::RefCell;
use std::collections::HashMap;

use serde_json::Value;
use zeroshot_protocol::graph::{DataSource, Map, Node, Par, Type};
use zeroshot_protocol::text::Name;

use super::controls::{ERRORS, Selected};
use super::flow::Flow;
use super::formula::{FALSE, Formula, TRUE};
use super::report::Checked;
use super::state::State;
use super::tree::Id;
use super::types;
use super::writers::Writers;
use super::writes::{Write, Writes};

pub struct Certainty<'a> {
    pub state: &'a State<'a>,
    pub flow: &'a Flow<'a>,
    pub writes: &'a Writes<'a>,
    pub writers: &'a Writers<'a>,
    input: &'a Value,
    /// For each path, the last node at which it was found certain, and as what. A search that
    /// meets that node can stop, which keeps a long chain of readers linear.
    proofs: RefCell<HashMap<Vec<Name>, (Id, Type)>>,
}

/// A value of some type, at some path of the state.
#[derive(Clone, Copy)]
pub struct Need<'a> {
    pub path: &'a [Name],
    pub r#type: &'a Type,
}

/// What a question takes for granted.
#[derive(Clone, Copy, PartialEq)]
enum Given {
    Nothing,
    /// No writer fails, and no map overflows.
    NoErrors,
    /// Besides that, every join is reached.
    NoFailures,
}

/// What a write does to a need.
#[derive(PartialEq)]
enum Effect {
    Supplies,
    Spoils,
    Leaves,
}

impl<'a> Certainty<'a> {
    pub fn new(
        state: &'a State,
        flow: &'a Flow,
        writes: &'a Writes,
        writers: &'a Writers,
        input: &'a Value,
    ) -> Self {
        Self {
            state,
            flow,
            writes,
            writers,
            input,
            proofs: RefCell::default(),
        }
    }

    /// Whether doubt about a value at this node may only be the echo of an earlier fault.
    pub fn follows_fault(&self, id: Id) -> bool {
        let end = self.state.tree.within(id).end;
        self.flow.is_guessed(id) || self.writes.first_stray.is_some_and(|stray| stray < end)
    }

    /// Whether the need is met whenever the node `id` starts.
    pub fn holds_before(&self, id: Id, need: Need) -> Checked<bool> {
        let proven_at = match self.proofs.borrow().get(need.path) {
            Some((node, proven)) if types::fits(proven, need.r#type, self.state.budget)? => {
                Some(*node)
            }
            _ => None,
        };
        let holds = self.search(id, need, proven_at)?;
        if holds {
            self.state.budget.spend(types::size(need.r#type))?;
            self.proofs
                .borrow_mut()
                .insert(need.path.to_vec(), (id, need.r#type.clone()));
        }
        Ok(holds)
    }

    fn search(&self, id: Id, need: Need, proven_at: Option<Id>) -> Checked<bool> {
        let (tree, budget) = (self.state.tree, self.state.budget);
        let formulas = &self.flow.outcomes.formulas;
        let mut unmet = self.flow.route(id).starts;
        for (child, group) in tree.climb(id) {
            let in_slot = self
                .state
                .slots(child)?
                .any(|slot| types::overlap(slot, need.path));
            let declared = self.state.around(child);
            if !in_slot && types::promises(declared, need.path, need.r#type, budget)? {
                return Ok(true);
            }
            match tree.node(group) {
                Node::Seq(_) => {
                    let siblings = tree.children(group);
                    let earlier = &siblings[..siblings.partition_point(|&other| other < child)];
                    for &sibling in earlier.iter().rev() {
                        let supplied = self.supplied(sibling, need, Given::Nothing)?;
                        if supplied != FALSE {
                            unmet = formulas.and_not(unmet, supplied)?;
                            if unmet == FALSE {
                                return Ok(true);
                            }
                        }
                        if self.may_spoil(sibling, need)? {
                            return Ok(false);
                        }
                        if proven_at == Some(sibling) {
                            return Ok(true);
                        }
                    }
                }
                // An earlier iteration may have run all of the body.
                Node::Loop(_) if self.may_spoil(child, need)? => return Ok(false),
                Node::Map(_) if self.promotes(group, need.path)? => return Ok(false),
                _ => {}
            }
        }
        types::promises(&self.state.initial, need.path, need.r#type, budget)
    }

    /// Whether every route through a group has a write for the need, if only its writer succeeds.
    pub fn is_written_in(&self, group: Id, need: Need) -> Checked<bool> {
        let formulas = &self.flow.outcomes.formulas;
        let supplied = self.supplied(group, need, Given::NoFailures)?;
        Ok(supplied != FALSE && formulas.implies(self.flow.route(group).continues, supplied)?)
    }

    /// Where a node that continues has itself met the need, in the state around it.
    fn supplied(&self, id: Id, need: Need, given: Given) -> Checked<Formula> {
        let (tree, outcomes) = (self.state.tree, self.flow.outcomes);
        let formulas = &outcomes.formulas;
        let Some(write) = self.find_write(id, need, Effect::Supplies)? else {
            return Ok(FALSE);
        };
        match tree.node(id) {
            Node::Step(_) | Node::Verifier(_) if !write.is_required => Ok(FALSE),
            Node::Step(_) | Node::Verifier(_) if given != Given::Nothing => Ok(TRUE),
            Node::Step(_) | Node::Verifier(_) => outcomes.succeeded(id),
            Node::Seq(_) => tree.children(id).iter().try_fold(FALSE, |so_far, &child| {
                let kept = if self.may_spoil(child, need)? {
                    FALSE
                } else {
                    so_far
                };
                formulas.or(kept, self.supplied(child, need, given)?)
            }),
            Node::Choice(_) => tree.children(id).iter().try_fold(FALSE, |so_far, &arm| {
                let taken = self.flow.route(arm).counts;
                formulas.or(
                    so_far,
                    formulas.and(taken, self.supplied(arm, need, given)?)?,
                )
            }),
            Node::Loop(_) => self.supplied(tree.body(id), need, given),
            Node::Par(par) => self.supplied_by_par(id, par, need, given),
            Node::Map(map) => self.supplied_by_map(id, map, need, given),
            Node::Succeed(_) | Node::Fail(_) => Ok(FALSE),
        }
    }

    /// The join must be reached, and not by idle branches alone.
    fn supplied_by_par(&self, id: Id, par: &Par, need: Need, given: Given) -> Checked<Formula> {
        let formulas = &self.flow.outcomes.formulas;
        let mut idle = Vec::new();
        for &branch in self.state.tree.children(id) {
            let route = self.flow.route(branch);
            // Nothing later can rule out the errors of a branch that may lose.
            let supplied = self.supplied(
                branch,
                need,
                if route.is_sure { given } else { Given::Nothing },
            )?;
            if par.needed() > 1 && self.may_spoil(branch, need)? {
                return Ok(FALSE);
            }
            idle.push(formulas.and_not(route.counts, supplied)?);
        }
        let joins = if given == Given::NoFailures {
            TRUE
        } else {
            self.flow.route(id).joins
        };
        formulas.and_not(joins, formulas.at_least(par.needed() as u64, &idle)?)
    }

    /// The map must not overflow, and every item must write its element.
    fn supplied_by_map(&self, id: Id, map: &Map, need: Need, given: Given) -> Checked<Formula> {
        let outcomes = self.flow.outcomes;
        let formulas = &outcomes.formulas;
        let Some(element) = need.r#type.items() else {
            return Ok(FALSE);
        };
        let body = self.state.tree.body(id);
        let every_item_writes = |given| {
            let supplied = self.supplied(
                body,
                Need {
                    r#type: element,
                    ..need
                },
                given,
            )?;
            formulas.implies(self.flow.route(body).continues, supplied)
        };
        if given != Given::Nothing {
            return Ok(every_item_writes(given)?.into());
        }
        if !every_item_writes(Given::NoErrors)? {
            return Ok(FALSE);
        }
        // No guard outside can count the writers of an inner map, so its overflow is never excused.
        let mut supplied = self.takes_all_items(id, map)?;
        if !every_item_writes(Given::Nothing)? {
            for write in self
                .writes
                .of(body)
                .iter()
                .filter(|write| write.path == need.path)
            {
                let errors = Selected::error_of(write.writer);
                let failed = outcomes.items_with(&errors, &[true; ERRORS.len()], 1)?;
                supplied = formulas.and_not(supplied, failed)?;
            }
        }
        Ok(supplied)
    }

    /// Where a map does not overflow. That is settled if its list comes straight from the input.
    fn takes_all_items(&self, id: Id, map: &Map) -> Checked<Formula> {
        let items = map
            .over
            .path
            .find(self.input)
            .and_then(Value::as_array)
            .map_or(0, Vec::len);
        let is_settled = map.over.source == DataSource::State
            && items as u64 <= map.max_items.get()
            && self.writers.first(&map.over.path).is_none();
        match Selected::of_group(self.state.tree, id) {
            Some((_, overflow)) if !is_settled => {
                self.flow.outcomes.has_label(&overflow, &[true, false])
            }
            _ => Ok(TRUE),
        }
    }

    fn promotes(&self, group: Id, path: &[Name]) -> Checked<bool> {
        let promoted = self.state.tree.promoted(group);
        self.state.budget.spend(promoted.len())?;
        Ok(promoted.iter().any(|promoted| path.starts_with(promoted)))
    }

    fn may_spoil(&self, id: Id, need: Need) -> Checked<bool> {
        Ok(self.find_write(id, need, Effect::Spoils)?.is_some())
    }

    fn find_write(&self, id: Id, need: Need, effect: Effect) -> Checked<Option<&Write<'_>>> {
        self.state.budget.spend(1 + self.writes.of(id).len())?;
        for write in self.writes.of(id) {
            if self.effect(write, need)? == effect {
                return Ok(Some(write));
            }
        }
        Ok(None)
    }

    fn effect(&self, write: &Write, need: Need) -> Checked<Effect> {
        let budget = self.state.budget;
        if let Some(rest) = need.path.strip_prefix(write.path) {
            let supplies = types::promises(&write.value, rest, need.r#type, budget)?;
            return Ok(if supplies {
                Effect::Supplies
            } else {
                Effect::Spoils
            });
        }
        let rest = write.path.strip_prefix(need.path);
        Ok(match rest.and_then(|rest| types::find(need.r#type, rest)) {
            Some(part) if !types::fits(&write.value, part.r#type, budget)? => Effect::Spoils,
            _ => Effect::Leaves,
        })
    }
}
