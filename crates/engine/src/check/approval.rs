//! Proves that every route to the delivery has the plan's `requireApproval`, given after the last
//! node that changes the files.

use std::collections::{BTreeSet, HashSet};

use zeroshot_protocol::approval::{Approval, deciding_signals};
use zeroshot_protocol::graph::Node;
use zeroshot_protocol::plan::RuntimePlan;
use zeroshot_protocol::text::Name;

use super::controls::{ControlKind, ResolvedControl};
use super::error::CheckResult;
use super::flow::Flow;
use super::formula::{FALSE, Formula, TRUE};
use super::guard_formula::{self, GuardPosition};
use super::report::{MAX_ERRORS, Report};
use super::tree::{NodeId, Tree};

/// The most nodes of a route that an error message names.
const MAX_NAMED_NODES: usize = 12;

pub fn check(flow: &Flow, plan: &RuntimePlan, report: &mut Report) -> CheckResult {
    let Some(approval) = &plan.require_approval else {
        return Ok(());
    };
    let tree = flow.tree;
    let formulas = flow.formulas();
    let delivery = tree
        .executables()
        .find(|(_, node)| node.worker.delivery().is_some())
        .map(|(id, _)| id);
    let errors = validate_requirement(approval, plan, tree, delivery);
    for error in &errors {
        report.general_error("approval-invalid", format!("in `requireApproval`, {error}"))?;
    }
    let Some(delivery) = delivery else {
        return Ok(());
    };
    if !errors.is_empty() || flow.is_affected_by_error(delivery) {
        return Ok(());
    }

    let writers = tree.executables().filter(|(_, node)| plan.is_writer(node));
    let analysis = ApprovalAnalysis {
        flow,
        delivery,
        writers: writers.map(|(id, _)| id).collect(),
    };
    let approved = approval.fold(
        &mut |name, label| analysis.approves(name, label),
        &mut |quorum, members| {
            let members: Vec<_> = members.into_iter().collect::<CheckResult<_>>()?;
            formulas.at_least(quorum, &members)
        },
    )?;
    let unapproved = formulas.and_not(analysis.delivery_starts(approval)?, approved)?;
    if unapproved != FALSE {
        let message = analysis.describe_unapproved_route(approval, unapproved)?;
        report.node_error(delivery, "approval-missing", message)?;
    }
    Ok(())
}

/// Returns the errors in `requireApproval` itself, such as a name that is not a verifier.
fn validate_requirement(
    approval: &Approval,
    plan: &RuntimePlan,
    tree: &Tree,
    delivery: Option<NodeId>,
) -> Vec<String> {
    let mut seen = HashSet::new();
    let mut error_count = 0;
    approval.fold(
        &mut |name, label| {
            // Further errors would not be reported, and their spelling hints take time.
            if error_count > MAX_ERRORS {
                return Vec::new();
            }
            let error = match validate_approver(name, label, plan, tree, delivery) {
                Ok(id) if seen.insert(id) => return Vec::new(),
                Ok(_) => format!("`{name}` is named twice; keep one"),
                Err(error) => error,
            };
            error_count += 1;
            vec![error]
        },
        &mut |quorum, members| {
            let count = members.len();
            let mut errors = members.concat();
            if quorum > count as u64 {
                errors.push(format!(
                    "a `quorum` is {quorum}, but has only {count} verifiers; lower it"
                ));
            }
            errors
        },
    )
}

/// Returns the id of the verifier `name`, or the reason why it cannot approve a delivery.
fn validate_approver(
    name: &Name,
    label: &str,
    plan: &RuntimePlan,
    tree: &Tree,
    delivery: Option<NodeId>,
) -> Result<NodeId, String> {
    let id = tree
        .find(name)
        .ok_or_else(|| tree.unknown_node_message(name))?;
    let Node::Verifier(node) = tree.node(id) else {
        return Err(format!(
            "`{name}` is not a verifier; name the nodes that review the work"
        ));
    };
    if node.worker.delivery().is_some() || node.worker.is_recheck() {
        return Err(format!(
            "`{name}` is a built-in worker, and approves nothing; leave it out"
        ));
    }
    if plan.is_writer(node) {
        return Err(format!(
            "`{name}` is not independent, as its workspace is `shared`; give it `copy` or `clean`"
        ));
    }
    let contains_delivery = |map| delivery.is_some_and(|delivery| tree.contains(map, delivery));
    if tree
        .enclosing_maps(id)
        .any(|(map, _)| !contains_delivery(map))
    {
        return Err(format!(
            "`{name}` is in a map, which may have no items; name a verifier of the whole work"
        ));
    }
    let mut signals = node.signals.iter().flatten();
    if !signals.any(|(_, labels)| labels.contains(label)) {
        return Err(format!(
            "no signal of `{name}` has the label `{label}`; set `label` to the one that accepts"
        ));
    }
    Ok(id)
}

