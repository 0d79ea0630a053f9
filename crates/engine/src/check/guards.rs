//! Checks what a guard names, and turns it into a formula.

use std::collections::BTreeSet;

use zeroshot_protocol::graph::{Control, Guard, Labels, Node};

use super::availability;
use super::controls::{self, Kind, Selected};
use super::flow::Flow;
use super::formula::{FALSE, Formula, TRUE};
use super::outcomes::Flag;
use super::report::{Checked, Report};
use super::tree::Id;
use crate::spelling;

/// Each label of a tested control is looked up in a set or two.
const UNITS_PER_LABEL: usize = 8;

/// The moment at which a guard is judged.
#[derive(Clone, Copy)]
pub enum Moment {
    /// When a choice starts.
    Before(Id),
    /// When a loop's body or a par's branch continues.
    After(Id),
}

/// The controls that a guard tests directly, with the labels that it looks for.
pub fn tested(guard: &Guard) -> Option<(&[Control], &Labels)> {
    match guard {
        Guard::In { value, labels } | Guard::KOfMap { value, labels, .. } => {
            Some((std::slice::from_ref(value), labels))
        }
        Guard::KOfN { values, labels, .. } => Some((values, labels)),
        Guard::All { .. } | Guard::Any { .. } | Guard::Not { .. } => None,
    }
}

/// Reports the faults of a guard that `owner` holds. Returns whether it has none.
pub fn check(flow: &Flow, guard: &Guard, owner: Id, report: &mut Report) -> Checked<bool> {
    check_part(flow, guard, &[], owner, report)
}

/// The `alternatives` are the valid guards that precede this one in an `any`.
fn check_part(
    flow: &Flow,
    guard: &Guard,
    alternatives: &[Guard],
    owner: Id,
    report: &mut Report,
) -> Checked<bool> {
    let members = match guard {
        Guard::All { guards } | Guard::Any { guards } => guards,
        Guard::Not { guard } => return check(flow, guard, owner, report),
        _ => {
            return match fault(flow, guard, alternatives, owner)? {
                Some((code, message)) => report.at(owner, code, message).map(|()| false),
                None => Ok(true),
            };
        }
    };
    let mut valid = 0;
    for (index, member) in members.iter().enumerate() {
        let alternatives = if let Guard::Any { .. } = guard {
            &members[..valid]
        } else {
            &[]
        };
        if check_part(flow, member, alternatives, owner, report)? && valid == index {
            valid += 1;
        }
    }
    Ok(valid == members.len())
}

type Fault = (&'static str, String);

fn fault(flow: &Flow, guard: &Guard, alternatives: &[Guard], owner: Id) -> Checked<Option<Fault>> {
    let Some((controls, labels)) = tested(guard) else {
        return Ok(None);
    };
    let mut known = BTreeSet::new();
    let mut unmatched = None;
    for control in controls {
        let selected = match select(flow, control)? {
            Ok(selected) => selected,
            Err(fault) => return Ok(Some(fault)),
        };
        if let Some(fault) = count_fault(flow, guard, selected.node) {
            return Ok(Some(fault));
        }
        if let Some(fault) = placement_fault(flow, guard, selected.node, owner)?
            && !is_covered(flow, guard, &selected, alternatives, owner)?
        {
            return Ok(Some(fault));
        }
        if !chosen(&selected, labels).contains(&true) {
            unmatched.get_or_insert(&control.name);
        }
        known.extend(selected.labels);
    }
    let message = match labels.iter().find(|label| !known.contains(label.as_str())) {
        Some(label) => {
            let hint = spelling::hint(label.as_str(), known);
            Some(format!(
                "`{label}` is not a label of what this guard tests{hint}"
            ))
        }
        None => unmatched.map(|name| {
            format!("the control of `{name}` has none of the labels `{labels}`; leave it out")
        }),
    };
    Ok(message.map(|message| ("guard-labels", message)))
}

pub fn select<'a>(flow: &Flow<'a>, control: &Control) -> Checked<Result<Selected<'a>, Fault>> {
    let node = match flow.tree.find(&control.name) {
        Ok(node) => node,
        Err(message) => return Ok(Err(("not-dominated", message))),
    };
    let selected = controls::select(flow.tree, node, control);
    if let Ok(Selected { kind, labels, .. }) = &selected {
        let passed_over = if let Kind::Signal(position) = kind {
            *position as usize
        } else {
            0
        };
        flow.outcomes
            .budget
            .spend(passed_over + UNITS_PER_LABEL * labels.len())?;
    }
    Ok(selected.map_err(|message| ("guard-selector", message)))
}

fn count_fault(flow: &Flow, guard: &Guard, node: Id) -> Option<Fault> {
    let (count, most, of) = match guard {
        Guard::KOfN { count, values, .. } => (count.get(), values.len() as u64, "listed controls"),
        Guard::KOfMap { count, value, .. } => match flow.tree.maps_around(node).next() {
            Some((_, map)) => (
                count.get(),
                map.max_items.get(),
                "items that `maxItems` allows",
            ),
            None => {
                let message = format!("`{}` is in no map; test it with `in`", value.name);
                return Some(("guard-selector", message));
            }
        },
        _ => return None,
    };
    (count > most).then(|| {
        (
            "guard-count",
            format!("`count` is {count}, over the {most} {of}"),
        )
    })
}

