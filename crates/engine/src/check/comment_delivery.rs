//! Checks a delivery that posts a comment. It must run once, run last, and post to an address from
//! the run's input, so that no agent can redirect it.

use serde_json::Value;
use zeroshot_protocol::graph::{DataSource, Delivery, Graph, InputBinding};
use zeroshot_protocol::issue_url::IssueUrl;

use super::error::CheckResult;
use super::first_writers::FirstWriters;
use super::report::Report;
use super::tree::{NodeId, Tree};
use super::types;

const CODE: &str = "comment-delivery";

pub fn check(
    graph: &Graph,
    input: &Value,
    tree: &Tree,
    first_writers: &FirstWriters,
    report: &mut Report,
) -> CheckResult {
    let comment = tree
        .executables()
        .find(|(_, node)| node.worker.delivery() == Some(Delivery::Comment));
    let Some((id, node)) = comment else {
        return Ok(());
    };
    check_position(tree, id, report)?;
    for InputBinding { target, value } in &node.input_bindings {
        let field = target.first().map(|name| name.as_str());
        if !matches!(field, Some("url" | "reviewScope")) {
            continue;
        }
        let path = &value.path;
        let is_from_input = value.source == DataSource::State
            && types::find(&graph.initial_input, path).is_some_and(|found| found.required)
            && first_writers.find(path).is_none_or(|writer| writer >= id);
        if !is_from_input {
            let message =
                format!("bind `{target}` from a required path of the input that no node writes");
            report.node_error(id, CODE, message)?;
        } else if field == Some("url")
            && let Some(url) = path.find(input).and_then(Value::as_str)
            && url.parse::<IssueUrl>().is_err()
        {
            let message = format!(
                "the input's `{path}` must be the address of an issue or a pull request, such as \
                 https://HOST/OWNER/NAME/issues/1"
            );
            report.node_error(id, CODE, message)?;
        }
    }
    Ok(())
}

fn check_position(tree: &Tree, id: NodeId, report: &mut Report) -> CheckResult {
    if let Some(group) = tree.ancestors(id).find(|&group| tree.is_loop_or_map(group)) {
        let message = format!(
            "a comment is posted once; move it out of `{}`",
            tree.name(group)
        );
        report.node_error(id, CODE, message)?;
    }
    if let Some((_, later)) = tree.executables().find(|&(other, _)| other > id) {
        let message = format!("a comment is posted last; move it after `{}`", later.name);
        report.node_error(id, CODE, message)?;
    }
    Ok(())
}
