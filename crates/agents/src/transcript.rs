//! Folds the events of one turn into log lines, usage and, at the end, an outcome.

use serde_json::Value;
use zeroshot_ledger::{Conversation, Outcome, UsageReport};
use zeroshot_protocol::ending::{Failure, NodeError};
use zeroshot_protocol::graph::Type;
use zeroshot_protocol::mcp::McpServers;
use zeroshot_protocol::plan::Model;
use zeroshot_protocol::status::{Level, Speaker};
use zeroshot_protocol::time::Timestamp;
use zeroshot_protocol::usage::Usage;
use zeroshot_sandbox::job::Exit;
use zeroshot_sandbox::output::{LineBuffer, LogLine, OutputParser, Stream};

use crate::adapter::Adapter;
use crate::answer;
use crate::error_wording::is_context_overflow;
use crate::event::Event;
use crate::list_prices::list_price;
use crate::prices::Price;
use crate::provider_error::{Cause, MAX_CLI_RETRIES, ProviderError};
use crate::reset_time::{ResetTime, UtcOffset};
use crate::side_answer::{Remarks, SideAnswer, question_in};
use crate::usage::UsageAccumulator;

/// The limit on each logged tool call, tool result, notice and unparsed line.
const MAX_DETAIL_BYTES: usize = 4096;
const MAX_CONVERSATION_ID_BYTES: usize = 128;
const NO_ANSWER: &str = "no answer was given";

/// Looks up the operator's price for a model.
type PriceLookup<'a> = Box<dyn Fn(&Model) -> Option<Price> + Send + Sync + 'a>;

/// The parser of an agent's output, and all that it has learned about the turn.
pub struct Transcript<'a> {
    adapter: Adapter<'a>,
    is_resumed: bool,
    usage: UsageAccumulator,
    /// The model that the CLI last named as answering.
    model: Option<Model>,
    price_of: PriceLookup<'a>,
    line_buffer: LineBuffer,
    /// The last line that held no event, which often explains a crash.
    last_unparsed_line: String,
    /// Whether the agent's program has printed any event.
    pub has_events: bool,
    /// Whether the agent has completed a tool call in this turn.
    pub has_progressed: bool,
    failed_calls: Option<FailedCalls>,
    provider_error: Option<ProviderError>,
    limit_resets_at: Option<ResetTime>,
    utc_offset: Option<UtcOffset>,
    pub conversation_id: Option<String>,
    is_conversation_lost: bool,
    has_overflowed: bool,
    /// The names of the node's own MCP servers.
    mcp_servers: Vec<String>,
    /// Says which of them has not started.
    pub mcp_failure: Option<String>,
    answer: Result<Value, String>,
    /// How the turn ended, or `None` until the agent reports that it has completed or failed.
    ending: Option<Result<(), String>>,
}

/// The model calls that have failed since the last one that succeeded.
struct FailedCalls {
    count: u64,
    last_cause: Option<Cause>,
    last_message: String,
}

impl<'a> Transcript<'a> {
    pub fn new(adapter: Adapter<'a>, conversation: &Conversation, price: Option<Price>) -> Self {
        Self {
            adapter,
            is_resumed: conversation.id.is_some(),
            usage: UsageAccumulator::new(conversation.usage, price),
            model: None,
            price_of: Box::new(|_| None),
            line_buffer: LineBuffer::default(),
            last_unparsed_line: String::new(),
            has_events: false,
            has_progressed: false,
            failed_calls: None,
            provider_error: None,
            limit_resets_at: None,
            utc_offset: None,
            conversation_id: None,
            is_conversation_lost: false,
            has_overflowed: false,
            mcp_servers: Vec::new(),
            mcp_failure: None,
            answer: Err(NO_ANSWER.into()),
            ending: None,
        }
    }

    /// Prices the conversation by the model that answers, if `price_of` knows that model.
    pub fn with_prices(
        mut self,
        price_of: impl Fn(&Model) -> Option<Price> + Send + Sync + 'a,
    ) -> Self {
        self.price_of = Box::new(price_of);
        self
    }

    /// Prices the tokens for which the agent reports no cost at this model's list price, until
    /// another model answers.
    pub fn with_list_price_of(mut self, model: &Model) -> Self {
        self.usage.list_price = list_price(model.as_str());
        self
    }

    /// Makes the turn stop if one of these servers does not start.
    pub fn with_mcp_servers(mut self, servers: &McpServers) -> Self {
        self.mcp_servers = servers.keys().map(ToString::to_string).collect();
        self
    }

    /// Returns the provider's error, unless the agent recovered and completed the turn before it
    /// could be stopped.
    pub fn provider_error(&self) -> Option<ProviderError> {
        if self.is_completed() {
            return None;
        }
        let mut error = self.provider_error.clone()?;
        if let (Cause::Limit, Some(resets_at)) = (error.cause, self.limit_resets_at) {
            let delay = resets_at.delay(Timestamp::now(), self.utc_offset);
            error.reset_in = delay.or(error.reset_in);
        }
        Some(error)
    }

