//! Constructors for the nodes, guards and bindings of a graph. Groups are created without state or
//! promoted paths, which the `group_state` module adds afterwards.

use std::collections::BTreeSet;

use zeroshot_protocol::graph::{
    Arm, Channel, Choice, Control, ControlSource, Count, DataSelector, DataSource, Fail, Guard,
    InputBinding, Labels, Map, Node, NodeSelector, NonEmpty, Path, Seq, Type, WriteBinding,
};
use zeroshot_protocol::text::Name;

use crate::check::ERROR_LABELS;

/// The name of a list in the state that is always empty. A graph has no node that does nothing, so
/// the compiler uses a map over this list.
pub const NO_ITEMS: &str = "no.items";

/// The most bytes of a generated name that are kept, which leaves room for a leading `_`.
const MAX_GENERATED_NAME_BYTES: usize = 127;

/// Converts generated text to a name. A text that is too long keeps its end, which is the part that
/// tells it from others. If two names still collide, admission reports it.
pub fn name(text: impl AsRef<str>) -> Name {
    let text = text.as_ref();
    let start = text.len().saturating_sub(MAX_GENERATED_NAME_BYTES);
    let text = if start == 0 {
        text.into()
    } else {
        format!("_{}", &text[start..])
    };
    text.parse()
        .expect("names that are joined by `.` or `_` make a valid name")
}

pub fn path<const LENGTH: usize>(names: [&Name; LENGTH]) -> Path {
    Vec::from(names.map(Name::clone))
        .try_into()
        .expect("a path of one or two names is valid")
}

pub fn labels(names: impl IntoIterator<Item = impl AsRef<str>>) -> Labels {
    let names: BTreeSet<_> = names.into_iter().map(name).collect();
    Vec::from_iter(names)
        .try_into()
        .expect("the caller passes at least one label")
}

pub fn non_empty<T>(items: Vec<T>) -> NonEmpty<T> {
    items
        .try_into()
        .expect("the caller passes at least one item")
}

/// Returns a binding that copies `field` of the state or the map item to `target` in an input.
pub fn input_binding(source: DataSource, target: Path, field: &Name) -> InputBinding {
    InputBinding {
        target,
        value: DataSelector {
            source,
            path: path([field]),
        },
    }
}

/// Returns a binding that copies `field` of a node's answer to `target` in the state.
pub fn write_binding(target: Path, node: &Name, channel: Channel, field: &Name) -> WriteBinding {
    WriteBinding {
        target,
        value: NodeSelector {
            node: node.clone(),
            channel,
            path: path([field]),
        },
    }
}

/// Returns a record of these fields. With no fields it returns null, which is the value that a node
/// without bindings gets.
pub fn record_or_null(fields: impl IntoIterator<Item = (Name, Type)>) -> Type {
    match Type::record(fields) {
        Type::Record { fields } if fields.is_empty() => Type::Null {},
        record => record,
    }
}

pub fn array_of(items: Type) -> Type {
    Type::Array {
        items: Box::new(items),
    }
}

/// Returns a guard that is true if `node` ended with any error.
pub fn has_error(node: &Name) -> Guard {
    let value = Control {
        name: node.clone(),
        source: ControlSource::Error,
        field: None,
    };
    Guard::In {
        value,
        labels: labels(ERROR_LABELS),
    }
}

pub fn signal_control(node: &Name, signal: &str) -> Control {
    Control {
        name: node.clone(),
        source: ControlSource::Signal,
        field: Some(name(signal)),
    }
}

/// Returns a guard that is true if a signal of `node` has one of the `labels`.
pub fn has_signal(node: &Name, signal: &str, labels: Labels) -> Guard {
    Guard::In {
        value: signal_control(node, signal),
        labels,
    }
}

/// Returns a guard that is true if the control `field` of a group has one of the `endings`.
pub fn group_ended_as(group: &Name, field: &str, endings: &[&str]) -> Guard {
    let value = Control {
        name: group.clone(),
        source: ControlSource::Group,
        field: Some(name(field)),
    };
    Guard::In {
        value,
        labels: labels(endings),
    }
}

/// Returns a guard that is true if any of the `guards` is, or `None` if there are no guards.
pub fn any(mut guards: Vec<Guard>) -> Option<Guard> {
    if guards.len() > 1 {
        Some(Guard::Any {
            guards: non_empty(guards),
        })
    } else {
        guards.pop()
    }
}

pub fn not(guard: Guard) -> Guard {
    Guard::Not {
        guard: Box::new(guard),
    }
}

/// Turns a test of a node inside a map into a test of whether that is true for any item.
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
        children: non_empty(children),
        promoted_state_paths: Vec::new(),
    })
}

pub fn choice(name: Name, arms: Vec<Arm>, otherwise: Option<Node>) -> Node {
    Node::Choice(Choice {
        name,
        state: Type::Null {},
        branches: non_empty(arms),
        otherwise: otherwise.map(Box::new),
        promoted_state_paths: Vec::new(),
    })
}

pub fn map(name: Name, over: &Name, max_items: Count, body: Node, collected: Vec<Path>) -> Node {
    Node::Map(Map {
        name,
        state: Type::Null {},
        body: Box::new(body),
        over: DataSelector {
            source: DataSource::State,
            path: path([over]),
        },
        max_items,
        promoted_state_paths: collected,
    })
}
