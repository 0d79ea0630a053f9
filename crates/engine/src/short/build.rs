//! Shorthand for the nodes and guards of a graph. Groups get their state and promotions afterwards.

use zeroshot_protocol::graph::{
    Arm, Channel, Choice, Control, ControlSource, Count, DataSelector, DataSource, Fail, Guard,
    InputBinding, Labels, Map, Node, NodeSelector, NonEmpty, Path, Seq, Type, WriteBinding,
};
use zeroshot_protocol::text::Name;

use crate::check::ERRORS;

/// A list in the state that is always empty. A map over it is the graph's way to do nothing.
pub const NO_ITEMS: &str = "no.items";

/// For names that are put together from shorter ones.
pub fn name(text: impl AsRef<str>) -> Name {
    let text = text.as_ref();
    // From the end, which tells it from the others. Should two meet all the same, the checker says so.
    let start = text.len().saturating_sub(127);
    let text = if start == 0 {
        text.into()
    } else {
        format!("_{}", &text[start..])
    };
    text.parse()
        .expect("names that are joined by `.` or `_` make a name")
}

pub fn path<const LENGTH: usize>(names: [&Name; LENGTH]) -> Path {
    Vec::from(names.map(Name::clone))
        .try_into()
        .expect("it has one or two names")
}

pub fn labels(names: impl IntoIterator<Item = impl AsRef<str>>) -> Labels {
    let names: std::collections::BTreeSet<_> = names.into_iter().map(name).collect();
    Vec::from_iter(names).try_into().expect("there is a label")
}

pub fn several<T>(members: Vec<T>) -> NonEmpty<T> {
    members
        .try_into()
        .expect("the caller has seen to it that there is one")
}

pub fn reading(source: DataSource, target: Path, field: &Name) -> InputBinding {
    InputBinding {
        target,
        value: DataSelector {
            source,
            path: path([field]),
        },
    }
}

pub fn writing(target: Path, node: &Name, channel: Channel, field: &Name) -> WriteBinding {
    WriteBinding {
        target,
        value: NodeSelector {
            node: node.clone(),
            channel,
            path: path([field]),
        },
    }
}

/// A record of these fields, or null for none, which is what a node with no bindings is given.
pub fn payload(fields: impl IntoIterator<Item = (Name, Type)>) -> Type {
    match Type::record(fields) {
        Type::Record { fields } if fields.is_empty() => Type::Null {},
        record => record,
    }
}

pub fn has_error(node: &Name) -> Guard {
    Guard::In {
        value: Control {
            name: node.clone(),
            source: ControlSource::Error,
            field: None,
        },
        labels: labels(ERRORS),
    }
}

pub fn signals(node: &Name, signal: &str, labels: Labels) -> Guard {
    Guard::In {
        value: Control {
            name: node.clone(),
            source: ControlSource::Signal,
            field: Some(name(signal)),
        },
        labels,
    }
}

pub fn ended(group: &Name, field: &str, ways: &[&str]) -> Guard {
    let value = Control {
        name: group.clone(),
        source: ControlSource::Group,
        field: Some(name(field)),
    };
    Guard::In {
        value,
        labels: labels(ways),
    }
}

pub fn any(mut guards: Vec<Guard>) -> Option<Guard> {
    if guards.len() > 1 {
        Some(Guard::Any {
            guards: several(guards),
        })
    } else {
        guards.pop()
    }
}

/// The test of one item's node, as a test of any item's.
pub fn in_any_item(guard: Guard) -> Guard {
    match guard {
        Guard::In { value, labels } => Guard::KOfMap {
            count: 1.into(),
            value,
            labels,
        },
        other => other,
    }
}

pub fn fail(name: Name, reason: Name) -> Node {
    Node::Fail(Fail { name, reason })
}

pub fn seq(name: Name, children: Vec<Node>) -> Node {
    Node::Seq(Seq {
        name,
        state: Type::Null {},
        children: several(children),
        promoted_state_paths: Vec::new(),
    })
}

pub fn choice(name: Name, arms: Vec<Arm>, otherwise: Option<Node>) -> Node {
    Node::Choice(Choice {
        name,
        state: Type::Null {},
        branches: several(arms),
        otherwise: otherwise.map(Box::new),
        promoted_state_paths: Vec::new(),
    })
}

pub fn map(name: Name, over: &Name, most: Count, body: Node, collected: Vec<Path>) -> Node {
    Node::Map(Map {
        name,
        state: Type::Null {},
        body: Box::new(body),
        over: DataSelector {
            source: DataSource::State,
            path: path([over]),
        },
        max_items: most,
        promoted_state_paths: collected,
    })
}
