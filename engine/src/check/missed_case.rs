//! Puts into words one outcome that no arm of a choice takes.

use zeroshot_protocol::graph::{Control, Guard};

use super::controls::{Kind, Selected};
use super::flow::Flow;
use super::formula::{FALSE, Formula};
use super::guards::{self, Moment};
use super::report::Checked;
use super::tree::Id;

const MOST_CLAUSES: usize = 4;
const MOST_LABELS_TRIED: usize = 256;

/// Something that may happen, and the words for it.
type Event = (Formula, String);

/// One case within `missed`, such as "`review` times out".
pub fn describe(flow: &Flow, choice: Id, missed: Formula) -> Checked<String> {
    let formulas = &flow.outcomes.formulas;
    let mut case: Vec<Event> = Vec::new();
    let mut narrowed = missed;
    for guard in flow.tree.guards(choice) {
        for control in guards::tested(guard).map_or(&[][..], |(controls, _)| controls) {
            for (event, words) in events(flow, guard, control, Moment::Before(choice))? {
                let with_event = formulas.and(narrowed, event)?;
                if with_event != FALSE {
                    narrowed = with_event;
                    case.push((event, words));
                    break;
                }
            }
        }
    }
    let mut clauses = essential(flow, case, missed)?;
    if clauses.len() > MOST_CLAUSES {
        clauses.truncate(MOST_CLAUSES);
        clauses.push("so on".into());
    }
    Ok(clauses.join(" and "))
}

/// Drops the events that the case is missed without, but keeps at least one.
fn essential(flow: &Flow, mut case: Vec<Event>, missed: Formula) -> Checked<Vec<String>> {
    let formulas = &flow.outcomes.formulas;
    for index in (0..case.len()).rev() {
        let others = case[..index].iter().chain(&case[index + 1..]);
        let others: Vec<_> = others.map(|(event, _)| *event).collect();
        if !others.is_empty() && formulas.implies(formulas.all(&others)?, missed)? {
            case.remove(index);
        }
    }
    Ok(case.into_iter().map(|(_, words)| words).collect())
}

/// The alternatives for one tested control. Errors come first, as they are the usual omission.
fn events(flow: &Flow, guard: &Guard, control: &Control, moment: Moment) -> Checked<Vec<Event>> {
    let formulas = &flow.outcomes.formulas;
    let name = &control.name;
    if let Guard::KOfMap { count, labels, .. } = guard {
        let enough = guards::formula(flow, guard, moment)?;
        let words = |bound| format!("`{name}` gives `{labels}` for {bound} {} items", count.get());
        return Ok(vec![(formulas.not(enough)?, words("fewer than")), (enough, words("at least"))]);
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
        for label in control.labels.iter().rev().take(MOST_LABELS_TRIED) {
            flow.outcomes.budget.spend(control.labels.len())?;
            let only: Vec<_> = control.labels.iter().map(|other| other == label).collect();
            let words = format!("`{name}` {}", verb(control.kind, label));
            events.push((guards::shows(flow, control, &only, moment)?, words));
        }
    }
    if let [Selected { kind: Kind::Error, node, .. }] = alternatives[..] {
        let succeeds = formulas.and(has_run, flow.outcomes.succeeded(node)?)?;
        events.push((succeeds, format!("`{name}` succeeds")));
    }
    events.push((formulas.not(has_run)?, format!("a branch ends before `{name}` runs")));
    Ok(events)
}

fn verb(kind: Kind, label: &str) -> String {
    match (kind, label) {
        (Kind::Error, "crash") => "crashes".into(),
        (Kind::Error, "malformed") => "gives a malformed answer".into(),
        (Kind::Error, "refusal") => "refuses".into(),
        (Kind::Error, _) => "times out".into(),
        (Kind::Signal(_), _) => format!("signals `{label}`"),
        (Kind::Ending | Kind::Join, _) => format!("ends as `{label}`"),
    }
}
