//! An index of a graph's nodes, which numbers them in document order and links each to its parent.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use zeroshot_protocol::graph::{Executable, Guard, Join, Map, Node, Path};
use zeroshot_protocol::text::Name;

use crate::spelling;

/// A node's position in document order. A group comes directly before its descendants.
pub type NodeId = usize;

pub const ROOT: NodeId = 0;

pub struct Tree<'a> {
    nodes: Vec<TreeNode<'a>>,
    first_by_name: HashMap<&'a Name, NodeId>,
}

struct TreeNode<'a> {
    node: &'a Node,
    parent: Option<NodeId>,
    children: Vec<NodeId>,
    /// The first id after the node's descendants.
    subtree_end: NodeId,
    promoted_paths: Vec<&'a Path>,
}

impl<'a> Tree<'a> {
    pub fn new(root: &'a Node) -> Self {
        let mut tree = Self {
            nodes: Vec::new(),
            first_by_name: HashMap::new(),
        };
        tree.add(root, None);
        tree
    }

    fn add(&mut self, node: &'a Node, parent: Option<NodeId>) -> NodeId {
        let id = self.nodes.len();
        self.first_by_name.entry(node.name()).or_insert(id);
        let promoted_paths: BTreeSet<_> = node
            .scope()
            .into_iter()
            .flat_map(|(_, paths)| paths)
            .collect();
        self.nodes.push(TreeNode {
            node,
            parent,
            children: Vec::new(),
            subtree_end: id,
            promoted_paths: promoted_paths.into_iter().collect(),
        });
        for child in node.children() {
            let child_id = self.add(child, Some(id));
            self.nodes[id].children.push(child_id);
        }
        self.nodes[id].subtree_end = self.nodes.len();
        id
    }

    pub fn ids(&self) -> Range<NodeId> {
        ROOT..self.nodes.len()
    }

    pub fn node(&self, id: NodeId) -> &'a Node {
        self.nodes[id].node
    }

    pub fn name(&self, id: NodeId) -> &'a Name {
        self.node(id).name()
    }

    pub fn parent(&self, id: NodeId) -> Option<NodeId> {
        self.nodes[id].parent
    }

    pub fn children(&self, id: NodeId) -> &[NodeId] {
        &self.nodes[id].children
    }

    /// Returns the body of a loop or a map.
    pub fn body(&self, id: NodeId) -> NodeId {
        id + 1
    }

    pub fn is_loop_or_map(&self, id: NodeId) -> bool {
        matches!(self.node(id), Node::Loop(_) | Node::Map(_))
    }

    /// Returns the first node with this name.
    pub fn find(&self, name: &Name) -> Option<NodeId> {
        self.first_by_name.get(name).copied()
    }

    /// Returns the error message for a name that [`Self::find`] did not find.
    pub fn unknown_node_message(&self, name: &Name) -> String {
        let names = self.ids().map(|id| self.name(id).as_str());
        let hint = spelling::hint(name.as_str(), names);
        format!("no node is called `{name}`{hint}")
    }

    /// Returns the ids of a node and its descendants.
    pub fn subtree(&self, id: NodeId) -> Range<NodeId> {
        id..self.nodes[id].subtree_end
    }

    /// Returns whether `node` is `group` or one of its descendants.
    pub fn contains(&self, group: NodeId, node: NodeId) -> bool {
        self.subtree(group).contains(&node)
    }

    /// Returns the groups around a node, innermost first.
    pub fn ancestors(&self, id: NodeId) -> impl Iterator<Item = NodeId> {
        std::iter::successors(self.parent(id), |&group| self.parent(group))
    }

    /// Returns the `(child, parent)` pairs on the way from a node up to the root.
    pub fn edges_to_root(&self, id: NodeId) -> impl Iterator<Item = (NodeId, NodeId)> {
        let children = std::iter::once(id).chain(self.ancestors(id));
        children.zip(self.ancestors(id))
    }

    /// Returns the maps around a node, innermost first.
    pub fn enclosing_maps(&self, id: NodeId) -> impl Iterator<Item = (NodeId, &'a Map)> {
        self.ancestors(id)
            .filter_map(|group| match self.node(group) {
                Node::Map(map) => Some((group, map)),
                _ => None,
            })
    }

    /// Returns the steps and verifiers, in document order.
    pub fn executables(&self) -> impl Iterator<Item = (NodeId, &'a Executable)> {
        self.ids()
            .filter_map(|id| Some((id, self.node(id).executable()?)))
    }

    /// Returns the paths that a group promotes, without duplicates.
    pub fn promoted_paths(&self, id: NodeId) -> &[&'a Path] {
        &self.nodes[id].promoted_paths
    }

    /// Returns the node's own guards, and all the guards nested in them.
    pub fn guards(&self, id: NodeId) -> impl Iterator<Item = &'a Guard> {
        let outermost = match self.node(id) {
            Node::Choice(choice) => choice.branches.iter().map(|arm| &arm.when).collect(),
            Node::Loop(loop_node) => loop_node.until.iter().collect(),
            Node::Par(par) => match &par.join {
                Join::First { when } => vec![when],
                _ => Vec::new(),
            },
            _ => Vec::new(),
        };
        outermost.into_iter().flat_map(walk_guard)
    }
}

/// Returns a guard and all the guards nested in it, in document order.
fn walk_guard(guard: &Guard) -> impl Iterator<Item = &Guard> {
    let mut pending = vec![guard];
    std::iter::from_fn(move || {
        let guard = pending.pop()?;
        match guard {
            Guard::All { guards } | Guard::Any { guards } => pending.extend(guards.iter().rev()),
            Guard::Not { guard } => pending.push(guard),
            Guard::In { .. } | Guard::KOfN { .. } | Guard::KOfMap { .. } => {}
        }
        Some(guard)
    })
}
