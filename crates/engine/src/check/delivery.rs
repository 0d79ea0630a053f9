//! Checks that a graph has at most one delivery, that the delivery follows its worker's contract,
//! and that nothing runs at the same time as it.

use zeroshot_protocol::graph::Node;

use super::contracts;
use super::error::CheckResult;
use super::report::Report;
use super::tree::{NodeId, Tree};

pub fn check(tree: &Tree, report: &mut Report) -> CheckResult {
    let mut first_delivery = None;
    for (id, node) in tree.executables() {
        let Some(delivery) = node.worker.delivery() else {
            continue;
        };
        for violation in contracts::delivery_violations(node, delivery) {
            let message = format!("to use `{}`, {violation}", node.worker);
            report.node_error(id, "delivery-contract", message)?;
        }
        if let Some(first) = first_delivery {
            let message =
                format!("a graph may have one delivery, and `{first}` is one already; remove one");
            report.node_error(id, "delivery-count", message)?;
            continue;
        }
        first_delivery = Some(&node.name);
        if let Some(group) = find_concurrent_group(tree, id) {
            let message = format!(
                "a delivery must run alone, but `{}` may run something beside it; move it after \
                 that group",
                tree.name(group)
            );
            report.node_error(id, "delivery-concurrency", message)?;
        }
    }
    Ok(())
}

/// Returns the innermost group around `id` that can run another execution at the same time.
fn find_concurrent_group(tree: &Tree, id: NodeId) -> Option<NodeId> {
    let is_concurrent = |&(child, group): &(NodeId, NodeId)| match tree.node(group) {
        Node::Map(map) => map.max_items.get() > 1,
        Node::Par(_) => tree
            .subtree(group)
            .filter(|&other| !tree.contains(child, other))
            .any(|other| tree.node(other).executable().is_some()),
        _ => false,
    };
    tree.edges_to_root(id)
        .find(is_concurrent)
        .map(|(_, group)| group)
}
