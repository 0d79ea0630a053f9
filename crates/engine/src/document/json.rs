//! Parses a JSON file.

use zeroshot_protocol::json;

use super::error::SyntaxError;
use super::source_map::SourceNode;
use super::{ParsedFile, memory_limit};

pub fn parse(text: &str) -> Result<ParsedFile, SyntaxError> {
    json::check_syntax(text.as_bytes()).map_err(|error| to_syntax_error(&error, text))?;
    if let Some(offset) = memory_limit::find_json_overflow(text) {
        return Err(SyntaxError::new(offset, memory_limit::TOO_MANY_VALUES));
    }
    let value = serde_json::from_str(text).map_err(|error| to_syntax_error(&error, text))?;
    let value_offset = text.len() - text.trim_start().len();
    Ok(ParsedFile {
        value,
        source_map: SourceNode::at(value_offset),
        prose_error: None,
    })
}

fn to_syntax_error(error: &serde_json::Error, text: &str) -> SyntaxError {
    let earlier_lines = text
        .split_inclusive('\n')
        .take(error.line().saturating_sub(1));
    let line_start: usize = earlier_lines.map(str::len).sum();
    let message = json::explain(error);
    // The diagnostic shows the position, so the message need not repeat it.
    let cause = message
        .rsplit_once(" at line ")
        .map_or(&*message, |(cause, _)| cause);
    SyntaxError::new(line_start + error.column().saturating_sub(1), cause)
}
