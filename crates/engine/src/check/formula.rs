//! Boolean formulas, kept as reduced ordered binary decision diagrams.
//!
//! Equivalent formulas get the same handle, so "can this happen?" is a comparison with `FALSE`.
//! The greatest variable is tested first, which makes it cheap to extend a formula with greater
//! ones. Nothing here recurses, since a formula may be as deep as a graph is long.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::Hash;

use super::budget::Budget;
use super::report::Checked;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Formula(u32);

pub const FALSE: Formula = Formula(0);
pub const TRUE: Formula = Formula(1);

impl From<bool> for Formula {
    fn from(value: bool) -> Self {
        if value { TRUE } else { FALSE }
    }
}

/// The formulas over variables of type `V`.
pub struct Formulas<'a, V> {
    budget: &'a Budget,
    table: RefCell<Table<V>>,
}

struct Table<V> {
    decisions: Vec<Decision<V>>,
    handles: HashMap<Decision<V>, Formula>,
    answers: HashMap<Question, Formula>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Decision<V> {
    /// The two constants have none, which sorts below every variable.
    variable: Option<V>,
    yes: Formula,
    no: Formula,
}

/// The arguments of `choose`.
type Question = [Formula; 3];

impl<'a, V: Copy + Ord + Hash> Formulas<'a, V> {
    pub fn new(budget: &'a Budget) -> Self {
        let constant = |value| Decision {
            variable: None,
            yes: value,
            no: value,
        };
        let decisions = vec![constant(FALSE), constant(TRUE)];
        let table = Table {
            decisions,
            handles: HashMap::new(),
            answers: HashMap::new(),
        };
        Self {
            budget,
            table: RefCell::new(table),
        }
    }

    pub fn variable(&self, variable: V) -> Checked<Formula> {
        self.budget.keep(1)?;
        let decision = Decision {
            variable: Some(variable),
            yes: TRUE,
            no: FALSE,
        };
        Ok(self.table.borrow_mut().handle(decision))
    }

    /// `then` where `condition` holds, and `otherwise` elsewhere.
    pub fn choose(
        &self,
        condition: Formula,
        then: Formula,
        otherwise: Formula,
    ) -> Checked<Formula> {
        self.budget.spend(2)?;
        let mut table = self.table.borrow_mut();
        let mut question = [condition, then, otherwise];
        if let Some(answer) = table.answer(question) {
            return Ok(answer);
        }
        let mut waiting = Vec::new();
        loop {
            let (variable, if_yes, if_no) = table.split(question);
            let first = match (table.answer(if_yes), table.answer(if_no)) {
                (None, _) => if_yes,
                (_, None) => if_no,
                (Some(yes), Some(no)) => {
                    self.budget.keep(1)?;
                    let answer = table.handle(Decision { variable, yes, no });
                    table.answers.insert(question, answer);
                    match waiting.pop() {
                        Some(outer) => question = outer,
                        None => return Ok(answer),
                    }
                    continue;
                }
            };
            waiting.push(question);
            question = first;
        }
    }

    pub fn not(&self, formula: Formula) -> Checked<Formula> {
        self.choose(formula, FALSE, TRUE)
    }

    pub fn and(&self, left: Formula, right: Formula) -> Checked<Formula> {
        self.choose(left, right, FALSE)
    }

    pub fn and_not(&self, left: Formula, right: Formula) -> Checked<Formula> {
        self.choose(right, FALSE, left)
    }

    pub fn or(&self, left: Formula, right: Formula) -> Checked<Formula> {
        self.choose(left, TRUE, right)
    }

    pub fn implies(&self, premise: Formula, conclusion: Formula) -> Checked<bool> {
        Ok(self.choose(premise, conclusion, TRUE)? == TRUE)
    }

    /// True where at least `count` of the formulas are.
    pub fn at_least(&self, count: u64, formulas: &[Formula]) -> Checked<Formula> {
        let terms: Vec<_> = formulas.iter().map(|&formula| (formula, 1)).collect();
        self.weigh_at_least(count, &terms)
    }

