//! The one way out of the runner. All text is redacted here, before it is cut or split.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use tokio::sync::{mpsc, oneshot};
use zeroshot_ledger::{
    Artifact, ArtifactKind, Fact, LogBatch, Offsets, Outcome, Parking, Report, ReproductionResult,
    TurnId,
};
use zeroshot_protocol::graph::Type;
use zeroshot_protocol::ids::ExecutionId;
use zeroshot_protocol::status::{Level, Record, Speaker};
use zeroshot_protocol::text::{cut, single_line};
use zeroshot_protocol::time::Timestamp;

use crate::halt::Halt;
use zeroshot_redact::Redactor;
use zeroshot_sandbox::output::LogLine;

const MAX_FAILURE_BYTES: usize = 4096;
pub const MAX_ARTIFACT_BYTES: usize = 256 << 10;
const MAX_REASON_BYTES: usize = 512;

/// Something to commit to a run's record.
#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "only a few are ever in flight")]
pub enum ExecutorEvent {
    Logs(LogBatch),
    Artifact(Artifact),
    Fact(Fact),
    /// Asks when this server's lease on the run ends. It is answered once all earlier progress is
    /// committed, and dropped if the run is ending or belongs to another server.
    OwnershipCheck(oneshot::Sender<Instant>),
}

impl ExecutorEvent {
    pub fn fact(&self) -> Option<&Fact> {
        match self {
            Self::Fact(fact) => Some(fact),
            Self::Logs(_) | Self::Artifact(_) | Self::OwnershipCheck(_) => None,
        }
    }
}

pub struct EventSink {
    sender: mpsc::Sender<ExecutorEvent>,
    redactor: Redactor,
    /// Set once the log is full, so that no work is spent on output that would be left out.
    pub is_muted: AtomicBool,
}

impl EventSink {
    pub fn new(sender: mpsc::Sender<ExecutorEvent>, redactor: Redactor) -> Self {
        Self {
            sender,
            redactor,
            is_muted: AtomicBool::new(false),
        }
    }

    pub async fn say(&self, speaker: Speaker, text: &str) {
        self.log(speaker, vec![LogLine::new(Level::Info, text)], None)
            .await;
    }

    pub async fn warn(&self, text: String) {
        self.log(
            Speaker::Engine,
            vec![LogLine::new(Level::Error, text)],
            None,
        )
        .await;
    }

    /// The engine's word on one execution.
    pub async fn remark(&self, execution: ExecutionId, text: String) {
        let text = self.redacted(&text, Record::MAX_TEXT_BYTES);
        let records = Record::lines(Level::Info, Speaker::Engine, &text);
        let batch = LogBatch {
            at: Timestamp::now(),
            execution: Some(execution),
            records,
            read: None,
        };
        self.send(ExecutorEvent::Logs(batch)).await;
    }

    /// Terminal escapes stay, since taking one out could hide the lines of a patch that it spans.
    /// Only a line in which they break up a secret loses them.
    pub async fn exhibit(&self, execution: ExecutionId, kind: ArtifactKind, text: &str) {
        if self.is_muted.load(Ordering::Relaxed) {
            return;
        }
        let lines = text.split('\n').map(|line| {
            let plain = without_escapes(line).filter(|plain| self.redactor.text(plain) != *plain);
            plain.unwrap_or(line.into())
        });
        let text = cut(
            self.redactor.text(&Vec::from_iter(lines).join("\n")),
            MAX_ARTIFACT_BYTES,
        );
        self.send(ExecutorEvent::Artifact(Artifact {
            execution,
            kind,
            text,
        }))
        .await;
    }

    pub async fn log(&self, speaker: Speaker, said: Vec<LogLine>, read: Option<(TurnId, Offsets)>) {
        if speaker != Speaker::Engine && self.is_muted.load(Ordering::Relaxed) {
            return;
        }
        let records = said.into_iter().flat_map(
            |LogLine {
                 level,
                 text,
                 max_bytes,
             }| { Record::lines(level, speaker, &self.redacted(&text, max_bytes)) },
        );
        let records: Vec<_> = records.collect();
        if !records.is_empty() {
            let execution = read.map(|(turn, _)| turn.execution);
            let batch = LogBatch {
                at: Timestamp::now(),
                execution,
                records,
                read,
            };
            self.send(ExecutorEvent::Logs(batch)).await;
        }
    }

    pub async fn end_turn(
        &self,
        execution: ExecutionId,
        mut report: Report,
        declared: Option<&Type>,
    ) {
        report.outcome = match report.outcome {
            Outcome::Answered(answer) => Outcome::Answered(self.redactor.answer(answer, declared)),
            Outcome::Failed(failure) => Outcome::failed(
                failure.error,
                self.redacted(&failure.message, MAX_FAILURE_BYTES),
            ),
            Outcome::Tried(ReproductionResult {
                has_failed,
                account,
            }) => Outcome::Tried(ReproductionResult {
                has_failed,
                account: self.redactor.text(&account),
            }),
            Outcome::Parked(parking) => {
                let reason = single_line(&self.redactor.text(&parking.reason), MAX_REASON_BYTES);
                Outcome::Parked(Parking { reason, ..parking })
            }
            plain @ (Outcome::ConversationLost | Outcome::Progressed | Outcome::Cancelled) => plain,
        };
        report
            .conversation
            .take_if(|id| self.redactor.text(id) != *id);
        self.tell(Fact::TurnEnded { execution, report }).await;
    }

    pub async fn abort(&self, Halt { reason, cause, .. }: Halt) {
        let message = self.redacted(&format!("{cause:#}"), MAX_FAILURE_BYTES);
        self.tell(Fact::Aborted { reason, message }).await;
    }

    /// For a fact with no text in it.
    pub async fn tell(&self, fact: Fact) {
        self.send(ExecutorEvent::Fact(fact)).await;
    }

    /// Returns the end of this server's lease, if it may still act for the run.
    pub async fn confirm_ownership(&self) -> Option<Instant> {
        let (reply, lease_end) = oneshot::channel();
        self.send(ExecutorEvent::OwnershipCheck(reply)).await;
        lease_end.await.ok()
    }

    async fn send(&self, progress: ExecutorEvent) {
        // With nobody listening, the next owner of the run reads the same output again.
        let _ = self.sender.send(progress).await;
    }

    pub fn last_break(&self, text: &str, is_paused: bool) -> usize {
        self.redactor.last_break(text, is_paused)
    }

    pub fn redacted(&self, text: &str, max_bytes: usize) -> String {
        // Colours go first, since they may stand in the middle of a secret.
        let plain = without_escapes(text);
        cut(
            self.redactor.text(plain.as_deref().unwrap_or(text)),
            max_bytes,
        )
    }
}

fn without_escapes(text: &str) -> Option<String> {
    text.contains('\x1b')
        .then(|| anstream::adapter::strip_str(text).to_string())
}

#[async_trait::async_trait]
impl zeroshot_sandbox::BuildProgress for EventSink {
    async fn report(&self, text: &str) {
        self.say(Speaker::Image, text).await;
    }
}
