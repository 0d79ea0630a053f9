//! The graph file. These types define its syntax, and the engine's checker validates its meaning.

mod builtin;
mod deserialize;
mod guard;
mod node;
mod primitives;
mod types;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use builtin::Delivery;
pub use guard::{Control, ControlSource, Guard};
pub use node::{
    Arm, Channel, Choice, DataSelector, DataSource, Executable, Fail, InputBinding, Join, Loop,
    Map, Node, NodeSelector, Par, Seq, Succeed, WriteBinding,
};
pub use primitives::{Count, Instructions, Labels, ListError, NonEmpty, Path, Reference};
pub use types::{Field, Type};

/// The steps of a process and the control flow between them, as a tree of nodes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Graph {
    #[serde(rename = "$schema", skip_serializing_if = "Option::is_none")]
    pub schema: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    pub profile: Profile,
    /// The type of the run's input.
    pub initial_input: Type,
    pub policy: Policy,
    pub root: Node,
}

/// The version of the graph format.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Profile {
    #[serde(rename = "openengine.graph.full/v1")]
    Full,
}

/// A setting that the file format requires. It has no effect on a run.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Policy {
    pub policy: Reference,
    pub default: PolicyDefault,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PolicyDefault {
    Deny,
}

impl Graph {
    /// Returns the steps and verifiers, in document order.
    pub fn executables(&self) -> impl Iterator<Item = &Executable> {
        self.root.walk().filter_map(Node::executable)
    }

    pub fn delivers_files(&self) -> bool {
        self.executables().any(|node| node.worker.delivers_files())
    }
}
