//! Whose controls and answers can be used where: those of nodes that ran on every route there.

use zeroshot_protocol::graph::Node;

use super::flow::Flow;
use super::formula::{Formula, TRUE};
use super::outcomes::Flag;
use super::report::Checked;
use super::tree::{Id, Tree};

/// If `node` is available when `place` starts: where it has left controls.
pub fn before(flow: &Flow, node: Id, place: Id) -> Checked<Option<Formula>> {
    match earlier_holder(flow.tree, node, place) {
        Some(earlier) => after(flow, node, earlier),
        None => Ok(None),
    }
}

/// Whether nothing but a choice can keep `node` from being available at `place`.
pub fn is_in_earlier_arm(flow: &Flow, node: Id, place: Id) -> bool {
    earlier_holder(flow.tree, node, place).is_some_and(|earlier| {
        flow.tree
            .climb(node)
            .take_while(|&(child, _)| child != earlier)
            .all(|(child, group)| {
                flow.route(child).is_sure || matches!(flow.tree.node(group), Node::Choice(_))
            })
    })
}

/// The child of a seq that holds `node`, if a later child of that seq holds `place`.
fn earlier_holder(tree: &Tree, node: Id, place: Id) -> Option<Id> {
    let (child, group) = tree
        .climb(node)
        .find(|&(_, group)| tree.within(group).contains(&place))?;
    (matches!(tree.node(group), Node::Seq(_)) && tree.within(child).end <= place).then_some(child)
}

/// If `node` is available when `outer`, which holds it, continues: where it has left controls.
pub fn after(flow: &Flow, node: Id, outer: Id) -> Checked<Option<Formula>> {
    let formulas = &flow.outcomes.formulas;
    let mut has_run = TRUE;
    for (child, group) in flow
        .tree
        .climb(node)
        .take_while(|&(child, _)| child != outer)
    {
        flow.outcomes.budget.spend(1)?;
        if !flow.route(child).is_sure {
            return Ok(None);
        }
        // A par goes on after a failed join, when a terminal may have cut the branch short.
        let is_par = matches!(flow.tree.node(group), Node::Par(_));
        if is_par && flow.route(node).starts != flow.route(group).starts {
            let anyway = flow.outcomes.flag(node, Flag::HasRun)?;
            has_run = formulas.and(has_run, formulas.or(flow.route(group).joins, anyway)?)?;
        }
    }
    Ok(Some(has_run))
}

/// Says why `node` is not available at `place`.
pub fn explain(flow: &Flow, node: Id, place: Id) -> String {
    let tree = flow.tree;
    let name = tree.name(node);
    let mut apart = tree
        .climb(node)
        .take_while(|&(child, _)| !tree.within(child).contains(&place));
    let obstacle = apart.find(|&(child, _)| !flow.route(child).is_sure);
    match obstacle
        .filter(|_| node < place)
        .map(|(_, group)| tree.node(group))
    {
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
