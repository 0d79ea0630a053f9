//! Checks that a guard tests controls and labels that exist, on nodes that have run.

use std::collections::BTreeSet;

use zeroshot_protocol::graph::{Guard, Node};

use super::availability;
use super::controls::{ControlKind, ResolvedControl};
use super::error::CheckResult;
use super::flow::Flow;
use super::guard_formula::{self, GuardError, GuardPosition};
use super::report::Report;
use super::tree::NodeId;
use crate::spelling;

/// Reports the errors in a guard of the choice, loop or par `owner`. Returns whether it is valid.
pub fn check(flow: &Flow, guard: &Guard, owner: NodeId, report: &mut Report) -> CheckResult<bool> {
    check_nested(flow, guard, &[], owner, report)
}

/// Works like [`check`]. `alternatives` are the valid guards that precede this one in an `any`.
fn check_nested(
    flow: &Flow,
    guard: &Guard,
    alternatives: &[Guard],
    owner: NodeId,
    report: &mut Report,
) -> CheckResult<bool> {
    let operands = match guard {
        Guard::All { guards } | Guard::Any { guards } => guards,
        Guard::Not { guard } => return check(flow, guard, owner, report),
        Guard::In { .. } | Guard::KOfN { .. } | Guard::KOfMap { .. } => {
            let Some(error) = find_error(flow, guard, alternatives, owner)? else {
                return Ok(true);
            };
            report.node_error(owner, error.code, error.message)?;
            return Ok(false);
        }
    };
    // The number of operands before the first invalid one.
    let mut valid_count = 0;
    for (index, operand) in operands.iter().enumerate() {
        let alternatives = match guard {
            Guard::Any { .. } => &operands[..valid_count],
            _ => &[],
        };
        if check_nested(flow, operand, alternatives, owner, report)? && valid_count == index {
            valid_count += 1;
        }
    }
    Ok(valid_count == operands.len())
}

/// Returns the first error in an `in`, `k_of_n` or `k_of_map` guard.
fn find_error(
    flow: &Flow,
    guard: &Guard,
    alternatives: &[Guard],
    owner: NodeId,
) -> CheckResult<Option<GuardError>> {
    let Some((controls, labels)) = guard_formula::tested_controls(guard) else {
        return Ok(None);
    };
    let mut known_labels = BTreeSet::new();
    let mut first_unmatchable = None;
    for control in controls {
        let resolved = match guard_formula::resolve_control(flow, control)? {
            Ok(resolved) => resolved,
            Err(error) => return Ok(Some(error)),
        };
        if let Some(error) = count_error(flow, guard, resolved.node) {
            return Ok(Some(error));
        }
        if let Some(error) = availability_error(flow, guard, resolved.node, owner)?
            && !is_covered_by_alternatives(flow, guard, &resolved, alternatives, owner)?
        {
            return Ok(Some(error));
        }
        if !resolved.mask_for_all(labels).contains(&true) {
            first_unmatchable.get_or_insert(&control.name);
        }
        known_labels.extend(resolved.labels);
    }
    let unknown_label = labels
        .iter()
        .find(|label| !known_labels.contains(label.as_str()));
    let message = if let Some(label) = unknown_label {
        let hint = spelling::hint(label.as_str(), known_labels);
        format!("`{label}` is not a label of what this guard tests{hint}")
    } else if let Some(name) = first_unmatchable {
        format!("the control of `{name}` has none of the labels `{labels}`; leave it out")
    } else {
        return Ok(None);
    };
    Ok(Some(GuardError {
        code: "guard-labels",
        message,
    }))
}

/// Returns an error if the `count` of a `k_of_n` or `k_of_map` guard can never be reached.
fn count_error(flow: &Flow, guard: &Guard, node: NodeId) -> Option<GuardError> {
    let (count, limit, unit) = match guard {
        Guard::KOfN { count, values, .. } => (count.get(), values.len() as u64, "listed controls"),
        Guard::KOfMap { count, value, .. } => {
            let Some((_, map)) = flow.tree.enclosing_maps(node).next() else {
                let message = format!("`{}` is not inside a map; test it with `in`", value.name);
                return Some(GuardError {
                    code: "guard-selector",
                    message,
                });
            };
            (
                count.get(),
                map.max_items.get(),
                "items that `maxItems` allows",
            )
        }
        _ => return None,
    };
    (count > limit).then(|| GuardError {
        code: "guard-count",
        message: format!("`count` is {count}, which is more than the {limit} {unit}; lower it"),
    })
}

/// Returns an error if `node` may not have run when `owner` evaluates the guard.
fn availability_error(
    flow: &Flow,
    guard: &Guard,
    node: NodeId,
    owner: NodeId,
) -> CheckResult<Option<GuardError>> {
    let tree = flow.tree;
    let is_inside_owner = node != owner && tree.contains(owner, node);
    match tree.node(owner) {
        Node::Loop(_) => {
            let runs_in_every_iteration = is_inside_owner
                && tree.node(node).executable().is_some()
                && availability::after(flow, node, tree.body(owner))?.is_some();
            if runs_in_every_iteration {
                return Ok(None);
            }
            let message = format!(
                "`until` tests `{}`, but may only test steps and verifiers that run in every \
                 iteration, outside any inner map",
                tree.name(node)
            );
            Ok(Some(GuardError {
                code: "loop-exit",
                message,
            }))
        }
        Node::Par(_) if is_inside_owner => Ok(None),
        _ => {
            let required = guard_formula::required_node(flow, guard, node, owner);
            if availability::before(flow, required, owner)?.is_some() {
                return Ok(None);
            }
            let message = availability::unavailable_message(flow, required, owner);
            Ok(Some(GuardError {
                code: "not-dominated",
                message,
            }))
        }
    }
}

/// Returns whether a choice may test the error of a node that it may have skipped. That is allowed
/// if one of the `alternatives` is true whenever the node was skipped.
///
/// For example, a choice may ask "did `work` fail, or did `review` fail?" although `review` runs
/// only if `work` succeeds.
fn is_covered_by_alternatives(
    flow: &Flow,
    guard: &Guard,
    control: &ResolvedControl,
    alternatives: &[Guard],
    owner: NodeId,
) -> CheckResult<bool> {
    let is_eligible = matches!(guard, Guard::In { .. })
        && matches!(flow.tree.node(owner), Node::Choice(_))
        && control.kind == ControlKind::Error
        && !alternatives.is_empty()
        && availability::is_skipped_only_by_choices(flow, control.node, owner);
    if !is_eligible {
        return Ok(false);
    }
    let formulas = flow.formulas();
    let is_skipped = formulas.and_not(flow.of(owner).starts, flow.of(control.node).starts)?;
    let any_alternative =
        guard_formula::translate_any(flow, alternatives, GuardPosition::Before(owner))?;
    formulas.implies(is_skipped, any_alternative)
}
