//! Text that comes in pieces. A line is logged when it ends, and its start sooner if that takes long.

use zeroshot_protocol::status::{Level, Record};

use super::LogLine;

/// Well past what is logged, so that no secret is cut in two before it is redacted.
const MAX_LINE_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct LineBuffer {
    line: String,
    /// How much of the line is logged.
    pub said: usize,
    has_pieces: bool,
}

impl LineBuffer {
    pub fn add(&mut self, piece: &str, said: &mut Vec<LogLine>) {
        self.has_pieces |= !piece.is_empty();
        for part in piece.split_inclusive('\n') {
            if self.line.len() < MAX_LINE_BYTES {
                self.line.push_str(part);
            }
            if part.ends_with('\n') {
                self.end_line(said);
            }
        }
    }

    /// `whole` stands for the pieces, if none came.
    pub fn end(&mut self, whole: &str, said: &mut Vec<LogLine>) {
        if !std::mem::take(&mut self.has_pieces) {
            self.line = whole.into();
        }
        self.end_line(said);
    }

    /// What may be logged ahead of the line's end.
    pub fn unsaid(&self) -> &str {
        let is_short = self.line.len() <= Record::MAX_TEXT_BYTES;
        self.line
            .get(self.said..)
            .filter(|_| is_short)
            .unwrap_or_default()
    }

    pub fn say(&mut self, bytes: usize) -> LogLine {
        let said = LogLine::new(Level::Info, &self.unsaid()[..bytes]);
        self.said += bytes;
        said
    }

    fn end_line(&mut self, said: &mut Vec<LogLine>) {
        let (line, start) = (
            std::mem::take(&mut self.line),
            std::mem::take(&mut self.said),
        );
        let rest = line.get(start..).filter(|rest| !rest.is_empty());
        said.extend(rest.map(|rest| LogLine::new(Level::Info, rest)));
    }
}
