//! A comment is posted once, last, and where the run's input says. No agent may redirect it.

use serde_json::Value;
use zeroshot_protocol::discussion::Discussion;
use zeroshot_protocol::graph::{DataSource, Delivery, Graph, InputBinding, Node};

use super::report::{Checked, Report};
use super::tree::{Id, Tree};
use super::types;
use super::writers::Writers;

pub fn check(
    graph: &Graph,
    input: &Value,
    tree: &Tree,
    writers: &Writers,
    report: &mut Report,
) -> Checked {
    let comment = tree
        .executables()
        .find(|(_, node)| node.worker.delivery() == Some(Delivery::Comment));
    let Some((id, node)) = comment else {
        return Ok(());
    };
    check_place(tree, id, report)?;
    for InputBinding { target, value } in &node.input_bindings {
        let (field, path) = (target.first().map(|name| name.as_str()), &value.path);
        if !matches!(field, Some("url" | "reviewScope")) {
            continue;
        }
        let is_given = value.source == DataSource::State
            && types::find(&graph.initial_input, path).is_some_and(|found| found.required)
            && writers.first(path).is_none_or(|writer| writer >= id);
        let url = path
            .find(input)
            .and_then(Value::as_str)
            .filter(|_| field == Some("url"));
        if !is_given {
            let message =
                format!("bind `{target}` from a required path of the input that no node writes");
            report.at(id, "comment-delivery", message)?;
        } else if url.is_some_and(|url| url.parse::<Discussion>().is_err()) {
            let message = format!(
                "the input's `{path}` must be the address of an issue or a pull request, such as \
                 https://HOST/OWNER/NAME/issues/1"
            );
            report.at(id, "comment-delivery", message)?;
        }
    }
    Ok(())
}

fn check_place(tree: &Tree, id: Id, report: &mut Report) -> Checked {
    let repeats = |&group: &Id| matches!(tree.node(group), Node::Loop(_) | Node::Map(_));
    if let Some(group) = tree.ancestors(id).find(repeats) {
        let message = format!(
            "a comment is posted once; move it out of `{}`",
            tree.name(group)
        );
        report.at(id, "comment-delivery", message)?;
    }
    if let Some((_, later)) = tree.executables().find(|&(other, _)| other > id) {
        let message = format!("a comment is posted last; move it after `{}`", later.name);
        report.at(id, "comment-delivery", message)?;
    }
    Ok(())
}
