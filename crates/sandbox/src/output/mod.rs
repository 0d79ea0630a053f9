//! Reads a job's output while the job is still writing it.

mod line_buffer;
mod parser;
mod tail;
mod watch;

use zeroshot_protocol::status::{Level, Record};

pub use self::line_buffer::LineBuffer;
pub use self::parser::{DiscardOutput, OutputParser, Stream};
pub use self::tail::{Line, Tail};
pub use self::watch::Watcher;

/// Text for the log.
#[derive(Debug, PartialEq)]
pub struct LogLine {
    pub level: Level,
    pub text: String,
    /// The length to which the text is cut after it has been redacted.
    pub max_bytes: usize,
}

impl LogLine {
    pub fn new(level: Level, text: impl Into<String>) -> Self {
        Self {
            level,
            text: text.into(),
            max_bytes: Record::MAX_TEXT_BYTES,
        }
    }
}
