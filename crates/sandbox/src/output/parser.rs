//! The interface through which each kind of job interprets its own output.

use zeroshot_ledger::UsageReport;
use zeroshot_protocol::plan::Model;
use zeroshot_protocol::status::Speaker;

use super::LineBuffer;
use super::LogLine;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stream {
    Stdout,
    Stderr,
}

pub trait OutputParser: Send {
    fn speaker(&self) -> Speaker;

    /// Takes one line of output, and appends to `log` what the run's log should show for it.
    fn on_line(&mut self, stream: Stream, line: String, log: &mut Vec<LogLine>);

    /// Returns true if the output so far means that the job should be stopped now.
    fn should_stop_job(&self) -> bool {
        false
    }

    /// Returns the unfinished line of an agent's text.
    fn line_buffer(&mut self) -> Option<&mut LineBuffer> {
        None
    }

    /// Returns the model that is answering, if the agent has named it.
    fn model(&self) -> Option<&Model> {
        None
    }

    /// Returns what an agent's conversation has used so far.
    fn usage(&self) -> Option<UsageReport> {
        None
    }
}

/// A parser that logs nothing, for a job whose files are read afterwards.
pub struct DiscardOutput;

impl OutputParser for DiscardOutput {
    fn speaker(&self) -> Speaker {
        Speaker::Script
    }

    fn on_line(&mut self, _: Stream, _: String, _: &mut Vec<LogLine>) {}
}
