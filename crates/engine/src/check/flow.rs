//! Control flow: under which outcomes each node starts, and under which it leads on.

use zeroshot_protocol::graph::{Choice, Join, Loop, Node, Par};

use super::formula::{FALSE, Formula, TRUE};
use super::guards::{self, Moment};
use super::missed_case;
use super::outcomes::{Flag, Outcomes};
use super::report::{Checked, Report};
use super::tree::{Id, ROOT, Tree};

pub struct Flow<'a> {
    pub tree: &'a Tree<'a>,
    pub outcomes: &'a Outcomes<'a>,
    routes: Vec<Route>,
    /// The first node whose routes had to be guessed, because of a fault.
    first_guess: Option<Id>,
}

/// What is known of one node. All formulas but `starts` take it that the node's group has started.
#[derive(Clone, Copy)]
pub struct Route {
    pub starts: Formula,
    /// Where it passes control on, rather than ending at a terminal.
    pub continues: Formula,
    /// Where its group may adopt its result: an arm is taken, or a branch counts for the join.
    pub counts: Formula,
    /// Where a par's join is reached.
    pub joins: Formula,
    /// Whether it has run whenever its group continues, a failed join aside.
    pub is_sure: bool,
    /// Whether it can continue other than through a join that is bound to fail.
    has_exit: bool,
}

impl<'a> Flow<'a> {
    pub fn trace(
        tree: &'a Tree<'a>,
        outcomes: &'a Outcomes<'a>,
        report: &mut Report,
    ) -> Checked<Self> {
        let plain = Route {
            starts: TRUE,
            continues: TRUE,
            counts: TRUE,
            joins: TRUE,
            is_sure: true,
            has_exit: true,
        };
        let routes = vec![plain; tree.ids().len()];
        let mut flow = Self {
            tree,
            outcomes,
            routes,
            first_guess: None,
        };
        if flow.visit(ROOT, TRUE, report)?.continues != FALSE && flow.first_guess.is_none() {
            let message = "the run can end here with no result; follow this node with `succeed` \
                           or `fail`";
            report.at(flow.last_node()?, "fall-through", message)?;
        }
        Ok(flow)
    }

    pub fn route(&self, id: Id) -> Route {
        self.routes[id]
    }

    /// Whether a doubt about this node may only be the echo of an earlier fault.
    pub fn is_guessed(&self, id: Id) -> bool {
        self.first_guess
            .is_some_and(|first| first < self.tree.within(id).end)
    }

    fn visit(&mut self, id: Id, starts: Formula, report: &mut Report) -> Checked<Route> {
        self.routes[id].starts = starts;
        match self.tree.node(id) {
            Node::Step(_) | Node::Verifier(_) => {}
            Node::Succeed(_) | Node::Fail(_) => self.leave(id, FALSE, false),
            Node::Seq(_) => self.visit_seq(id, report)?,
            Node::Choice(choice) => self.visit_choice(id, choice, report)?,
            Node::Par(par) => self.visit_par(id, par, report)?,
            Node::Loop(repeat) => self.visit_loop(id, repeat, report)?,
            Node::Map(_) => self.visit_map(id, report)?,
        }
        Ok(self.routes[id])
    }

    fn leave(&mut self, id: Id, continues: Formula, has_exit: bool) {
        self.routes[id].continues = continues;
        self.routes[id].has_exit = has_exit && continues != FALSE;
    }

    /// Leaves open what a fault has made unknowable, so that no further fault rests on it.
    fn guess(&mut self, id: Id) -> Checked<Formula> {
        self.first_guess = Some(self.first_guess.map_or(id, |first| first.min(id)));
        self.outcomes.flag(id, Flag::Continues)
    }

    fn visit_seq(&mut self, id: Id, report: &mut Report) -> Checked {
        let (tree, formulas) = (self.tree, &self.outcomes.formulas);
        let mut starts = self.routes[id].starts;
        let (mut continues, mut has_exit) = (TRUE, true);
        let mut children = tree.children(id).iter().peekable();
        while let Some(&child) = children.next() {
            let route = self.visit(child, starts, report)?;
            if let (true, false, Some(&&next)) = (has_exit, route.has_exit, children.peek()) {
                let message = format!(
                    "it follows `{}`, which never completes without `succeed` or `fail`; remove \
                     it, or give that node a way to continue",
                    tree.name(child)
                );
                report.at(next, "unreachable-node", message)?;
            }
            starts = formulas.and(starts, route.continues)?;
            continues = formulas.and(continues, route.continues)?;
            has_exit &= route.has_exit;
        }
        self.leave(id, continues, has_exit);
        Ok(())
    }

    fn visit_choice(&mut self, id: Id, choice: &Choice, report: &mut Report) -> Checked {
        let (tree, formulas) = (self.tree, &self.outcomes.formulas);
        let is_decided = self.decide_arms(id, choice, report)?;
        let mut continues = FALSE;
        let mut continuing = Vec::new();
        for &arm in tree.children(id) {
            let taken = self.routes[arm].counts;
            let route = self.visit(arm, formulas.and(self.routes[id].starts, taken)?, report)?;
            let through_arm = formulas.and(taken, route.continues)?;
            continues = formulas.or(continues, through_arm)?;
            continuing.extend((through_arm != FALSE).then_some(arm));
        }
        for &arm in tree.children(id) {
            self.routes[arm].is_sure = continuing == [arm];
        }
        let has_exit = continuing.iter().any(|&arm| self.routes[arm].has_exit);
        let continues = if is_decided {
            continues
        } else {
            self.guess(id)?
        };
        self.leave(id, continues, has_exit || !is_decided);
        Ok(())
    }

