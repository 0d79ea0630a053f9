//! Describes an approval or a question for people, with the commands that settle it.

use zeroshot_protocol::inbox::{InboxItem, Request, RequestKind};

use crate::format;
use crate::target::Target;

pub fn describe(request: &Request) -> Vec<String> {
    let node = &request.node;
    let mut heading = match request.kind {
        RequestKind::Question => format!("  {node} asks"),
        RequestKind::Approval => format!("  {node} waits for approval"),
    };
    if !request.by.is_empty() {
        heading += &format!(" by {}", format::join(&request.by, " or "));
    }
    if let Some(until) = request.until {
        heading += &format!(", until {until}");
    }
    heading.push(if request.text.is_empty() { '.' } else { ':' });
    [vec![heading], format::indented(&request.text)].concat()
}

/// Returns the commands that the caller may use. A verdict names its execution and tree, so that
/// it cannot apply to a later round.
pub fn commands(target: &Target, item: &InboxItem) -> Vec<String> {
    let command = |name| format!("  {}", target.command_line(name, &item.run_id));
    let Request {
        execution, tree, ..
    } = &item.request;
    let Some(tree) = tree else {
        return vec![format!("{} \"ANSWER\"", command("continue"))];
    };
    let verdict = |name| format!("{} --execution {execution} --tree {tree}", command(name));
    let mut lines = vec![format!("{} --tree {tree}", command("diff"))];
    lines.push(match item.may_approve {
        true => verdict("approve"),
        false => "  Someone else must approve it.".into(),
    });
    lines.extend(
        item.may_reject
            .then(|| verdict("reject") + " \"WHAT MUST CHANGE\""),
    );
    lines
}
