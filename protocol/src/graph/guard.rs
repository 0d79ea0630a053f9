//! Guards: conditions on how earlier nodes ended.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Count, Labels, NonEmpty};
use crate::text::Name;

/// A condition on the labels with which earlier nodes ended.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
pub enum Guard {
    /// Holds if the control has one of the labels.
    In { value: Control, labels: Labels },
    /// Holds if all of the guards hold.
    All { guards: NonEmpty<Guard> },
    /// Holds if at least one of the guards holds.
    Any { guards: NonEmpty<Guard> },
    /// Holds if the guard does not.
    Not { guard: Box<Guard> },
    /// Holds if at least `count` of the controls have one of the labels.
    KOfN {
        count: Count,
        values: NonEmpty<Control>,
        labels: Labels,
    },
    /// Holds if the control has one of the labels for at least `count` items of a map.
    KOfMap {
        count: Count,
        value: Control,
        labels: Labels,
    },
}

/// A reference to one label of a node: a verifier's signal, a step's or verifier's error, or the
/// way in which a group ended.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Control {
    pub name: Name,
    pub source: ControlSource,
    pub field: Option<Name>,
}

/// The kind of label that a control refers to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ControlSource {
    Signal,
    Error,
    Group,
}
