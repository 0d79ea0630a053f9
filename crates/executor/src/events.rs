//! The only way for text to leave the executor. All of it is redacted here, before it is cut.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use zeroshot_error::Result;
use zeroshot_ledger::{Artifact, ArtifactKind, Fact, LogBatch, Offsets, Outcome, Report, TurnId};
use zeroshot_protocol::approval::AnsweringAgent;
use zeroshot_protocol::graph::Type;
use zeroshot_protocol::ids::ExecutionId;
use zeroshot_protocol::plan::Model;
use zeroshot_protocol::status::{Level, Record, Speaker};
use zeroshot_protocol::submission::Secrets;
use zeroshot_protocol::text::{single_line, truncate};
use zeroshot_protocol::time::Timestamp;
use zeroshot_redact::{Redactor, secrets_of};
use zeroshot_sandbox::BuildProgress;
use zeroshot_sandbox::output::LogLine;

use crate::api::{DriverLink, ExecutorEvent, NetworkEvent};
use crate::error::RunError;

pub const MAX_ARTIFACT_BYTES: usize = 256 << 10;
const MAX_FAILURE_BYTES: usize = 4096;
/// The limit on an agent's question, and on its summary.
const MAX_REMARK_BYTES: usize = 8 << 10;
const MAX_REASON_BYTES: usize = 512;

pub struct EventSink {
    driver: Arc<dyn DriverLink>,
    redactor: Redactor,
    is_log_full: AtomicBool,
    /// What `warn_once` has logged.
    warnings: parking_lot::Mutex<HashSet<String>>,
}

impl EventSink {
    pub fn new(driver: Arc<dyn DriverLink>, redactor: Redactor) -> Self {
        Self {
            driver,
            redactor,
            is_log_full: AtomicBool::new(false),
            warnings: parking_lot::Mutex::default(),
        }
    }

    /// Drops artifacts and jobs' output from now on. The engine's own messages are still logged.
    pub fn suppress_logs(&self) {
        self.is_log_full.store(true, Ordering::Relaxed);
    }

    /// Logs one of Zeroshot's own messages.
    pub async fn info(&self, text: impl Into<String>) {
        let line = LogLine::new(Level::Info, text);
        self.log(Speaker::Engine, vec![line], None).await;
    }

    /// Logs a problem that does not end the run.
    pub async fn warn(&self, text: impl Into<String>) {
        let line = LogLine::new(Level::Error, text);
        self.log(Speaker::Engine, vec![line], None).await;
    }

    /// Like `warn`, for a problem that each of the run's jobs may have.
    pub async fn warn_once(&self, text: String) {
        if self.warnings.lock().insert(text.clone()) {
            self.warn(text).await;
        }
    }

    /// Logs one of Zeroshot's own messages about one execution.
    pub async fn log_execution(&self, execution: ExecutionId, text: impl AsRef<str>) {
        let text = self.redact_and_truncate(text.as_ref(), Record::MAX_TEXT_BYTES);
        let batch = LogBatch {
            at: Timestamp::now(),
            execution: Some(execution),
            records: Record::lines(Level::Info, Speaker::Engine, &text),
            logged_up_to: None,
        };
        self.driver.emit(ExecutorEvent::Logs(batch)).await;
    }

    /// Logs lines. `logged_up_to` is the position in the turn's output that they reach.
    pub async fn log(
        &self,
        speaker: Speaker,
        lines: Vec<LogLine>,
        logged_up_to: Option<(TurnId, Offsets)>,
    ) {
        if speaker != Speaker::Engine && self.is_log_full.load(Ordering::Relaxed) {
            return;
        }
        let mut records = Vec::new();
        for line in lines {
            let text = self.redact_and_truncate(&line.text, line.max_bytes);
            records.extend(Record::lines(line.level, speaker, &text));
        }
        if records.is_empty() {
            return;
        }
        let batch = LogBatch {
            at: Timestamp::now(),
            execution: logged_up_to.map(|(turn, _)| turn.execution),
            records,
            logged_up_to,
        };
        self.driver.emit(ExecutorEvent::Logs(batch)).await;
    }

