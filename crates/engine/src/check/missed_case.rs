//! Describes one case that no arm of a choice takes, for the `not-exhaustive` error.

use zeroshot_protocol::graph::{Control, Guard};

use super::controls::{ControlKind, ResolvedControl};
use super::error::CheckResult;
use super::flow::Flow;
use super::formula::{FALSE, Formula, TRUE};
use super::guard_formula::{self, GuardPosition};
use super::tree::NodeId;

const MAX_CLAUSES: usize = 4;
/// The most controls, and the most labels of each, that are tried. Finding an example must not cost
/// more than the check itself.
const MAX_CANDIDATES: usize = 128;

/// Something that can happen to a node, such as "`review` times out".
struct Event {
    condition: Formula,
    description: String,
}

/// Returns a description of one case in which `missed` is true.
pub fn describe(flow: &Flow, choice: NodeId, missed: Formula) -> CheckResult<String> {
    let formulas = flow.formulas();
    let mut tests = Vec::new();
    for guard in flow.tree.guards(choice) {
        if let Some((controls, _)) = guard_formula::tested_controls(guard) {
            tests.extend(controls.iter().map(|control| (guard, control)));
        }
    }

    // Pick an event for one control after another, until the events imply `missed`. The last
    // controls come first, because their variables are the cheapest to fix.
    let mut picked = Vec::new();
    let mut assumed = TRUE;
    for (guard, control) in tests.into_iter().rev().take(MAX_CANDIDATES) {
        for event in possible_events(flow, guard, control, GuardPosition::Before(choice))? {
            let with_event = formulas.and(assumed, event.condition)?;
            if formulas.and(with_event, missed)? != FALSE {
                picked.push((assumed, event));
                assumed = with_event;
                break;
            }
        }
        if formulas.implies(assumed, missed)? {
            break;
        }
    }

    // Leave out each event without which the others still imply `missed`.
    let mut clauses = Vec::new();
    let mut assumed_after = TRUE;
    for (assumed_before, event) in picked.into_iter().rev() {
        let others = formulas.and(assumed_before, assumed_after)?;
        if !formulas.implies(others, missed)? || missed == TRUE {
            assumed_after = formulas.and(assumed_after, event.condition)?;
            clauses.push(event.description);
        }
    }

    if clauses.len() > MAX_CLAUSES {
        clauses.truncate(MAX_CLAUSES);
        clauses.push("so on".into());
    }
    Ok(clauses.join(" and "))
}

/// Returns what can happen to one tested control. Errors come first, because they are what authors
/// usually forget.
fn possible_events(
    flow: &Flow,
    guard: &Guard,
    control: &Control,
    position: GuardPosition,
) -> CheckResult<Vec<Event>> {
    let formulas = flow.formulas();
    let name = &control.name;
    if let Guard::KOfMap { count, labels, .. } = guard {
        let count = count.get();
        let enough = guard_formula::translate(flow, guard, position)?;
        return Ok(vec![
            Event {
                condition: formulas.not(enough)?,
                description: format!("`{name}` gives `{labels}` for fewer than {count} items"),
            },
            Event {
                condition: enough,
                description: format!("`{name}` gives `{labels}` for at least {count} items"),
            },
        ]);
    }
    let Ok(resolved) = guard_formula::resolve_control(flow, control)? else {
        return Ok(Vec::new());
    };
    let node = resolved.node;
    let kind = resolved.kind;
    let has_run = guard_formula::has_run(flow, node, position)?;
    let controls = match kind {
        ControlKind::Signal(_) => vec![ResolvedControl::error_of(node), resolved],
        _ => vec![resolved],
    };
    let mut events = Vec::new();
    for control in &controls {
        for label in control.labels.iter().rev().take(MAX_CANDIDATES) {
            flow.budget().spend(control.labels.len())?;
            let mask = control.mask_for(label);
            events.push(Event {
                condition: guard_formula::observes_label(flow, control, &mask, position)?,
                description: format!("`{name}` {}", verb_phrase(control.kind, label)),
            });
        }
    }
    if kind == ControlKind::Error {
        events.push(Event {
            condition: formulas.and(has_run, flow.outcomes.succeeded(node)?)?,
            description: format!("`{name}` succeeds"),
        });
    }
    events.push(Event {
        condition: formulas.not(has_run)?,
        description: format!("a branch ends before `{name}` runs"),
    });
    Ok(events)
}

/// Returns the phrase for a node whose control has `label`, such as "times out".
pub fn verb_phrase(kind: ControlKind, label: &str) -> String {
    match (kind, label) {
        (ControlKind::Error, "crash") => "crashes".into(),
        (ControlKind::Error, "malformed") => "gives a malformed answer".into(),
        (ControlKind::Error, "refusal") => "refuses".into(),
        (ControlKind::Error, _) => "times out".into(),
        (ControlKind::Signal(_), _) => format!("signals `{label}`"),
        (ControlKind::Ending | ControlKind::Join, _) => format!("ends as `{label}`"),
    }
}
