//! A gate's output, all of which is log. Its exit status is its answer.

use std::collections::VecDeque;

use serde_json::{Value, json};
use zeroshot_ledger::Outcome;
use zeroshot_protocol::approval::{ACCEPTED, REJECTED};
use zeroshot_protocol::ending::NodeError;
use zeroshot_protocol::status::{Level, Speaker};

use crate::feed::EventSink;
use zeroshot_sandbox::job::Exit;
use zeroshot_sandbox::output::LogLine;
use zeroshot_sandbox::output::{OutputParser, Stream};

/// Of each stream. They are apart, since the order in which the two are read is left to chance.
const TAIL_BYTES: usize = 8 << 10;

#[derive(Default)]
pub struct GateOutput {
    stdout: Tail,
    stderr: Tail,
}

/// The last whole lines that reach `TAIL_BYTES`. They are cut only once they have been redacted.
#[derive(Default)]
struct Tail {
    lines: VecDeque<String>,
    bytes: usize,
}

/// The answer of a gate that is a verifier.
pub fn verdict(accepts: bool, message: String) -> Outcome {
    let signals = json!({"verdict": if accepts { ACCEPTED } else { REJECTED }});
    Outcome::Answered(
        json!({"output": null, "signals": signals, "diagnostic": {"message": message}}),
    )
}

impl GateOutput {
    pub fn ends(&self, feed: &EventSink) -> String {
        let tails = [("stdout", &self.stdout), ("stderr", &self.stderr)].into_iter();
        let tails = tails.filter(|(_, tail)| !tail.lines.is_empty());
        tails
            .map(|(name, tail)| format!("\n\nThe end of its {name}:\n{}", tail.text(feed)))
            .collect()
    }

    pub fn outcome(&self, exit: Exit, is_verifier: bool, feed: &EventSink) -> Outcome {
        match (exit == Exit::SUCCESS, is_verifier) {
            (true, true) => verdict(true, "Accepted.".into()),
            (true, false) => Outcome::Answered(Value::Null),
            (false, true) => verdict(
                false,
                format!("Rejected. The command {exit}.{}", self.ends(feed)),
            ),
            (false, false) => {
                let last = self
                    .stderr
                    .lines
                    .back()
                    .or(self.stdout.lines.back())
                    .map_or("", String::as_str);
                Outcome::failed(
                    NodeError::Crash,
                    format!("the command {exit}. {last}").trim_end(),
                )
            }
        }
    }
}

impl Tail {
    fn push(&mut self, line: String) {
        self.bytes += line.len() + 1;
        self.lines.push_back(line);
        while let Some(first) = self
            .lines
            .front()
            .filter(|first| self.bytes - first.len() > TAIL_BYTES)
        {
            self.bytes -= first.len() + 1;
            self.lines.pop_front();
        }
    }

    fn text(&self, feed: &EventSink) -> String {
        let text = feed.redacted(&Vec::from(self.lines.clone()).join("\n"), usize::MAX);
        text[text.ceil_char_boundary(text.len().saturating_sub(TAIL_BYTES))..].into()
    }
}

impl OutputParser for GateOutput {
    fn speaker(&self) -> Speaker {
        Speaker::Script
    }

    fn on_line(&mut self, stream: Stream, line: String, said: &mut Vec<LogLine>) {
        said.push(LogLine::new(Level::Info, line.clone()));
        match stream {
            Stream::Stdout => self.stdout.push(line),
            Stream::Stderr => self.stderr.push(line),
        }
    }
}
