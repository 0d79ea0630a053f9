//! Removes the quoting that shells and languages add when they print a string.
//!
//! There are too many ways to quote, and to nest quoting, to list each form of a secret. Instead,
//! the secret and the text are both reduced to a form without quoting, and compared in that form:
//! escapes are decoded, however many backslashes they have, and terminal escape sequences and the
//! characters `\`, `'`, `"` and `$` are dropped.

use std::ops::Range;

/// The longest escape that is recognized. A terminal's hyperlink can be this long.
pub const MAX_ESCAPE_BYTES: usize = 256;
const ESC: u8 = 0x1b;
const BELL: u8 = 0x07;

/// Text without its quoting.
#[derive(Default)]
pub struct Unquoted {
    pub bytes: Vec<u8>,
    /// How many bytes of the original text were read.
    pub consumed: usize,
    replacements: Vec<Replacement>,
}

/// A range of the original text, and the range of the unquoted text that replaces it.
struct Replacement {
    original: Range<usize>,
    unquoted: Range<usize>,
}

/// The value of an escape.
enum Decoded {
    Byte(u8),
    /// A code point, which may be one half of a UTF-16 surrogate pair.
    CodePoint(u32),
}

impl Unquoted {
    pub fn new(text: &[u8]) -> Self {
        Self::up_to(text, text.len())
    }

    /// Unquotes the text before `end`, including all of any escape that begins before `end`.
    pub fn up_to(text: &[u8], end: usize) -> Self {
        let mut unquoted = Self {
            bytes: Vec::with_capacity(end),
            ..Self::default()
        };
        while unquoted.consumed < end {
            let rest = &text[unquoted.consumed..end];
            let plain_length = rest
                .iter()
                .position(|byte| is_special(*byte))
                .unwrap_or(rest.len());
            unquoted.bytes.extend_from_slice(&rest[..plain_length]);
            unquoted.consumed += plain_length;
            if unquoted.consumed < end {
                unquoted.read_special(text);
            }
        }
        unquoted
    }

    /// Returns true if the text has anything that unquoting would change.
    pub fn is_needed_for(text: &[u8]) -> bool {
        text.iter().any(|byte| is_special(*byte))
    }

    /// Maps a non-empty range of the unquoted text to the range of the original that it came from.
    pub fn original_range(&self, range: Range<usize>) -> Range<usize> {
        self.origin_of(range.start).start..self.origin_of(range.end - 1).end
    }

    fn origin_of(&self, index: usize) -> Range<usize> {
        let count = self
            .replacements
            .partition_point(|next| next.unquoted.start <= index);
        let start = match self.replacements[..count].last() {
            Some(last) if last.unquoted.contains(&index) => return last.original.clone(),
            Some(last) => last.original.end + (index - last.unquoted.end),
            None => index,
        };
        start..start + 1
    }

    /// Consumes the quote, escape or terminal sequence at the current position.
    fn read_special(&mut self, text: &[u8]) {
        let start = self.consumed;
        let unquoted_start = self.bytes.len();
        let rest = &text[start..text.len().min(start + MAX_ESCAPE_BYTES)];
        let escape = match rest[0] {
            b'\\' => decode_backslash_escape(&rest[1..]),
            b'&' => decode_entity(&rest[1..]),
            _ => None,
        };
        let (decoded, length) = escape.unwrap_or((Decoded::Byte(rest[0]), 0));
        self.consumed += 1 + length;
        match decoded {
            Decoded::CodePoint(code_point @ 0x80..) => push_code_point(&mut self.bytes, code_point),
            Decoded::CodePoint(ascii) => self.push_byte(ascii as u8, &rest[1 + length..]),
            Decoded::Byte(byte) => self.push_byte(byte, &rest[1 + length..]),
        }
        self.replacements.push(Replacement {
            original: start..self.consumed,
            unquoted: unquoted_start..self.bytes.len(),
        });
    }

    fn push_byte(&mut self, byte: u8, following: &[u8]) {
        if byte == ESC {
            self.consumed += terminal_sequence_length(following).unwrap_or(0);
        } else if !is_quoting(byte) {
            self.bytes.push(byte);
        }
    }
}

/// Returns what a secret can unquote to, depending on how it was printed.
pub fn forms_of(secret: &str) -> Vec<Vec<u8>> {
    // Python and JavaScript may write `é` as `\xe9`, and JSON writes `😀` as two surrogates.
    let mut latin1 = Vec::new();
    for character in secret.chars() {
        match u8::try_from(character) {
            Ok(byte) => latin1.push(byte),
            Err(_) => push_code_point(&mut latin1, character.into()),
        }
    }
    let mut surrogates = Vec::new();
    for unit in secret.encode_utf16() {
        push_code_point(&mut surrogates, unit.into());
    }

    let mut forms = Vec::new();
    for mut bytes in [secret.into(), latin1, surrogates] {
        // What looks like an escape in the secret is decoded in the text too, unless its first
        // character was itself written as a code, such as `\x5c` or `&amp;`.
        forms.push(Unquoted::new(&bytes).bytes);
        bytes.retain(|byte| !is_quoting(*byte));
        forms.push(bytes);
    }
    forms
}

