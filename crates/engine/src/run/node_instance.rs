//! Identifies a node within one map item, across all loop iterations.

use serde::{Deserialize, Serialize};
use zeroshot_protocol::text::Name;

use crate::interpreter::VisitKey;

/// A node together with its index in each enclosing map. Conversations, verdicts and reproduction
/// commands are kept for each instance.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "StoredNodeInstance", into = "StoredNodeInstance")]
pub(super) struct NodeInstance {
    pub node: Name,
    pub map_indices: Vec<usize>,
}

/// The form in which databases hold a [`NodeInstance`].
type StoredNodeInstance = (Name, Vec<usize>);

impl From<&VisitKey> for NodeInstance {
    fn from(key: &VisitKey) -> Self {
        Self {
            node: key.node.clone(),
            map_indices: key.map_indices.clone(),
        }
    }
}

impl From<StoredNodeInstance> for NodeInstance {
    fn from((node, map_indices): StoredNodeInstance) -> Self {
        Self { node, map_indices }
    }
}

impl From<NodeInstance> for StoredNodeInstance {
    fn from(instance: NodeInstance) -> Self {
        (instance.node, instance.map_indices)
    }
}
