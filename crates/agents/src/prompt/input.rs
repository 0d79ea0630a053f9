//! Writes a node's input, and the additions to the task, as sections of a prompt.
//!
//! With a briefing, each function leaves out what the conversation has been told already.

use serde_json::Value;
use zeroshot_ledger::{Briefing, Turn};
use zeroshot_protocol::task::{Addition, AdditionKind};
use zeroshot_protocol::text::single_line;

use super::quote::quote;

const TASK: &str = "task";
const MAX_HEADING_BYTES: usize = 300;

const ADDITIONS: &str = "\
People have added the following to the `task`, oldest first. It is all a part of the task. Where two \
parts disagree, the later one counts.";

/// Returns the section with the task and its additions, or nothing if it would be empty.
pub fn task(turn: &Turn, briefing: Option<&Briefing>) -> String {
    let known_task = briefing.and_then(|briefing| task_of(&briefing.input));
    let task = task_of(&turn.input).filter(|task| Some(*task) != known_task);
    let mut parts = Vec::from_iter(task.map(quote));
    let known = briefing.map_or(0, |briefing| briefing.additions);
    let additions = turn.additions.iter().skip(known);
    let additions = Vec::from_iter(additions.filter(|one| !is_in_feedback(one, &turn.input)));
    parts.extend((!additions.is_empty()).then(|| ADDITIONS.into()));
    parts.extend(additions.into_iter().map(describe));
    section("Task", parts)
}

/// Returns the section with all of the input except the task, or nothing if it would be empty.
pub fn other_fields(turn: &Turn, briefing: Option<&Briefing>) -> String {
    let mut parts = Vec::new();
    match &turn.input {
        Value::Object(fields) => {
            for (name, value) in fields {
                let is_task = name == TASK && value.is_string();
                let is_new = briefing.is_none_or(|known| known.input.get(name) != Some(value));
                if is_new && !is_task {
                    add_value(name, value, &mut parts);
                }
            }
        }
        Value::Null | Value::String(_) => {}
        other => add_value("input", other, &mut parts),
    }
    section("Input", parts)
}

fn task_of(input: &Value) -> Option<&str> {
    input[TASK].as_str().or(input.as_str())
}

/// A rejection or a comment reaches the next worker as a check's feedback too, and once is enough.
/// The short form gives that feedback in inputs such as `releaseFeedback`.
fn is_in_feedback(addition: &Addition, input: &Value) -> bool {
    let feedback = input.as_object().into_iter().flatten();
    let mut feedback = feedback.filter(|(name, _)| name.ends_with("Feedback"));
    !addition.kind.is_authorship()
        && feedback.any(|(_, text)| {
            let text = text.as_str().unwrap_or_default();
            text.contains(&addition.author) && text.contains(&addition.text)
        })
}

fn describe(addition: &Addition) -> String {
    let heading = single_line(&addition.heading(), MAX_HEADING_BYTES);
    let about = match (&addition.about, addition.kind) {
        (Some(question), AdditionKind::Answer) => {
            format!(
                "The question was:\n\n{}\n\nThe answer is:\n\n",
                quote(question)
            )
        }
        (Some(place), _) => format!("It is about:\n\n{}\n\nIt says:\n\n", quote(place)),
        (None, _) => String::new(),
    };
    format!("## {heading}\n\n{about}{}", quote(&addition.text))
}

/// Adds a subsection for `value`. A record or a list is split up if JSON would escape a text in it.
fn add_value(path: &str, value: &Value, parts: &mut Vec<String>) {
    let body = match value {
        Value::Object(fields) if needs_escapes(value) => {
            for (name, field) in fields {
                add_value(&format!("{path}.{name}"), field, parts);
            }
            return;
        }
        Value::Array(items) if needs_escapes(value) => {
            for (index, item) in items.iter().enumerate() {
                add_value(&format!("{path}[{index}]"), item, parts);
            }
            return;
        }
        Value::String(text) if text.is_empty() => "It is empty.".into(),
        Value::String(text) => quote(text),
        Value::Object(_) | Value::Array(_) => quote(&format!("{value:#}")),
        scalar => scalar.to_string(),
    };
    parts.push(format!("## `{path}`\n\n{body}"));
}

fn needs_escapes(value: &Value) -> bool {
    match value {
        Value::String(text) => text.contains(['"', '\\']) || text.contains(char::is_control),
        Value::Array(items) => items.iter().any(needs_escapes),
        Value::Object(fields) => fields.values().any(needs_escapes),
        _ => false,
    }
}

fn section(title: &str, parts: Vec<String>) -> String {
    if parts.is_empty() {
        return String::new();
    }
    format!("# {title}\n\n{}", parts.join("\n\n"))
}
