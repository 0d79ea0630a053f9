//! Folds an agent's events into log lines, its usage and, at the end, an outcome.

use serde_json::Value;
use zeroshot_ledger::{Conversation, Outcome, UsageReport};
use zeroshot_protocol::ending::{Failure, NodeError};
use zeroshot_protocol::graph::Type;
use zeroshot_protocol::status::{Level, Speaker};
use zeroshot_protocol::time::Timestamp;
use zeroshot_protocol::usage::Usage;

use super::event::Event;
use super::gauge::{Price, UsageAccumulator};
use super::provider_error::{Cause, MAX_OWN_RETRIES, ProviderError};
use super::{Adapter, answer};
use zeroshot_sandbox::job::Exit;
use zeroshot_sandbox::output::LogLine;
use zeroshot_sandbox::output::{LineBuffer, OutputParser, Stream};

const MAX_TOOL_BYTES: usize = 4096;

pub struct Transcript<'a> {
    adapter: Adapter<'a>,
    is_resumed: bool,
    gauge: UsageAccumulator,
    line_buffer: LineBuffer,
    last_stderr: String,
    /// Whether the agent's program ever printed an event.
    pub has_spoken: bool,
    /// Whether the agent did anything in this turn.
    pub has_progressed: bool,
    /// How many calls have failed since one worked, and why the last did.
    failed_calls: Option<(u64, Option<Cause>, String)>,
    provider_error: Option<ProviderError>,
    limit_resets_at: Option<Timestamp>,
    pub conversation: Option<String>,
    is_forgotten: bool,
    answer: Result<Value, String>,
    /// `None` until the agent says that it has completed or failed.
    ending: Option<Result<(), String>>,
}

impl<'a> Transcript<'a> {
    pub fn new(adapter: Adapter<'a>, conversation: &Conversation, price: Option<Price>) -> Self {
        Self {
            adapter,
            is_resumed: conversation.id.is_some(),
            gauge: UsageAccumulator::new(conversation.usage, price),
            line_buffer: LineBuffer::default(),
            last_stderr: String::new(),
            has_spoken: false,
            has_progressed: false,
            failed_calls: None,
            provider_error: None,
            limit_resets_at: None,
            conversation: None,
            is_forgotten: false,
            answer: Err("no answer was given".into()),
            ending: None,
        }
    }

    /// What held the agent up, unless it got past that before it could be stopped.
    pub fn provider_error(&self) -> Option<ProviderError> {
        let mut provider_error = self
            .provider_error
            .clone()
            .filter(|_| self.ending != Some(Ok(())))?;
        if let (Cause::Limit, Some(at)) = (provider_error.cause, self.limit_resets_at) {
            provider_error.reset_in = Some(at.since(Timestamp::now()))
                .filter(|wait| !wait.is_zero())
                .or(provider_error.reset_in);
        }
        Some(provider_error)
    }

    pub fn outcome(&self, exit: Exit, declared: &Type) -> Outcome {
        // The CLIs exit with 1, before they name a conversation, when they do not know the one asked for.
        let seems_forgotten = self.conversation.is_none() && exit == Exit::Status(1);
        let answer = self
            .answer
            .clone()
            .and_then(|answer| answer::unwrap(answer, declared));
        match (&self.ending, answer) {
            _ if self.is_resumed && (self.is_forgotten || seems_forgotten) => {
                Outcome::ConversationLost
            }
            (Some(Err(failure)), _) => Outcome::failed(NodeError::Crash, failure),
            (Some(Ok(())), Err(fault)) => Outcome::failed(NodeError::Malformed, fault),
            (Some(Ok(())), Ok(answer)) if exit == Exit::SUCCESS => Outcome::Answered(answer),
            _ => {
                let message = format!(
                    "the agent {exit} before it had finished. {}",
                    self.last_stderr
                );
                Outcome::failed(NodeError::Crash, message.trim_end())
            }
        }
    }

    /// The conversation's, once the turn has ended so.
    pub fn final_usage(&self, outcome: &Outcome) -> UsageReport {
        let is_between_calls = match outcome {
            Outcome::Cancelled
            | Outcome::Failed(Failure {
                error: NodeError::Timeout,
                ..
            }) => false,
            Outcome::ConversationLost => true,
            _ => self.ending.is_some() || self.provider_error.is_some(),
        };
        let is_unused =
            self.adapter.counts_tokens() && !self.has_progressed && self.ending != Some(Ok(()));
        let usage = self
            .gauge
            .usage(is_between_calls && (self.gauge.has_counted() || is_unused));
        UsageReport {
            usage,
            is_cost_due: self.gauge.is_cost_due() || !self.gauge.has_counted(),
        }
    }

