//! The controls that each kind of node has, and their labels.

use zeroshot_protocol::graph::{Control, ControlSource, Join, Node};
use zeroshot_protocol::text::Name;

use super::tree::{Id, Tree};
use crate::spelling;

pub const ERRORS: [&str; 4] = ["crash", "malformed", "refusal", "timeout"];

/// A control that exists.
pub struct Selected<'a> {
    pub node: Id,
    pub kind: Kind,
    /// A group's two labels come with the good one first.
    pub labels: Vec<&'a str>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    /// A verifier's signal, by its position among them.
    Signal(u32),
    Error,
    /// How a loop or a map ended.
    Ending,
    Join,
}

impl Selected<'_> {
    pub fn error_of(node: Id) -> Self {
        Self {
            node,
            kind: Kind::Error,
            labels: ERRORS.into(),
        }
    }

    /// The control of a loop, a map or a par, with the field by which guards name it.
    pub fn of_group(tree: &Tree, node: Id) -> Option<(&'static str, Self)> {
        let (field, kind, labels) = match tree.node(node) {
            Node::Loop(_) => ("terminated", Kind::Ending, ["converged", "exhausted"]),
            Node::Map(_) => ("overflow", Kind::Ending, ["ok", "overflow"]),
            Node::Par(par) if matches!(par.join, Join::First { .. }) => {
                ("raced", Kind::Join, ["satisfied", "no_satisfier"])
            }
            Node::Par(_) => ("joined", Kind::Join, ["reached", "quorum_unreachable"]),
            _ => return None,
        };
        Some((
            field,
            Self {
                node,
                kind,
                labels: labels.into(),
            },
        ))
    }
}

/// The control of `node` that a guard means, or why there is none.
pub fn select<'a>(tree: &Tree<'a>, node: Id, control: &Control) -> Result<Selected<'a>, String> {
    let name = &control.name;
    let executable = tree.node(node).executable();
    let field = control.field.as_ref().map(Name::as_str);
    match control.source {
        ControlSource::Error => match (executable, field) {
            (Some(_), None) => Ok(Selected::error_of(node)),
            (Some(_), Some(_)) => Err(format!("the error of `{name}` has no `field`; remove it")),
            (None, _) => Err(format!(
                "`{name}` is no step or verifier, so it has no error"
            )),
        },
        ControlSource::Signal => {
            let Some(signals) = executable.and_then(|node| node.signals.as_ref()) else {
                return Err(format!("`{name}` is no verifier, so it has no signals"));
            };
            let Some(field) = field else {
                return Err(format!("name a signal of `{name}` in `field`"));
            };
            match (0..)
                .zip(signals)
                .find(|(_, (signal, _))| signal.as_str() == field)
            {
                Some((position, (_, labels))) => {
                    let labels = labels.iter().map(Name::as_str).collect();
                    Ok(Selected {
                        node,
                        kind: Kind::Signal(position),
                        labels,
                    })
                }
                None => {
                    let hint = spelling::hint(field, signals.keys().map(Name::as_str));
                    Err(format!("`{name}` has no signal `{field}`{hint}"))
                }
            }
        }
        ControlSource::Group => match Selected::of_group(tree, node) {
            Some((its_field, selected)) if field == Some(its_field) => Ok(selected),
            Some((its_field, _)) => Err(format!("for `{name}`, `field` must be `{its_field}`")),
            None => Err(format!(
                "`{name}` is no loop, map or par, so it has no group control"
            )),
        },
    }
}
