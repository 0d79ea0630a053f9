//! Turns a run's history and log into the lines of the live view.

use std::collections::BTreeMap;

use console::style;
use zeroshot_protocol::api::RunSummary;
use zeroshot_protocol::ending::{Ending, Standing};
use zeroshot_protocol::history::{Change, ExecutionEvent, History};
use zeroshot_protocol::ids::{Cursor, ExecutionId};
use zeroshot_protocol::inbox::Request;
use zeroshot_protocol::status::{Level, LogEvent, Speaker, State};
use zeroshot_protocol::text::single_line;
use zeroshot_protocol::time::Timestamp;

use crate::excerpt::excerpt;
use crate::format;

const SPINNER: [char; 10] = ['⠋', '⠙', '⠹', '⠸', '⠼', '⠴', '⠦', '⠧', '⠇', '⠏'];
const NAME_COLUMNS: usize = 18;
const MAX_EXCERPT_LINES: usize = 6;
const MAX_EXCERPT_LINE_BYTES: usize = 240;

/// The state of the live view. A final line is printed once and then scrolls away. The live lines
/// are computed again for each frame.
#[derive(Default)]
pub struct ExecutionList {
    /// The final lines that have not been printed yet.
    final_lines: Vec<String>,
    /// The engine's errors about the whole run, held until a summary that is at least as new shows
    /// whether they report the run's failure.
    held_warnings: Vec<LogEvent>,
    history_cursor: Cursor,
    summary: Option<RunSummary>,
    running: BTreeMap<ExecutionId, RunningExecution>,
    /// The latest line of output of each execution. The key `None` is for the hooks and the image
    /// build, which belong to no execution.
    latest_output: BTreeMap<Option<ExecutionId>, String>,
    /// The loop rounds that the latest heading showed.
    rounds: Vec<usize>,
    problems: BTreeMap<String, Option<String>>,
}

struct RunningExecution {
    /// The node's name and map item, such as `review[2]`.
    name: String,
    attempt: u64,
    started_at: Timestamp,
}

impl RunningExecution {
    /// Formats the name and the time that the execution has taken until `now`, as two columns.
    fn columns(&self, now: Timestamp) -> String {
        let mut label = self.name.clone();
        if self.attempt > 1 {
            label += &format!(" (attempt {})", self.attempt);
        }
        let elapsed = format::duration(now.since(self.started_at));
        format!("{label:NAME_COLUMNS$} {elapsed:>7}")
    }
}

impl ExecutionList {
    /// Returns the cursor up to which the history has been added.
    pub fn history_cursor(&self) -> Cursor {
        self.history_cursor
    }

    /// Returns the rejection or error message of each node whose latest execution had one. A message
    /// that the view has printed in full is `None`.
    pub fn problems(&self) -> &BTreeMap<String, Option<String>> {
        &self.problems
    }

    pub fn summary(&self) -> Option<&RunSummary> {
        self.summary.as_ref()
    }

    pub fn requests(&self) -> &[Request] {
        self.summary
            .as_ref()
            .map_or(&[], |summary| &summary.requests)
    }

    pub fn take_final_lines(&mut self) -> Vec<String> {
        std::mem::take(&mut self.final_lines)
    }

    pub fn add_log_event(&mut self, event: LogEvent) {
        match (event.execution, event.record.target) {
            (None, Speaker::Engine) if event.record.level == Level::Error => {
                self.held_warnings.push(event);
            }
            // The history already says what the engine logs about an execution.
            (Some(_), Speaker::Engine) => {}
            (execution, _) => {
                self.latest_output.insert(execution, event.record.message);
            }
        }
    }

    /// Stores the summary, and releases the held warnings that it covers.
    pub fn set_summary(&mut self, summary: RunSummary) {
        let has_failed = summary.run.status.state() == State::Failed;
        for warning in std::mem::take(&mut self.held_warnings) {
            // The engine logs a run's failure at the time of its final status. Those lines are
            // dropped, because the text that follows the view describes the failure in full.
            let reports_failure = has_failed && warning.timestamp >= summary.updated_at;
            if warning.cursor > summary.run.at_cursor {
                self.held_warnings.push(warning);
            } else if !reports_failure {
                self.add_warning(&warning);
            }
        }
        self.summary = Some(summary);
    }

