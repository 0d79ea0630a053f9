//! Finds the events that made a run fail. A resume repeats the visits among them, and gives the
//! loops among them more iterations.

use std::collections::HashMap;

use zeroshot_protocol::graph::{Control, ControlSource, Graph, Guard, Labels, Node};
use zeroshot_protocol::ids::ExecutionId;
use zeroshot_protocol::text::Name;

use crate::run::trace::TraceEvent;

/// Returns the sorted indexes of the events that caused the failure. The list may be empty.
///
/// A cause is an error or an exhausted loop that the graph did not get past. If the run ended at a
/// `fail` node, the results that led the nearest choice to that node are causes too.
pub fn find_causes(events: &[TraceEvent], graph: &Graph) -> Vec<usize> {
    let mut causes: Vec<_> = (0..events.len())
        .filter(|&index| is_unhandled_failure(&events[index], &events[index + 1..]))
        .collect();
    let Some(TraceEvent::ReachedFail(fail_node)) = events.last() else {
        return causes;
    };

    // A guard sees only the latest result of each node and map item.
    let mut latest_results = HashMap::new();
    for (index, event) in events.iter().enumerate() {
        if let TraceEvent::VisitFinished { key, .. } | TraceEvent::LoopExhausted { key, .. } = event
        {
            latest_results.insert((&key.node, &key.map_indices), index);
        }
    }
    let guard_causes = guard_causes(graph, fail_node);
    for index in latest_results.into_values() {
        if guard_causes
            .iter()
            .any(|cause| cause.matches(&events[index]))
        {
            causes.push(enclosing_exhausted_loop(events, index, graph).unwrap_or(index));
        }
    }
    causes.sort_unstable();
    causes.dedup();
    causes
}

/// Returns the first writer that ran as a consequence of one of the `causes`. A resume must undo
/// its edits, or they would be delivered under verdicts that were given before them.
pub fn first_dependent_writer(events: &[TraceEvent], causes: &[usize]) -> Option<ExecutionId> {
    for (index, event) in events.iter().enumerate() {
        let TraceEvent::ExecutionBegan {
            state,
            fork_path: writer_path,
            is_writer: true,
            ..
        } = event
        else {
            continue;
        };
        let leads_to_writer = |cause: &usize| match &events[*cause] {
            TraceEvent::VisitFinished { fork_path, .. }
            | TraceEvent::LoopExhausted { fork_path, .. } => {
                !fork_path.is_concurrent_with(writer_path)
            }
            _ => false,
        };
        let mut earlier_causes = causes.iter().take_while(|cause| **cause < index);
        if earlier_causes.any(leads_to_writer) {
            return Some(state.execution);
        }
    }
    None
}

/// Returns the index of the outermost loop that ran out of iterations around the answer or inner
/// loop at `index`. Extending that loop is the better fix: another repair may change a verdict,
/// while asking again about the same work should not.
fn enclosing_exhausted_loop(events: &[TraceEvent], index: usize, graph: &Graph) -> Option<usize> {
    let inner = match &events[index] {
        TraceEvent::VisitFinished {
            key, result: Ok(_), ..
        }
        | TraceEvent::LoopExhausted { key, .. } => key,
        _ => return None,
    };
    (index + 1..events.len()).rfind(|&later| {
        let TraceEvent::LoopExhausted { key: outer, .. } = &events[later] else {
            return false;
        };
        let loop_node = graph.root.walk().find(|node| *node.name() == outer.node);
        inner.map_indices.starts_with(&outer.map_indices)
            && inner.iterations.starts_with(&outer.iterations)
            && loop_node.is_some_and(|loop_node| contains_node(loop_node, &inner.node))
    })
}