    /// True where the weights of the true terms add up to `total` or more. It is cheapest with
    /// the terms in the order of their variables.
    pub fn weigh_at_least(&self, total: u64, terms: &[(Formula, u64)]) -> Checked<Formula> {
        // From the last term down: the amounts that may still be lacking, and could yet be found.
        let mut within_reach: u64 = terms.iter().map(|(_, weight)| weight).sum();
        let mut lacking = BTreeSet::from([total]);
        let mut levels = Vec::new();
        for &(term, weight) in terms.iter().rev() {
            lacking.retain(|amount| (1..=within_reach).contains(amount));
            self.budget.keep(lacking.len())?;
            let next = lacking
                .iter()
                .flat_map(|&amount| [amount, amount.saturating_sub(weight)]);
            let next = next.collect();
            levels.push((term, weight, std::mem::replace(&mut lacking, next)));
            within_reach -= weight;
        }
        // From the first term up: where the terms so far supply each of those amounts.
        let supplies = |known: &BTreeMap<u64, Formula>, amount: u64| {
            known
                .get(&amount)
                .copied()
                .unwrap_or(Formula::from(amount == 0))
        };
        let mut known = BTreeMap::new();
        for (term, weight, amounts) in levels.into_iter().rev() {
            let extend = |amount: u64| {
                let rest = supplies(&known, amount.saturating_sub(weight));
                Ok((amount, self.choose(term, rest, supplies(&known, amount))?))
            };
            known = amounts.into_iter().map(extend).collect::<Checked<_>>()?;
        }
        Ok(supplies(&known, total))
    }
}

impl<V: Copy + Ord + Hash> Table<V> {
    fn answer(&self, question: Question) -> Option<Formula> {
        match question {
            [TRUE, then, _] => Some(then),
            [FALSE, _, otherwise] => Some(otherwise),
            [condition, TRUE, FALSE] => Some(condition),
            [_, then, otherwise] if then == otherwise => Some(then),
            _ => self.answers.get(&question).copied(),
        }
    }

    /// The question's greatest variable, and what is left to ask when it is true and when false.
    fn split(&self, question: Question) -> (Option<V>, Question, Question) {
        let decision = |formula: Formula| self.decisions[formula.0 as usize];
        let top = question
            .iter()
            .filter_map(|&formula| decision(formula).variable)
            .max();
        let given = |side: fn(Decision<V>) -> Formula| {
            question.map(|formula| match decision(formula) {
                decision if decision.variable == top => side(decision),
                _ => formula,
            })
        };
        (
            top,
            given(|decision| decision.yes),
            given(|decision| decision.no),
        )
    }

    fn handle(&mut self, decision: Decision<V>) -> Formula {
        if decision.yes == decision.no {
            return decision.yes;
        }
        *self.handles.entry(decision).or_insert_with(|| {
            self.decisions.push(decision);
            // The budget ends long before the handles do.
            Formula(self.decisions.len() as u32 - 1)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_weighted_sum_agrees_with_arithmetic() -> Checked {
        let budget = Budget::new();
        let formulas = Formulas::new(&budget);
        let weights = [1, 1, 2, 4, 3];
        let terms = (0..)
            .zip(weights)
            .map(|(bit, weight)| Ok((formulas.variable(bit)?, weight)));
        let terms: Vec<_> = terms.collect::<Checked<_>>()?;
        for bits in 0..1 << weights.len() {
            let (mut assignment, mut sum) = (TRUE, 0);
            for (bit, &(term, weight)) in terms.iter().enumerate() {
                let is_set = bits >> bit & 1 == 1;
                let literal = if is_set { term } else { formulas.not(term)? };
                assignment = formulas.and(assignment, literal)?;
                sum += weight * u64::from(is_set);
            }
            for total in 0..=12 {
                let enough = formulas.weigh_at_least(total, &terms)?;
                assert_eq!(formulas.implies(assignment, enough)?, sum >= total);
            }
        }
        Ok(())
    }
}
