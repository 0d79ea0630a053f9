//! Checks the run's input, and the loop bounds that are taken from it.

use serde::Deserialize;
use serde_json::Value;
use zeroshot_protocol::graph::{Count, Graph, Node, Path, Type};

use super::error::CheckResult;
use super::report::Report;
use super::tree::Tree;
use super::types;
use crate::value;

/// Runs the checks. Without an `input`, only the declared types are checked.
pub fn check(
    graph: &Graph,
    input: Option<&Value>,
    tree: &Tree,
    report: &mut Report,
) -> CheckResult {
    let input_type = &graph.initial_input;
    if let Some(input) = input
        && let Err(mismatch) = value::check(input_type, input)
    {
        let message = format!("the input does not match `initialInput` {mismatch}");
        report.general_error("input-mismatch", message)?;
    }
    for id in tree.ids() {
        if let Node::Loop(loop_node) = tree.node(id)
            && let Some(path) = &loop_node.max_iterations_input
            && let Some(problem) = loop_bound_problem(path, input_type, input)
        {
            let message = format!("`maxIterationsInput` needs a positive integer, but {problem}");
            report.node_error(id, "loop-input", message)?;
        }
    }
    Ok(())
}

/// Returns the reason why the input's value at `path` cannot be a loop bound, if there is one.
fn loop_bound_problem(path: &Path, input_type: &Type, input: Option<&Value>) -> Option<String> {
    let Some(declared) = types::find(input_type, path) else {
        return Some(types::unknown_path_message(
            "`initialInput`",
            input_type,
            path,
        ));
    };
    if !matches!(declared.r#type, Type::Integer {}) {
        return Some(format!("`{path}` is {}", types::quote(declared.r#type)));
    }
    let bound = path.find(input?)?;
    let is_out_of_range = bound.is_number() && Count::deserialize(bound).is_err();
    is_out_of_range.then(|| format!("the input gives {bound} for `{path}`"))
}
