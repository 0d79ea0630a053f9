//! Folds an agent's events into log lines and, at the end, a report.

use serde_json::Value;
use zeroshot_protocol::graph::Type;
use zeroshot_protocol::ledger::{Conversation, NodeError, Outcome, Report};
use zeroshot_protocol::status::{Level, Speaker, Tokens};

use zeroshot_protocol::time::Timestamp;

use super::{Adapter, Cause, Event, Setback, schema};
use crate::feed::Said;
use crate::job::{Exit, Listener, Stream};

const MOST_TOOL_BYTES: usize = 4096;
/// Well past what is logged, so that no secret is cut in two before it is redacted.
const MOST_TEXT_BYTES: usize = 1 << 20;

pub struct Transcript {
    adapter: Adapter,
    /// What the conversation used before this turn.
    earlier: Tokens,
    is_resumed: bool,
    text: String,
    last_stderr: String,
    has_spoken: bool,
    has_progressed: bool,
    setback: Option<Setback>,
    limit_resets_at: Option<Timestamp>,
    conversation: Option<String>,
    tokens: Option<Tokens>,
    answer: Result<Value, String>,
    /// `None` until the agent says that it has completed or failed.
    ending: Option<Result<(), String>>,
}

impl Transcript {
    pub fn new(adapter: Adapter, conversation: &Conversation) -> Self {
        Self {
            adapter,
            earlier: conversation.tokens,
            is_resumed: conversation.id.is_some(),
            text: String::new(),
            last_stderr: String::new(),
            has_spoken: false,
            has_progressed: false,
            setback: None,
            limit_resets_at: None,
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

    /// Whether the agent did anything in this turn.
    pub fn has_progressed(&self) -> bool {
        self.has_progressed
    }

    /// What held the agent up, unless it got past that before it could be stopped.
    pub fn setback(&self) -> Option<Setback> {
        let mut setback = self.setback.clone().filter(|_| self.ending != Some(Ok(())))?;
        if let (Cause::Limit, Some(at)) = (setback.cause, self.limit_resets_at) {
            setback.reset_in = Some(at.since(Timestamp::now()))
                .filter(|wait| !wait.is_zero())
                .or(setback.reset_in);
        }
        Some(setback)
    }

    pub fn outcome(&self, exit: Exit, declared: &Type) -> Outcome {
        let answer = self.answer.clone();
        let answer =
            answer.and_then(|answer| schema::unwrap(answer, declared, self.adapter.is_strict));
        match (&self.ending, answer) {
            // Both CLIs exit with 1, before they name a conversation, when they do not know the one asked for.
            _ if self.is_resumed && self.conversation.is_none() && exit == Exit::Status(1) => {
                Outcome::Forgotten
            }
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
        // An agent that was stopped before it got anywhere has used nothing.
        let is_unused =
            !self.has_progressed && matches!(outcome, Outcome::Parked(_) | Outcome::Forgotten);
        let tokens = self.tokens.or(is_unused.then(Tokens::default));
        Report { conversation: self.conversation, tokens, ..outcome.into() }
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
            Event::ToolAnswered(result) => {
                self.has_progressed = true;
                return bounded(Level::Debug, result);
            }
            Event::Notice(notice) => return bounded(Level::Error, notice),
            Event::Used(tokens) => self.tokens = Some(tokens),
            Event::UsedInAll(tokens) => self.tokens = Some(tokens.minus(self.earlier)),
            Event::Answered(answer) => self.answer = answer,
            Event::Completed => self.ending = Some(Ok(())),
            Event::Failed(failure) => self.ending = Some(Err(failure)),
            // What follows the first is only the CLI's account of giving up.
            Event::SetBack(setback) => drop(self.setback.get_or_insert(setback)),
            Event::LimitResetsAt(at) => self.limit_resets_at = Some(at),
        }
        None
    }
}

impl Listener for Transcript {
    fn speaker(&self) -> Speaker {
        Speaker::Agent
    }

    fn has_heard_enough(&self) -> bool {
        self.setback.is_some()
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
