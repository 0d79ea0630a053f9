//! Enforces the limits on a graph's size, and on the work that a run of it can do.

use serde_json::Value;
use zeroshot_protocol::graph::Node;

use super::error::CheckResult;
use super::report::Report;
use super::tree::{NodeId, ROOT, Tree};

/// The error code for an exceeded limit.
const LIMIT_EXCEEDED: &str = "ceiling";

const MAX_NODES: usize = 4096;
const MAX_DEPTH: usize = 64;
const MAX_GUARDS: usize = 4096;
pub const MAX_MAP_ITEMS: u64 = 1024;
const MAX_CONCURRENT_EXECUTIONS: u64 = 1024;
const MAX_EXECUTIONS: u64 = 65_536;
const MAX_LOOP_ITERATIONS: u64 = 65_536;

pub fn check_size(tree: &Tree, report: &mut Report) -> CheckResult {
    let depth = tree
        .ids()
        .map(|id| 1 + tree.ancestors(id).count())
        .max()
        .unwrap_or(0);
    let guards = tree.ids().flat_map(|id| tree.guards(id)).count();
    for (found, limit, unit) in [
        (tree.ids().len(), MAX_NODES, "nodes"),
        (depth, MAX_DEPTH, "levels of nodes"),
        (guards, MAX_GUARDS, "guards"),
    ] {
        if found > limit {
            let message = format!("the graph has {found} {unit}; the limit is {limit}");
            report.general_error(LIMIT_EXCEEDED, message)?;
        }
    }
    Ok(())
}

/// Checks the number of executions and loop iterations that a run can have in the worst case.
pub fn check_worst_case(tree: &Tree, input: &Value, report: &mut Report) -> CheckResult {
    measure(tree, ROOT, input, report)?;
    Ok(())
}

/// The most work that one visit to a node can cause. Retries are not counted.
#[derive(Clone, Copy, Default)]
struct WorstCase {
    executions: u64,
    concurrent_executions: u64,
    loop_iterations: u64,
}

impl WorstCase {
    fn combine(self, other: Self, operation: fn(u64, u64) -> u64) -> Self {
        Self {
            executions: operation(self.executions, other.executions),
            concurrent_executions: operation(
                self.concurrent_executions,
                other.concurrent_executions,
            ),
            loop_iterations: operation(self.loop_iterations, other.loop_iterations),
        }
    }
}

/// Returns the worst case of a node, or `None` if the node or one of its descendants exceeds a
/// limit. Only the innermost such node is reported.
fn measure(
    tree: &Tree,
    id: NodeId,
    input: &Value,
    report: &mut Report,
) -> CheckResult<Option<WorstCase>> {
    let mut sum = WorstCase::default();
    let mut max = WorstCase::default();
    let mut is_exceeded_in_child = false;
    for &child in tree.children(id) {
        if let Some(child_case) = measure(tree, child, input, report)? {
            sum = sum.combine(child_case, u64::saturating_add);
            max = max.combine(child_case, u64::max);
        } else {
            is_exceeded_in_child = true;
        }
    }
    if is_exceeded_in_child {
        return Ok(None);
    }

    let mut items = 0;
    let worst = match tree.node(id) {
        Node::Step(_) | Node::Verifier(_) => WorstCase {
            executions: 1,
            concurrent_executions: 1,
            loop_iterations: 0,
        },
        Node::Succeed(_) | Node::Fail(_) => WorstCase::default(),
        Node::Seq(_) => WorstCase {
            concurrent_executions: max.concurrent_executions,
            ..sum
        },
        Node::Choice(_) => max,
        Node::Par(_) => sum,
        Node::Loop(loop_node) => {
            // `maxIterations` counts too, because it applies whenever the input gives no bound.
            let iterations = loop_node
                .iteration_limit(input)
                .max(loop_node.max_iterations.get());
            WorstCase {
                executions: iterations.saturating_mul(sum.executions),
                concurrent_executions: sum.concurrent_executions,
                loop_iterations: iterations.saturating_mul(1 + sum.loop_iterations),
            }
        }
        Node::Map(map) => {
            items = map.max_items.get();
            WorstCase {
                executions: items.saturating_mul(sum.executions),
                concurrent_executions: items.saturating_mul(sum.concurrent_executions),
                loop_iterations: items.saturating_mul(sum.loop_iterations),
            }
        }
    };
    for (found, limit, unit) in [
        (items, MAX_MAP_ITEMS, "items"),
        (
            worst.concurrent_executions,
            MAX_CONCURRENT_EXECUTIONS,
            "executions at once",
        ),
        (worst.executions, MAX_EXECUTIONS, "executions"),
        (
            worst.loop_iterations,
            MAX_LOOP_ITERATIONS,
            "loop iterations",
        ),
    ] {
        if found > limit {
            let message = format!(
                "it allows {found} {unit}, over the limit of {limit}; lower `maxItems` or \
                 `maxIterations`"
            );
            report.node_error(id, LIMIT_EXCEEDED, message)?;
            return Ok(None);
        }
    }
    Ok(Some(worst))
}