fn is_quoting(byte: u8) -> bool {
    matches!(byte, b'\\' | b'\'' | b'"' | b'$')
}

fn is_special(byte: u8) -> bool {
    matches!(byte, b'\\' | b'\'' | b'"' | b'$' | b'&' | ESC)
}

/// Decodes the escape that follows a backslash. Returns its value and its length.
fn decode_backslash_escape(text: &[u8]) -> Option<(Decoded, usize)> {
    let control = |byte| Some((Decoded::Byte(byte), 1));
    match text {
        [b'a', ..] => control(BELL),
        [b'b', ..] => control(0x08),
        [b'e' | b'E', ..] => control(ESC),
        [b'f', ..] => control(0x0c),
        [b'n', ..] => control(b'\n'),
        [b'r', ..] => control(b'\r'),
        [b't', ..] => control(b'\t'),
        [b'v', ..] => control(0x0b),
        [b'u' | b'x', b'{', rest @ ..] => {
            let (code_point, length) = parse_number(rest, 16, 6)?;
            (rest.get(length) == Some(&b'}'))
                .then_some((Decoded::CodePoint(code_point), length + 3))
        }
        [b'x', rest @ ..] => {
            parse_number(rest, 16, 2).map(|(byte, length)| (Decoded::Byte(byte as u8), length + 1))
        }
        [letter @ (b'u' | b'U'), rest @ ..] => {
            let max_digits = if *letter == b'u' { 4 } else { 8 };
            let (code_point, length) = parse_number(rest, 16, max_digits)?;
            Some((Decoded::CodePoint(code_point), length + 1))
        }
        _ => parse_number(text, 8, 3).map(|(byte, length)| (Decoded::Byte(byte as u8), length)),
    }
}

/// Decodes the XML or HTML entity that follows an `&`. Returns its value and its length.
fn decode_entity(text: &[u8]) -> Option<(Decoded, usize)> {
    let length = text.iter().take(10).position(|byte| *byte == b';')?;
    let code_point = match &text[..length] {
        b"amp" => b'&'.into(),
        b"apos" => b'\''.into(),
        b"gt" => b'>'.into(),
        b"lt" => b'<'.into(),
        b"quot" => b'"'.into(),
        [b'#', b'x' | b'X', digits @ ..] => parse_number(digits, 16, 6)?.0,
        [b'#', digits @ ..] => parse_number(digits, 10, 7)?.0,
        _ => return None,
    };
    Some((Decoded::CodePoint(code_point), length + 1))
}

/// Reads the number at the start of the text, and returns it with its length.
fn parse_number(text: &[u8], radix: u32, max_digits: usize) -> Option<(u32, usize)> {
    let digits = text
        .iter()
        .take(max_digits)
        .map_while(|byte| char::from(*byte).to_digit(radix));
    let (value, length) = digits.fold((0, 0), |(value, length), digit| {
        (value * radix + digit, length + 1)
    });
    (length > 0).then_some((value, length))
}

/// Returns the length of the colour code, hyperlink or character set selection that follows ESC.
fn terminal_sequence_length(text: &[u8]) -> Option<usize> {
    match text {
        [b'[', rest @ ..] => {
            let last = rest.iter().position(|byte| !(b' '..b'@').contains(byte))?;
            (b'@'..=b'~').contains(&rest[last]).then_some(last + 2)
        }
        [b']', rest @ ..] => {
            let last = rest.iter().position(|byte| matches!(*byte, BELL | ESC))?;
            let is_string_terminator = rest[last..].starts_with(b"\x1b\\");
            let terminator_length = if is_string_terminator { 2 } else { 1 };
            Some(1 + last + terminator_length)
        }
        [b'(' | b')', _, ..] => Some(2),
        _ => None,
    }
}

/// Appends a code point as UTF-8. A surrogate, which UTF-8 cannot hold, takes its two bytes.
fn push_code_point(bytes: &mut Vec<u8>, code_point: u32) {
    match char::from_u32(code_point) {
        Some(character) => bytes.extend(character.encode_utf8(&mut [0; 4]).as_bytes()),
        None => bytes.extend((code_point as u16).to_be_bytes()),
    }
}
