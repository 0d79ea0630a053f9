//! A comment is posted once, last, and where the run's input says. No agent may redirect it.

use serde_json::Value;
use zeroshot_protocol::graph::{DataSource, Delivery, Graph, InputBinding, Node};

use super::report::{Checked, Report};
use super::tree::{Id, Tree};
use super::types;
use super::writers::Writers;

const MOST_URL_BYTES: usize = 512;

pub fn check(
    graph: &Graph,
    input: &Value,
    tree: &Tree,
    writers: &Writers,
    report: &mut Report,
) -> Checked {
    let comment =
        tree.executables().find(|(_, node)| node.worker.delivery() == Some(Delivery::Comment));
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
        let url = path.find(input).and_then(Value::as_str).filter(|_| field == Some("url"));
        if !is_given {
            let message =
                format!("bind `{target}` from a required path of the input that no node writes");
            report.at(id, "comment-delivery", message)?;
        } else if url.is_some_and(|url| !is_discussion_url(url)) {
            let message = format!(
                "the input's `{path}` must be like https://github.com/OWNER/NAME/issues/1 or \
                 https://github.com/OWNER/NAME/pull/1"
            );
            report.at(id, "comment-delivery", message)?;
        }
    }
    Ok(())
}

fn check_place(tree: &Tree, id: Id, report: &mut Report) -> Checked {
    let repeats = |&group: &Id| matches!(tree.node(group), Node::Loop(_) | Node::Map(_));
    if let Some(group) = tree.ancestors(id).find(repeats) {
        let message = format!("a comment is posted once; move it out of `{}`", tree.name(group));
        report.at(id, "comment-delivery", message)?;
    }
    if let Some((_, later)) = tree.executables().find(|&(other, _)| other > id) {
        let message = format!("a comment is posted last; move it after `{}`", later.name);
        report.at(id, "comment-delivery", message)?;
    }
    Ok(())
}

fn is_discussion_url(url: &str) -> bool {
    let is_segment = |text: &str| {
        !matches!(text, "" | "." | "..")
            && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte))
    };
    if url.len() > MOST_URL_BYTES {
        return false;
    }
    match url.splitn(7, '/').collect::<Vec<_>>()[..] {
        ["https:", "", host, owner, name, "issues" | "pull", number] => {
            host.eq_ignore_ascii_case("github.com")
                && is_segment(owner)
                && is_segment(name)
                && number.starts_with(|first| matches!(first, '1'..='9'))
                && number.parse::<u64>().is_ok()
        }
        _ => false,
    }
}
