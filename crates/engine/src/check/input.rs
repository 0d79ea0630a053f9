//! Checks the run's input, and the loop bounds that are taken from it.

use serde::Deserialize;
use serde_json::Value;
use zeroshot_protocol::graph::{Count, Graph, Loop, Node, Type};

use super::report::{Checked, Report};
use super::tree::Tree;
use super::types;
use crate::value;

pub fn check(graph: &Graph, input: Option<&Value>, tree: &Tree, report: &mut Report) -> Checked {
    let declared = &graph.initial_input;
    if let Some(Err(mismatch)) = input.map(|input| value::check(declared, input)) {
        let message = format!("the input does not match `initialInput` {mismatch}");
        report.overall("input-mismatch", message)?;
    }
    for id in tree.ids() {
        let Node::Loop(Loop {
            max_iterations_input: Some(path),
            ..
        }) = tree.node(id)
        else {
            continue;
        };
        let why = match types::find(declared, path).map(|found| found.r#type) {
            None => types::missing("`initialInput`", declared, path),
            Some(Type::Integer {}) => match input.and_then(|input| path.find(input)) {
                Some(given) if given.is_number() && Count::deserialize(given).is_err() => {
                    format!("the input gives {given} for `{path}`")
                }
                _ => continue,
            },
            Some(other) => format!("`{path}` is {}", types::shown(other)),
        };
        let message = format!("`maxIterationsInput` needs a positive integer, but {why}");
        report.at(id, "loop-input", message)?;
    }
    Ok(())
}