fn placement_fault(flow: &Flow, guard: &Guard, node: Id, owner: Id) -> Checked<Option<Fault>> {
    let tree = flow.tree;
    let is_inside = node != owner && tree.within(owner).contains(&node);
    match tree.node(owner) {
        Node::Loop(_) => {
            let is_fresh = is_inside
                && tree.node(node).executable().is_some()
                && availability::after(flow, node, tree.body(owner))?.is_some();
            let message = format!(
                "`until` tests `{}`, but may only test steps and verifiers that run in every \
                 iteration, outside any inner map",
                tree.name(node)
            );
            Ok((!is_fresh).then_some(("loop-exit", message)))
        }
        Node::Par(_) if is_inside => Ok(None),
        _ => {
            let source = source(flow, guard, node, owner);
            Ok(match availability::before(flow, source, owner)? {
                Some(_) => None,
                None => Some(("not-dominated", availability::explain(flow, source, owner))),
            })
        }
    }
}

/// A choice may ask "did `work` fail, or else `review`?" though `review` runs only if `work`
/// succeeds: an error may be tested if the `alternatives` are true wherever its node was skipped.
fn is_covered(
    flow: &Flow,
    guard: &Guard,
    control: &Selected,
    alternatives: &[Guard],
    owner: Id,
) -> Checked<bool> {
    let formulas = &flow.outcomes.formulas;
    let applies = matches!(
        (guard, flow.tree.node(owner)),
        (Guard::In { .. }, Node::Choice(_))
    ) && control.kind == Kind::Error
        && !alternatives.is_empty()
        && availability::is_in_earlier_arm(flow, control.node, owner);
    if !applies {
        return Ok(false);
    }
    let skipped = formulas.and_not(flow.route(owner).starts, flow.route(control.node).starts)?;
    formulas.implies(skipped, any(flow, alternatives, Moment::Before(owner))?)
}

/// The node that must have run for `guard` to see `node`: its map, if it is counted from outside.
fn source(flow: &Flow, guard: &Guard, node: Id, place: Id) -> Id {
    match (guard, flow.tree.maps_around(node).next()) {
        (Guard::KOfMap { .. }, Some((map, _))) if !flow.tree.within(map).contains(&place) => map,
        _ => node,
    }
}

/// Where a guard that passed `check` is true.
pub fn formula(flow: &Flow, guard: &Guard, moment: Moment) -> Checked<Formula> {
    let formulas = &flow.outcomes.formulas;
    let matches = |control: &Control, labels: &Labels| match select(flow, control)? {
        Ok(control) => shows(flow, &control, &chosen(&control, labels), moment),
        Err(_) => Ok(FALSE),
    };
    match guard {
        Guard::In { value, labels } => matches(value, labels),
        Guard::Not { guard } => formulas.not(formula(flow, guard, moment)?),
        Guard::All { guards } => guards.iter().try_fold(TRUE, |all, guard| {
            formulas.and(all, formula(flow, guard, moment)?)
        }),
        Guard::Any { guards } => any(flow, guards, moment),
        Guard::KOfN {
            count,
            values,
            labels,
        } => {
            let mut values: Vec<_> = values.iter().collect();
            values.sort_by_cached_key(|control| flow.tree.find(&control.name).ok());
            let terms = values.into_iter().map(|control| matches(control, labels));
            formulas.at_least(count.get(), &terms.collect::<Checked<Vec<_>>>()?)
        }
        Guard::KOfMap {
            count,
            value,
            labels,
        } => {
            let Ok(control) = select(flow, value)? else {
                return Ok(FALSE);
            };
            let (Moment::Before(place) | Moment::After(place)) = moment;
            let chosen = chosen(&control, labels);
            let is_visible = has_run(flow, source(flow, guard, control.node, place), moment)?;
            if is_visible == FALSE || ends_with(flow, &control, &chosen)? == FALSE {
                return Ok(FALSE);
            }
            flow.outcomes.items_with(&control, &chosen, count.get())
        }
    }
}

fn any(flow: &Flow, guards: &[Guard], moment: Moment) -> Checked<Formula> {
    let formulas = &flow.outcomes.formulas;
    guards.iter().try_fold(FALSE, |any, guard| {
        formulas.or(any, formula(flow, guard, moment)?)
    })
}

/// Where a guard finds one of the `chosen` labels on a control.
pub fn shows(flow: &Flow, control: &Selected, chosen: &[bool], moment: Moment) -> Checked<Formula> {
    let has_run = has_run(flow, control.node, moment)?;
    flow.outcomes
        .formulas
        .and(has_run, ends_with(flow, control, chosen)?)
}

fn chosen(control: &Selected, labels: &Labels) -> Vec<bool> {
    control
        .labels
        .iter()
        .map(|label| labels.contains(*label))
        .collect()
}

fn ends_with(flow: &Flow, control: &Selected, chosen: &[bool]) -> Checked<Formula> {
    match (control.kind, chosen) {
        (Kind::Join, &[reached, failed]) => {
            let joins = flow.route(control.node).joins;
            flow.outcomes
                .formulas
                .choose(joins, reached.into(), failed.into())
        }
        _ => flow.outcomes.has_label(control, chosen),
    }
}

pub fn has_run(flow: &Flow, node: Id, moment: Moment) -> Checked<Formula> {
    match moment {
        Moment::After(outer) if flow.tree.within(outer).contains(&node) => {
            match availability::after(flow, node, outer)? {
                Some(has_run) => Ok(has_run),
                None => flow.outcomes.flag(node, Flag::HasRun),
            }
        }
        Moment::Before(place) | Moment::After(place) => {
            match availability::before(flow, node, place)? {
                Some(has_run) => Ok(has_run),
                // If its arm was not taken, an earlier iteration may still have left controls.
                None if availability::is_in_earlier_arm(flow, node, place) => {
                    let anyway = flow.outcomes.flag(node, Flag::HasRun)?;
                    flow.outcomes.formulas.or(flow.route(node).starts, anyway)
                }
                None => Ok(FALSE),
            }
        }
    }
}
