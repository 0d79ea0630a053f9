//! Boolean formulas, stored as reduced ordered binary decision diagrams (BDDs).
//!
//! Equivalent formulas get the same handle, so "can this happen?" is a comparison with `FALSE`.
//! The greatest variable is tested first, which makes it cheap to extend a formula with greater
//! variables. No function here is recursive, because a formula can be as deep as a graph is long.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::Hash;

use super::error::CheckResult;
use super::work_budget::WorkBudget;

/// A handle to a formula in a [`FormulaStore`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Formula(u32);

pub const FALSE: Formula = Formula(0);
pub const TRUE: Formula = Formula(1);

impl From<bool> for Formula {
    fn from(value: bool) -> Self {
        if value { TRUE } else { FALSE }
    }
}

/// Builds and owns formulas over variables of type `V`. Every operation spends from the budget.
pub struct FormulaStore<'a, V> {
    budget: &'a WorkBudget,
    table: RefCell<Table<V>>,
}

struct Table<V> {
    /// The node of each formula, indexed by its handle.
    nodes: Vec<BddNode<V>>,
    handles: HashMap<BddNode<V>, Formula>,
    /// The results of earlier if-then-else operations.
    cache: HashMap<IfThenElse, Formula>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct BddNode<V> {
    /// The variable that this node tests. The two constants have `None`, which sorts lowest.
    variable: Option<V>,
    if_true: Formula,
    if_false: Formula,
}

/// The arguments of [`FormulaStore::if_then_else`], in order.
type IfThenElse = [Formula; 3];

impl<'a, V: Copy + Ord + Hash> FormulaStore<'a, V> {
    pub fn new(budget: &'a WorkBudget) -> Self {
        let constant = |value| BddNode {
            variable: None,
            if_true: value,
            if_false: value,
        };
        let table = Table {
            nodes: vec![constant(FALSE), constant(TRUE)],
            handles: HashMap::new(),
            cache: HashMap::new(),
        };
        Self {
            budget,
            table: RefCell::new(table),
        }
    }

    pub fn variable(&self, variable: V) -> CheckResult<Formula> {
        self.budget.spend_on_memory(1)?;
        let node = BddNode {
            variable: Some(variable),
            if_true: TRUE,
            if_false: FALSE,
        };
        Ok(self.table.borrow_mut().intern(node))
    }

    /// Returns a formula that equals `then` where `condition` is true, and `otherwise` elsewhere.
    /// All other operations are built on this one.
    pub fn if_then_else(
        &self,
        condition: Formula,
        then: Formula,
        otherwise: Formula,
    ) -> CheckResult<Formula> {
        self.budget.spend(2)?;
        let mut table = self.table.borrow_mut();
        let mut current = [condition, then, otherwise];
        if let Some(result) = table.known_result(current) {
            return Ok(result);
        }
        // The operations that are waiting for the result of `current`.
        let mut stack = Vec::new();
        loop {
            let (variable, true_case, false_case) = table.split(current);
            let unsolved = match (
                table.known_result(true_case),
                table.known_result(false_case),
            ) {
                (None, _) => true_case,
                (_, None) => false_case,
                (Some(if_true), Some(if_false)) => {
                    self.budget.spend_on_memory(1)?;
                    let result = table.intern(BddNode {
                        variable,
                        if_true,
                        if_false,
                    });
                    table.cache.insert(current, result);
                    match stack.pop() {
                        Some(outer) => current = outer,
                        None => return Ok(result),
                    }
                    continue;
                }
            };
            stack.push(current);
            current = unsolved;
        }
    }

    pub fn not(&self, formula: Formula) -> CheckResult<Formula> {
        self.if_then_else(formula, FALSE, TRUE)
    }

    pub fn and(&self, left: Formula, right: Formula) -> CheckResult<Formula> {
        self.if_then_else(left, right, FALSE)
    }

    pub fn and_not(&self, left: Formula, right: Formula) -> CheckResult<Formula> {
        self.if_then_else(right, FALSE, left)
    }

    pub fn or(&self, left: Formula, right: Formula) -> CheckResult<Formula> {
        self.if_then_else(left, TRUE, right)
    }

    /// Returns whether `conclusion` is true in every case in which `premise` is true.
    pub fn implies(&self, premise: Formula, conclusion: Formula) -> CheckResult<bool> {
        Ok(self.if_then_else(premise, conclusion, TRUE)? == TRUE)
    }