    /// Notes where each arm is taken. Returns whether the arms are all valid and leave no gap.
    ///
    /// A choice is judged alone, so that it stays right when the nodes around it change.
    fn decide_arms(&mut self, id: Id, choice: &Choice, report: &mut Report) -> Checked<bool> {
        let (tree, formulas) = (self.tree, &self.outcomes.formulas);
        let mut is_valid = true;
        for arm in choice.branches.iter() {
            is_valid &= guards::check(self, &arm.when, id, report)?;
        }
        if !is_valid {
            return Ok(false);
        }
        let mut left = TRUE;
        for (index, &arm) in tree.children(id).iter().enumerate() {
            let when = match choice.branches.get(index) {
                Some(arm) => guards::formula(self, &arm.when, Moment::Before(id))?,
                None => TRUE,
            };
            let taken = formulas.and(left, when)?;
            left = formulas.and_not(left, when)?;
            if taken == FALSE {
                let why = match when {
                    FALSE => "no outcome makes its guard true; mend the guard",
                    _ => "earlier arms take all its cases; move it up",
                };
                let name = tree.name(arm);
                let message = format!("the arm with `{name}` is never taken: {why}, or remove it");
                report.at(id, "dead-branch", message)?;
                is_valid = false;
            }
            self.routes[arm].counts = if taken == FALSE { TRUE } else { taken };
        }
        if left != FALSE {
            let case = missed_case::describe(self, id, left)?;
            let message = format!("no arm is taken when {case}; add one, or an `otherwise`");
            report.at(id, "not-exhaustive", message)?;
        }
        Ok(is_valid && left == FALSE)
    }

    fn visit_par(&mut self, id: Id, par: &Par, report: &mut Report) -> Checked {
        let formulas = &self.outcomes.formulas;
        let branches = self.tree.children(id);
        let mut with_exit = 0;
        for &branch in branches {
            let route = self.visit(branch, self.routes[id].starts, report)?;
            self.routes[branch].counts = route.continues;
            with_exit += usize::from(route.has_exit);
        }
        let needed = par.needed();
        if needed > branches.len() {
            let message = format!(
                "the quorum is {needed}, over the {} branches",
                branches.len()
            );
            report.at(id, "quorum-count", message)?;
            self.routes[id].joins = self.guess(id)?;
            return Ok(());
        }
        if let Join::First { when } = &par.join {
            if !guards::check(self, when, id, report)? {
                self.routes[id].joins = self.guess(id)?;
                return Ok(());
            }
            for &branch in branches {
                let satisfies = guards::formula(self, when, Moment::After(branch))?;
                self.routes[branch].counts = formulas.and(self.routes[branch].counts, satisfies)?;
            }
        }
        let counts: Vec<_> = branches
            .iter()
            .map(|&branch| self.routes[branch].counts)
            .collect();
        let contenders = counts.iter().filter(|&&counts| counts != FALSE).count();
        for (&branch, &counts) in branches.iter().zip(&counts) {
            self.routes[branch].is_sure =
                needed == branches.len() || (counts != FALSE && contenders <= needed);
        }
        self.routes[id].joins = formulas.at_least(needed as u64, &counts)?;
        // A terminal ends only its branch, so a par always continues, joined or not.
        self.leave(id, TRUE, with_exit >= needed);
        Ok(())
    }

    fn visit_loop(&mut self, id: Id, repeat: &Loop, report: &mut Report) -> Checked {
        let body = self.tree.body(id);
        let route = self.visit(body, self.routes[id].starts, report)?;
        if let Some(until) = &repeat.until
            && guards::check(self, until, id, report)?
            && guards::formula(self, until, Moment::After(body))? == FALSE
        {
            report.at(
                id,
                "loop-exit",
                "no outcome makes `until` true; mend it, or remove it",
            )?;
        }
        self.leave(id, route.continues, route.has_exit);
        Ok(())
    }

    fn visit_map(&mut self, id: Id, report: &mut Report) -> Checked {
        let body = self.tree.body(id);
        self.routes[body].is_sure = false;
        if self.visit(body, self.routes[id].starts, report)?.continues != TRUE {
            // An item may reach a terminal, but there may also be no items.
            self.leave(id, self.outcomes.flag(id, Flag::Continues)?, true);
        }
        Ok(())
    }

    /// A node after which a root that continues has nothing left to run.
    fn last_node(&self) -> Checked<Id> {
        let formulas = &self.outcomes.formulas;
        let mut last = ROOT;
        'descent: while let Node::Seq(_) | Node::Choice(_) = self.tree.node(last) {
            for &child in self.tree.children(last).iter().rev() {
                let route = self.routes[child];
                if formulas.and(route.starts, route.continues)? != FALSE {
                    last = child;
                    continue 'descent;
                }
            }
            break;
        }
        Ok(last)
    }
}
