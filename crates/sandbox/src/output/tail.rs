//! Reads the lines of a file that another process is still writing.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use rustix::fs::OFlags;

const CHUNK_BYTES: u64 = 32 << 10;
/// The rest of a longer line is dropped. No answer fills such a line, and the log shows far less.
const MAX_LINE_BYTES: usize = 4 << 20;

pub struct Tail {
    file: File,
    /// How much has been read, the unfinished line included.
    pub position: u64,
    unfinished: Vec<u8>,
}

pub struct Line {
    pub text: String,
    /// The position in the file just after the line.
    pub end: u64,
}

impl Tail {
    pub fn open(path: &Path) -> io::Result<Self> {
        let no_follow = OFlags::NOFOLLOW.bits().cast_signed();
        let file = File::options()
            .read(true)
            .custom_flags(no_follow)
            .open(path)?;
        Ok(Self {
            file,
            position: 0,
            unfinished: Vec::new(),
        })
    }

    /// Returns the lines that the next chunk completes, or `None` if there is nothing new.
    pub fn read(&mut self) -> io::Result<Option<Vec<Line>>> {
        let mut chunk = Vec::new();
        if (&self.file).take(CHUNK_BYTES).read_to_end(&mut chunk)? == 0 {
            return Ok(None);
        }
        let mut lines = Vec::new();
        let mut rest = &chunk[..];
        while let Some(end) = memchr::memchr(b'\n', rest) {
            self.keep(&rest[..end]);
            self.position += 1;
            lines.push(self.take_line());
            rest = &rest[end + 1..];
        }
        self.keep(rest);
        Ok(Some(lines))
    }

    /// Returns a last line that the writer never finished.
    pub fn rest(&mut self) -> Option<Line> {
        (!self.unfinished.is_empty()).then(|| self.take_line())
    }

    fn keep(&mut self, piece: &[u8]) {
        self.position += piece.len() as u64;
        self.unfinished
            .extend_from_slice(&piece[..piece.len().min(MAX_LINE_BYTES - self.unfinished.len())]);
    }

    fn take_line(&mut self) -> Line {
        let bytes = std::mem::take(&mut self.unfinished);
        Line {
            text: String::from_utf8_lossy(&bytes).into_owned(),
            end: self.position,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn drain(tail: &mut Tail) -> Vec<(String, u64)> {
        let chunks = std::iter::from_fn(|| tail.read().unwrap());
        chunks.flatten().map(|line| (line.text, line.end)).collect()
    }

    #[test]
    fn a_line_is_given_once_it_is_whole_even_if_a_character_was_split() {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        let mut tail = Tail::open(file.path()).unwrap();
        file.write_all(b"one\ncaf\xc3").unwrap();
        assert_eq!(drain(&mut tail), [("one".into(), 4)]);
        file.write_all(b"\xa9\nlast").unwrap();
        assert_eq!(drain(&mut tail), [("café".into(), 10)]);
        assert_eq!(tail.rest().unwrap().text, "last");
    }

    #[test]
    fn an_overlong_line_is_cut_and_the_next_is_kept() {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        file.write_all(&vec![b'x'; MAX_LINE_BYTES + 1]).unwrap();
        file.write_all(b"\nnext\n").unwrap();
        let lines = drain(&mut Tail::open(file.path()).unwrap());
        assert_eq!(
            (lines[0].0.len(), lines[1].0.as_str()),
            (MAX_LINE_BYTES, "next")
        );
    }
}