    /// Returns a formula that is true where at least `count` of the `formulas` are true.
    pub fn at_least(&self, count: u64, formulas: &[Formula]) -> CheckResult<Formula> {
        let terms: Vec<_> = formulas.iter().map(|&formula| (formula, 1)).collect();
        self.weighted_sum_at_least(count, &terms)
    }

    /// Returns a formula that is true where the weights of the true terms add up to at least
    /// `total`. It is cheapest to build when the terms are in the order of their variables.
    pub fn weighted_sum_at_least(
        &self,
        total: u64,
        terms: &[(Formula, u64)],
    ) -> CheckResult<Formula> {
        // Going backwards, find the sums that the terms up to each one may have to reach. Sums
        // that they cannot reach are left out.
        let mut reachable: u64 = terms.iter().map(|(_, weight)| weight).sum();
        let mut needed_sums = BTreeSet::from([total]);
        let mut levels = Vec::new();
        for &(term, weight) in terms.iter().rev() {
            needed_sums.retain(|sum| (1..=reachable).contains(sum));
            self.budget.spend_on_memory(needed_sums.len())?;
            let next_sums = needed_sums
                .iter()
                .flat_map(|&sum| [sum, sum.saturating_sub(weight)])
                .collect();
            levels.push((term, weight, needed_sums));
            needed_sums = next_sums;
            reachable -= weight;
        }

        // Going forwards, build the formula for "the terms so far reach this sum" for each of them.
        let reaches = |formulas: &BTreeMap<u64, Formula>, sum: u64| {
            formulas
                .get(&sum)
                .copied()
                .unwrap_or(Formula::from(sum == 0))
        };
        let mut previous = BTreeMap::new();
        for (term, weight, sums) in levels.into_iter().rev() {
            let mut current = BTreeMap::new();
            for sum in sums {
                let with_term = reaches(&previous, sum.saturating_sub(weight));
                let without_term = reaches(&previous, sum);
                current.insert(sum, self.if_then_else(term, with_term, without_term)?);
            }
            previous = current;
        }
        Ok(reaches(&previous, total))
    }
}

impl<V: Copy + Ord + Hash> Table<V> {
    /// Returns the result of an operation if it is trivial or cached.
    fn known_result(&self, operation: IfThenElse) -> Option<Formula> {
        match operation {
            [TRUE, then, _] => Some(then),
            [FALSE, _, otherwise] => Some(otherwise),
            [condition, TRUE, FALSE] => Some(condition),
            [_, then, otherwise] if then == otherwise => Some(then),
            _ => self.cache.get(&operation).copied(),
        }
    }

    /// Returns the operation's greatest variable, and the operations that remain when that variable
    /// is true and when it is false.
    fn split(&self, operation: IfThenElse) -> (Option<V>, IfThenElse, IfThenElse) {
        let nodes = operation.map(|formula| self.nodes[formula.0 as usize]);
        let variable = nodes.iter().filter_map(|node| node.variable).max();
        let mut true_case = operation;
        let mut false_case = operation;
        for (index, node) in nodes.iter().enumerate() {
            if node.variable == variable {
                true_case[index] = node.if_true;
                false_case[index] = node.if_false;
            }
        }
        (variable, true_case, false_case)
    }

    /// Returns the one handle for a node, and adds the node if it is new.
    fn intern(&mut self, node: BddNode<V>) -> Formula {
        if node.if_true == node.if_false {
            return node.if_true;
        }
        *self.handles.entry(node).or_insert_with(|| {
            self.nodes.push(node);
            // The budget runs out long before a `u32` does.
            Formula(self.nodes.len() as u32 - 1)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_weighted_sum_agrees_with_arithmetic() -> CheckResult {
        let budget = WorkBudget::new();
        let formulas = FormulaStore::new(&budget);
        let mut terms = Vec::new();
        for (bit, weight) in [1, 1, 2, 4, 3].into_iter().enumerate() {
            terms.push((formulas.variable(bit)?, weight));
        }
        for bits in 0..1 << terms.len() {
            let mut assignment = TRUE;
            let mut sum = 0;
            for (bit, &(term, weight)) in terms.iter().enumerate() {
                let is_set = bits >> bit & 1 == 1;
                let literal = if is_set { term } else { formulas.not(term)? };
                assignment = formulas.and(assignment, literal)?;
                sum += weight * u64::from(is_set);
            }
            for total in 0..=12 {
                let enough = formulas.weighted_sum_at_least(total, &terms)?;
                assert_eq!(formulas.implies(assignment, enough)?, sum >= total);
            }
        }
        Ok(())
    }
}
