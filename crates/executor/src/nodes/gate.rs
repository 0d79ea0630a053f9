//! Interprets a gate's output. All of it is logged, and the exit status is the answer.

use std::collections::VecDeque;

use serde_json::{Value, json};
use zeroshot_ledger::Outcome;
use zeroshot_protocol::approval::{ACCEPTED, REJECTED};
use zeroshot_protocol::ending::NodeError;
use zeroshot_protocol::status::{Level, Speaker};
use zeroshot_sandbox::job::Exit;
use zeroshot_sandbox::output::{LogLine, OutputParser, Stream};

use crate::events::EventSink;

/// How much of each stream goes into a rejection. The streams are kept apart, since the order in
/// which they are read is arbitrary.
const TAIL_BYTES: usize = 8 << 10;

#[derive(Default)]
pub struct GateOutput {
    stdout: LastLines,
    stderr: LastLines,
}

/// The last whole lines that cover `TAIL_BYTES`. They are cut only after they have been redacted.
#[derive(Default)]
struct LastLines {
    lines: VecDeque<String>,
    bytes: usize,
}

/// Returns the answer of a gate that is a verifier.
pub fn verdict(is_accepted: bool, message: String) -> Outcome {
    let verdict = if is_accepted { ACCEPTED } else { REJECTED };
    Outcome::Answered(json!({
        "output": null,
        "signals": {"verdict": verdict},
        "diagnostic": {"message": message},
    }))
}

impl GateOutput {
    /// Returns the redacted end of each stream that has any output, under a heading.
    pub fn excerpt(&self, events: &EventSink) -> String {
        [("stdout", &self.stdout), ("stderr", &self.stderr)]
            .into_iter()
            .filter(|(_, last)| !last.lines.is_empty())
            .map(|(name, last)| format!("\n\nThe end of its {name}:\n{}", last.text(events)))
            .collect()
    }

    pub fn outcome(&self, exit: Exit, is_verifier: bool, events: &EventSink) -> Outcome {
        match exit {
            Exit::SUCCESS if is_verifier => verdict(true, "Accepted.".into()),
            Exit::SUCCESS => Outcome::Answered(Value::Null),
            _ if is_verifier => {
                let excerpt = self.excerpt(events);
                verdict(false, format!("Rejected. The command {exit}.{excerpt}"))
            }
            _ => {
                let last = self.stderr.lines.back().or(self.stdout.lines.back());
                let message = format!("the command {exit}. {}", last.map_or("", String::as_str));
                Outcome::failed(NodeError::Crash, message.trim_end())
            }
        }
    }
}

impl LastLines {
    fn push(&mut self, line: String) {
        self.bytes += line.len() + 1;
        self.lines.push_back(line);
        while let Some(first) = self.lines.front()
            && self.bytes - first.len() > TAIL_BYTES
        {
            self.bytes -= first.len() + 1;
            self.lines.pop_front();
        }
    }

    fn text(&self, events: &EventSink) -> String {
        let text = events.redact(&Vec::from(self.lines.clone()).join("\n"));
        text[text.ceil_char_boundary(text.len().saturating_sub(TAIL_BYTES))..].into()
    }
}

impl OutputParser for GateOutput {
    fn speaker(&self) -> Speaker {
        Speaker::Script
    }

    fn on_line(&mut self, stream: Stream, line: String, log: &mut Vec<LogLine>) {
        log.push(LogLine::new(Level::Info, line.clone()));
        match stream {
            Stream::Stdout => self.stdout.push(line),
            Stream::Stderr => self.stderr.push(line),
        }
    }
}