    /// Releases the warnings that are still held, because no further summary will come.
    pub fn release_all_warnings(&mut self) {
        for warning in std::mem::take(&mut self.held_warnings) {
            self.add_warning(&warning);
        }
    }

    fn add_warning(&mut self, warning: &LogEvent) {
        let line = format!("{} {}", style("!").yellow(), warning.record.message);
        self.final_lines.push(line);
    }

    pub fn add_history(&mut self, page: History) {
        self.history_cursor = page.next;
        for event in page.events {
            self.add_execution_event(event);
        }
    }

    fn add_execution_event(&mut self, event: ExecutionEvent) {
        match event.change {
            Change::Began {
                rounds,
                item,
                attempt,
            } => {
                if !rounds.is_empty() && rounds != self.rounds {
                    let heading = format!("Round {}", format::join(&rounds, "."));
                    self.final_lines.push(style(heading).bold().to_string());
                    self.rounds = rounds;
                }
                let execution = RunningExecution {
                    name: format::node_with_item(&event.node, &item),
                    attempt,
                    started_at: event.timestamp,
                };
                self.running.insert(event.execution, execution);
            }
            Change::Ended(ending) => {
                self.latest_output.remove(&Some(event.execution));
                if let Some(execution) = self.running.remove(&event.execution) {
                    self.add_ending(execution, &ending, event.timestamp);
                }
            }
        }
    }

    /// Adds the final lines of an execution, and records or clears its node's problem.
    fn add_ending(&mut self, execution: RunningExecution, ending: &Ending, ended_at: Timestamp) {
        let standing = ending.standing();
        let symbol = format::standing_symbol(standing);
        let labels = ending.labels().join(", ");
        let line = format!("{symbol} {}  {labels}", execution.columns(ended_at));
        self.final_lines.push(line.trim_end().into());

        let message = message_to_show(ending);
        for line in excerpt(message, MAX_EXCERPT_LINES, MAX_EXCERPT_LINE_BYTES) {
            self.final_lines.push(style(line).dim().to_string());
        }
        if matches!(standing, Standing::Rejected | Standing::Errored) {
            let unshown = (!is_shown_in_full(message)).then(|| message.into());
            self.problems.insert(execution.name, unshown);
        } else {
            self.problems.remove(&execution.name);
        }
    }

    /// Returns a line for each running execution and a status line, `max_lines` in all at most.
    pub fn live_lines(&self, max_lines: usize) -> Vec<String> {
        let now = Timestamp::now();
        let frame = (now.0 / 100).rem_euclid(SPINNER.len() as i64);
        let spinner = style(SPINNER[frame as usize]).cyan();
        let mut lines = Vec::new();
        for (id, execution) in self.running.iter().take(max_lines.saturating_sub(2)) {
            let activity = style(self.activity(*id)).dim();
            lines.push(format!("{spinner} {}  {activity}", execution.columns(now)));
        }
        let hidden = self.running.len() - lines.len();
        if hidden > 0 {
            lines.push(format!("  and {hidden} more"));
        }
        if let Some(summary) = &self.summary {
            lines.push(style(self.status_line(summary, now)).dim().to_string());
        }
        lines
    }

    /// Returns what an execution is waiting for, or else its latest line of output.
    fn activity(&self, id: ExecutionId) -> String {
        if self
            .requests()
            .iter()
            .any(|request| request.execution == id)
        {
            return "waits for a person; see `zeroshot inbox`".into();
        }
        let mut parked = self.summary.iter().flat_map(|summary| &summary.parked);
        match parked.find(|parked| parked.execution == id) {
            Some(parked) => format!(
                "waits: {}",
                single_line(&parked.reason, MAX_EXCERPT_LINE_BYTES)
            ),
            None => self
                .latest_output
                .get(&Some(id))
                .cloned()
                .unwrap_or_default(),
        }
    }

    fn status_line(&self, summary: &RunSummary, now: Timestamp) -> String {
        let mut parts = vec![format::duration(now.since(summary.submitted_at))];
        if let Some(position) = summary.queue_place {
            parts.push(format!("at place {position} in the queue"));
        }
        if summary.is_blocked {
            parts.push(format!(
                "waiting for {}",
                format::short_ids(&summary.links.after)
            ));
        }
        if let Some(usage) = summary.usage {
            parts.push(usage.to_string());
        }
        // Until the first execution begins, the line shows how the run's preparation is going.
        let is_preparing = self.history_cursor == Cursor::default();
        match self.latest_output.get(&None) {
            Some(output) if is_preparing => parts.push(output.clone()),
            _ => parts.push("Ctrl-C detaches".into()),
        }
        parts.join(" · ")
    }
}

