//! Evaluates guards against the outcomes of earlier nodes.

use zeroshot_protocol::graph::{Control, ControlSource, Guard, Labels};

use super::scope::{NodeOutcome, Scope};

pub fn evaluate(guard: &Guard, scope: &Scope) -> bool {
    match guard {
        Guard::In { value, labels } => count_matches(value, labels, scope) > 0,
        Guard::All { guards } => guards.iter().all(|guard| evaluate(guard, scope)),
        Guard::Any { guards } => guards.iter().any(|guard| evaluate(guard, scope)),
        Guard::Not { guard } => !evaluate(guard, scope),
        Guard::KOfN {
            count,
            values,
            labels,
        } => {
            let is_match = |control: &&Control| count_matches(control, labels, scope) > 0;
            values.iter().filter(is_match).count() as u64 >= count.get()
        }
        Guard::KOfMap {
            count,
            value,
            labels,
        } => count_matches(value, labels, scope) as u64 >= count.get(),
    }
}

/// Counts the outcomes of the control's node in which the control has one of the `labels`. Only a
/// node in a map can have more than one outcome.
fn count_matches(control: &Control, labels: &Labels, scope: &Scope) -> usize {
    scope
        .outcomes(&control.name)
        .iter()
        .filter_map(|outcome| label_of(control, outcome))
        .filter(|label| labels.contains(*label))
        .count()
}

fn label_of<'a>(control: &Control, outcome: &'a NodeOutcome) -> Option<&'a str> {
    match (control.source, outcome) {
        (ControlSource::Signal, NodeOutcome::Answered(answer)) => {
            answer["signals"][control.field.as_ref()?.as_str()].as_str()
        }
        (ControlSource::Error, NodeOutcome::Failed(error)) => Some(error.label()),
        (ControlSource::Group, NodeOutcome::Group(label)) => Some(label),
        _ => None,
    }
}
