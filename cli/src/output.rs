//! What commands print: words for people on a terminal, and otherwise one JSON value a line.

use std::fmt::Display;
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::time::Duration;

use serde::Serialize;
use zeroshot_protocol::json;
use zeroshot_protocol::status::{ActiveExecution, LogEvent, RunResult, Status};
use zeroshot_protocol::teams::Deleted;

#[derive(Clone, Copy)]
pub struct Output {
    pub is_for_people: bool,
    /// By the flag, and not only because the output is piped.
    pub is_json_asked: bool,
}

/// Whoever read the output has stopped, as `head` does.
#[derive(Debug, thiserror::Error)]
#[error("the output is closed")]
pub struct Closed;

impl Output {
    pub fn new(json: bool, text: bool) -> Self {
        Self {
            is_for_people: text || !json && io::stdout().is_terminal(),
            is_json_asked: json,
        }
    }

    /// Whether it can be drawn over.
    pub fn is_live(self) -> bool {
        self.is_for_people
            && io::stdout().is_terminal()
            && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
    }

    pub fn show<T: Serialize>(
        self,
        value: &T,
        words: impl FnOnce(&T) -> String,
    ) -> anyhow::Result<()> {
        line(if self.is_for_people {
            words(value)
        } else {
            json::to_string(value)
        })
    }
}

pub fn line(text: impl Display) -> anyhow::Result<()> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Err(Closed.into()),
        written => Ok(written?),
    }
}

/// A remark beside the output, which a script can ignore.
pub fn note(text: impl Display) {
    let _ = writeln!(io::stderr(), "{text}");
}

pub fn table<const COLUMNS: usize>(
    header: [&str; COLUMNS],
    rows: impl Iterator<Item = [String; COLUMNS]>,
) -> String {
    let rows: Vec<_> = std::iter::once(header.map(String::from))
        .chain(rows)
        .collect();
    let width = |column: usize| {
        rows.iter()
            .map(|row| console::measure_text_width(&row[column]))
            .max()
            .unwrap_or(0)
    };
    let widths: [usize; COLUMNS] = std::array::from_fn(width);
    let lines = rows.iter().map(|row| {
        let cells = row.iter().zip(widths).map(|(cell, width)| {
            console::pad_str(cell, width + 2, console::Alignment::Left, None).into_owned()
        });
        cells.collect::<String>().trim_end().to_owned()
    });
    lines.collect::<Vec<_>>().join("\n")
}

/// In its two largest units.
pub fn span(time: Duration) -> String {
    let words = humantime::format_duration(Duration::from_secs(time.as_secs())).to_string();
    words.split(' ').take(2).collect::<Vec<_>>().join(" ")
}

/// A status in a few words.
pub fn brief(status: &Status) -> String {
    let doing = |phase: &str, active: &[ActiveExecution]| {
        let active = active
            .iter()
            .map(|active| format!("{} ({})", active.node, active.execution));
        format!("{phase} {}", active.collect::<Vec<_>>().join(", "))
            .trim_end()
            .to_owned()
    };
    match status {
        Status::Admitted => "queued".into(),
        Status::Running { active_executions } => doing("running", active_executions),
        Status::Stopping { active_executions } => doing("stopping", active_executions),
        Status::Finished {
            terminal_result: RunResult::Succeeded { .. },
            ..
        } => "succeeded".into(),
        Status::Finished {
            terminal_result: RunResult::Failed { reason, .. },
            ..
        } => {
            format!("failed: {reason}")
        }
    }
}

/// A status, with a finished run's output or the causes of its failure.
pub fn in_full(status: &Status) -> String {
    let mut lines = vec![brief(status)];
    match status.result() {
        Some(RunResult::Succeeded { output }) if !output.is_null() => {
            lines.push(format!("{output:#}"))
        }
        Some(RunResult::Failed {
            context: Some(context),
            ..
        }) => {
            lines.extend(
                context
                    .primary
                    .iter()
                    .chain(&context.recorded)
                    .map(|cause| match &cause.execution {
                        Some(at) => format!("  {} ({}): {}", at.node, at.execution, cause.message),
                        None => format!("  {}", cause.message),
                    }),
            );
        }
        _ => {}
    }
    lines.join("\n")
}

pub fn log_line(event: &LogEvent) -> String {
    let execution = event.execution.map(String::from).unwrap_or_default();
    format!(
        "{}  {execution:8} {}",
        event.timestamp, event.record.message
    )
}

pub fn deleted(answer: &Deleted) -> String {
    if answer.deleted {
        "Deleted it."
    } else {
        "There was none in that scope. For one of your own, add `--scope user`."
    }
    .into()
}
