//! The one way out of the runner. All text is redacted here, before it is cut or split.

use tokio::sync::mpsc;
use zeroshot_protocol::ids::ExecutionId;
use zeroshot_protocol::ledger::{Fact, LogBatch, Offsets, Outcome, Report, TurnId};
use zeroshot_protocol::status::{Level, Record, Speaker};
use zeroshot_protocol::time::Timestamp;

use crate::Halt;
use crate::redact::Redactor;

const MOST_FAILURE_BYTES: usize = 4096;

/// Something to commit to a run's record.
#[derive(Debug)]
pub enum Progress {
    Logs(LogBatch),
    Fact(Fact),
}

/// Text for the log.
#[derive(Debug, PartialEq)]
pub struct Said {
    pub level: Level,
    pub text: String,
    /// Cut to this many bytes, if it is longer.
    pub most_bytes: usize,
}

impl Said {
    pub fn new(level: Level, text: impl Into<String>) -> Self {
        Self { level, text: text.into(), most_bytes: usize::MAX }
    }
}

pub struct Feed {
    sender: mpsc::Sender<Progress>,
    redactor: Redactor,
}

impl Feed {
    pub fn new(sender: mpsc::Sender<Progress>, redactor: Redactor) -> Self {
        Self { sender, redactor }
    }

    pub async fn say(&self, speaker: Speaker, text: &str) {
        self.log(speaker, vec![Said::new(Level::Info, text)], None).await;
    }

    pub async fn log(&self, speaker: Speaker, said: Vec<Said>, read: Option<(TurnId, Offsets)>) {
        let records = said.into_iter().flat_map(|Said { level, text, most_bytes }| {
            Record::lines(level, speaker, &self.redacted(&text, most_bytes))
        });
        let records: Vec<_> = records.collect();
        if !records.is_empty() {
            let execution = read.map(|(turn, _)| turn.execution);
            let batch = LogBatch { at: Timestamp::now(), execution, records, read };
            self.send(Progress::Logs(batch)).await;
        }
    }

    pub async fn end_turn(&self, execution: ExecutionId, mut report: Report) {
        report.outcome = match report.outcome {
            Outcome::Answered(answer) => Outcome::Answered(self.redactor.value(answer)),
            Outcome::Failed(failure) => {
                Outcome::failed(failure.error, self.redacted(&failure.message, MOST_FAILURE_BYTES))
            }
            Outcome::Cancelled => Outcome::Cancelled,
        };
        report.conversation.take_if(|id| self.redactor.text(id) != *id);
        self.send(Progress::Fact(Fact::TurnEnded { execution, report })).await;
    }

    pub async fn abort(&self, Halt { reason, cause }: Halt) {
        let message = self.redacted(&format!("{cause:#}"), MOST_FAILURE_BYTES);
        self.send(Progress::Fact(Fact::Aborted { reason, message })).await;
    }

    pub async fn send(&self, progress: Progress) {
        // With nobody listening, the next owner of the run reads the same output again.
        let _ = self.sender.send(progress).await;
    }

    fn redacted(&self, text: &str, most_bytes: usize) -> String {
        let mut text = self.redactor.text(text);
        if text.len() > most_bytes {
            text.truncate(text.floor_char_boundary(most_bytes));
            text.push('…');
        }
        text
    }
}
