//! Every route to the delivery has the plan's `requireApproval`, given after the last writer.

use std::collections::{BTreeSet, HashSet};

use zeroshot_protocol::approval::{Approval, deciding};
use zeroshot_protocol::graph::{Loop, Node};
use zeroshot_protocol::plan::RuntimePlan;
use zeroshot_protocol::text::Name;

use super::controls::{Kind, Selected};
use super::flow::Flow;
use super::formula::{FALSE, Formula, TRUE};
use super::guards::{self, Moment};
use super::outcomes::Flag;
use super::report::{Checked, Report};
use super::tree::{Id, Tree};

const MAX_NAMED_STOPS: usize = 12;

pub fn check(flow: &Flow, plan: &RuntimePlan, report: &mut Report) -> Checked {
    let (tree, formulas) = (flow.tree, &flow.outcomes.formulas);
    let Some(approval) = &plan.require_approval else {
        return Ok(());
    };
    let delivery = tree
        .executables()
        .find(|(_, node)| node.worker.delivery().is_some());
    let delivery = delivery.map(|(id, _)| id);
    let faults = faults(approval, plan, tree, delivery);
    for fault in &faults {
        report.overall("approval-invalid", format!("in `requireApproval`, {fault}"))?;
    }
    let Some(delivery) = delivery.filter(|&id| faults.is_empty() && !flow.is_guessed(id)) else {
        return Ok(());
    };
    let writers = tree.executables().filter(|(_, node)| plan.is_writer(node));
    let routes = Routes {
        flow,
        delivery,
        writers: writers.map(|(id, _)| id).collect(),
    };
    let approved = approval.fold(
        &mut |name, label| routes.approves(name, label),
        &mut |needed, members| {
            formulas.at_least(needed, &members.into_iter().collect::<Checked<Vec<_>>>()?)
        },
    )?;
    match formulas.and_not(routes.reach_delivery(approval)?, approved)? {
        FALSE => Ok(()),
        unapproved => report.at(
            delivery,
            "approval-missing",
            routes.describe(approval, unapproved)?,
        ),
    }
}

fn faults(
    approval: &Approval,
    plan: &RuntimePlan,
    tree: &Tree,
    delivery: Option<Id>,
) -> Vec<String> {
    let mut seen = HashSet::new();
    let mut fault = |name: &Name, label: &str| {
        let id = match tree.find(name) {
            Ok(id) => id,
            Err(unknown) => return Some(unknown),
        };
        let Node::Verifier(node) = tree.node(id) else {
            return Some(format!(
                "`{name}` is no verifier; name those that judge the work"
            ));
        };
        let holds_delivery = |map| delivery.is_some_and(|id| tree.within(map).contains(&id));
        Some(
            if node.worker.delivery().is_some() || node.worker.is_recheck() {
                format!("`{name}` is a built-in worker, and approves nothing; leave it out")
            } else if plan.is_writer(node) {
                format!(
                    "`{name}` is not independent, as its workspace is `shared`; give it `copy` or `clean`"
                )
            } else if tree.maps_around(id).any(|(map, _)| !holds_delivery(map)) {
                format!(
                    "`{name}` is in a map, which may have no items; name a verifier of the whole work"
                )
            } else if !node
                .signals
                .iter()
                .flatten()
                .any(|(_, labels)| labels.contains(label))
            {
                format!(
                    "no signal of `{name}` has the label `{label}`; say with which `label` it accepts"
                )
            } else if !seen.insert(id) {
                format!("`{name}` is named twice; keep one")
            } else {
                return None;
            },
        )
    };
    approval.fold(
        &mut |name, label| Vec::from_iter(fault(name, label)),
        &mut |needed, members| {
            let over = format!(
                "a `quorum` is {needed}, over its {} verifiers",
                members.len()
            );
            let over = (needed > members.len() as u64).then_some(over);
            members.into_iter().flatten().chain(over).collect()
        },
    )
}

struct Routes<'a> {
    flow: &'a Flow<'a>,
    delivery: Id,
    writers: Vec<Id>,
}

/// A writer that may change the files between a verifier's start and the delivery.
struct Spoiler {
    writer: Id,
    happens: Formula,
}

