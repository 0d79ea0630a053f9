//! Translates a guard into a formula over the outcomes of nodes.

use zeroshot_protocol::graph::{Control, Guard, Labels};

use super::availability;
use super::controls::{self, ControlKind, ResolvedControl};
use super::error::CheckResult;
use super::flow::Flow;
use super::formula::{FALSE, Formula, TRUE};
use super::outcomes::Flag;
use super::tree::NodeId;

/// The work that each label of a tested control costs, for a lookup in one or two sets.
const UNITS_PER_LABEL: usize = 8;

/// The point in the graph at which a guard is evaluated.
#[derive(Clone, Copy)]
pub enum GuardPosition {
    /// When this choice starts.
    Before(NodeId),
    /// When this body of a loop, or this branch of a par, completes.
    After(NodeId),
}

/// An error in a guard.
pub struct GuardError {
    pub code: &'static str,
    pub message: String,
}

impl GuardPosition {
    fn node(self) -> NodeId {
        match self {
            Self::Before(node) | Self::After(node) => node,
        }
    }
}

/// Returns the controls that a guard tests directly, and the labels that it looks for. Returns
/// `None` for `all`, `any` and `not`.
pub fn tested_controls(guard: &Guard) -> Option<(&[Control], &Labels)> {
    match guard {
        Guard::In { value, labels } | Guard::KOfMap { value, labels, .. } => {
            Some((std::slice::from_ref(value), labels))
        }
        Guard::KOfN { values, labels, .. } => Some((values, labels)),
        Guard::All { .. } | Guard::Any { .. } | Guard::Not { .. } => None,
    }
}

/// Looks up the node and the control that a guard names.
pub fn resolve_control<'a>(
    flow: &Flow<'a>,
    control: &Control,
) -> CheckResult<Result<ResolvedControl<'a>, GuardError>> {
    let Some(node) = flow.tree.find(&control.name) else {
        let message = flow.tree.unknown_node_message(&control.name);
        return Ok(Err(GuardError {
            code: "not-dominated",
            message,
        }));
    };
    let resolved = match controls::resolve(flow.tree, node, control) {
        Ok(resolved) => resolved,
        Err(message) => {
            return Ok(Err(GuardError {
                code: "guard-selector",
                message,
            }));
        }
    };
    let signals_skipped = match resolved.kind {
        ControlKind::Signal(position) => position as usize,
        _ => 0,
    };
    flow.budget()
        .spend(signals_skipped + UNITS_PER_LABEL * resolved.labels.len())?;
    Ok(Ok(resolved))
}

/// Returns the node that must have run for a guard at `user` to test `node`. That is `node` itself,
/// or its map if a `k_of_map` counts the items from outside.
pub fn required_node(flow: &Flow, guard: &Guard, node: NodeId, user: NodeId) -> NodeId {
    match (guard, flow.tree.enclosing_maps(node).next()) {
        (Guard::KOfMap { .. }, Some((map, _))) if !flow.tree.contains(map, user) => map,
        _ => node,
    }
}

/// Returns the condition under which a guard is true. The guard must have passed `guards::check`.
pub fn translate(flow: &Flow, guard: &Guard, position: GuardPosition) -> CheckResult<Formula> {
    let formulas = flow.formulas();
    let test = |control: &Control, labels: &Labels| match resolve_control(flow, control)? {
        Ok(control) => observes_label(flow, &control, &control.mask_for_all(labels), position),
        Err(_) => Ok(FALSE),
    };
    match guard {
        Guard::In { value, labels } => test(value, labels),
        Guard::Not { guard } => formulas.not(translate(flow, guard, position)?),
        Guard::All { guards } => guards.iter().try_fold(TRUE, |all, guard| {
            formulas.and(all, translate(flow, guard, position)?)
        }),
        Guard::Any { guards } => translate_any(flow, guards, position),
        Guard::KOfN {
            count,
            values,
            labels,
        } => {
            // The sum is cheapest to build in the order of the nodes.
            let mut controls: Vec<_> = values.iter().collect();
            controls.sort_by_cached_key(|control| flow.tree.find(&control.name));
            let terms = controls.into_iter().map(|control| test(control, labels));
            let terms: Vec<_> = terms.collect::<CheckResult<_>>()?;
            formulas.at_least(count.get(), &terms)
        }
        Guard::KOfMap {
            count,
            value,
            labels,
        } => {
            let Ok(control) = resolve_control(flow, value)? else {
                return Ok(FALSE);
            };
            let mask = control.mask_for_all(labels);
            let required = required_node(flow, guard, control.node, position.node());
            if has_run(flow, required, position)? == FALSE
                || ends_with_label(flow, &control, &mask)? == FALSE
            {
                return Ok(FALSE);
            }
            flow.outcomes.at_least_items(&control, &mask, count.get())
        }
    }
}

/// Returns the condition under which at least one of the guards is true.
pub fn translate_any(
    flow: &Flow,
    guards: &[Guard],
    position: GuardPosition,
) -> CheckResult<Formula> {
    guards.iter().try_fold(FALSE, |any, guard| {
        flow.formulas().or(any, translate(flow, guard, position)?)
    })
}

/// Returns the condition under which a guard at `position` sees a label in `mask` on the control.
pub fn observes_label(
    flow: &Flow,
    control: &ResolvedControl,
    mask: &[bool],
    position: GuardPosition,
) -> CheckResult<Formula> {
    let has_run = has_run(flow, control.node, position)?;
    flow.formulas()
        .and(has_run, ends_with_label(flow, control, mask)?)
}

/// Returns the condition under which the control has a label in `mask`, given that its node ran.
fn ends_with_label(flow: &Flow, control: &ResolvedControl, mask: &[bool]) -> CheckResult<Formula> {
    match (control.kind, mask) {
        // A join has no variables of its own, because it follows from the branches.
        (ControlKind::Join, &[if_reached, if_failed]) => {
            let joins = flow.of(control.node).joins;
            flow.formulas()
                .if_then_else(joins, if_reached.into(), if_failed.into())
        }
        _ => flow.outcomes.has_label(control, mask),
    }
}

/// Returns the condition under which `node` has an outcome that a guard at `position` can see.
pub fn has_run(flow: &Flow, node: NodeId, position: GuardPosition) -> CheckResult<Formula> {
    if let GuardPosition::After(ancestor) = position
        && flow.tree.contains(ancestor, node)
    {
        return match availability::after(flow, node, ancestor)? {
            Some(has_run) => Ok(has_run),
            None => flow.outcomes.flag(node, Flag::HasRun),
        };
    }
    if let Some(has_run) = availability::before(flow, node, position.node())? {
        return Ok(has_run);
    }
    if availability::is_skipped_only_by_choices(flow, node, position.node()) {
        // Even if the node's arm was not taken, an earlier iteration may have left an outcome.
        let ran_anyway = flow.outcomes.flag(node, Flag::HasRun)?;
        return flow.formulas().or(flow.of(node).starts, ran_anyway);
    }
    Ok(FALSE)
}