    /// Applies what the agent has said beside its response. A question needs no valid response.
    pub fn with_side_answer(&self, outcome: Outcome, side: SideAnswer) -> (Outcome, Remarks) {
        let Some(answer) = self.answer.as_ref().ok().filter(|_| outcome.is_answer()) else {
            return (outcome, Remarks::default());
        };
        match (question_in(answer), side.remarks_in(answer)) {
            (Some(question), remarks) => (Outcome::Asked(question), remarks.unwrap_or_default()),
            (None, Ok(remarks)) => (outcome, remarks),
            (None, Err(problem)) => (
                Outcome::failed(NodeError::Malformed, problem),
                Remarks::default(),
            ),
        }
    }

    /// Returns the outcome of a turn that exited without a provider error.
    pub fn outcome(&self, exit: Exit, answer_type: &Type) -> Outcome {
        // A CLI that does not know the conversation to resume exits with 1 before it prints an id.
        let seems_lost = self.conversation_id.is_none() && exit == Exit::Status(1);
        if self.is_resumed && (self.is_conversation_lost || seems_lost) {
            return Outcome::ConversationLost;
        }
        let answer = self
            .answer
            .clone()
            .and_then(|answer| answer::unwrap(answer, answer_type));
        match (&self.ending, answer) {
            (Some(Err(failure)), _) if self.has_overflowed => self.overflow_outcome(failure),
            (Some(Err(failure)), _) => Outcome::failed(NodeError::Crash, failure),
            (Some(Ok(())), Err(problem)) => Outcome::failed(NodeError::Malformed, problem),
            (Some(Ok(())), Ok(answer)) if exit == Exit::SUCCESS => Outcome::Answered(answer),
            _ => {
                let message = format!(
                    "the agent {exit} before it had finished. {}",
                    self.last_unparsed_line
                );
                Outcome::failed(NodeError::Crash, message.trim_end())
            }
        }
    }

    /// A new conversation helps only if this one held more than its first prompt.
    fn overflow_outcome(&self, failure: &str) -> Outcome {
        if self.is_resumed || self.has_progressed {
            return Outcome::ContextOverflowed;
        }
        let message = format!(
            "the prompt alone is too long for the model; shorten the node's instructions or \
             input, or choose a model with a larger context window. {failure}"
        );
        Outcome::failed(NodeError::Crash, message)
    }

    /// Returns the conversation's usage, after the turn has ended with `outcome`.
    pub fn final_usage(&self, outcome: &Outcome) -> UsageReport {
        // A call that was in flight when the turn ended has not been counted.
        let ended_between_calls = match outcome {
            Outcome::Cancelled
            | Outcome::Failed(Failure {
                error: NodeError::Timeout,
                ..
            }) => false,
            Outcome::ConversationLost => true,
            _ => self.ending.is_some() || self.provider_error.is_some(),
        };
        let has_samples = self.usage.has_samples();
        let used_nothing =
            self.adapter.reports_tokens() && !self.has_progressed && !self.is_completed();
        let is_turn_complete = ended_between_calls && (has_samples || used_nothing);
        UsageReport {
            usage: self.usage.total(is_turn_complete),
            is_cost_due: self.usage.is_cost_due() || !has_samples,
        }
    }

    fn is_completed(&self) -> bool {
        self.ending == Some(Ok(()))
    }

    fn on_event(&mut self, event: Event, log: &mut Vec<LogLine>) {
        match event {
            Event::Started(id) => self.conversation_id = is_safe_id(&id).then_some(id),
            Event::Model(name) => self.on_model(&name),
            Event::TextDelta(delta) => self.line_buffer.add(&delta, log),
            Event::TextEnded(text) => self.line_buffer.end(&text, log),
            Event::ToolCall(call) => log.push(detail_line(Level::Info, call)),
            Event::ToolResult(result) => {
                self.has_progressed = true;
                log.push(detail_line(Level::Debug, result));
            }
            Event::Notice(notice) => log.push(detail_line(Level::Error, notice)),
            Event::ModelCallFailed(cause, message) => self.on_failed_call(cause, message, log),
            Event::Usage(sample) => self.usage.add(sample),
            Event::Answered(answer) => {
                self.answer = answer;
                self.failed_calls = None;
            }
            Event::Completed => self.end(None, log),
            Event::Failed(failure) => self.end(Some(failure), log),
            Event::ConversationLost => self.is_conversation_lost = true,
            Event::ContextOverflowed => self.has_overflowed = true,
            Event::McpServerFailed { name, cause } => {
                if self.mcp_servers.contains(&name) {
                    let failure = format!(
                        "the MCP server `{name}` did not start; check its `command` or `url`, and \
                         that its program is installed. {cause}"
                    );
                    self.mcp_failure.get_or_insert(failure.trim_end().into());
                }
            }
            Event::ProviderFailed(error) => {
                // The first error is kept, because later ones only report that the CLI gave up.
                self.provider_error.get_or_insert(error);
                self.answer = Err(NO_ANSWER.into());
            }
            Event::LimitResetsAt(time) => self.limit_resets_at = Some(time),
            Event::UtcOffset(offset) => self.utc_offset = Some(offset),
        }
    }

