//! Collects an agent's text, which arrives in pieces, into lines for the log.
//!
//! A line is logged when it ends. If that takes long, its start is logged sooner.

use zeroshot_protocol::status::{Level, Record};

use super::LogLine;

/// This is far more than is logged, so that no secret is cut in two before it is redacted.
const MAX_LINE_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct LineBuffer {
    line: String,
    /// How much of the current line is in the log already.
    pub logged_bytes: usize,
    has_pieces: bool,
}

impl LineBuffer {
    /// Adds a piece of text, and appends the lines that it completes to `log`.
    pub fn add(&mut self, piece: &str, log: &mut Vec<LogLine>) {
        self.has_pieces |= !piece.is_empty();
        for part in piece.split_inclusive('\n') {
            if self.line.len() < MAX_LINE_BYTES {
                self.line.push_str(part);
            }
            if part.ends_with('\n') {
                self.end_line(log);
            }
        }
    }

    /// Ends a message. If it did not arrive in pieces, its `whole` text is logged.
    pub fn end(&mut self, whole: &str, log: &mut Vec<LogLine>) {
        if !std::mem::take(&mut self.has_pieces) {
            self.line = whole.into();
        }
        self.end_line(log);
    }

    /// Returns the text that may be logged before the line ends.
    pub fn pending(&self) -> &str {
        let is_short = self.line.len() <= Record::MAX_TEXT_BYTES;
        self.line
            .get(self.logged_bytes..)
            .filter(|_| is_short)
            .unwrap_or_default()
    }

    /// Takes the first `bytes` of the pending text for the log.
    pub fn take_pending(&mut self, bytes: usize) -> LogLine {
        let taken = LogLine::new(Level::Info, &self.pending()[..bytes]);
        self.logged_bytes += bytes;
        taken
    }

    fn end_line(&mut self, log: &mut Vec<LogLine>) {
        let line = std::mem::take(&mut self.line);
        let start = std::mem::take(&mut self.logged_bytes);
        let rest = line.get(start..).filter(|rest| !rest.is_empty());
        log.extend(rest.map(|rest| LogLine::new(Level::Info, rest)));
    }
}
