//! Deserialises a part of a document, with error messages for the author of the file.

use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_path_to_error::Segment;

use super::error::DocumentError;
use super::pointer::Pointer;
use crate::spelling;

/// Deserialises `value`, which is at `pointer` in its document. An error gets the given `code`, and
/// points at the nested value that caused it.
pub fn deserialize<T: DeserializeOwned>(
    value: &Value,
    pointer: &Pointer,
    code: &'static str,
) -> Result<T, DocumentError> {
    serde_path_to_error::deserialize(value).map_err(|error| {
        let mut pointer = pointer.clone();
        for segment in error.path() {
            match segment {
                Segment::Seq { index } => pointer = pointer.join(index),
                Segment::Map { key } => pointer = pointer.join(key),
                Segment::Enum { .. } | Segment::Unknown => {}
            }
        }
        let message = reword(&error.into_inner().to_string());
        DocumentError {
            pointer,
            code,
            message,
        }
    })
}

/// Rewrites a message of serde's, which names Rust types and lists every alternative.
fn reword(message: &str) -> String {
    let mut names = quoted_names(message);
    let name = names.next().unwrap_or_default();
    if message.starts_with("unknown field") {
        return format!("unknown key `{name}`{}", spelling::hint(name, names));
    }
    if message.starts_with("unknown variant") {
        return format!("unknown value `{name}`{}", spelling::hint(name, names));
    }
    if message.starts_with("missing field") {
        return format!("the key `{name}` is missing; add it");
    }
    let message = message
        .replace("a sequence", "a list")
        .replace("sequence,", "a list,")
        .replace("expected f64", "expected a number");
    let (found, expected) = message.split_once(", expected ").unwrap_or_default();
    if expected.starts_with("struct ") || expected.starts_with("internally tagged") {
        format!("{found}, expected keys and values")
    } else if expected == "a string" && found.contains('`') {
        format!("{message}; put it in quotes")
    } else if expected == "a list" && found.ends_with("null") {
        format!("{message}; write `[]` for an empty list")
    } else {
        message
    }
}

/// Returns the parts of a message that are in backticks.
pub(super) fn quoted_names(message: &str) -> impl Iterator<Item = &str> {
    message.split('`').skip(1).step_by(2)
}