    fn on_model(&mut self, name: &str) {
        let Ok(model) = name.parse() else {
            return;
        };
        if let Some(price) = (self.price_of)(&model) {
            self.usage.set_price(price);
        }
        self.usage.list_price = list_price(model.as_str());
        self.model = Some(model);
    }

    fn on_failed_call(&mut self, cause: Option<Cause>, message: String, log: &mut Vec<LogLine>) {
        self.on_event(Event::retry_notice(&message), log);
        let count = self.failed_calls.as_ref().map_or(0, |calls| calls.count) + 1;
        // Only an outage is left to the CLI's retries. The CLI would wait out a rate limit without
        // reporting for how long, or would ignore the limit.
        if cause.is_some_and(|cause| cause != Cause::Outage || count > MAX_CLI_RETRIES) {
            self.on_event(Event::failure(cause, message.clone()), log);
        }
        self.failed_calls = Some(FailedCalls {
            count,
            last_cause: cause,
            last_message: message,
        });
    }

    /// Records the end of the turn. The first failure is kept, and a turn whose last model call
    /// failed has failed even if the CLI reports success.
    fn end(&mut self, mut failure: Option<String>, log: &mut Vec<LogLine>) {
        if let Some(calls) = &self.failed_calls {
            if let Some(cause) = calls.last_cause {
                self.provider_error.get_or_insert(ProviderError {
                    cause,
                    message: calls.last_message.clone(),
                    reset_in: None,
                });
            }
            failure.get_or_insert_with(|| calls.last_message.clone());
        } else if self.provider_error.is_some() && self.answer.is_err() {
            // This needs no message, because the provider error is reported instead.
            failure.get_or_insert_default();
        }
        if matches!(self.ending, Some(Err(_))) {
            return;
        }
        // An overflow counts only now, because a CLI may compact the conversation and go on.
        if let Some(failure) = failure.as_ref().filter(|_| self.provider_error.is_none()) {
            self.has_overflowed |= is_context_overflow(failure);
            if self.has_overflowed {
                let notice = format!("The conversation is too long for the model: {failure}");
                log.push(detail_line(Level::Error, notice));
            }
        }
        self.ending = Some(failure.map_or(Ok(()), Err));
    }
}

impl OutputParser for Transcript<'_> {
    fn speaker(&self) -> Speaker {
        Speaker::Agent
    }

    fn should_stop_job(&self) -> bool {
        self.provider_error.is_some() || self.mcp_failure.is_some()
    }

    fn line_buffer(&mut self) -> Option<&mut LineBuffer> {
        Some(&mut self.line_buffer)
    }

    fn model(&self) -> Option<&Model> {
        self.model.as_ref()
    }

    fn usage(&self) -> Option<UsageReport> {
        self.usage.has_samples().then(|| UsageReport {
            usage: Usage {
                complete: false,
                ..self.usage.total(false)
            },
            is_cost_due: self.usage.is_cost_due(),
        })
    }

    fn on_line(&mut self, stream: Stream, line: String, log: &mut Vec<LogLine>) {
        let events = match stream {
            Stream::Stdout => serde_json::from_str(&line)
                .ok()
                .filter(Value::is_object)
                .map(|line| self.adapter.parse_stdout(&line)),
            Stream::Stderr => self.adapter.parse_stderr(&line),
        };
        if let Some(events) = events {
            self.has_events |= stream == Stream::Stdout;
            for event in events {
                self.on_event(event, log);
            }
        } else if !line.trim().is_empty() {
            self.last_unparsed_line.clone_from(&line);
            log.push(detail_line(Level::Debug, line));
        }
    }
}

fn detail_line(level: Level, text: String) -> LogLine {
    LogLine {
        level,
        text,
        max_bytes: MAX_DETAIL_BYTES,
    }
}

/// Returns true if a conversation id is safe to use. It comes from the agent's output, and is put
/// on the command line of the next turn.
fn is_safe_id(id: &str) -> bool {
    id.len() <= MAX_CONVERSATION_ID_BYTES
        && id.starts_with(|first: char| first.is_ascii_alphanumeric())
        && id
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"-_.:".contains(&byte))
}
