//! Resolves the controls that guards name. A *control* is an outcome of a node that a guard can
//! test: a verifier's signal, a node's error, or how a group ended.

use zeroshot_protocol::graph::{Control, ControlSource, Join, Labels, Node};
use zeroshot_protocol::text::Name;

use super::tree::{NodeId, Tree};
use crate::spelling;

/// The labels of the error control of a step or verifier.
pub const ERROR_LABELS: [&str; 4] = ["crash", "malformed", "refusal", "timeout"];

/// A control that is known to exist, with the labels that it can have.
///
/// A subset of those labels is passed around as a *mask*: one `bool` for each label, in order.
pub struct ResolvedControl<'a> {
    pub node: NodeId,
    pub kind: ControlKind,
    /// A group's control has two labels, and the first of them means success.
    pub labels: Vec<&'a str>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ControlKind {
    /// A signal, identified by its position among the verifier's signals.
    Signal(u32),
    Error,
    /// How a loop or a map ended.
    Ending,
    /// Whether a par reached its join.
    Join,
}

impl ResolvedControl<'_> {
    pub fn error_of(node: NodeId) -> Self {
        Self {
            node,
            kind: ControlKind::Error,
            labels: ERROR_LABELS.into(),
        }
    }

    /// Returns the `field` by which guards name the control of a loop, map or par, and that
    /// control.
    pub fn of_group(tree: &Tree, node: NodeId) -> Option<(&'static str, Self)> {
        let (field, kind, labels) = match tree.node(node) {
            Node::Loop(_) => (
                "terminated",
                ControlKind::Ending,
                ["converged", "exhausted"],
            ),
            Node::Map(_) => ("overflow", ControlKind::Ending, ["ok", "overflow"]),
            Node::Par(par) if matches!(par.join, Join::First { .. }) => {
                ("raced", ControlKind::Join, ["satisfied", "no_satisfier"])
            }
            Node::Par(_) => (
                "joined",
                ControlKind::Join,
                ["reached", "quorum_unreachable"],
            ),
            _ => return None,
        };
        let labels = labels.into();
        Some((field, Self { node, kind, labels }))
    }

    /// Returns the mask that selects only `label`.
    pub fn mask_for(&self, label: &str) -> Vec<bool> {
        self.labels.iter().map(|own| *own == label).collect()
    }

    /// Returns the mask that selects all of `labels`.
    pub fn mask_for_all(&self, labels: &Labels) -> Vec<bool> {
        self.labels
            .iter()
            .map(|own| labels.contains(*own))
            .collect()
    }
}

/// Returns the control of `node` that a guard names, or a message that says why it does not exist.
pub fn resolve<'a>(
    tree: &Tree<'a>,
    node: NodeId,
    control: &Control,
) -> Result<ResolvedControl<'a>, String> {
    let name = &control.name;
    let executable = tree.node(node).executable();
    let field = control.field.as_ref().map(Name::as_str);
    match control.source {
        ControlSource::Error => {
            if executable.is_none() {
                return Err(format!(
                    "`{name}` is not a step or verifier, so it has no error"
                ));
            }
            if field.is_some() {
                return Err(format!("the error of `{name}` has no `field`; remove it"));
            }
            Ok(ResolvedControl::error_of(node))
        }
        ControlSource::Signal => {
            let Some(signals) = executable.and_then(|node| node.signals.as_ref()) else {
                return Err(format!("`{name}` is not a verifier, so it has no signals"));
            };
            let Some(field) = field else {
                return Err(format!("name a signal of `{name}` in `field`"));
            };
            for (position, (signal, labels)) in (0..).zip(signals) {
                if signal.as_str() == field {
                    return Ok(ResolvedControl {
                        node,
                        kind: ControlKind::Signal(position),
                        labels: labels.iter().map(Name::as_str).collect(),
                    });
                }
            }
            let hint = spelling::hint(field, signals.keys().map(Name::as_str));
            Err(format!("`{name}` has no signal `{field}`{hint}"))
        }
        ControlSource::Group => match ResolvedControl::of_group(tree, node) {
            Some((expected, resolved)) if field == Some(expected) => Ok(resolved),
            Some((expected, _)) => Err(format!("for `{name}`, `field` must be `{expected}`")),
            None => Err(format!(
                "`{name}` is not a loop, map or par, so it has no group control"
            )),
        },
    }
}
