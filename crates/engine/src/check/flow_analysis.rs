//! Computes the conditions under which each node starts and continues. On the way, it reports
//! unreachable nodes, dead arms, choices that miss a case, and runs that end without a result.

use zeroshot_protocol::graph::{Choice, Join, Loop, Node, Par};

use super::error::CheckResult;
use super::flow::{Flow, NodeFlow};
use super::formula::{FALSE, Formula, TRUE};
use super::guard_formula::{self, GuardPosition};
use super::outcomes::{Flag, Outcomes};
use super::report::Report;
use super::tree::{NodeId, ROOT, Tree};
use super::{guards, missed_case};

pub fn analyze<'a>(
    tree: &'a Tree<'a>,
    outcomes: &'a Outcomes<'a>,
    report: &mut Report,
) -> CheckResult<Flow<'a>> {
    let mut flow = Flow::new(tree, outcomes);
    let root = flow.visit(ROOT, TRUE, report)?;
    if root.continues != FALSE && !flow.is_affected_by_error(ROOT) {
        let message =
            "the run can end here with no result; follow this node with `succeed` or `fail`";
        report.node_error(flow.find_last_node()?, "fall-through", message)?;
    }
    Ok(flow)
}

impl Flow<'_> {
    /// Computes the conditions of a node and its descendants, given when the node starts.
    fn visit(&mut self, id: NodeId, starts: Formula, report: &mut Report) -> CheckResult<NodeFlow> {
        self.of_mut(id).starts = starts;
        match self.tree.node(id) {
            Node::Step(_) | Node::Verifier(_) => {}
            Node::Succeed(_) | Node::Fail(_) => self.set_continues(id, FALSE, false),
            Node::Seq(_) => self.visit_seq(id, report)?,
            Node::Choice(choice) => self.visit_choice(id, choice, report)?,
            Node::Par(par) => self.visit_par(id, par, report)?,
            Node::Loop(loop_node) => self.visit_loop(id, loop_node, report)?,
            Node::Map(_) => self.visit_map(id, report)?,
        }
        Ok(self.of(id))
    }

    fn set_continues(&mut self, id: NodeId, continues: Formula, can_continue: bool) {
        let node = self.of_mut(id);
        node.continues = continues;
        node.can_continue = can_continue && continues != FALSE;
    }

    /// Returns a free variable for a condition that an error has made unknowable, so that no
    /// further error is derived from it.
    fn unknown_condition(&mut self, id: NodeId) -> CheckResult<Formula> {
        self.mark_invalid(id);
        self.outcomes.flag(id, Flag::Continues)
    }

    fn visit_seq(&mut self, id: NodeId, report: &mut Report) -> CheckResult {
        let tree = self.tree;
        let formulas = self.formulas();
        let mut starts = self.of(id).starts;
        let mut continues = TRUE;
        let mut can_continue = true;
        let children = tree.children(id);
        for (index, &child) in children.iter().enumerate() {
            let child_flow = self.visit(child, starts, report)?;
            if can_continue
                && !child_flow.can_continue
                && let Some(&next) = children.get(index + 1)
            {
                let message = format!(
                    "it follows `{}`, which never completes without `succeed` or `fail`; remove \
                     it, or give that node a way to continue",
                    tree.name(child)
                );
                report.node_error(next, "unreachable-node", message)?;
            }
            starts = formulas.and(starts, child_flow.continues)?;
            continues = formulas.and(continues, child_flow.continues)?;
            can_continue &= child_flow.can_continue;
        }
        self.set_continues(id, continues, can_continue);
        Ok(())
    }

    fn visit_choice(&mut self, id: NodeId, choice: &Choice, report: &mut Report) -> CheckResult {
        let formulas = self.formulas();
        let arms = self.tree.children(id);
        let is_valid = self.select_arms(id, choice, report)?;
        let mut continues = FALSE;
        let mut continuing_arms = Vec::new();
        for &arm in arms {
            let is_taken = self.of(arm).is_selected;
            let arm_flow = self.visit(arm, formulas.and(self.of(id).starts, is_taken)?, report)?;
            let continues_through_arm = formulas.and(is_taken, arm_flow.continues)?;
            continues = formulas.or(continues, continues_through_arm)?;
            if continues_through_arm != FALSE {
                continuing_arms.push(arm);
            }
        }
        for &arm in arms {
            self.of_mut(arm).always_runs = continuing_arms == [arm];
        }
        if is_valid {
            let can_continue = continuing_arms.iter().any(|&arm| self.of(arm).can_continue);
            self.set_continues(id, continues, can_continue);
        } else {
            let unknown = self.unknown_condition(id)?;
            self.set_continues(id, unknown, true);
        }
        Ok(())
    }

    /// Records when each arm is taken. Returns whether all arms are valid and cover every case.
    ///
    /// The choice is checked without regard to the routes that lead to it, so that it stays valid
    /// when the nodes around it change.
    fn select_arms(
        &mut self,
        id: NodeId,
        choice: &Choice,
        report: &mut Report,
    ) -> CheckResult<bool> {
        let tree = self.tree;
        let formulas = self.formulas();
        let mut is_valid = true;
        for arm in choice.branches.iter() {
            is_valid &= guards::check(self, &arm.when, id, report)?;
        }
        if !is_valid {
            return Ok(false);
        }
        // The cases that no arm has taken so far.
        let mut remaining = TRUE;
        for (index, &arm) in tree.children(id).iter().enumerate() {
            let guard = match choice.branches.get(index) {
                Some(arm) => guard_formula::translate(self, &arm.when, GuardPosition::Before(id))?,
                None => TRUE,
            };
            let is_taken = formulas.and(remaining, guard)?;
            remaining = formulas.and_not(remaining, guard)?;
            if is_taken != FALSE {
                self.of_mut(arm).is_selected = is_taken;
                continue;
            }
            let reason = if guard == FALSE {
                "no outcome makes its guard true; fix the guard"
            } else {
                "earlier arms take all its cases; move it up"
            };
            let name = tree.name(arm);
            let message = format!("the arm with `{name}` is never taken: {reason}, or remove it");
            report.node_error(id, "dead-branch", message)?;
            is_valid = false;
        }
        if remaining != FALSE {
            let case = missed_case::describe(self, id, remaining)?;
            let message = format!("no arm is taken when {case}; add one, or an `otherwise`");
            report.node_error(id, "not-exhaustive", message)?;
        }
        Ok(is_valid && remaining == FALSE)
    }

    fn visit_par(&mut self, id: NodeId, par: &Par, report: &mut Report) -> CheckResult {
        let formulas = self.formulas();
        let branches = self.tree.children(id);
        let mut continuing_branches = 0;
        for &branch in branches {
            let branch_flow = self.visit(branch, self.of(id).starts, report)?;
            self.of_mut(branch).is_selected = branch_flow.continues;
            continuing_branches += usize::from(branch_flow.can_continue);
        }
        let needed = par.required_branches();
        if needed > branches.len() {
            let count = branches.len();
            let message =
                format!("the quorum is {needed}, but there are only {count} branches; lower it");
            report.node_error(id, "quorum-count", message)?;
            self.of_mut(id).joins = self.unknown_condition(id)?;
            return Ok(());
        }
        if let Join::First { when } = &par.join {
            if !guards::check(self, when, id, report)? {
                self.of_mut(id).joins = self.unknown_condition(id)?;
                return Ok(());
            }
            for &branch in branches {
                let satisfies = guard_formula::translate(self, when, GuardPosition::After(branch))?;
                self.of_mut(branch).is_selected =
                    formulas.and(self.of(branch).is_selected, satisfies)?;
            }
        }
        let selections: Vec<_> = branches
            .iter()
            .map(|&branch| self.of(branch).is_selected)
            .collect();
        let contenders = selections
            .iter()
            .filter(|&&selection| selection != FALSE)
            .count();
        for (&branch, &is_selected) in branches.iter().zip(&selections) {
            let join_needs_branch = is_selected != FALSE && contenders <= needed;
            self.of_mut(branch).always_runs = needed == branches.len() || join_needs_branch;
        }
        self.of_mut(id).joins = formulas.at_least(needed as u64, &selections)?;
        // A terminal ends only its own branch, so a par continues even if its join is not reached.
        self.set_continues(id, TRUE, continuing_branches >= needed);
        Ok(())
    }

    fn visit_loop(&mut self, id: NodeId, loop_node: &Loop, report: &mut Report) -> CheckResult {
        let body = self.tree.body(id);
        let body_flow = self.visit(body, self.of(id).starts, report)?;
        if let Some(until) = &loop_node.until
            && guards::check(self, until, id, report)?
            && guard_formula::translate(self, until, GuardPosition::After(body))? == FALSE
        {
            let message = "no outcome makes `until` true; fix it, or remove it";
            report.node_error(id, "loop-exit", message)?;
        }
        self.set_continues(id, body_flow.continues, body_flow.can_continue);
        Ok(())
    }

    fn visit_map(&mut self, id: NodeId, report: &mut Report) -> CheckResult {
        let body = self.tree.body(id);
        self.of_mut(body).always_runs = false;
        let body_flow = self.visit(body, self.of(id).starts, report)?;
        if body_flow.continues != TRUE {
            // An item may reach a terminal, but there may also be no items.
            self.set_continues(id, self.outcomes.flag(id, Flag::Continues)?, true);
        }
        Ok(())
    }

    /// Returns a node after which the run has nothing left to do, for a root that can continue.
    fn find_last_node(&self) -> CheckResult<NodeId> {
        let mut last = ROOT;
        'descend: while let Node::Seq(_) | Node::Choice(_) = self.tree.node(last) {
            for &child in self.tree.children(last).iter().rev() {
                let child_flow = self.of(child);
                if self
                    .formulas()
                    .and(child_flow.starts, child_flow.continues)?
                    != FALSE
                {
                    last = child;
                    continue 'descend;
                }
            }
            break;
        }
        Ok(last)
    }
}
