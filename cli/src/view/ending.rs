//! What a person needs to know once a run has finished.

use std::collections::BTreeMap;

use console::style;
use zeroshot_protocol::api::RunSummary;
use zeroshot_protocol::status::RunResult;

use super::board::quoted;
use crate::change;
use crate::output::span;
use crate::targets::Target;

const MAX_FILES: usize = 20;
const MAX_COMPLAINTS: usize = 8;
/// Lines, and bytes in each.
const QUOTE: [usize; 2] = [24, 2000];

pub async fn words(
    target: &Target,
    run: &RunSummary,
    result: &RunResult,
    complaints: BTreeMap<String, String>,
) -> String {
    let (id, took) = (
        &run.run.header.run_id,
        span(run.updated_at.since(run.submitted_at)),
    );
    let used = run
        .usage
        .map(|usage| format!(", with {usage}"))
        .unwrap_or_default();
    let mut lines = vec![String::new()];
    let mut is_delivered = false;
    match result {
        RunResult::Succeeded { output } => {
            lines.push(format!(
                "{} in {took}{used}.",
                style("Succeeded").green().bold()
            ));
            is_delivered = output["headRevision"].is_string() || output["receipt"].is_object();
            if !is_delivered && !output.is_null() {
                let text = serde_json::to_string_pretty(output).unwrap_or_default();
                lines.push(text.replace(
                    |character: char| character.is_control() && character != '\n',
                    "\u{fffd}",
                ));
            }
        }
        RunResult::Failed { reason, context } => {
            lines.push(format!(
                "{} after {took}{used}: {reason}.",
                style("Failed").red().bold()
            ));
            let cause = context
                .as_ref()
                .and_then(|context| context.primary.as_ref())
                .filter(|cause| cause.execution.is_none());
            lines.extend(cause.iter().flat_map(|cause| quoted(&cause.message, QUOTE)));
            for (node, complaint) in complaints.iter().take(MAX_COMPLAINTS) {
                lines.push(format!("  {}:", style(node).bold()));
                lines.extend(quoted(complaint, QUOTE));
            }
        }
    }
    // A run that never had files, or was discarded, has none to show.
    let files = change::fetch(target, id)
        .await
        .and_then(|(_, patch)| change::counts(&patch))
        .unwrap_or_default();
    let folder = target.local().and_then(|local| local.folder_of(id));
    if !files.is_empty() {
        let place = folder
            .as_ref()
            .map(|folder| format!(" in {}", folder.display()))
            .unwrap_or_default();
        lines.push(format!("\nChanged{place}:"));
        lines.extend(files.iter().take(MAX_FILES).map(row));
        lines.extend(
            (files.len() > MAX_FILES).then(|| format!("  and {} more", files.len() - MAX_FILES)),
        );
    }
    let is_here = folder
        .zip(std::env::current_dir().ok())
        .is_some_and(|(folder, here)| here.starts_with(folder));
    let can_resume = run
        .run
        .workspace_recovery
        .as_ref()
        .is_some_and(|recovery| recovery.recoverable);
    let (verb, purpose) = match result {
        _ if can_resume
            && target
                .local()
                .is_none_or(|local| local.copied_file().is_none()) =>
        {
            ("resume", "goes on from here")
        }
        RunResult::Succeeded { .. }
            if !files.is_empty() && (is_here || is_delivered && target.local().is_none()) =>
        {
            ("diff", "shows the change")
        }
        RunResult::Succeeded { .. } if !files.is_empty() => {
            ("apply", "puts the change in this folder")
        }
        _ => ("logs", "tells the whole story"),
    };
    lines.push(format!(
        "\nNext: {}  {}",
        style(target.command(verb, id)).bold(),
        style(purpose).dim()
    ));
    lines.join("\n")
}

fn row([added, removed, path]: &[String; 3]) -> String {
    let path = path.escape_debug();
    match added.as_str() {
        "-" => format!("  {:>13}  {path}", "binary"),
        _ => format!(
            "  {:>6} {:>6}  {path}",
            style(format!("+{added}")).green(),
            style(format!("-{removed}")).red()
        ),
    }
}
