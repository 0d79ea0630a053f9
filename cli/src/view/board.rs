//! A run's executions as lines.

use std::collections::BTreeMap;

use console::style;
use zeroshot_protocol::api::RunSummary;
use zeroshot_protocol::ending::Ending;
use zeroshot_protocol::history::{Change, ExecutionEvent};
use zeroshot_protocol::ids::{Cursor, ExecutionId};
use zeroshot_protocol::moment::Standing;
use zeroshot_protocol::status::{Level, LogEvent, Speaker};
use zeroshot_protocol::text::single_line;
use zeroshot_protocol::time::Timestamp;

use crate::output::span;

const SPINNER: [char; 10] = ['⠋', '⠙', '⠹', '⠸', '⠼', '⠴', '⠦', '⠧', '⠇', '⠏'];
const NAME_COLUMNS: usize = 18;
const MAX_QUOTED_LINES: usize = 6;
const MAX_QUOTED_BYTES: usize = 240;

#[derive(Default)]
pub struct Board {
    /// Lines that are final, and not yet printed.
    pub settled: Vec<String>,
    /// Of the history.
    pub cursor: Cursor,
    pub summary: Option<RunSummary>,
    /// The objection or error with which each node last ended, if it did.
    pub complaints: BTreeMap<String, String>,
    running: BTreeMap<ExecutionId, Running>,
    last_words: BTreeMap<ExecutionId, String>,
    rounds: Vec<usize>,
    is_concluded: bool,
}

struct Running {
    name: String,
    /// Empty for the first.
    attempt: String,
    since: Timestamp,
}

impl Board {
    pub fn on_line(
        &mut self,
        LogEvent {
            execution, record, ..
        }: LogEvent,
    ) {
        // The ending tells the rest.
        self.is_concluded |= execution.is_none() && record.message.starts_with("The run failed: ");
        match (execution, record.target) {
            (None, Speaker::Engine) if record.level == Level::Error && !self.is_concluded => self
                .settled
                .push(format!("{} {}", style("!").yellow(), record.message)),
            (Some(_), Speaker::Engine) => {}
            _ => {
                _ = self
                    .last_words
                    .insert(execution.unwrap_or_default(), record.message)
            }
        }
    }

    pub fn note(
        &mut self,
        ExecutionEvent {
            timestamp,
            execution,
            node,
            change,
        }: ExecutionEvent,
    ) {
        match change {
            Change::Began {
                rounds,
                item,
                attempt,
            } => {
                if !rounds.is_empty() && rounds != self.rounds {
                    let numbers: Vec<_> = rounds.iter().map(usize::to_string).collect();
                    self.settled.push(
                        style(format!("Round {}", numbers.join(".")))
                            .bold()
                            .to_string(),
                    );
                    self.rounds = rounds;
                }
                let item: String = item.iter().map(|index| format!("[{index}]")).collect();
                let attempt = if attempt > 1 {
                    format!(" (attempt {attempt})")
                } else {
                    String::new()
                };
                self.running.insert(
                    execution,
                    Running {
                        name: format!("{node}{item}"),
                        attempt,
                        since: timestamp,
                    },
                );
            }
            Change::Ended(ending) => {
                self.last_words.remove(&execution);
                let Some(Running {
                    name,
                    attempt,
                    since,
                }) = self.running.remove(&execution)
                else {
                    return;
                };
                let took = span(timestamp.since(since));
                match self.settle(
                    &format!("{:NAME_COLUMNS$} {took:>7}", name.clone() + &attempt),
                    &ending,
                ) {
                    Some(complaint) => self.complaints.insert(name, complaint.into()),
                    None => self.complaints.remove(&name),
                };
            }
        }
    }

    /// At most that many lines.
    pub fn live(&self, most: usize) -> Vec<String> {
        let now = Timestamp::now();
        let spinner = style(SPINNER[(now.0 / 100).rem_euclid(10) as usize]).cyan();
        let waits = self.summary.iter().flat_map(|summary| &summary.parked);
        let rows = self.running.iter().map(
            |(
                execution,
                Running {
                    name,
                    attempt,
                    since,
                },
            )| {
                let name = format!("{name}{attempt}");
                let wait = waits
                    .clone()
                    .find(|wait| wait.execution == *execution)
                    .map(|wait| format!("waits: {}", single_line(&wait.reason, MAX_QUOTED_BYTES)));
                let doing = wait
                    .or(self.last_words.get(execution).cloned())
                    .unwrap_or_default();
                format!(
                    "{spinner} {name:NAME_COLUMNS$} {:>7}  {}",
                    span(now.since(*since)),
                    style(doing).dim()
                )
            },
        );
        let mut lines: Vec<_> = rows.take(most.saturating_sub(2)).collect();
        if self.running.len() > lines.len() {
            lines.push(format!("  and {} more", self.running.len() - lines.len()));
        }
        if let Some(RunSummary {
            submitted_at,
            usage,
            queue_place,
            ..
        }) = &self.summary
        {
            // What prepares the run speaks for no execution.
            let preparing = self
                .last_words
                .get(&ExecutionId::default())
                .filter(|_| self.cursor == Cursor::default());
            let parts = [
                Some(span(now.since(*submitted_at))),
                queue_place.map(|place| format!("at place {place} in the queue")),
                usage.map(|usage| usage.to_string()),
                Some(preparing.map_or("Ctrl-C detaches", String::as_str).into()),
            ];
            lines.push(
                style(parts.into_iter().flatten().collect::<Vec<_>>().join(" · "))
                    .dim()
                    .to_string(),
            );
        }
        lines
    }

    /// Returns its objection or error.
    fn settle<'a>(&mut self, header: &str, ending: &'a Ending) -> Option<&'a str> {
        let (mark, word, complaint, news) = match ending {
            Ending::Ok {
                signals,
                diagnostic,
                ..
            } => {
                let message = diagnostic["message"].as_str().unwrap_or_default();
                match ending.standing() == Standing::Rejected {
                    true => (
                        style("✗").red(),
                        ending.labels().join(", "),
                        Some(message),
                        None,
                    ),
                    false => (
                        style("✓").green(),
                        ending.labels().join(", "),
                        None,
                        signals.get("delivery").map(|_| message),
                    ),
                }
            }
            Ending::Failed(failure) => (
                style("!").red().bold(),
                ending.name().into(),
                Some(&*failure.message),
                None,
            ),
            Ending::Lost | Ending::Cancelled => {
                (style("-").dim(), ending.name().into(), None, None)
            }
        };
        self.settled
            .push(format!("{mark} {header}  {word}").trim_end().into());
        let said = quoted(
            complaint.or(news).unwrap_or_default(),
            [MAX_QUOTED_LINES, MAX_QUOTED_BYTES],
        );
        self.settled
            .extend(said.into_iter().map(|line| style(line).dim().to_string()));
        complaint
    }
}

/// Both ends of an agent's or a program's words, which must not steer the terminal.
pub fn quoted(text: &str, [max_lines, max_bytes]: [usize; 2]) -> Vec<String> {
    let clean = |line| single_line(&console::strip_ansi_codes(line), max_bytes);
    let mut lines: Vec<_> = text
        .lines()
        .map(clean)
        .filter(|line| !line.trim().is_empty())
        .collect();
    if lines.len() > max_lines + 1 {
        let middle = max_lines / 2..lines.len() - max_lines / 2;
        lines.splice(middle.clone(), [format!("… {} more lines", middle.len())]);
    }
    lines
        .into_iter()
        .map(|line| format!("    {line}"))
        .collect()
}
