//! The text that follows the live view: the run's result, its changed files, and what to do next.

use std::collections::BTreeMap;
use std::path::Path;

use console::style;
use serde_json::Value;
use zeroshot_protocol::api::RunSummary;
use zeroshot_protocol::status::{FailureContext, RunResult};
use zeroshot_protocol::test_gate::Waiver;
use zeroshot_protocol::text::Name;

use super::excerpt::excerpt;
use super::execution_list::is_shown_in_full;
use crate::format;
use crate::patch::{self, ChangedFile};
use crate::target::Target;

const MAX_FILES: usize = 20;
const MAX_PROBLEMS: usize = 8;
const MAX_EXCERPT_LINES: usize = 24;
const MAX_EXCERPT_LINE_BYTES: usize = 2000;

/// Returns the summary of a finished run. `problems` has the last rejection or error of each node.
pub async fn render(
    target: &Target,
    summary: &RunSummary,
    result: &RunResult,
    problems: &BTreeMap<String, String>,
    waivers: &BTreeMap<Name, Vec<Waiver>>,
) -> String {
    let run_id = &summary.run.header.run_id;
    let mut lines = vec![String::new(), headline(summary, result)];
    match result {
        RunResult::Succeeded { output } => lines.extend(output_text(output)),
        RunResult::Failed { context, .. } => {
            lines.extend(failure_lines(context.as_ref(), problems))
        }
    }
    lines.extend(format::refused_hosts(summary));
    lines.extend(format::waivers(
        waivers.iter().map(|(node, of_node)| (node, &of_node[..])),
    ));
    // A run that never had files, or whose snapshots were discarded, has no change to list.
    let files = match patch::fetch(target, run_id).await {
        Ok(patch) => patch::changed_files(&patch.bytes).unwrap_or_default(),
        Err(_) => Vec::new(),
    };
    if !files.is_empty() {
        lines.extend(file_lines(
            &files,
            target.working_directory(run_id).as_deref(),
        ));
    }
    let (subcommand, purpose) = next_step(target, summary, result, !files.is_empty());
    let command_line = target.command_line(subcommand, run_id);
    lines.push(format!(
        "\nNext: {}  {}",
        style(command_line).bold(),
        style(purpose).dim()
    ));
    lines.join("\n")
}

fn headline(summary: &RunSummary, result: &RunResult) -> String {
    let mut effort = format::duration(summary.updated_at.since(summary.submitted_at));
    if let Some(usage) = summary.usage {
        effort += &format!(", with {usage}");
    }
    match result {
        RunResult::Succeeded { .. } => {
            format!("{} in {effort}.", style("Succeeded").green().bold())
        }
        RunResult::Failed { reason, .. } => {
            format!("{} after {effort}: {reason}.", style("Failed").red().bold())
        }
    }
}

/// Returns true if a run's output is the result of a delivery, which the live view has shown.
fn is_delivery_output(output: &Value) -> bool {
    output["headRevision"].is_string() || output["receipt"].is_object()
}

fn output_text(output: &Value) -> Option<String> {
    if output.is_null() || is_delivery_output(output) {
        return None;
    }
    let is_unsafe = |character: char| character.is_control() && character != '\n';
    Some(format!("{output:#}").replace(is_unsafe, "\u{fffd}"))
}

fn failure_lines(
    context: Option<&FailureContext>,
    problems: &BTreeMap<String, String>,
) -> Vec<String> {
    let mut lines = Vec::new();
    // A cause that comes from an execution is among the problems already.
    if let Some(cause) = context.and_then(|context| context.primary.as_ref())
        && cause.execution.is_none()
    {
        lines.extend(excerpt(
            &cause.message,
            MAX_EXCERPT_LINES,
            MAX_EXCERPT_LINE_BYTES,
        ));
    }
    for (node, message) in problems.iter().take(MAX_PROBLEMS) {
        if is_shown_in_full(message) {
            lines.push(format!("  {}: see above", style(node).bold()));
            continue;
        }
        lines.push(format!("  {}:", style(node).bold()));
        lines.extend(excerpt(message, MAX_EXCERPT_LINES, MAX_EXCERPT_LINE_BYTES));
    }
    lines
}

fn file_lines(files: &[ChangedFile], directory: Option<&Path>) -> Vec<String> {
    let mut lines = vec![match directory {
        Some(directory) => format!("\nChanged in {}:", directory.display()),
        None => "\nChanged:".into(),
    }];
    for file in files.iter().take(MAX_FILES) {
        let path = file.path.escape_debug();
        lines.push(match &file.lines {
            Some(counts) => {
                let added = style(format!("+{}", counts.added)).green();
                let removed = style(format!("-{}", counts.removed)).red();
                format!("  {added:>6} {removed:>6}  {path}")
            }
            None => format!("  {:>13}  {path}", "binary"),
        });
    }
    if files.len() > MAX_FILES {
        lines.push(format!("  and {} more", files.len() - MAX_FILES));
    }
    lines
}

/// Returns the subcommand that the user most likely wants next, and what it does.
fn next_step(
    target: &Target,
    summary: &RunSummary,
    result: &RunResult,
    has_changes: bool,
) -> (&'static str, &'static str) {
    let recovery = summary.run.workspace_recovery.as_ref();
    if recovery.is_some_and(|recovery| recovery.recoverable) && target.copied_file().is_none() {
        return ("resume", "continues from here");
    }
    let output = match result {
        RunResult::Succeeded { output } if has_changes => output,
        _ => return ("logs", "shows the full log"),
    };
    let worked_here = target
        .working_directory(&summary.run.header.run_id)
        .zip(std::env::current_dir().ok())
        .is_some_and(|(directory, current)| current.starts_with(directory));
    let was_delivered_by_server = is_delivery_output(output) && !target.is_local();
    if worked_here || was_delivered_by_server {
        ("diff", "shows the change")
    } else {
        ("apply", "puts the change in this directory")
    }
}