/// Returns true if the view prints all of an execution's message.
fn is_shown_in_full(message: &str) -> bool {
    excerpt(message, MAX_EXCERPT_LINES, MAX_EXCERPT_LINE_BYTES)
        == excerpt(message, message.len(), message.len())
}

/// Returns the message of an error, a rejection or a delivery. Other endings show no message.
fn message_to_show(ending: &Ending) -> &str {
    match ending {
        Ending::Failed(failure) => &failure.message,
        Ending::Ok {
            signals,
            diagnostic,
            ..
        } if ending.standing() == Standing::Rejected || signals.get("delivery").is_some() => {
            diagnostic["message"].as_str().unwrap_or_default()
        }
        _ => "",
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn plain_final_lines(list: &mut ExecutionList) -> Vec<String> {
        let lines = list.take_final_lines();
        lines
            .iter()
            .map(|line| console::strip_ansi_codes(line).into())
            .collect()
    }

    /// Returns the history of one round in which `review` gives this verdict after two seconds.
    fn review_round(round: u32, verdict: &str) -> History {
        let event = |timestamp: i64, change: Value| {
            json!({
                "timestamp": timestamp,
                "execution": ExecutionId(round),
                "node": "review",
                "change": change,
            })
        };
        let began = json!({"began": {"rounds": [round], "item": [], "attempt": 1}});
        let answer =
            json!({"signals": {"verdict": verdict}, "diagnostic": {"message": "Too short."}});
        let events = [
            event(0, began),
            event(2000, json!({"ended": {"ok": answer}})),
        ];
        from_value(json!({"events": events, "next": "v2:9", "hasMore": false})).unwrap()
    }

    fn engine_error(cursor: u64, timestamp: i64, message: &str) -> LogEvent {
        let event = json!({
            "subscriptionId": "1",
            "runId": "run",
            "cursor": Cursor(cursor),
            "timestamp": timestamp,
            "record": {"level": "error", "target": "engine", "message": message},
        });
        from_value(event).unwrap()
    }

    fn summary(cursor: u64, updated_at: i64, status: Value) -> RunSummary {
        let summary = json!({
            "runId": "run",
            "title": "title",
            "size": "medium",
            "atCursor": Cursor(cursor),
            "status": status,
            "submitter": "me",
            "submittedAt": 0,
            "updatedAt": updated_at,
        });
        from_value(summary).unwrap()
    }

    #[test]
    fn a_rejection_is_quoted_and_stays_a_problem_until_the_node_accepts() {
        let mut list = ExecutionList::default();
        list.add_history(review_round(1, "rejected"));
        let expected = [
            "Round 1",
            "✗ review                  2s  rejected",
            "    Too short.",
        ];
        assert_eq!(plain_final_lines(&mut list), expected);
        assert_eq!(list.problems()["review"], None);

        list.add_history(review_round(2, "accepted"));
        let expected = ["Round 2", "✓ review                  2s  accepted"];
        assert_eq!(plain_final_lines(&mut list), expected);
        assert!(list.problems().is_empty());
    }

    #[test]
    fn only_a_short_message_is_shown_in_full() {
        assert!(is_shown_in_full("Too short.\nAdd a line."));
        assert!(!is_shown_in_full(&"line\n".repeat(20)));
        assert!(!is_shown_in_full(&"long ".repeat(100)));
    }

    #[test]
    fn warnings_are_shown_except_those_that_report_the_failure_of_the_run() {
        let mut list = ExecutionList::default();
        list.add_log_event(engine_error(1, 100, "The log is full."));
        list.add_log_event(engine_error(5, 200, "The run failed."));
        list.set_summary(summary(
            3,
            50,
            json!({"phase": "running", "activeExecutions": []}),
        ));
        assert_eq!(plain_final_lines(&mut list), ["! The log is full."]);

        let result = json!({"status": "failed", "reason": "work_failed"});
        list.set_summary(summary(
            6,
            200,
            json!({"phase": "finished", "terminalResult": result}),
        ));
        list.release_all_warnings();
        assert!(list.take_final_lines().is_empty());
    }
}
