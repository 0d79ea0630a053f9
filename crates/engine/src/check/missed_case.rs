//! Puts into words one outcome that no arm of a choice takes.

use zeroshot_protocol::graph::{Control, Guard};

use super::controls::{Kind, Selected};
use super::flow::Flow;
use super::formula::{FALSE, Formula, TRUE};
use super::guards::{self, Moment};
use super::report::Checked;
use super::tree::Id;

const MAX_CLAUSES: usize = 4;
/// Of controls, and of the labels of each: an example must not cost more than the check.
const MAX_TRIED: usize = 128;

/// Something that may happen, and the words for it.
type Event = (Formula, String);

/// One case within `missed`, such as "`review` times out".
pub fn describe(flow: &Flow, choice: Id, missed: Formula) -> Checked<String> {
    let formulas = &flow.outcomes.formulas;
    let tests = flow.tree.guards(choice).flat_map(|guard| {
        let controls = guards::tested(guard).map_or(&[][..], |(controls, _)| controls);
        controls.iter().map(move |control| (guard, control))
    });
    let tests: Vec<_> = tests.collect();
    // Settle one control after another, from the formula's cheap end. Each step remembers what
    // was settled before it.
    let mut steps = Vec::new();
    let mut settled = TRUE;
    for (guard, control) in tests.into_iter().rev().take(MAX_TRIED) {
        for (event, words) in events(flow, guard, control, Moment::Before(choice))? {
            let with_event = formulas.and(settled, event)?;
            if formulas.and(with_event, missed)? != FALSE {
                steps.push((settled, event, words));
                settled = with_event;
                break;
            }
        }
        if formulas.implies(settled, missed)? {
            break;
        }
    }
    // Then leave out each step without which the case is missed all the same.
    let mut clauses = Vec::new();
    let mut later = TRUE;
    for (earlier, event, words) in steps.into_iter().rev() {
        if !formulas.implies(formulas.and(earlier, later)?, missed)? || missed == TRUE {
            later = formulas.and(later, event)?;
            clauses.push(words);
        }
    }

    if clauses.len() > MAX_CLAUSES {
        clauses.truncate(MAX_CLAUSES);
        clauses.push("so on".into());
    }
    Ok(clauses.join(" and "))
}

/// The alternatives for one tested control. Errors come first, as they are the usual omission.
fn events(flow: &Flow, guard: &Guard, control: &Control, moment: Moment) -> Checked<Vec<Event>> {
    let formulas = &flow.outcomes.formulas;
    let name = &control.name;
    if let Guard::KOfMap { count, labels, .. } = guard {
        let enough = guards::formula(flow, guard, moment)?;
        let words = |bound| {
            format!(
                "`{name}` gives `{labels}` for {bound} {} items",
                count.get()
            )
        };
        return Ok(vec![
            (formulas.not(enough)?, words("fewer than")),
            (enough, words("at least")),
        ]);
    }
    let Ok(selected) = guards::select(flow, control)? else {
        return Ok(Vec::new());
    };
    let has_run = guards::has_run(flow, selected.node, moment)?;
    let error = Selected::error_of(selected.node);
    let alternatives = match selected.kind {
        Kind::Signal(_) => vec![error, selected],
        _ => vec![selected],
    };
    let mut events = Vec::new();
    for control in &alternatives {
        for label in control.labels.iter().rev().take(MAX_TRIED) {
            flow.outcomes.budget.spend(control.labels.len())?;
            let only: Vec<_> = control.labels.iter().map(|other| other == label).collect();
            let words = format!("`{name}` {}", verb(control.kind, label));
            events.push((guards::shows(flow, control, &only, moment)?, words));
        }
    }
    if let [
        Selected {
            kind: Kind::Error,
            node,
            ..
        },
    ] = alternatives[..]
    {
        let succeeds = formulas.and(has_run, flow.outcomes.succeeded(node)?)?;
        events.push((succeeds, format!("`{name}` succeeds")));
    }
    events.push((
        formulas.not(has_run)?,
        format!("a branch ends before `{name}` runs"),
    ));
    Ok(events)
}

pub fn verb(kind: Kind, label: &str) -> String {
    match (kind, label) {
        (Kind::Error, "crash") => "crashes".into(),
        (Kind::Error, "malformed") => "gives a malformed answer".into(),
        (Kind::Error, "refusal") => "refuses".into(),
        (Kind::Error, _) => "times out".into(),
        (Kind::Signal(_), _) => format!("signals `{label}`"),
        (Kind::Ending | Kind::Join, _) => format!("ends as `{label}`"),
    }
}