    /// Records a prompt or a patch.
    ///
    /// Terminal escapes are kept, since removing one could hide the lines of a patch that it spans.
    /// Only a line in which they break up a secret loses them.
    pub async fn emit_artifact(&self, execution: ExecutionId, kind: ArtifactKind, text: &str) {
        if self.is_log_full.load(Ordering::Relaxed) {
            return;
        }
        let lines = text.split('\n').map(|line| {
            let plain = without_escapes(line).filter(|plain| self.has_secret(plain));
            plain.unwrap_or(line.into())
        });
        let text = self.redactor.redact(&Vec::from_iter(lines).join("\n"));
        let artifact = Artifact {
            execution,
            kind,
            text: truncate(text, MAX_ARTIFACT_BYTES),
        };
        self.driver.emit(ExecutorEvent::Artifact(artifact)).await;
    }

    /// Reports `TurnEnded`. `answer_type` is the type that the node declares for its answer.
    pub async fn end_turn(
        &self,
        execution: ExecutionId,
        mut report: Report,
        answer_type: Option<&Type>,
    ) {
        match &mut report.outcome {
            Outcome::Answered(answer) => {
                *answer = self.redactor.redact_json(answer.take(), answer_type)
            }
            Outcome::Failed(failure) => {
                failure.message = self.redact_and_truncate(&failure.message, MAX_FAILURE_BYTES);
            }
            Outcome::Asked(question) => {
                *question = self.redact_and_truncate(question, MAX_REMARK_BYTES);
            }
            Outcome::ReproductionFinished(result) => {
                result.summary = self.redactor.redact(&result.summary)
            }
            Outcome::Parked(parking) => {
                let reason = self.redactor.redact(&parking.reason);
                parking.reason = single_line(&reason, MAX_REASON_BYTES);
            }
            Outcome::ConversationLost
            | Outcome::ContextOverflowed
            | Outcome::ReadyForApproval
            | Outcome::Progressed
            | Outcome::Cancelled => {}
        }
        if let Some(reviewer) = &mut report.reviewer {
            for text in reviewer.texts_mut() {
                *text = self.redactor.redact(text);
            }
        }
        if let Some(summary) = &mut report.summary {
            *summary = self.redact_and_truncate(summary, MAX_REMARK_BYTES);
        }
        report.conversation.take_if(|id| self.has_secret(id));
        self.emit_fact(Fact::TurnEnded { execution, report }).await;
    }

    /// Returns `agent` with the model that is reported to answer, unless that name holds a secret.
    pub fn answering_agent(
        &self,
        agent: &AnsweringAgent,
        reported: Option<&Model>,
    ) -> AnsweringAgent {
        agent.with_reported_model(reported.filter(|model| !self.has_secret(model.as_str())))
    }

    /// The caller must have checked that the event's host holds no secret.
    pub async fn emit_network(&self, event: NetworkEvent) {
        self.driver.emit(ExecutorEvent::Network(event)).await;
    }

    /// Reports `Aborted`, which fails the run.
    pub async fn abort(&self, error: RunError) {
        let RunError { reason, cause } = error;
        let message = self.redact_and_truncate(&format!("{cause:#}"), MAX_FAILURE_BYTES);
        self.emit_fact(Fact::Aborted { reason, message }).await;
    }

    /// Reports a fact as it is. The caller must have redacted any text in it.
    pub async fn emit_fact(&self, fact: Fact) {
        self.driver.emit(ExecutorEvent::Fact(fact)).await;
    }

    /// Returns how many bytes of an unfinished line cannot be the start of a secret.
    pub fn safe_prefix_length(&self, text: &str, is_paused: bool) -> usize {
        self.redactor.safe_prefix_length(text, is_paused)
    }

    pub fn redact(&self, text: &str) -> String {
        // Colour codes are removed first, since they may be in the middle of a secret.
        let plain = without_escapes(text);
        self.redactor.redact(plain.as_deref().unwrap_or(text))
    }

    pub fn redact_and_truncate(&self, text: &str, max_bytes: usize) -> String {
        truncate(self.redact(text), max_bytes)
    }

    pub fn has_secret(&self, text: &str) -> bool {
        self.redactor.redact(text) != text
    }
}

/// Masks a run's secrets in text that joins its record from outside.
pub fn redact_for_run(secrets: &Secrets, text: &str) -> Result<String> {
    Ok(Redactor::new(&secrets_of(secrets))?.redact(text))
}

fn without_escapes(text: &str) -> Option<String> {
    text.contains('\x1b')
        .then(|| anstream::adapter::strip_str(text).to_string())
}

#[async_trait::async_trait]
impl BuildProgress for EventSink {
    async fn report(&self, text: &str) {
        let line = LogLine::new(Level::Info, text);
        self.log(Speaker::Image, vec![line], None).await;
    }
}
