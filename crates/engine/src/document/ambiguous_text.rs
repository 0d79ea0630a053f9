//! Refuses text that YAML would silently change, by cutting it at a `#` or by joining its lines.

use saphyr_parser::ScalarStyle;

use super::error::SyntaxError;

const TRUNCATED_MESSAGE: &str = "YAML drops the text from this `#` on; put the text in quotes, or \
    put the comment on a line of its own";
const JOINED_MESSAGE: &str = "YAML would join this line and the next into one command; write \
    `run: |`, or `|` for another key, and end a line with `\\` to continue it";

/// What a text value is used for. The use decides which comments and line breaks are ambiguous.
#[derive(Clone, Copy, PartialEq)]
pub enum TextKind {
    Script,
    Prose,
    Setting,
}

/// A text value, both as it is written in the file and as YAML reads it.
pub struct Scalar<'a> {
    /// The content of the whole file. The offsets below are byte offsets into it.
    pub source: &'a str,
    pub start: usize,
    pub end: usize,
    /// The offset of the value's key. For an item of a list, it equals `start`.
    pub key_start: usize,
    pub style: ScalarStyle,
    pub value: &'a str,
}

/// A comment that directly follows a value.
struct Comment<'a> {
    /// The white space between the value and the `#`.
    gap: &'a str,
    /// The rest of the line after the `#`.
    text: &'a str,
}

impl TextKind {
    /// Returns the kind of a text whose nearest key is `key`.
    pub fn from_key(key: &str, is_in_list: bool) -> Self {
        match key {
            "run" | "linters" | "setup" | "startup" => Self::Script,
            "command" if is_in_list => Self::Script,
            "prompt" | "instructions" => Self::Prose,
            _ => Self::Setting,
        }
    }
}

impl Scalar<'_> {
    /// Returns an error if YAML probably reads this value differently than its author meant.
    pub fn check(&self, kind: TextKind) -> Result<(), SyntaxError> {
        if kind == TextKind::Script
            && let Some(offset) = self.first_joined_line()
        {
            return Err(SyntaxError::new(offset, JOINED_MESSAGE));
        }
        if let Some(comment) = self.trailing_comment()
            && self.may_include(&comment, kind)
        {
            return Err(SyntaxError::new(self.end, TRUNCATED_MESSAGE));
        }
        Ok(())
    }

    /// Returns the comment after an unquoted value.
    fn trailing_comment(&self) -> Option<Comment<'_>> {
        if self.style != ScalarStyle::Plain {
            return None;
        }
        let rest = self.source.get(self.end..)?;
        let (gap, rest) = rest.split_at(rest.len() - rest.trim_ascii_start().len());
        let text = rest.strip_prefix('#')?.lines().next().unwrap_or_default();
        Some(Comment { gap, text })
    }

    /// Returns whether the author may have meant the comment as part of the value.
    fn may_include(&self, comment: &Comment, kind: TextKind) -> bool {
        let text = comment.text;
        // A reference looks like `#12`, `# 12` or `#fff`.
        let is_reference = text.starts_with(|first: char| !first.is_whitespace() && first != '#')
            || text
                .trim_start()
                .starts_with(|first: char| first.is_ascii_digit());
        if let Some((_, indent)) = comment.gap.rsplit_once('\n') {
            let key_column = self.key_start - line_start(self.source, self.key_start);
            return kind == TextKind::Prose && is_reference && indent.len() > key_column;
        }
        let has_wide_gap = comment.gap.len() > 1;
        let is_one_word = !self.value.contains(char::is_whitespace);
        // A URL, a path or a version is unlikely to be the first word of a sentence.
        let is_identifier = is_one_word && self.value.contains(['/', '_', '@']);
        match kind {
            // Bash has the same comments as YAML, except inside quotes or after a backslash.
            TextKind::Script => {
                let looks_like_code = is_reference || text.contains(['&', '|', ';']);
                (looks_like_code && !has_wide_gap) || shlex::split(self.value).is_none()
            }
            TextKind::Setting if is_one_word => false,
            TextKind::Setting | TextKind::Prose => {
                is_reference || (!has_wide_gap && !is_identifier)
            }
        }
    }

    /// Returns the offset of the first line that YAML joins to the next, although the two lines
    /// may be separate commands.
    fn first_joined_line(&self) -> Option<usize> {
        let start = match self.style {
            ScalarStyle::Literal => return None,
            ScalarStyle::Folded => self.start + self.source[self.start..].find('\n')?,
            _ => self.start,
        };
        let raw = self.source.get(start..self.end)?;
        let indent = |line: &str| line.len() - line.trim_start_matches([' ', '\t']).len();
        let margin = indent(raw.lines().find(|line| !line.trim().is_empty())?);
        // After `>`, a line that is indented further keeps its line breaks.
        let is_folded = |line: &str| {
            !line.trim().is_empty() && (self.style != ScalarStyle::Folded || indent(line) <= margin)
        };
        let mut offset = start;
        for (line, next) in raw.split('\n').zip(raw.split('\n').skip(1)) {
            let is_joined = is_folded(line) && is_folded(next);
            if is_joined && !self.is_one_command(line.trim(), next.trim()) {
                return Some(offset + indent(line));
            }
            offset += line.len() + 1;
        }
        None
    }

    /// Returns whether two lines are clearly meant to be joined.
    fn is_one_command(&self, line: &str, next: &str) -> bool {
        let ends_with_escape = line.ends_with('\\') || line.ends_with("\\n");
        if self.style == ScalarStyle::DoubleQuoted && ends_with_escape {
            return true;
        }
        let is_only_quote = |line| matches!(line, "\"" | "'");
        if is_only_quote(line) || is_only_quote(next) {
            return true;
        }
        let has_comment = line.starts_with('#') || line.contains(" #");
        let is_continued = line.ends_with(['|', ';'])
            || line.ends_with("&&")
            || next.starts_with(['-', '|'])
            || next.starts_with("&&");
        is_continued && !has_comment && !line.ends_with('\\')
    }
}

fn line_start(source: &str, offset: usize) -> usize {
    source[..offset]
        .rfind('\n')
        .map_or(0, |newline| newline + 1)
}
