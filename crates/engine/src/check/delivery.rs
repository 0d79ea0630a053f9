//! A graph has at most one delivery, which keeps its contract and runs alone.

use zeroshot_protocol::graph::Node;

use super::contracts;
use super::report::{Checked, Report};
use super::tree::{Id, Tree};

pub fn check(tree: &Tree, report: &mut Report) -> Checked {
    let mut first = None;
    for (id, node) in tree.executables() {
        let Some(delivery) = node.worker.delivery() else {
            continue;
        };
        for breach in contracts::breaches(node, delivery) {
            report.at(
                id,
                "delivery-contract",
                format!("to use `{}`, {breach}", node.worker),
            )?;
        }
        if let Some(first) = first {
            let message = format!("a graph has one delivery at most, and `{first}` is one already");
            report.at(id, "delivery-count", message)?;
            continue;
        }
        first = Some(&node.name);
        if let Some(group) = concurrent_group(tree, id) {
            let message = format!(
                "a delivery must run alone, but `{}` may run something beside it; move it after \
                 that group",
                tree.name(group)
            );
            report.at(id, "delivery-concurrency", message)?;
        }
    }
    Ok(())
}

fn concurrent_group(tree: &Tree, id: Id) -> Option<Id> {
    let is_concurrent = |&(child, group): &(Id, Id)| match tree.node(group) {
        Node::Map(map) => map.max_items.get() > 1,
        Node::Par(_) => tree
            .within(group)
            .filter(|other| !tree.within(child).contains(other))
            .any(|other| tree.node(other).executable().is_some()),
        _ => false,
    };
    tree.climb(id).find(is_concurrent).map(|(_, group)| group)
}
