//! A JSON or YAML file that a person wrote, and messages that point into it.

mod diagnostic;
mod lost_text;
mod size;
mod spot;
mod yaml;
mod yaml_events;

use std::sync::Arc;

pub use diagnostic::{Diagnostic, Diagnostics, Severity};
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_path_to_error::Segment;
use zeroshot_protocol::json;
use zeroshot_protocol::script::Problem;

use self::spot::{Located, Spot};
use crate::spelling;

/// How many of the names in a message are searched for. A message can quote any part of the file.
const MAX_NAMES_SEARCHED: usize = 8;

pub struct Document {
    name: String,
    text: String,
    pub value: Value,
    spot: Spot,
    cut_if_prose: Option<SyntaxError>,
}

/// What a parser makes of a text.
struct Contents {
    value: Value,
    spot: Spot,
    /// The first comment that would be ambiguous if the value before it were free text.
    cut_if_prose: Option<SyntaxError>,
}

struct SyntaxError {
    /// In bytes.
    offset: usize,
    message: String,
}

/// The keys and list indexes that lead to a value. Pointers share their common steps.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Pointer(Option<Arc<(Pointer, String)>>);

impl Pointer {
    pub fn to(&self, step: impl ToString) -> Self {
        Self(Some(Arc::new((self.clone(), step.to_string()))))
    }

    pub fn parent(&self) -> Self {
        self.0
            .as_ref()
            .map(|link| link.0.clone())
            .unwrap_or_default()
    }

    fn steps(&self) -> Vec<&str> {
        let links = std::iter::successors(self.0.as_deref(), |(parent, _)| parent.0.as_deref());
        let mut steps: Vec<_> = links.map(|(_, step)| step.as_str()).collect();
        steps.reverse();
        steps
    }
}

impl SyntaxError {
    fn new(offset: usize, message: impl Into<String>) -> Self {
        Self {
            offset,
            message: message.into(),
        }
    }

    fn explain(&self, file: &str, text: &str) -> Diagnostics {
        Diagnostic::new("syntax", &self.message, file, text, self.offset).into()
    }
}

/// Something wrong at a place in a document.
#[derive(Debug, Clone)]
pub struct Flaw {
    pub at: Pointer,
    pub code: &'static str,
    pub message: String,
}

impl Document {
    /// It is YAML if its name ends in `.yaml` or `.yml`, and otherwise JSON.
    pub fn parse(name: &str, text: String) -> Result<Self, Diagnostics> {
        let is_yaml = [".yaml", ".yml"]
            .iter()
            .any(|ending| name.to_lowercase().ends_with(ending));
        let text = if text.contains('\r') {
            text.replace("\r\n", "\n")
        } else {
            text
        };
        let parsed = if is_yaml {
            yaml::parse(&text)
        } else {
            parse_json(&text)
        };
        let Contents {
            value,
            spot,
            cut_if_prose,
        } = parsed.map_err(|error| error.explain(name, &text))?;
        Ok(Self {
            name: name.into(),
            text,
            value,
            spot,
            cut_if_prose,
        })
    }

    /// A document for a value that is in no file of the user's.
    pub fn of_value(name: &str, value: Value) -> Self {
        Self {
            name: name.into(),
            text: value.to_string(),
            value,
            spot: Spot::at(0),
            cut_if_prose: None,
        }
    }

    /// Refuses a comment that may be a part of the value before it, taking every value for free
    /// text. That suits a run's input, whose keys can have any name.
    pub fn check_as_prose(&self) -> Result<(), Diagnostics> {
        self.cut_if_prose
            .as_ref()
            .map_or(Ok(()), |error| Err(error.explain(&self.name, &self.text)))
    }

    pub fn read<T: DeserializeOwned>(&self, code: &'static str) -> Result<T, Diagnostics> {
        read(&self.value, &Pointer::default(), code).map_err(|flaw| self.explain(&flaw).into())
    }

    /// Points at the first name in the message that is written at the flaw's place, or else at that place.
    pub fn explain(&self, flaw: &Flaw) -> Diagnostic {
        self.explain_within(flaw, &[])
    }