struct ApprovalAnalysis<'a> {
    flow: &'a Flow<'a>,
    delivery: NodeId,
    /// The nodes whose edits stay in the run's workspace.
    writers: Vec<NodeId>,
}

/// A writer that may change the files between the start of a verifier and the delivery.
struct InterveningWriter {
    writer: NodeId,
    /// The condition under which it does so.
    condition: Formula,
}

impl ApprovalAnalysis<'_> {
    /// Returns the condition under which the delivery starts. It includes the fact that a loop
    /// around a required verifier converges exactly when its `until` is true.
    fn delivery_starts(&self, approval: &Approval) -> CheckResult<Formula> {
        let flow = self.flow;
        let tree = flow.tree;
        let formulas = flow.formulas();
        let groups: BTreeSet<_> = approval
            .verifiers()
            .into_iter()
            .filter_map(|(name, _)| tree.find(name))
            .flat_map(|verifier| tree.ancestors(verifier))
            .collect();
        let mut starts = flow.of(self.delivery).starts;
        for group in groups {
            if let Node::Loop(loop_node) = tree.node(group)
                && let Some(until) = &loop_node.until
                && let Some((_, terminated)) = ResolvedControl::of_group(tree, group)
            {
                let position = GuardPosition::After(tree.body(group));
                let is_met = guard_formula::translate(flow, until, position)?;
                let converged = flow.outcomes.ends_well(&terminated)?;
                let equivalent = formulas.if_then_else(converged, is_met, formulas.not(is_met)?)?;
                starts = formulas.and(starts, equivalent)?;
            }
        }
        Ok(starts)
    }

    /// Returns the condition under which the verifier has accepted the files that are delivered.
    fn approves(&self, name: &Name, label: &str) -> CheckResult<Formula> {
        let formulas = self.flow.formulas();
        let Some(verifier) = self.flow.tree.find(name) else {
            return Ok(FALSE);
        };
        let accepts = self.accepts(verifier, label)?;
        let mut approves = formulas.and(self.runs_before_delivery(verifier), accepts)?;
        for intervening in self.intervening_writers(verifier)? {
            approves = formulas.and_not(approves, intervening.condition)?;
        }
        Ok(approves)
    }

    /// Returns the condition under which `node` runs before the delivery. In a loop that contains
    /// the delivery, this means in the same iteration.
    fn runs_before_delivery(&self, node: NodeId) -> Formula {
        if node < self.delivery {
            self.flow.of(node).starts
        } else {
            FALSE
        }
    }

    /// Returns the condition under which the verifier answers with the accepting `label`.
    fn accepts(&self, verifier: NodeId, label: &str) -> CheckResult<Formula> {
        let node = self.flow.tree.node(verifier).executable();
        let Some(signals) = node.and_then(|node| node.signals.as_ref()) else {
            return Ok(TRUE);
        };
        let mut accepts = TRUE;
        for (position, (_, labels)) in deciding_signals(signals, label) {
            let signal = ResolvedControl {
                node: verifier,
                kind: ControlKind::Signal(position),
                labels: labels.iter().map(Name::as_str).collect(),
            };
            let has_label = self
                .flow
                .outcomes
                .has_label(&signal, &signal.mask_for(label))?;
            accepts = self.flow.formulas().and(accepts, has_label)?;
        }
        Ok(accepts)
    }

    fn intervening_writers(&self, verifier: NodeId) -> CheckResult<Vec<InterveningWriter>> {
        let mut found = Vec::new();
        for &writer in &self.writers {
            let condition = self.writes_after(writer, verifier)?;
            if condition != FALSE {
                found.push(InterveningWriter { writer, condition });
            }
        }
        Ok(found)
    }

    /// Returns the condition under which `writer` may run between the start of `verifier` and the
    /// delivery.
    fn writes_after(&self, writer: NodeId, verifier: NodeId) -> CheckResult<Formula> {
        let flow = self.flow;
        let tree = flow.tree;
        // These are the groups around the writer that do not contain the verifier.
        let own_groups: Vec<_> = tree
            .ancestors(writer)
            .take_while(|&group| !tree.contains(group, verifier))
            .collect();
        flow.budget().spend(1 + own_groups.len())?;
        let common_group = tree.parent(own_groups.last().copied().unwrap_or(writer));
        let is_concurrent =
            common_group.is_some_and(|group| matches!(tree.node(group), Node::Par(_)));
        if writer < verifier && !is_concurrent {
            return Ok(FALSE);
        }
        let (loops_with_delivery, loops_without_delivery): (Vec<_>, Vec<_>) = own_groups
            .into_iter()
            .filter(|&group| tree.is_loop_or_map(group))
            .partition(|&group| tree.contains(group, self.delivery));
        // A formula describes one iteration or item, and the writer may have run in any other. So
        // the outermost loop or map counts as the writer.
        let outermost = loops_without_delivery.last().copied().unwrap_or(writer);
        let mut condition = self.runs_before_delivery(outermost);
        // The writer may also have run in an iteration before the one that delivers.
        for group in loops_with_delivery {
            let repeats = flow.of(tree.body(group)).continues;
            if flow.formulas().and(flow.of(outermost).starts, repeats)? != FALSE {
                condition = TRUE;
            }
        }
        Ok(condition)
    }

    /// Returns an error message that names one of the `unapproved` routes and what it lacks.
    fn describe_unapproved_route(
        &self,
        approval: &Approval,
        unapproved: Formula,
    ) -> CheckResult<String> {
        let tree = self.flow.tree;
        let formulas = self.flow.formulas();
        let mut example = unapproved;
        // Narrows the example to the cases in which `event` happens, if there are any. Returns
        // whether there are.
        let mut try_assume = |event: Formula| {
            let narrowed = formulas.and(example, event)?;
            if narrowed != FALSE {
                example = narrowed;
            }
            Ok(narrowed != FALSE)
        };

        let mut reasons = Vec::new();
        for (name, label) in approval.verifiers() {
            let Some(verifier) = tree.find(name) else {
                continue;
            };
            if try_assume(self.approves(name, label)?)? {
                continue;
            }
            if !try_assume(self.runs_before_delivery(verifier))? {
                reasons.push(format!("`{name}` does not run"));
            } else if try_assume(self.accepts(verifier, label)?)? {
                for intervening in self.intervening_writers(verifier)? {
                    if try_assume(intervening.condition)? {
                        let writer = tree.name(intervening.writer);
                        reasons.push(format!(
                            "`{writer}` can change the files once `{name}` has started"
                        ));
                        break;
                    }
                }
            } else if try_assume(self.flow.outcomes.succeeded(verifier)?)? {
                reasons.push(format!("`{name}` does not say `{label}`"));
            } else {
                reasons.push(format!("`{name}` has an error"));
            }
        }

        // Walk backwards from the delivery, and name only the nodes that the example cannot avoid.
        let mut route = vec![format!("`{}`", tree.name(self.delivery))];
        let earlier_nodes = (0..self.delivery).rev();
        for id in earlier_nodes.filter(|&id| tree.node(id).executable().is_some()) {
            if route.len() == MAX_NAMED_NODES {
                route.push("…".into());
                break;
            }
            if !try_assume(formulas.not(self.runs_before_delivery(id))?)? {
                route.push(format!("`{}`", tree.name(id)));
            }
        }
        route.reverse();
        Ok(format!(
            "the route {} lacks the plan's `requireApproval`: {}; deliver only once they have \
             accepted, with no writer after them",
            route.join(" → "),
            reasons.join(", and ")
        ))
    }
}
