//! Guards: conditions on how earlier nodes ended.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Count, Labels, NonEmpty};
use crate::text::Name;

/// A condition on the labels with which earlier nodes ended.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
pub enum Guard {
    In {
        value: Control,
        labels: Labels,
    },
    All {
        guards: NonEmpty<Guard>,
    },
    Any {
        guards: NonEmpty<Guard>,
    },
    Not {
        guard: Box<Guard>,
    },
    KOfN {
        count: Count,
        values: NonEmpty<Control>,
        labels: Labels,
    },
    KOfMap {
        count: Count,
        value: Control,
        labels: Labels,
    },
}

/// One label of a node: a verifier's signal, an executable's error, or how a group ended.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Control {
    pub name: Name,
    pub source: ControlSource,
    pub field: Option<Name>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ControlSource {
    Signal,
    Error,
    Group,
}
