//! Where a delivery may stand in a graph, and where a comment may go.

use serde_json::Value;
use zeroshot_protocol::graph::{DataSource, Delivery, Executable, Graph, Node};

use super::report::{Checked, Report};
use super::tree::{Id, Tree};
use super::{contracts, types};

pub fn check(graph: &Graph, input: &Value, tree: &Tree, report: &mut Report) -> Checked {
    let mut first = None;
    for (id, node) in tree.executables() {
        let Some(delivery) = node.worker.delivery() else {
            continue;
        };
        for breach in contracts::breaches(node, delivery) {
            report.at(id, "delivery-contract", format!("to use `{}`, {breach}", node.worker))?;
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
        if delivery == Delivery::Comment {
            check_comment_place(tree, id, report)?;
            check_comment_destination(graph, input, tree, id, node, report)?;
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

fn check_comment_place(tree: &Tree, id: Id, report: &mut Report) -> Checked {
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

/// The person who submits a run says where its comment goes. No agent may.
fn check_comment_destination(
    graph: &Graph,
    input: &Value,
    tree: &Tree,
    id: Id,
    node: &Executable,
    report: &mut Report,
) -> Checked {
    for binding in &node.input_bindings {
        let (target, path) = (&binding.target, &binding.value.path);
        if !matches!(target[0].as_str(), "url" | "reviewScope") {
            continue;
        }
        let is_given = binding.value.source == DataSource::State
            && types::find(&graph.initial_input, path).is_some_and(|found| found.required)
            && tree.first_writer(path).is_none_or(|writer| writer >= id);
        let url = path.find(input).and_then(Value::as_str).filter(|_| target[0].as_str() == "url");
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

fn is_discussion_url(url: &str) -> bool {
    let is_segment = |text: &str| {
        !matches!(text, "" | "." | "..")
            && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte))
    };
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
