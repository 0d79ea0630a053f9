//! Draws a graph as a text outline, a Mermaid flowchart or nested boxes for the web UI, and counts
//! the agent calls that a run of it can make.

mod agent_calls;
mod describe;
mod mermaid;
mod outline;
mod sketch;

use zeroshot_protocol::graph::{Graph, Node};
use zeroshot_protocol::plan::RuntimePlan;

pub use self::agent_calls::max_agent_calls;
pub use self::mermaid::mermaid;
pub use self::outline::outline;
pub use self::sketch::sketch;
use crate::short::NO_ITEMS;

/// The graph and the plan to draw.
#[derive(Clone, Copy)]
pub struct DiagramInput<'a> {
    pub graph: &'a Graph,
    pub plan: &'a RuntimePlan,
    /// Whether to show each agent's harness and model. Set it to false if they are placeholders.
    pub show_agents: bool,
}

/// Returns whether the node is one that the short form generates in order to do nothing.
fn is_no_op(node: &Node) -> bool {
    matches!(node, Node::Map(map) if map.over.path[0].as_str() == NO_ITEMS)
}

#[cfg(test)]
mod tests;