/// Returns whether `event` is an error or an exhausted loop after which its branch started no other
/// visit. When nested loops run out together, only the outermost counts.
fn is_unhandled_failure(event: &TraceEvent, later_events: &[TraceEvent]) -> bool {
    let failed_path = match event {
        TraceEvent::VisitFinished {
            fork_path,
            result: Err(_),
            ..
        }
        | TraceEvent::LoopExhausted { fork_path, .. } => fork_path,
        _ => return false,
    };
    let is_loop = matches!(event, TraceEvent::LoopExhausted { .. });
    later_events.iter().all(|later| match later {
        TraceEvent::VisitStarted(fork_path) => fork_path.is_concurrent_with(failed_path),
        TraceEvent::LoopExhausted { fork_path, .. } if is_loop => {
            fork_path.is_concurrent_with(failed_path)
        }
        _ => true,
    })
}

/// One test in a guard, with the result of that test that leads to the `fail` node.
struct GuardCause<'a> {
    control: &'a Control,
    labels: &'a Labels,
    /// Whether it is having one of the labels, or having none of them, that leads to the failure.
    fails_on_match: bool,
}

impl GuardCause<'_> {
    /// Returns whether `event` gave this test the result that leads to the failure.
    fn matches(&self, event: &TraceEvent) -> bool {
        let (key, label) = match (event, self.control.source) {
            (TraceEvent::LoopExhausted { key, .. }, ControlSource::Group) => {
                (key, Some("exhausted"))
            }
            (TraceEvent::VisitFinished { key, result, .. }, ControlSource::Error) => match result {
                Err(error) => (key, Some(error.label())),
                Ok(_) => return false,
            },
            (TraceEvent::VisitFinished { key, result, .. }, ControlSource::Signal) => {
                let label = match (&self.control.field, result) {
                    (Some(signal), Ok(answer)) => answer["signals"][signal.as_str()].as_str(),
                    _ => None,
                };
                (key, label)
            }
            _ => return false,
        };
        let has_label = label.is_some_and(|label| self.labels.contains(label));
        key.node == self.control.name && has_label == self.fails_on_match
    }
}

/// Returns the tests that lead the innermost choice around `fail_node` to that node.
fn guard_causes<'a>(graph: &'a Graph, fail_node: &Name) -> Vec<GuardCause<'a>> {
    let enclosing_choices = graph.root.walk().filter_map(|node| match node {
        Node::Choice(choice) if contains_node(node, fail_node) => Some(choice),
        _ => None,
    });
    let Some(choice) = enclosing_choices.last() else {
        return Vec::new();
    };
    let mut causes = Vec::new();
    if let Some(arm) = choice
        .branches
        .iter()
        .find(|arm| contains_node(&arm.node, fail_node))
    {
        collect_guard_causes(&arm.when, true, &mut causes);
    } else {
        // The `fail` node is in `otherwise`, so every arm's guard was false.
        for arm in choice.branches.iter() {
            collect_guard_causes(&arm.when, false, &mut causes);
        }
    }
    causes
}

/// Appends the tests in `guard`. `fails_on_match` is the guard's value that leads to the failure.
fn collect_guard_causes<'a>(
    guard: &'a Guard,
    fails_on_match: bool,
    causes: &mut Vec<GuardCause<'a>>,
) {
    let (controls, labels): (&[Control], _) = match guard {
        Guard::In { value, labels } | Guard::KOfMap { value, labels, .. } => {
            (std::slice::from_ref(value), labels)
        }
        Guard::KOfN { values, labels, .. } => (values, labels),
        Guard::All { guards } | Guard::Any { guards } => {
            for guard in guards.iter() {
                collect_guard_causes(guard, fails_on_match, causes);
            }
            return;
        }
        Guard::Not { guard } => {
            collect_guard_causes(guard, !fails_on_match, causes);
            return;
        }
    };
    for control in controls {
        causes.push(GuardCause {
            control,
            labels,
            fails_on_match,
        });
    }
}

fn contains_node(group: &Node, name: &Name) -> bool {
    group.walk().any(|node| node.name() == name)
}
