//! Splits a response into its JSON events, however its bytes arrive.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;

/// After a longer event, the response is passed on unread, and its usage counts as missing.
const MAX_EVENT_BYTES: usize = 16 << 20;
/// An AWS message has two lengths and a checksum before its headers, and a checksum at its end.
const AWS_PRELUDE_BYTES: usize = 12;
const AWS_TRAILER_BYTES: usize = 4;

#[derive(Clone, Copy)]
enum Framing {
    ServerSentEvents,
    AwsEventStream,
    /// The whole body is one event.
    Json,
}

pub struct EventSplitter {
    /// Unknown until the first byte. A gateway's `content-type` is less reliable than that.
    framing: Option<Framing>,
    /// The start of an event that has not ended.
    pending: Vec<u8>,
    has_overflowed: bool,
}

/// How Bedrock wraps an event of the model's own API.
#[derive(Deserialize)]
struct BedrockChunk {
    bytes: String,
}

impl EventSplitter {
    pub fn new() -> Self {
        Self {
            framing: None,
            pending: Vec::new(),
            has_overflowed: false,
        }
    }

    /// Passes each event that `bytes` completes to `on_event`.
    pub fn push(&mut self, bytes: &[u8], on_event: &mut dyn FnMut(&[u8])) {
        let first = bytes.trim_ascii_start().first();
        self.framing = self.framing.or(first.map(|first| match first {
            b'{' => Framing::Json,
            0 => Framing::AwsEventStream,
            _ => Framing::ServerSentEvents,
        }));
        self.has_overflowed |= self.pending.len() > MAX_EVENT_BYTES;
        if self.has_overflowed {
            self.pending = Vec::new();
            return;
        }
        match self.framing {
            Some(Framing::ServerSentEvents) => self.push_lines(bytes, on_event),
            Some(Framing::AwsEventStream) => self.push_aws_messages(bytes, on_event),
            Some(Framing::Json) => self.pending.extend_from_slice(bytes),
            None => {}
        }
    }

    /// Passes on the last event, which needs no terminator.
    pub fn finish(&mut self, on_event: &mut dyn FnMut(&[u8])) {
        match self.framing {
            Some(Framing::Json) => on_event(&self.pending),
            Some(Framing::ServerSentEvents) => self.push_lines(b"\n", on_event),
            _ => {}
        }
    }

    fn push_lines(&mut self, mut bytes: &[u8], on_event: &mut dyn FnMut(&[u8])) {
        while let Some(end) = memchr::memchr(b'\n', bytes) {
            let mut joined = std::mem::take(&mut self.pending);
            let mut line = &bytes[..end];
            if !joined.is_empty() {
                joined.extend_from_slice(line);
                line = &joined;
            }
            if let Some(data) = line.strip_prefix(b"data:") {
                on_event(data.trim_ascii());
            }
            bytes = &bytes[end + 1..];
        }
        self.pending.extend_from_slice(bytes);
    }

    fn push_aws_messages(&mut self, bytes: &[u8], on_event: &mut dyn FnMut(&[u8])) {
        self.pending.extend_from_slice(bytes);
        let mut rest = &self.pending[..];
        while let Some((payload, length)) = aws_message(rest) {
            let chunk = serde_json::from_slice::<BedrockChunk>(payload).ok();
            let unwrapped = chunk.and_then(|chunk| STANDARD.decode(chunk.bytes).ok());
            on_event(unwrapped.as_deref().unwrap_or(payload));
            rest = &rest[length..];
        }
        let used = self.pending.len() - rest.len();
        self.pending.drain(..used);
    }
}

/// Returns the payload and the length of the first message, if it is complete.
fn aws_message(bytes: &[u8]) -> Option<(&[u8], usize)> {
    let number_at = |at: usize| Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?) as usize);
    let length = number_at(0)?;
    let payload = AWS_PRELUDE_BYTES + number_at(4)?..length.checked_sub(AWS_TRAILER_BYTES)?;
    Some((bytes.get(..length)?.get(payload)?, length))
}
