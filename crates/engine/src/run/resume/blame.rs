//! Which steps made a run fail: the results to get again, and the loops to give a fresh bound.

use std::collections::HashMap;

use zeroshot_protocol::graph::{Control, ControlSource, Graph, Guard, Labels, Node};
use zeroshot_protocol::text::Name;

use super::{NotResumable, Step};
use crate::machine::Route;

/// Their indexes, in order. A run that was stopped may have none.
pub fn culprits(steps: &[Step], graph: &Graph) -> Result<Vec<usize>, NotResumable> {
    let mut culprits: Vec<_> = (0..steps.len())
        .filter(|index| is_last_setback(&steps[*index..]))
        .collect();
    let Some(Step::Failed(fail)) = steps.last() else {
        return Ok(culprits);
    };
    let accusations = accusations(graph, fail);
    let mut latest = HashMap::new();
    for (index, step) in steps.iter().enumerate() {
        if let Step::Ended { place, .. } | Step::Exhausted { place, .. } = step {
            latest.insert((&place.node, &place.item), index);
        }
    }
    let accused = latest
        .into_values()
        .filter(|index| accusations.iter().any(|one| one.fits(&steps[*index])));
    culprits.extend(accused.map(|index| exhausted_around(steps, index, graph).unwrap_or(index)));
    culprits.sort_unstable();
    culprits.dedup();
    Some(culprits)
        .filter(|culprits| !culprits.is_empty())
        .ok_or(NotResumable::NothingToTry)
}

/// The outermost loop that ran out with this step in its last iteration. Another round may change
/// a verdict there, which asking again about the same work should not.
fn exhausted_around(steps: &[Step], index: usize, graph: &Graph) -> Option<usize> {
    let (Step::Ended {
        place: inner,
        result: Ok(_),
        ..
    }
    | Step::Exhausted { place: inner, .. }) = &steps[index]
    else {
        return None;
    };
    (index + 1..steps.len()).rfind(|later| {
        let Step::Exhausted { place, .. } = &steps[*later] else {
            return false;
        };
        let repeat = graph.root.walk().find(|node| *node.name() == place.node);
        inner.item.starts_with(&place.item)
            && inner.iterations.starts_with(&place.iterations)
            && repeat.is_some_and(|repeat| repeat.walk().any(|node| *node.name() == inner.node))
    })
}

/// Whether the first step is an error or an exhausted loop that no later node built on. Of nested
/// loops that ran out together, only the outermost counts.
fn is_last_setback(steps: &[Step]) -> bool {
    let (route, is_loop): (&Route, _) = match &steps[0] {
        Step::Ended {
            route,
            result: Err(_),
            ..
        } => (route, false),
        Step::Exhausted { route, .. } => (route, true),
        _ => return false,
    };
    steps[1..].iter().all(|step| match step {
        Step::Reached(later) => later.is_beside(route),
        Step::Exhausted { route: later, .. } if is_loop => later.is_beside(route),
        _ => true,
    })
}

/// One test of a guard, and the way in which it must have gone to lead to the failure.
struct Accusation<'a> {
    control: &'a Control,
    labels: &'a Labels,
    matched: bool,
}

impl Accusation<'_> {
    fn fits(&self, step: &Step) -> bool {
        let (place, label) = match (step, self.control.source) {
            (Step::Exhausted { place, .. }, ControlSource::Group) => (place, Some("exhausted")),
            (
                Step::Ended {
                    place,
                    result: Err(error),
                    ..
                },
                ControlSource::Error,
            ) => (place, Some(error.label())),
            (Step::Ended { place, result, .. }, ControlSource::Signal) => {
                let signal = self.control.field.as_ref().zip(result.as_ref().ok());
                (
                    place,
                    signal.and_then(|(name, answer)| answer["signals"][name.as_str()].as_str()),
                )
            }
            _ => return false,
        };
        place.node == self.control.name
            && label.is_some_and(|label| self.labels.contains(label)) == self.matched
    }
}

/// The tests by which the innermost choice around the `fail` node came to it.
fn accusations<'a>(graph: &'a Graph, fail: &Name) -> Vec<Accusation<'a>> {
    let holds_it = |node: &Node| node.walk().any(|inner| inner.name() == fail);
    let mut accusations = Vec::new();
    let mut around = graph
        .root
        .walk()
        .filter(|node| holds_it(node))
        .collect::<Vec<_>>()
        .into_iter()
        .rev();
    if let Some(Node::Choice(choice)) = around.find(|node| matches!(node, Node::Choice(_))) {
        match choice.branches.iter().find(|arm| holds_it(&arm.node)) {
            Some(arm) => collect(&arm.when, true, &mut accusations),
            None => choice
                .branches
                .iter()
                .for_each(|arm| collect(&arm.when, false, &mut accusations)),
        }
    }
    accusations
}

fn collect<'a>(guard: &'a Guard, matched: bool, found: &mut Vec<Accusation<'a>>) {
    match guard {
        Guard::In {
            value: control,
            labels,
        }
        | Guard::KOfMap {
            value: control,
            labels,
            ..
        } => {
            found.push(Accusation {
                control,
                labels,
                matched,
            });
        }
        Guard::KOfN { values, labels, .. } => {
            found.extend(values.iter().map(|control| Accusation {
                control,
                labels,
                matched,
            }));
        }
        Guard::All { guards } | Guard::Any { guards } => guards
            .iter()
            .for_each(|guard| collect(guard, matched, found)),
        Guard::Not { guard } => collect(guard, !matched, found),
    }
}