    fn take(&mut self, event: Event, said: &mut Vec<LogLine>) {
        let bounded = |level, text| LogLine {
            level,
            text,
            max_bytes: MAX_TOOL_BYTES,
        };
        match event {
            Event::Started(id) => self.conversation = is_plain_id(&id).then_some(id),
            Event::Text(piece) => self.line_buffer.add(&piece, said),
            Event::TextEnded(whole) => self.line_buffer.end(&whole, said),
            Event::ToolCalled(call) => said.push(bounded(Level::Info, call)),
            Event::ToolAnswered(result) => {
                self.has_progressed = true;
                said.push(bounded(Level::Debug, result));
            }
            Event::Notice(notice) => said.push(bounded(Level::Error, notice)),
            Event::CallFailed(cause, message) => {
                self.take(Event::retry(&message), said);
                let count = self
                    .failed_calls
                    .as_ref()
                    .map_or(1, |(count, ..)| count + 1);
                // The CLI would sit out a limit without saying for how long, or not heed it at all.
                if cause.is_some_and(|cause| cause != Cause::Outage || count > MAX_OWN_RETRIES) {
                    self.take(Event::gave_up(cause, message.clone()), said);
                }
                self.failed_calls = Some((count, cause, message));
            }
            Event::Used(reading) => self.gauge.read(reading),
            Event::Answered(answer) => (self.answer, self.failed_calls) = (answer, None),
            Event::Completed => self.end(None),
            Event::Failed(failure) => self.end(Some(failure)),
            Event::Forgotten => self.is_forgotten = true,
            // What follows the first is only the CLI's account of giving up.
            Event::SetBack(provider_error) => {
                self.provider_error.get_or_insert(provider_error);
                self.answer = Err("no answer was given".into());
            }
            Event::LimitResetsAt(at) => self.limit_resets_at = Some(at),
        }
    }

    /// The first failure stands, and no turn has completed whose last call failed.
    fn end(&mut self, failure: Option<String>) {
        let (_, cause, last) = self.failed_calls.clone().unwrap_or_default();
        if let Some(cause) = cause {
            self.provider_error.get_or_insert(ProviderError {
                cause,
                message: last.clone(),
                reset_in: None,
            });
        }
        let is_held_up = self.provider_error.is_some() && self.answer.is_err();
        let failure = failure.or((self.failed_calls.is_some() || is_held_up).then_some(last));
        if !matches!(self.ending, Some(Err(_))) {
            self.ending = Some(failure.map_or(Ok(()), Err));
        }
    }
}

impl OutputParser for Transcript<'_> {
    fn speaker(&self) -> Speaker {
        Speaker::Agent
    }

    fn should_stop_job(&self) -> bool {
        self.provider_error.is_some()
    }

    fn line_buffer(&mut self) -> Option<&mut LineBuffer> {
        Some(&mut self.line_buffer)
    }

    fn usage(&self) -> Option<UsageReport> {
        let usage = Usage {
            complete: false,
            ..self.gauge.usage(false)
        };
        self.gauge.has_counted().then(|| UsageReport {
            usage,
            is_cost_due: self.gauge.is_cost_due(),
        })
    }

    fn on_line(&mut self, stream: Stream, line: String, said: &mut Vec<LogLine>) {
        let events = match stream {
            Stream::Stdout => serde_json::from_str(&line)
                .ok()
                .filter(Value::is_object)
                .map(|line| self.adapter.events(&line)),
            Stream::Stderr => self.adapter.events_in_stderr(&line),
        };
        if let Some(events) = events {
            self.has_spoken = true;
            events.into_iter().for_each(|event| self.take(event, said));
        } else if !line.trim().is_empty() {
            self.last_stderr.clone_from(&line);
            said.push(LogLine {
                level: Level::Debug,
                text: line,
                max_bytes: MAX_TOOL_BYTES,
            });
        }
    }
}

/// The id comes from the agent's output, and goes back on its command line.
fn is_plain_id(id: &str) -> bool {
    id.len() <= 128
        && id.starts_with(|first: char| first.is_ascii_alphanumeric())
        && id
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"-_.:".contains(&byte))
}