impl Routes<'_> {
    /// Where the delivery starts, given that a loop around a verifier converges just if `until` holds.
    fn reach_delivery(&self, approval: &Approval) -> Checked<Formula> {
        let (flow, tree) = (self.flow, self.flow.tree);
        let verifiers = approval
            .verifiers()
            .into_iter()
            .filter_map(|(name, _)| tree.find(name).ok());
        let groups: BTreeSet<_> = verifiers
            .flat_map(|verifier| tree.ancestors(verifier))
            .collect();
        let mut routes = flow.route(self.delivery).starts;
        for group in groups {
            if let (
                Node::Loop(Loop {
                    until: Some(until), ..
                }),
                Some((_, ending)),
            ) = (tree.node(group), Selected::of_group(tree, group))
            {
                let formulas = &flow.outcomes.formulas;
                let is_met = guards::formula(flow, until, Moment::After(tree.body(group)))?;
                let converged = flow.outcomes.has_label(&ending, &[true, false])?;
                let agree = formulas.choose(converged, is_met, formulas.not(is_met)?)?;
                routes = formulas.and(routes, agree)?;
            }
        }
        Ok(routes)
    }

    /// Where the verifier has accepted the files as the delivery finds them.
    fn approves(&self, name: &Name, label: &str) -> Checked<Formula> {
        let formulas = &self.flow.outcomes.formulas;
        let Ok(verifier) = self.flow.tree.find(name) else {
            return Ok(FALSE);
        };
        let accepts = formulas.and(self.runs(verifier), self.accepts(verifier, label)?)?;
        let mut spoilers = self.spoilers(verifier)?.into_iter();
        spoilers.try_fold(accepts, |approves, spoiler| {
            formulas.and_not(approves, spoiler.happens)
        })
    }

    /// In the loops that hold the delivery, that is in its own iteration.
    fn runs(&self, node: Id) -> Formula {
        if node < self.delivery {
            self.flow.route(node).starts
        } else {
            FALSE
        }
    }

    fn accepts(&self, verifier: Id, label: &str) -> Checked<Formula> {
        let outcomes = self.flow.outcomes;
        let node = self.flow.tree.node(verifier).executable();
        let mut signals = node
            .iter()
            .flat_map(|node| &node.signals)
            .flat_map(|all| deciding(all, label));
        signals.try_fold(TRUE, |all, (position, (_, labels))| {
            let labels: Vec<_> = labels.iter().map(Name::as_str).collect();
            let chosen: Vec<_> = labels.iter().map(|other| *other == label).collect();
            let signal = Selected {
                node: verifier,
                kind: Kind::Signal(position),
                labels,
            };
            outcomes
                .formulas
                .and(all, outcomes.has_label(&signal, &chosen)?)
        })
    }

    fn spoilers(&self, verifier: Id) -> Checked<Vec<Spoiler>> {
        let (flow, tree) = (self.flow, self.flow.tree);
        let (formulas, holds) = (&flow.outcomes.formulas, |group, id| {
            tree.within(group).contains(&id)
        });
        let mut spoilers = Vec::new();
        for &writer in &self.writers {
            let apart: Vec<_> = tree
                .ancestors(writer)
                .take_while(|&group| !holds(group, verifier))
                .collect();
            flow.outcomes.budget.spend(1 + apart.len())?;
            let shared = tree.parent(apart.last().copied().unwrap_or(writer));
            let is_beside = shared.is_some_and(|group| matches!(tree.node(group), Node::Par(_)));
            if writer < verifier && !is_beside {
                continue;
            }
            let repeats = |group: &Id| matches!(tree.node(*group), Node::Loop(_) | Node::Map(_));
            let (with_delivery, without): (Vec<_>, Vec<_>) = apart
                .into_iter()
                .filter(repeats)
                .partition(|&group| holds(group, self.delivery));
            // Formulas speak of one iteration or item, and the writer may have run in any other.
            let whole = without.last().copied().unwrap_or(writer);
            let mut happens = self.runs(whole);
            for group in with_delivery {
                let goes_on = flow.route(tree.body(group)).continues;
                if formulas.and(flow.route(whole).starts, goes_on)? != FALSE {
                    happens = TRUE;
                }
            }
            spoilers.extend((happens != FALSE).then_some(Spoiler { writer, happens }));
        }
        Ok(spoilers)
    }

    /// One of the `unapproved` routes, and what it lacks.
    fn describe(&self, approval: &Approval, unapproved: Formula) -> Checked<String> {
        let (tree, formulas) = (self.flow.tree, &self.flow.outcomes.formulas);
        let mut case = unapproved;
        // Narrows the case to where the event happens, if it can happen there.
        let mut suppose = |event: Formula| {
            let narrower = formulas.and(case, event)?;
            case = if narrower == FALSE { case } else { narrower };
            Ok(narrower != FALSE)
        };
        let mut lacks = Vec::new();
        for (name, label) in approval.verifiers() {
            let Ok(verifier) = tree.find(name) else {
                continue;
            };
            let failed = self.flow.outcomes.flag(verifier, Flag::Failed)?;
            if suppose(self.approves(name, label)?)? {
                continue;
            } else if !suppose(self.runs(verifier))? {
                lacks.push(format!("`{name}` does not run"));
            } else if suppose(self.accepts(verifier, label)?)? {
                for Spoiler { writer, happens } in self.spoilers(verifier)? {
                    if suppose(happens)? {
                        let writer = tree.name(writer);
                        lacks.push(format!(
                            "`{writer}` can change the files once `{name}` has started"
                        ));
                        break;
                    }
                }
            } else if suppose(formulas.not(failed)?)? {
                lacks.push(format!("`{name}` does not say `{label}`"));
            } else {
                lacks.push(format!("`{name}` has an error"));
            }
        }
        let mut stops = vec![format!("`{}`", tree.name(self.delivery))];
        for id in (0..self.delivery)
            .rev()
            .filter(|&id| tree.node(id).executable().is_some())
        {
            if stops.len() == MAX_NAMED_STOPS {
                stops.push("…".into());
                break;
            } else if !suppose(formulas.not(self.runs(id))?)? {
                stops.push(format!("`{}`", tree.name(id)));
            }
        }
        stops.reverse();
        Ok(format!(
            "the route {} lacks the plan's `requireApproval`: {}; deliver only once they have accepted, \
             with no writer after them",
            stops.join(" → "),
            lacks.join(", and ")
        ))
    }
}
