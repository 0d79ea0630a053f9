//! The limits on a graph's size, and on the most that a run of it can do.

use serde_json::Value;
use zeroshot_protocol::graph::Node;

use super::report::{Checked, Report};
use super::tree::{Id, ROOT, Tree};

const MAX_NODES: usize = 4096;
const MAX_DEPTH: usize = 64;
const MAX_GUARDS: usize = 4096;
pub const MAX_ITEMS: u64 = 1024;
const MAX_AT_ONCE: u64 = 1024;
const MAX_EXECUTIONS: u64 = 65_536;
const MAX_LOOP_ENTRIES: u64 = 65_536;

pub fn check_size(tree: &Tree, report: &mut Report) -> Checked {
    let depth = tree
        .ids()
        .map(|id| 1 + tree.ancestors(id).count())
        .max()
        .unwrap_or(0);
    let guards = tree.ids().flat_map(|id| tree.guards(id)).count();
    for (found, most, what) in [
        (tree.ids().len(), MAX_NODES, "nodes"),
        (depth, MAX_DEPTH, "levels of nodes"),
        (guards, MAX_GUARDS, "guards"),
    ] {
        if found > most {
            report.overall(
                "ceiling",
                format!("the graph has {found} {what}; the limit is {most}"),
            )?;
        }
    }
    Ok(())
}

pub fn check_work(tree: &Tree, input: &Value, report: &mut Report) -> Checked {
    measure(tree, ROOT, input, report).map(drop)
}

/// The worst case of one visit to a node. Retries are not counted.
#[derive(Clone, Copy, Default)]
struct Work {
    executions: u64,
    at_once: u64,
    loop_entries: u64,
}

/// Gives nothing for a node that is, or holds, one past a limit: only the innermost is reported.
fn measure(tree: &Tree, id: Id, input: &Value, report: &mut Report) -> Checked<Option<Work>> {
    let children = tree
        .children(id)
        .iter()
        .map(|&child| measure(tree, child, input, report));
    let children: Vec<_> = children.collect::<Checked<_>>()?;
    let Some(children) = children.into_iter().collect::<Option<Vec<_>>>() else {
        return Ok(None);
    };
    let combined = |combine: fn(u64, u64) -> u64| {
        children.iter().fold(Work::default(), |total, child| Work {
            executions: combine(total.executions, child.executions),
            at_once: combine(total.at_once, child.at_once),
            loop_entries: combine(total.loop_entries, child.loop_entries),
        })
    };
    let (sum, peak) = (combined(u64::saturating_add), combined(u64::max));
    let mut items = 0;
    let work = match tree.node(id) {
        Node::Step(_) | Node::Verifier(_) => Work {
            executions: 1,
            at_once: 1,
            loop_entries: 0,
        },
        Node::Succeed(_) | Node::Fail(_) => Work::default(),
        Node::Seq(_) => Work {
            at_once: peak.at_once,
            ..sum
        },
        Node::Choice(_) => peak,
        Node::Par(_) => sum,
        Node::Loop(repeat) => {
            // The written bound counts too, since it applies whenever the input gives none.
            let times = repeat.bound(input).max(repeat.max_iterations.get());
            Work {
                executions: times.saturating_mul(sum.executions),
                at_once: sum.at_once,
                loop_entries: times.saturating_mul(1 + sum.loop_entries),
            }
        }
        Node::Map(map) => {
            items = map.max_items.get();
            Work {
                executions: items.saturating_mul(sum.executions),
                at_once: items.saturating_mul(sum.at_once),
                loop_entries: items.saturating_mul(sum.loop_entries),
            }
        }
    };
    let limits = [
        (items, MAX_ITEMS, "items"),
        (work.at_once, MAX_AT_ONCE, "executions at once"),
        (work.executions, MAX_EXECUTIONS, "executions"),
        (work.loop_entries, MAX_LOOP_ENTRIES, "loop iterations"),
    ];
    let Some((found, most, what)) = limits.into_iter().find(|(found, most, _)| found > most) else {
        return Ok(Some(work));
    };
    let message = format!(
        "it allows {found} {what}, over the limit of {most}; lower `maxItems` or `maxIterations`"
    );
    report.at(id, "ceiling", message).map(|()| None)
}