    /// The same, but it looks only in these `members` if there are any, and falls back on the first.
    pub fn explain_within(
        &self,
        Flaw { at, code, message }: &Flaw,
        members: &[&str],
    ) -> Diagnostic {
        let whole = self.locate(at);
        let mut parts: Vec<_> = members.iter().filter_map(|key| whole.member(key)).collect();
        parts.retain(|part| *part.value != Value::Array(Vec::new()));
        if members.is_empty() {
            parts.push(whole);
        }
        // What follows the `;` is advice, which names what is right.
        let quoted = message
            .split(';')
            .next()
            .unwrap_or_default()
            .split('`')
            .skip(1)
            .step_by(2);
        let quoted = quoted.take(MAX_NAMES_SEARCHED);
        let mut names = quoted.flat_map(|name| {
            [name]
                .into_iter()
                .chain(name.rsplit_once('.').map(|(_, last)| last))
        });
        let named = names.find_map(|name| parts.iter().find_map(|part| part.find(name)));
        let offset = named.unwrap_or(parts.first().unwrap_or(&whole).start());
        Diagnostic::new(code, message, &self.name, &self.text, offset)
    }

    /// Points at the problem's line, in the script that is written at or below the flaw's place.
    pub fn explain_script(&self, flaw: &Flaw, problem: &Problem) -> Diagnostic {
        let Some(start) = self.locate(&flaw.at).find(&problem.script) else {
            return self.explain(flaw);
        };
        let earlier = problem.script[..problem.offset]
            .matches(problem.code())
            .count();
        // Where the file has escapes in that line, it is not found.
        let line = self.text[start..]
            .match_indices(problem.code())
            .nth(earlier);
        let offset = start + line.map_or(0, |(offset, _)| offset);
        Diagnostic::new(flaw.code, &flaw.message, &self.name, &self.text, offset)
    }

    fn locate(&self, at: &Pointer) -> Located<'_> {
        Located {
            text: &self.text,
            value: &self.value,
            spot: &self.spot,
        }
        .descend(&at.steps())
    }
}

/// Reads the value that lies `at` a place in its document.
pub fn read<T: DeserializeOwned>(
    value: &Value,
    at: &Pointer,
    code: &'static str,
) -> Result<T, Flaw> {
    serde_path_to_error::deserialize(value).map_err(|error| {
        let at = error
            .path()
            .iter()
            .fold(at.clone(), |at, segment| match segment {
                Segment::Seq { index } => at.to(index),
                Segment::Map { key } => at.to(key),
                Segment::Enum { .. } | Segment::Unknown => at,
            });
        Flaw {
            at,
            code,
            message: reword(&error.into_inner().to_string()),
        }
    })
}

/// Serde speaks of Rust's types, and lists every name where one would do.
fn reword(message: &str) -> String {
    let mut quoted = message.split('`').skip(1).step_by(2);
    let first = quoted.next().unwrap_or_default();
    if message.starts_with("unknown field") || message.starts_with("unknown variant") {
        let what = if message.starts_with("unknown field") {
            "key"
        } else {
            "choice"
        };
        return format!(
            "`{first}` is no {what} here{}",
            spelling::hint(first, quoted)
        );
    }
    if message.starts_with("missing field") {
        return format!("the key `{first}` is missing; add it");
    }
    let message = message
        .replace("a sequence", "a list")
        .replace("sequence,", "a list,")
        .replace("expected f64", "expected a number");
    let (found, expected) = message.split_once(", expected ").unwrap_or_default();
    match expected {
        _ if expected.starts_with("struct ") || expected.starts_with("internally tagged") => {
            format!("{found}, expected keys and values")
        }
        "a string" if found.contains('`') => format!("{message}; put it in quotes"),
        "a list" if found.ends_with("null") => format!("{message}; write `[]` for none"),
        _ => message,
    }
}

fn parse_json(text: &str) -> Result<Contents, SyntaxError> {
    let explain = |error: serde_json::Error| {
        let line_start: usize = text
            .split_inclusive('\n')
            .take(error.line().saturating_sub(1))
            .map(str::len)
            .sum();
        let message = json::explain(&error);
        let cause = message
            .rsplit_once(" at line ")
            .map_or(&*message, |(cause, _)| cause);
        SyntaxError::new(line_start + error.column().saturating_sub(1), cause)
    };
    json::check_syntax(text.as_bytes()).map_err(explain)?;
    if let Some(offset) = size::overflow_of_json(text) {
        return Err(SyntaxError::new(offset, size::TOO_MANY_VALUES));
    }
    let value = serde_json::from_str(text).map_err(explain)?;
    Ok(Contents {
        value,
        spot: Spot::at(text.len() - text.trim_start().len()),
        cut_if_prose: None,
    })
}

#[cfg(test)]
mod tests;
