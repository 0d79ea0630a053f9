//! A graph as nested boxes.

use serde_json::Value;
use zeroshot_protocol::approval::VERDICT;
use zeroshot_protocol::graph::{Arm, Choice, Control, ControlSource, Guard, Node};
use zeroshot_protocol::sketch::{Case, Sketch};

use super::{Subject, in_words, is_nothing, join_in_words};

pub fn sketch(subject: Subject, input: &Value) -> Vec<Sketch> {
    let mut all = boxes(subject, input, &subject.graph.root);
    drop_last_success(&mut all);
    all
}

fn boxes(subject: Subject, input: &Value, node: &Node) -> Vec<Sketch> {
    let (inner, name) = (
        |node: &Node| boxes(subject, input, node),
        node.name().clone(),
    );
    vec![match node {
        _ if is_nothing(node) => return Vec::new(),
        Node::Seq(seq) => return seq.children.iter().flat_map(inner).collect(),
        Node::Choice(choice) => return cases(choice, inner),
        Node::Step(work) | Node::Verifier(work) => Sketch::Work {
            name,
            caption: subject.caption(work),
        },
        Node::Par(par) => Sketch::Parallel {
            name,
            join: join_in_words(par),
            branches: par.branches.iter().map(inner).collect(),
        },
        Node::Loop(repeat) => Sketch::Loop {
            name,
            rounds: repeat.bound(input),
            body: inner(&repeat.body),
        },
        Node::Map(map) => Sketch::Map {
            name,
            most: map.max_items.get(),
            body: inner(&map.body),
        },
        Node::Succeed(_) => Sketch::End { reason: None },
        Node::Fail(fail) => Sketch::End {
            reason: Some(fail.reason.clone()),
        },
    }]
}

fn cases(choice: &Choice, inner: impl Fn(&Node) -> Vec<Sketch>) -> Vec<Sketch> {
    let is_usual = |Arm { when, node }: &&Arm| {
        (matches!(node, Node::Fail(_)) || is_nothing(node)) && is_about_outcomes(when)
    };
    let arms = choice.branches.iter().filter(|arm| !is_usual(arm));
    let mut cases: Vec<_> = arms
        .map(|arm| Case {
            when: in_words(&arm.when),
            body: inner(&arm.node),
        })
        .collect();
    let otherwise = choice.otherwise.as_deref().map(inner);
    if cases.is_empty() {
        return otherwise.unwrap_or_default();
    }
    cases.extend(otherwise.map(|body| Case {
        when: "otherwise".into(),
        body,
    }));
    vec![Sketch::Choice { cases }]
}

/// As against an answer that picks a way.
fn is_about_outcomes(guard: &Guard) -> bool {
    let is_outcome = |control: &Control| {
        control.field.as_ref().is_none_or(|field| {
            control.source != ControlSource::Signal
                || [VERDICT, "delivery"].contains(&field.as_str())
        })
    };
    match guard {
        Guard::In { value, .. } | Guard::KOfMap { value, .. } => is_outcome(value),
        Guard::KOfN { values, .. } => values.iter().all(is_outcome),
        Guard::All { guards } | Guard::Any { guards } => guards.iter().all(is_about_outcomes),
        Guard::Not { guard } => is_about_outcomes(guard),
    }
}

/// It goes without saying, also at the end of a last loop's round.
fn drop_last_success(all: &mut Vec<Sketch>) {
    match all.last_mut() {
        Some(Sketch::End { reason: None }) => drop(all.pop()),
        Some(Sketch::Loop { body, .. }) => drop_last_success(body),
        _ => {}
    }
}
