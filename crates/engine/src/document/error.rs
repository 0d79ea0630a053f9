//! Errors in a document, before they are turned into diagnostics with a line and a column.

use super::diagnostic::Diagnostic;
use super::pointer::Pointer;

/// An error in one value of a document that is valid JSON or YAML.
#[derive(Debug, Clone)]
pub struct DocumentError {
    pub pointer: Pointer,
    pub code: &'static str,
    pub message: String,
}

impl DocumentError {
    pub fn new(pointer: &Pointer, code: &'static str, message: impl Into<String>) -> Self {
        Self {
            pointer: pointer.clone(),
            code,
            message: message.into(),
        }
    }
}

/// An error in the text of a document, which keeps it from being parsed.
pub(super) struct SyntaxError {
    /// The position of the error, in bytes.
    offset: usize,
    message: String,
}

impl SyntaxError {
    pub fn new(offset: usize, message: impl Into<String>) -> Self {
        Self {
            offset,
            message: message.into(),
        }
    }

    pub fn to_diagnostic(&self, file: &str, text: &str) -> Diagnostic {
        Diagnostic::new("syntax", &self.message, file, text, self.offset)
    }
}
