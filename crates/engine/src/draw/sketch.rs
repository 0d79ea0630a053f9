//! Draws a graph as nested boxes, for the web UI.

use serde_json::Value;
use zeroshot_protocol::approval::VERDICT;
use zeroshot_protocol::graph::{Arm, Choice, Control, ControlSource, Guard, Node};
use zeroshot_protocol::sketch::{Case, Sketch};

use super::describe::{caption, describe_guard, describe_join};
use super::{DiagramInput, is_no_op};

/// Returns the top-level boxes. The run's `input` may set the number of rounds of a loop.
pub fn sketch(diagram: DiagramInput, input: &Value) -> Vec<Sketch> {
    let mut boxes = node_boxes(diagram, input, &diagram.graph.root);
    remove_final_success(&mut boxes);
    boxes
}

fn node_boxes(diagram: DiagramInput, input: &Value, node: &Node) -> Vec<Sketch> {
    let boxes_of = |child: &Node| node_boxes(diagram, input, child);
    let name = node.name().clone();
    let sketch = match node {
        _ if is_no_op(node) => return Vec::new(),
        Node::Seq(seq) => return seq.children.iter().flat_map(boxes_of).collect(),
        Node::Choice(choice) => return choice_boxes(choice, boxes_of),
        Node::Step(node) | Node::Verifier(node) => Sketch::Work {
            name,
            caption: caption(diagram, node),
        },
        Node::Par(par) => Sketch::Parallel {
            name,
            join: describe_join(&par.join),
            branches: par.branches.iter().map(boxes_of).collect(),
        },
        Node::Loop(loop_node) => Sketch::Loop {
            name,
            rounds: loop_node.iteration_limit(input),
            body: boxes_of(&loop_node.body),
        },
        Node::Map(map) => Sketch::Map {
            name,
            most: map.max_items.get(),
            body: boxes_of(&map.body),
        },
        Node::Succeed(_) => Sketch::End { reason: None },
        Node::Fail(fail) => Sketch::End {
            reason: Some(fail.reason.clone()),
        },
    };
    vec![sketch]
}

/// Returns the boxes for a choice. Routine arms are left out, and a choice that has no others is
/// drawn as its `otherwise`.
fn choice_boxes(choice: &Choice, boxes_of: impl Fn(&Node) -> Vec<Sketch>) -> Vec<Sketch> {
    let mut cases = Vec::new();
    for arm in choice.branches.iter().filter(|arm| !is_routine(arm)) {
        cases.push(Case {
            when: describe_guard(&arm.when),
            body: boxes_of(&arm.node),
        });
    }
    let otherwise = choice.otherwise.as_deref().map(boxes_of);
    if cases.is_empty() {
        return otherwise.unwrap_or_default();
    }
    if let Some(body) = otherwise {
        cases.push(Case {
            when: "otherwise".into(),
            body,
        });
    }
    vec![Sketch::Choice { cases }]
}

/// Returns whether an arm only fails the run or skips ahead after an error or a rejection.
fn is_routine(arm: &Arm) -> bool {
    let does_no_work = matches!(arm.node, Node::Fail(_)) || is_no_op(&arm.node);
    does_no_work && tests_only_outcomes(&arm.when)
}

/// Returns whether a guard tests only errors, verdicts and the endings of groups, as opposed to an
/// answer that picks a route.
fn tests_only_outcomes(guard: &Guard) -> bool {
    let is_outcome = |control: &Control| match (control.source, &control.field) {
        (ControlSource::Signal, Some(signal)) => [VERDICT, "delivery"].contains(&signal.as_str()),
        _ => true,
    };
    match guard {
        Guard::In { value, .. } | Guard::KOfMap { value, .. } => is_outcome(value),
        Guard::KOfN { values, .. } => values.iter().all(is_outcome),
        Guard::All { guards } | Guard::Any { guards } => guards.iter().all(tests_only_outcomes),
        Guard::Not { guard } => tests_only_outcomes(guard),
    }
}

/// Removes the `succeed` at the very end, which a reader assumes anyway. It may be inside a loop.
fn remove_final_success(boxes: &mut Vec<Sketch>) {
    match boxes.last_mut() {
        Some(Sketch::End { reason: None }) => {
            boxes.pop();
        }
        Some(Sketch::Loop { body, .. }) => remove_final_success(body),
        _ => {}
    }
}
