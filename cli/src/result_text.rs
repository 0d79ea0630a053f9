//! The text with which a run ends: its result, summary, changed files and verdicts, and what to do
//! next.

use std::collections::BTreeMap;
use std::path::Path;

use console::style;
use serde_json::Value;
use zeroshot_protocol::api::{RunGetReport, RunRef, RunSummary};
use zeroshot_protocol::ending::Standing;
use zeroshot_protocol::report::{CheckReport, RunReport};
use zeroshot_protocol::status::{FailureContext, RunResult, State};

use crate::excerpt::excerpt;
use crate::patch::{self, ChangedFile};
use crate::target::Target;
use crate::{format, request_text};

const MAX_FILES: usize = 20;
const MAX_CHECKS: usize = 20;
const MAX_PROBLEMS: usize = 8;
const MAX_EXCERPT_LINES: usize = 24;
const MAX_EXCERPT_LINE_BYTES: usize = 2000;

/// Describes a finished run. `problems` has the last rejection or error of each node, or `None` in
/// its place if that has been shown in full.
pub async fn render(
    target: &Target,
    summary: &RunSummary,
    result: &RunResult,
    problems: &BTreeMap<String, Option<String>>,
) -> String {
    let run_id = &summary.run.header.run_id;
    let mut lines = vec![String::new(), headline(summary, result)];
    match (result, summary.requests.first()) {
        (_, Some(question)) => lines.extend(request_text::describe(question)),
        (RunResult::Succeeded { output }, _) => lines.extend(output_text(output)),
        (RunResult::Failed { context, .. }, _) => {
            lines.extend(failure_lines(context.as_ref(), problems))
        }
    }
    lines.extend(format::refused_hosts(summary));
    let (report, files) = fetch_work(target, summary).await;
    lines.extend(work_lines(target, summary, &report, &files));
    if let Some(url) = summary
        .delivery
        .as_ref()
        .and_then(|one| one.pull_request.as_ref())
    {
        lines.push(format!("\nPull request: {}", url.escape_debug()));
    }
    lines.push("\nNext:".into());
    for (subcommand, arguments, purpose) in next_steps(target, summary, &report, !files.is_empty())
    {
        let command = target.command_line(subcommand, run_id) + arguments;
        lines.push(format!(
            "  {}  {}",
            style(command).bold(),
            style(purpose).dim()
        ));
    }
    lines.join("\n")
}

/// Returns the agent's summary, the changed files and the verdicts, as they are now.
pub async fn describe_work(target: &Target, summary: &RunSummary) -> Vec<String> {
    let (report, files) = fetch_work(target, summary).await;
    work_lines(target, summary, &report, &files)
}

/// A run that never had files, or whose snapshots were discarded, has no change to list.
async fn fetch_work(target: &Target, summary: &RunSummary) -> (RunReport, Vec<ChangedFile>) {
    let run_id = summary.run.header.run_id.clone();
    let run = RunRef { run_id };
    let (report, patch) = tokio::join!(
        target.call::<RunGetReport>(&run),
        patch::fetch(target, &run.run_id, None)
    );
    let files = patch.and_then(|patch| patch::changed_files(&patch.bytes));
    (report.unwrap_or_default(), files.unwrap_or_default())
}

fn work_lines(
    target: &Target,
    summary: &RunSummary,
    report: &RunReport,
    files: &[ChangedFile],
) -> Vec<String> {
    let mut lines = Vec::new();
    if let Some(text) = &report.summary {
        lines.push("\nThe worker says:".into());
        lines.extend(format::indented(text));
    }
    if !files.is_empty() {
        let directory = target.working_directory(&summary.run.header.run_id);
        lines.extend(file_lines(files, directory.as_deref()));
    }
    if !report.checks.is_empty() {
        lines.push("\nChecks:".into());
        lines.extend(report.checks.iter().take(MAX_CHECKS).map(check_line));
        lines.extend(more(report.checks.len(), MAX_CHECKS));
    }
    let waivers = report
        .checks
        .iter()
        .map(|check| (&check.node, &check.waivers[..]));
    lines.extend(format::waivers(waivers));
    lines
}

