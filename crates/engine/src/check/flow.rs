//! The result of control flow analysis: the conditions under which each node starts and completes.
//! The `flow_analysis` module computes it.

use super::formula::{Formula, FormulaStore, TRUE};
use super::outcomes::{Outcomes, Variable};
use super::tree::{NodeId, Tree};
use super::work_budget::WorkBudget;

pub struct Flow<'a> {
    pub tree: &'a Tree<'a>,
    pub outcomes: &'a Outcomes<'a>,
    nodes: Vec<NodeFlow>,
    /// The first node whose conditions are unknown because of an error in the graph.
    first_invalid_node: Option<NodeId>,
}

/// The conditions of one node. Every formula except `starts` assumes that the node's group has
/// started.
#[derive(Clone, Copy)]
pub struct NodeFlow {
    /// When the node starts.
    pub starts: Formula,
    /// When the node passes control to the next one, instead of reaching `succeed` or `fail`.
    pub continues: Formula,
    /// When the node's group uses it: a choice takes this arm, or a par counts this branch towards
    /// its join.
    pub is_selected: Formula,
    /// For a par, when its join is reached.
    pub joins: Formula,
    /// Whether the node has run whenever its group continues, except after a failed join.
    pub always_runs: bool,
    /// Whether the node can continue in some way other than through a join that always fails.
    pub can_continue: bool,
}

impl<'a> Flow<'a> {
    /// Creates a flow in which every node always starts and continues.
    pub fn new(tree: &'a Tree<'a>, outcomes: &'a Outcomes<'a>) -> Self {
        let unconditional = NodeFlow {
            starts: TRUE,
            continues: TRUE,
            is_selected: TRUE,
            joins: TRUE,
            always_runs: true,
            can_continue: true,
        };
        Self {
            tree,
            outcomes,
            nodes: vec![unconditional; tree.ids().len()],
            first_invalid_node: None,
        }
    }

    /// Returns the conditions of a node.
    pub fn of(&self, id: NodeId) -> NodeFlow {
        self.nodes[id]
    }

    pub fn of_mut(&mut self, id: NodeId) -> &mut NodeFlow {
        &mut self.nodes[id]
    }

    pub fn formulas(&self) -> &'a FormulaStore<'a, Variable> {
        &self.outcomes.formulas
    }

    pub fn budget(&self) -> &'a WorkBudget {
        self.outcomes.budget
    }

    /// Records that a node's conditions are unknown because of an error that was reported.
    pub fn mark_invalid(&mut self, id: NodeId) {
        self.first_invalid_node = Some(self.first_invalid_node.map_or(id, |first| first.min(id)));
    }

    /// Returns whether a reported error in or before this node makes its conditions unreliable.
    /// Checks that depend on them are then skipped, so that one mistake gives one message.
    pub fn is_affected_by_error(&self, id: NodeId) -> bool {
        self.first_invalid_node
            .is_some_and(|first| first < self.tree.subtree(id).end)
    }
}
