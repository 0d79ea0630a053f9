//! Whether a guard holds, given how earlier nodes ended.

use zeroshot_protocol::graph::{Control, ControlSource, Count, Guard, Labels};

use super::scope::{Mark, Scope};

pub fn holds(guard: &Guard, scope: &Scope) -> bool {
    let at_least = |count: &Count, found: usize| found as u64 >= count.get();
    match guard {
        Guard::In { value, labels } => matches(value, labels, scope) > 0,
        Guard::All { guards } => guards.iter().all(|guard| holds(guard, scope)),
        Guard::Any { guards } => guards.iter().any(|guard| holds(guard, scope)),
        Guard::Not { guard } => !holds(guard, scope),
        Guard::KOfN {
            count,
            values,
            labels,
        } => at_least(
            count,
            values
                .iter()
                .filter(|value| matches(value, labels, scope) > 0)
                .count(),
        ),
        Guard::KOfMap {
            count,
            value,
            labels,
        } => at_least(count, matches(value, labels, scope)),
    }
}

/// In how many of its node's marks the control has one of the labels.
fn matches(control: &Control, labels: &Labels, scope: &Scope) -> usize {
    let found = scope
        .marks(&control.name)
        .iter()
        .filter_map(|mark| label(control, mark));
    found.filter(|label| labels.contains(*label)).count()
}

fn label<'a>(control: &Control, mark: &'a Mark) -> Option<&'a str> {
    match (control.source, mark) {
        (ControlSource::Signal, Mark::Answered(answer)) => {
            answer["signals"][control.field.as_ref()?.as_str()].as_str()
        }
        (ControlSource::Error, Mark::Failed(error)) => Some(error.label()),
        (ControlSource::Group, Mark::Group(label)) => Some(label),
        _ => None,
    }
}
