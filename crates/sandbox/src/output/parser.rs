//! Whoever makes sense of a job's output.

use zeroshot_ledger::UsageReport;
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

    /// Takes one line, and adds to `said` what the log should show for it.
    fn on_line(&mut self, stream: Stream, line: String, said: &mut Vec<LogLine>);

    /// Whether what it heard means that the job should be stopped now.
    fn should_stop_job(&self) -> bool {
        false
    }

    /// What an agent is in the middle of saying.
    fn speech(&mut self) -> Option<&mut LineBuffer> {
        None
    }

    /// What an agent's conversation has used so far.
    fn usage(&self) -> Option<UsageReport> {
        None
    }
}
