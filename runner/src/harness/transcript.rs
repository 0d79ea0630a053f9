//! Folds an agent's events into log lines and, at the end, a report.

use serde_json::Value;
use zeroshot_protocol::graph::Type;
use zeroshot_protocol::ledger::{NodeError, Outcome, Report};
use zeroshot_protocol::status::{Level, Speaker, Tokens};

use super::{Adapter, Event, schema};
use crate::feed::Said;
use crate::job::{Exit, Listener, Stream};

const MOST_TOOL_BYTES: usize = 4096;
const MOST_TEXT_BYTES: usize = 8 << 20;

pub struct Transcript {
    adapter: Adapter,
    /// What the conversation used before this turn.
    earlier: Tokens,
    text: String,
    last_stderr: String,
    has_spoken: bool,
    conversation: Option<String>,
    tokens: Option<Tokens>,
    answer: Result<Value, String>,
    /// `None` until the agent says that it has completed or failed.
    ending: Option<Result<(), String>>,
}

impl Transcript {
    pub fn new(adapter: Adapter, earlier: Tokens) -> Self {
        Self {
            adapter,
            earlier,
            text: String::new(),
            last_stderr: String::new(),
            has_spoken: false,
            conversation: None,
            tokens: None,
            answer: Err("no answer was given".into()),
            ending: None,
        }
    }

    /// Whether the agent's program ever printed an event.
    pub fn has_spoken(&self) -> bool {
        self.has_spoken
    }

    pub fn outcome(&self, exit: Exit, declared: &Type) -> Outcome {
        let answer = self.answer.clone();
        let answer =
            answer.and_then(|answer| schema::unwrap(answer, declared, self.adapter.is_strict));
        match (&self.ending, answer) {
            (Some(Err(failure)), _) => Outcome::failed(NodeError::Crash, failure),
            (Some(Ok(())), Err(fault)) => Outcome::failed(NodeError::Malformed, fault),
            (Some(Ok(())), Ok(answer)) if exit == Exit::SUCCESS => Outcome::Answered(answer),
            _ => {
                let message =
                    format!("the agent {exit} before it had finished. {}", self.last_stderr);
                Outcome::failed(NodeError::Crash, message.trim_end())
            }
        }
    }

    pub fn into_report(self, outcome: Outcome) -> Report {
        Report { conversation: self.conversation, tokens: self.tokens, ..outcome.into() }
    }

    fn take(&mut self, event: Event) -> Option<Said> {
        let bounded = |level, text| Some(Said { level, text, most_bytes: MOST_TOOL_BYTES });
        match event {
            Event::Started(id) => self.conversation = is_plain_id(&id).then_some(id),
            Event::Text(piece) if self.text.len() < MOST_TEXT_BYTES => self.text.push_str(&piece),
            Event::Text(_) => {}
            Event::TextEnded => {
                return Some(Said::new(Level::Info, std::mem::take(&mut self.text)));
            }
            Event::ToolCalled(call) => return bounded(Level::Info, call),
            Event::ToolAnswered(result) => return bounded(Level::Debug, result),
            Event::Notice(notice) => return bounded(Level::Error, notice),
            Event::Used(tokens) => self.tokens = Some(tokens),
            Event::UsedInAll(tokens) => self.tokens = Some(tokens.minus(self.earlier)),
            Event::Answered(answer) => self.answer = answer,
            Event::Completed => self.ending = Some(Ok(())),
            Event::Failed(failure) => self.ending = Some(Err(failure)),
        }
        None
    }
}

impl Listener for Transcript {
    fn speaker(&self) -> Speaker {
        Speaker::Agent
    }

    fn hear(&mut self, stream: Stream, line: String, said: &mut Vec<Said>) {
        if stream == Stream::Stdout
            && let Ok(event) = serde_json::from_str::<Value>(&line)
        {
            self.has_spoken = true;
            said.extend(
                (self.adapter.events)(&event).into_iter().filter_map(|event| self.take(event)),
            );
        } else if !line.trim().is_empty() {
            self.last_stderr.clone_from(&line);
            said.push(Said { level: Level::Debug, text: line, most_bytes: MOST_TOOL_BYTES });
        }
    }
}

/// The id comes from the agent's output, and goes back on its command line.
fn is_plain_id(id: &str) -> bool {
    id.len() <= 128
        && id.starts_with(|first: char| first.is_ascii_alphanumeric())
        && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}