fn check_line(check: &CheckReport) -> String {
    let name = format::node_with_item(&check.node, &check.item);
    let symbol = format::standing_symbol(check.standing);
    let mut line = format!("  {symbol} {name}  {}", check.labels.join(", "));
    if let Some(person) = &check.person {
        line += &format!(" by {person}");
    }
    if check.is_outdated {
        line += " (on earlier files)";
    }
    line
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
        RunResult::Failed { .. } if !summary.requests.is_empty() => {
            format!(
                "{} after {effort}.",
                style("Needs an answer").yellow().bold()
            )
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
    problems: &BTreeMap<String, Option<String>>,
) -> Vec<String> {
    let excerpt = |message| excerpt(message, MAX_EXCERPT_LINES, MAX_EXCERPT_LINE_BYTES);
    let mut lines = Vec::new();
    // A cause that comes from an execution is among the problems already.
    if let Some(cause) = context.and_then(|context| context.primary.as_ref())
        && cause.execution.is_none()
    {
        lines.extend(excerpt(&cause.message));
    }
    for (node, message) in problems.iter().take(MAX_PROBLEMS) {
        let node = style(node).bold();
        match message {
            Some(message) => lines.extend([vec![format!("  {node}:")], excerpt(message)].concat()),
            None => lines.push(format!("  {node}: see above")),
        }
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
    lines.extend(more(files.len(), MAX_FILES));
    lines
}

fn more(count: usize, shown: usize) -> Option<String> {
    (count > shown).then(|| format!("  and {} more", count - shown))
}

/// Returns the commands that the user most likely wants next: each subcommand, its further
/// arguments, and what it does.
fn next_steps(
    target: &Target,
    summary: &RunSummary,
    report: &RunReport,
    has_changes: bool,
) -> Vec<(&'static str, &'static str, &'static str)> {
    let header = &summary.run.header;
    let has_succeeded = summary.run.status.state() == State::Succeeded;
    let recovery = summary.run.workspace_recovery.as_ref();
    let is_recoverable = recovery.is_some_and(|recovery| recovery.recoverable);
    let can_go_on = (has_succeeded || is_recoverable)
        && summary.successor.is_none()
        && target.copied_file().is_none();
    let has_question = !summary.requests.is_empty();
    let worked_here = target
        .working_directory(&header.run_id)
        .zip(std::env::current_dir().ok())
        .is_some_and(|(directory, current)| current.starts_with(directory));
    let is_delivered = summary.delivery.is_some();
    let has_used_agents = summary.usage.is_some();
    let has_only_delivered = summary.run.resumed_from().is_some() && !has_used_agents;
    let is_worth_applying = !is_delivered || target.is_local() && !has_only_delivered;
    let is_approved = has_succeeded
        && report
            .checks
            .iter()
            .any(|one| one.standing == Standing::Accepted);
    let steps = [
        (
            can_go_on && has_question,
            "continue",
            " \"ANSWER\"",
            "answers it",
        ),
        (
            can_go_on && !has_question && !has_succeeded,
            "resume",
            "",
            "continues from here",
        ),
        (has_changes, "diff", "", "shows the change"),
        (
            has_changes && has_succeeded && !worked_here && is_worth_applying,
            "apply",
            "",
            "puts the change in this directory",
        ),
        (
            can_go_on && has_changes && is_approved && !is_delivered && header.source.is_some(),
            "deliver",
            " --pr",
            "opens a pull request",
        ),
        (
            can_go_on && !has_question && (has_used_agents || report.summary.is_some()),
            "continue",
            " \"WORDS\"",
            "changes it further",
        ),
        (!has_changes, "logs", "", "shows the full log"),
    ];
    let steps = steps.into_iter().filter(|(applies, ..)| *applies);
    steps
        .map(|(_, subcommand, arguments, purpose)| (subcommand, arguments, purpose))
        .collect()
}
