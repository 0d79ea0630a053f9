//! Formats the tables, durations and statuses that several commands show to people.

use std::time::Duration;

use console::{StyledObject, style};
use zeroshot_protocol::api::RunSummary;
use zeroshot_protocol::ending::Standing;
use zeroshot_protocol::ids::RunId;
use zeroshot_protocol::keys::Scope;
use zeroshot_protocol::status::{ActiveExecution, LogEvent, RunResult, Status};
use zeroshot_protocol::teams::Deleted;
use zeroshot_protocol::test_gate::Waiver;
use zeroshot_protocol::text::{Name, single_line};

use crate::run_id;

const COLUMN_GAP: usize = 2;

/// Formats a table with left-aligned columns.
pub fn table<const COLUMNS: usize>(
    header: [&str; COLUMNS],
    rows: impl Iterator<Item = [String; COLUMNS]>,
) -> String {
    let rows: Vec<_> = std::iter::once(header.map(String::from))
        .chain(rows)
        .collect();
    let widths: [usize; COLUMNS] = std::array::from_fn(|column| {
        let widths = rows
            .iter()
            .map(|row| console::measure_text_width(&row[column]));
        widths.max().unwrap_or(0)
    });
    let mut lines = Vec::new();
    for row in &rows {
        let mut line = String::new();
        for (cell, width) in row.iter().zip(widths) {
            line += &console::pad_str(cell, width + COLUMN_GAP, console::Alignment::Left, None);
        }
        lines.push(line.trim_end().to_owned());
    }
    lines.join("\n")
}

pub fn scopes(scopes: &[Scope]) -> String {
    join(scopes.iter().map(|scope| scope.name()), ",")
}

/// Joins the items with a separator.
pub fn join(items: impl IntoIterator<Item = impl ToString>, separator: &str) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    items.join(separator)
}

/// Returns the lines of someone's text, indented, and without what could control the terminal.
pub fn indented(text: &str) -> Vec<String> {
    let lines = text.trim().lines().map(|line| {
        let line = console::strip_ansi_codes(line).replace(char::is_control, " ");
        format!("    {line}").trim_end().to_owned()
    });
    lines.collect()
}

/// Formats a node with its index in each enclosing map, such as `review[2]`.
pub fn node_with_item(node: &Name, item: &[usize]) -> String {
    let indices: String = item.iter().map(|index| format!("[{index}]")).collect();
    format!("{node}{indices}")
}

pub fn standing_symbol(standing: Standing) -> StyledObject<&'static str> {
    match standing {
        Standing::Rejected => style("✗").red(),
        Standing::Errored => style("!").red().bold(),
        Standing::Cancelled => style("-").dim(),
        _ => style("✓").green(),
    }
}

/// Lists the hosts that a run was refused, if there are any.
pub fn refused_hosts(summary: &RunSummary) -> Option<String> {
    let refused = &summary.network.as_ref()?.refused;
    (!refused.is_empty()).then(|| {
        let hosts = join(refused, ", ");
        format!("It was refused {hosts}. Its log says how to allow each host.")
    })
}

/// Lists the tests that each reviewer has waived, if there are any.
pub fn waivers<'a>(reviewers: impl Iterator<Item = (&'a Name, &'a [Waiver])>) -> Option<String> {
    let lines = reviewers.flat_map(|(reviewer, waivers)| {
        waivers.iter().map(move |Waiver { test, reason }| {
            let line = format!("{test}, by {reviewer}: {reason}");
            format!("\n  {}", single_line(&line, usize::MAX))
        })
    });
    let lines = String::from_iter(lines);
    (!lines.is_empty()).then(|| format!("\nWaived tests:{lines}"))
}

/// Formats a duration in its two largest units, such as `2h 5m`.
pub fn duration(duration: Duration) -> String {
    let whole_seconds = Duration::from_secs(duration.as_secs());
    let text = humantime::format_duration(whole_seconds).to_string();
    join(text.split(' ').take(2), " ")
}

/// Formats a status on one line.
pub fn short_status(status: &Status) -> String {
    match status {
        Status::Admitted => "queued".into(),
        Status::Running { active_executions } => active_phase("running", active_executions),
        Status::Stopping { active_executions } => active_phase("stopping", active_executions),
        Status::Finished {
            terminal_result, ..
        } => match terminal_result {
            RunResult::Succeeded { .. } => "succeeded".into(),
            RunResult::Failed { reason, .. } => format!("failed: {reason}"),
        },
    }
}

fn active_phase(phase: &str, executions: &[ActiveExecution]) -> String {
    let executions = join(executions.iter().map(node_and_execution), ", ");
    format!("{phase} {executions}").trim_end().to_owned()
}

fn node_and_execution(active: &ActiveExecution) -> String {
    format!("{} ({})", active.node, active.execution)
}

/// Formats a status, followed by a finished run's output or the causes of its failure.
pub fn full_status(status: &Status) -> String {
    let mut lines = vec![short_status(status)];
    match status.result() {
        Some(RunResult::Succeeded { output }) if !output.is_null() => {
            lines.push(format!("{output:#}"));
        }
        Some(RunResult::Failed {
            context: Some(context),
            ..
        }) => {
            for cause in context.primary.iter().chain(&context.recorded) {
                lines.push(match &cause.execution {
                    Some(active) => format!("  {}: {}", node_and_execution(active), cause.message),
                    None => format!("  {}", cause.message),
                });
            }
        }
        _ => {}
    }
    lines.join("\n")
}

/// Formats the suffix that follows the status of a queued run.
pub fn queue_suffix(summary: &RunSummary) -> String {
    match summary.queue_place {
        Some(position) => format!(", at place {position}"),
        None if summary.is_blocked => format!(", after {}", short_ids(&summary.links.after)),
        None => String::new(),
    }
}

pub fn short_ids(runs: &[RunId]) -> String {
    join(runs.iter().map(run_id::shorten), ", ")
}

/// Formats a value that may be absent as a table's cell.
pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

pub fn log_line(event: &LogEvent) -> String {
    let execution = event.execution.map(String::from).unwrap_or_default();
    format!(
        "{}  {execution:8} {}",
        event.timestamp, event.record.message
    )
}

/// Formats the result of deleting a connection or a profile.
pub fn deletion(result: &Deleted) -> String {
    if result.deleted {
        "Deleted it.".into()
    } else {
        "Nothing has that name in that scope. To delete one of your own, add `--scope user`.".into()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_table_aligns_its_columns_by_their_width_on_screen() {
        let rows = [["日本語", "wide"], ["a", ""]].map(|row| row.map(String::from));
        assert_eq!(
            table(["NAME", "NOTE"], rows.into_iter()),
            "NAME    NOTE\n日本語  wide\na"
        );
    }

    #[test]
    fn a_duration_shows_its_two_largest_units() {
        assert_eq!(duration(Duration::from_millis(7_509_900)), "2h 5m");
        assert_eq!(duration(Duration::from_millis(900)), "0s");
    }

    #[test]
    fn a_failed_status_lists_its_causes() {
        let execution = json!({"execution": "exec-1", "node": "work"});
        let context = json!({
            "primary": {"message": "out of time"},
            "recorded": [{"message": "crash", "execution": execution}],
        });
        let result = json!({"status": "failed", "reason": "work_failed", "context": context});
        let status = json!({"phase": "finished", "terminalResult": result});
        assert_eq!(
            full_status(&serde_json::from_value(status).unwrap()),
            "failed: work_failed\n  out of time\n  work (exec-1): crash"
        );
    }
}
