//! Decides where a node's outcome can be used. A node is *available* at a point in the graph if it
//! ran on every route to that point. Compilers call this dominance.

use zeroshot_protocol::graph::Node;

use super::error::CheckResult;
use super::flow::Flow;
use super::formula::{Formula, TRUE};
use super::outcomes::Flag;
use super::tree::{NodeId, Tree};

/// Returns `None` if `node` is not available when `user` starts. Otherwise returns the condition
/// under which `node` has an outcome there, which is `TRUE` unless a join may have failed.
pub fn before(flow: &Flow, node: NodeId, user: NodeId) -> CheckResult<Option<Formula>> {
    match earlier_sibling_containing(flow.tree, node, user) {
        Some(sibling) => after(flow, node, sibling),
        None => Ok(None),
    }
}

/// Works like [`before`], for the point at which `ancestor`, which contains `node`, completes.
pub fn after(flow: &Flow, node: NodeId, ancestor: NodeId) -> CheckResult<Option<Formula>> {
    let formulas = flow.formulas();
    let mut has_run = TRUE;
    let edges = flow.tree.edges_to_root(node);
    for (child, group) in edges.take_while(|&(child, _)| child != ancestor) {
        flow.budget().spend(1)?;
        if !flow.of(child).always_runs {
            return Ok(None);
        }
        // A par continues after a failed join, when a terminal may have cut the branch short.
        let is_par = matches!(flow.tree.node(group), Node::Par(_));
        if is_par && flow.of(node).starts != flow.of(group).starts {
            let ran_anyway = flow.outcomes.flag(node, Flag::HasRun)?;
            has_run = formulas.and(has_run, formulas.or(flow.of(group).joins, ran_anyway)?)?;
        }
    }
    Ok(Some(has_run))
}

/// Returns whether `node` comes before `user`, and only a choice can have skipped it.
pub fn is_skipped_only_by_choices(flow: &Flow, node: NodeId, user: NodeId) -> bool {
    let tree = flow.tree;
    let Some(sibling) = earlier_sibling_containing(tree, node, user) else {
        return false;
    };
    tree.edges_to_root(node)
        .take_while(|&(child, _)| child != sibling)
        .all(|(child, group)| {
            flow.of(child).always_runs || matches!(tree.node(group), Node::Choice(_))
        })
}

/// Returns the child of a seq that contains `node`, if a later child of that seq contains `user`.
fn earlier_sibling_containing(tree: &Tree, node: NodeId, user: NodeId) -> Option<NodeId> {
    let (child, group) = tree
        .edges_to_root(node)
        .find(|&(_, group)| tree.contains(group, user))?;
    let is_earlier = matches!(tree.node(group), Node::Seq(_)) && tree.subtree(child).end <= user;
    is_earlier.then_some(child)
}

/// Returns an error message that says why `node` is not available at `user`.
pub fn unavailable_message(flow: &Flow, node: NodeId, user: NodeId) -> String {
    let tree = flow.tree;
    let name = tree.name(node);
    let skipping_group = tree
        .edges_to_root(node)
        .take_while(|&(child, _)| !tree.contains(child, user))
        .find(|&(child, _)| !flow.of(child).always_runs)
        .map(|(_, group)| tree.node(group));
    match skipping_group.filter(|_| node < user) {
        Some(Node::Map(map)) => format!(
            "`{name}` runs once for each item of `{}`; right after that map, only `k_of_map` can \
             test it",
            map.name
        ),
        Some(Node::Par(par)) => format!(
            "`{name}` is in a branch of `{}` that may not have completed here; use it in that \
             branch, or after a join that waits for the branch",
            par.name
        ),
        Some(Node::Choice(choice)) => format!(
            "`{name}` is in an arm of `{}` that may not have been taken; use it in that arm, or \
             end the other arms with `succeed` or `fail`",
            choice.name
        ),
        _ => format!("`{name}` has not finished at this point; only earlier nodes can be used"),
    }
}
