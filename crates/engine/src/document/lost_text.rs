//! Finds text that YAML would silently change: cut at a `#`, or with its lines joined.

use saphyr_parser::ScalarStyle;

use super::SyntaxError;

const CUT: &str = "YAML drops the text from this `#` on; put the text in quotes, or the comment on a \
    line of its own";
const JOINED: &str = "YAML would join this line and the next into one command; write `run: |`, or `|` \
    for another key, and end a line with `\\` to continue it";

/// What a value is used for, judged by its key.
#[derive(Clone, Copy, PartialEq)]
pub enum Usage {
    Script,
    Prose,
    Setting,
}

/// A text value, as it is written and as YAML reads it.
pub struct Scalar<'a> {
    pub file: &'a str,
    pub start: usize,
    pub end: usize,
    /// The offset of its key, or its own in a list.
    pub key_start: usize,
    pub style: ScalarStyle,
    pub value: &'a str,
}

/// A comment that directly follows a value.
struct Comment<'a> {
    /// The white space between the value and the `#`.
    gap: &'a str,
    /// What follows the `#` on its line.
    text: &'a str,
}

impl Usage {
    pub fn of(key: &str, is_in_list: bool) -> Self {
        match key {
            "run" | "linters" | "setup" | "startup" => Self::Script,
            "command" if is_in_list => Self::Script,
            "prompt" | "instructions" => Self::Prose,
            _ => Self::Setting,
        }
    }
}

impl Scalar<'_> {
    pub fn check(&self, usage: Usage) -> Result<(), SyntaxError> {
        if let Some(offset) = (usage == Usage::Script)
            .then(|| self.joined_line())
            .flatten()
        {
            return Err(SyntaxError::new(offset, JOINED));
        }
        match self.comment() {
            Some(comment) if self.may_continue_in(&comment, usage) => {
                Err(SyntaxError::new(self.end, CUT))
            }
            _ => Ok(()),
        }
    }

    fn comment(&self) -> Option<Comment<'_>> {
        let rest = self
            .file
            .get(self.end..)
            .filter(|_| self.style == ScalarStyle::Plain)?;
        let (gap, rest) = rest.split_at(rest.len() - rest.trim_ascii_start().len());
        Some(Comment {
            gap,
            text: rest.strip_prefix('#')?.lines().next().unwrap_or_default(),
        })
    }

    /// Whether the author may have meant the comment as a part of the value.
    fn may_continue_in(&self, Comment { gap, text }: &Comment, usage: Usage) -> bool {
        // As in `#12`, `# 12` or `#fff`.
        let is_reference = text.starts_with(|first: char| !first.is_whitespace() && first != '#')
            || text
                .trim_start()
                .starts_with(|first: char| first.is_ascii_digit());
        if let Some((_, indent)) = gap.rsplit_once('\n') {
            let key_column = self.key_start - line_start(self.file, self.key_start);
            return usage == Usage::Prose && is_reference && indent.len() > key_column;
        }
        let is_set_apart = gap.len() > 1;
        let is_one_word = !self.value.contains(char::is_whitespace);
        // No sentence starts with an address, a path or a version.
        let is_identifier = is_one_word && self.value.contains(['/', '_', '@']);
        match usage {
            // Bash has the same comments, but not inside quotes or after a backslash.
            Usage::Script => {
                let has_code = is_reference || text.contains(['&', '|', ';']);
                has_code && !is_set_apart || shlex::split(self.value).is_none()
            }
            Usage::Setting if is_one_word => false,
            Usage::Setting | Usage::Prose => is_reference || !is_set_apart && !is_identifier,
        }
    }

    /// The offset of the first line that YAML joins to the next, where the two may be two commands.
    fn joined_line(&self) -> Option<usize> {
        let start = match self.style {
            ScalarStyle::Literal => return None,
            ScalarStyle::Folded => self.start + self.file[self.start..].find('\n')?,
            _ => self.start,
        };
        let written = self.file.get(start..self.end)?;
        let indent = |line: &str| line.len() - line.trim_start_matches([' ', '\t']).len();
        let margin = indent(written.lines().find(|line| !line.trim().is_empty())?);
        // After `>`, a line that is indented further keeps its line breaks.
        let is_folded = |line: &str| {
            !line.trim().is_empty() && (self.style != ScalarStyle::Folded || indent(line) <= margin)
        };
        let mut offset = start;
        for (line, next) in written.split('\n').zip(written.split('\n').skip(1)) {
            if is_folded(line) && is_folded(next) && !self.is_one_command(line.trim(), next.trim())
            {
                return Some(offset + indent(line));
            }
            offset += line.len() + 1;
        }
        None
    }

    /// Whether two lines are clearly meant to be joined.
    fn is_one_command(&self, line: &str, next: &str) -> bool {
        if self.style == ScalarStyle::DoubleQuoted
            && (line.ends_with('\\') || line.ends_with("\\n"))
        {
            return true;
        }
        let is_only_quote = |line| matches!(line, "\"" | "'");
        let has_comment = line.starts_with('#') || line.contains(" #");
        let is_continued = line.ends_with(['|', ';'])
            || line.ends_with("&&")
            || next.starts_with(['-', '|'])
            || next.starts_with("&&");
        is_only_quote(line)
            || is_only_quote(next)
            || is_continued && !has_comment && !line.ends_with('\\')
    }
}

fn line_start(file: &str, offset: usize) -> usize {
    file[..offset].rfind('\n').map_or(0, |newline| newline + 1)
}
