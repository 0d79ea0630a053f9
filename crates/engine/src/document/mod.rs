//! Parses the JSON and YAML files that users write, and points error messages at lines in them.

mod ambiguous_text;
mod deserialize;
mod diagnostic;
mod error;
mod json;
mod memory_limit;
mod pointer;
mod source_map;
mod yaml;
mod yaml_events;

use serde::de::DeserializeOwned;
use serde_json::Value;
use zeroshot_protocol::script::Problem;

pub use self::deserialize::deserialize;
use self::deserialize::quoted_names;
pub use self::diagnostic::{Diagnostic, Diagnostics, Severity};
pub use self::error::DocumentError;
use self::error::SyntaxError;
pub use self::pointer::Pointer;
use self::source_map::{LocatedValue, SourceNode};

/// The most errors that are reported for one file.
pub(crate) const MAX_DIAGNOSTICS: usize = 100;
/// The most names of one message that are searched for in the file. A message can quote any amount
/// of the file, and each search can read all of it.
const MAX_NAMES_SEARCHED: usize = 8;

/// A parsed JSON or YAML file, with the position of each value.
pub struct Document {
    name: String,
    text: String,
    pub value: Value,
    source_map: SourceNode,
    prose_error: Option<SyntaxError>,
}

/// The output of the JSON parser or the YAML parser.
struct ParsedFile {
    value: Value,
    source_map: SourceNode,
    /// The error that [`Document::check_as_prose`] returns.
    prose_error: Option<SyntaxError>,
}

impl Document {
    /// Parses `text` as YAML if the file's `name` ends in `.yaml` or `.yml`, and otherwise as JSON.
    pub fn parse(name: &str, mut text: String) -> Result<Self, Diagnostics> {
        if text.contains('\r') {
            text = text.replace("\r\n", "\n");
        }
        let lowercase_name = name.to_lowercase();
        let is_yaml = lowercase_name.ends_with(".yaml") || lowercase_name.ends_with(".yml");
        let parsed = if is_yaml {
            yaml::parse(&text)
        } else {
            json::parse(&text)
        };
        let parsed = parsed.map_err(|error| error.to_diagnostic(name, &text))?;
        Ok(Self {
            name: name.into(),
            text,
            value: parsed.value,
            source_map: parsed.source_map,
            prose_error: parsed.prose_error,
        })
    }

    /// Creates a document for a value that does not come from a file.
    pub fn from_value(name: &str, value: Value) -> Self {
        Self {
            name: name.into(),
            text: value.to_string(),
            value,
            source_map: SourceNode::at(0),
            prose_error: None,
        }
    }

    /// Refuses a YAML comment that may be part of the value before it, treating every value as
    /// free text. A run's input needs this, because its keys do not tell which values are prose.
    pub fn check_as_prose(&self) -> Result<(), Diagnostics> {
        match &self.prose_error {
            Some(error) => Err(error.to_diagnostic(&self.name, &self.text).into()),
            None => Ok(()),
        }
    }

    /// Deserialises the whole document. An error gets the given `code`.
    pub fn read<T: DeserializeOwned>(&self, code: &'static str) -> Result<T, Diagnostics> {
        deserialize(&self.value, &Pointer::root(), code)
            .map_err(|error| self.diagnose(&error).into())
    }

    /// Turns an error into a diagnostic with a line and a column.
    ///
    /// The diagnostic points at the first name in backticks in the message that also appears in
    /// the error's value. If there is no such name, it points at the value itself.
    pub fn diagnose(&self, error: &DocumentError) -> Diagnostic {
        self.diagnose_in_keys(error, &[])
    }

    /// Works like [`Self::diagnose`], but searches only the given `keys` of the error's value, and
    /// falls back to the first of them that is present. With no keys, it searches the whole value.
    pub fn diagnose_in_keys(&self, error: &DocumentError, keys: &[&str]) -> Diagnostic {
        let whole = self.locate(&error.pointer);
        let mut parts: Vec<_> = keys.iter().filter_map(|key| whole.child(key)).collect();
        parts.retain(|part| *part.value != Value::Array(Vec::new()));
        if keys.is_empty() {
            parts.push(whole);
        }
        // The text after a `;` is advice. Its names are the correct ones, not the mistakes.
        let problem = error.message.split(';').next().unwrap_or_default();
        let find = |name: &str| parts.iter().find_map(|part| part.find(name));
        let offset = quoted_names(problem)
            .take(MAX_NAMES_SEARCHED)
            // A path such as `plan.title` is written as a list of names, so try its last name too.
            .find_map(|name| find(name).or_else(|| find(name.rsplit_once('.')?.1)))
            .unwrap_or(parts.first().unwrap_or(&whole).key_offset());
        Diagnostic::new(error.code, &error.message, &self.name, &self.text, offset)
    }

    /// Returns a diagnostic that points at the line of a shell script that has the `problem`. The
    /// script is in the error's value.
    pub fn diagnose_script(&self, error: &DocumentError, problem: &Problem) -> Diagnostic {
        let Some(script_start) = self.locate(&error.pointer).find(&problem.script) else {
            return self.diagnose(error);
        };
        let code = problem.code();
        let earlier_matches = problem.script[..problem.offset].matches(code).count();
        // The search fails if the file has escapes in that line. The script's start is used then.
        let found = self.text[script_start..]
            .match_indices(code)
            .nth(earlier_matches);
        let offset = script_start + found.map_or(0, |(offset, _)| offset);
        Diagnostic::new(error.code, &error.message, &self.name, &self.text, offset)
    }

    /// Returns the value at `pointer`, or its nearest ancestor that exists.
    fn locate(&self, pointer: &Pointer) -> LocatedValue<'_> {
        let root = LocatedValue {
            text: &self.text,
            value: &self.value,
            node: &self.source_map,
        };
        root.descend(&pointer.segments())
    }
}

#[cfg(test)]
mod tests;
