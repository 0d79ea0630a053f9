//! The claims of an id token.

use serde::Deserialize;
use serde_json::{Map, Value};
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::text::{Label, single_line};
use zeroshot_protocol::time::Timestamp;

const MAX_LABEL_BYTES: usize = 256;

#[derive(Deserialize)]
pub struct Claims(Map<String, Value>);

impl Claims {
    pub fn get(&self, name: &str) -> Option<&Value> {
        self.0.get(name)
    }

    /// Returns a claim's value, or each of its values if it is a list. Issuers differ in whether they
    /// quote numbers and booleans, so these count as text too.
    pub fn values(&self, name: &str) -> Vec<String> {
        let values = match self.get(name) {
            Some(Value::Array(items)) => items.as_slice(),
            value => value.map(std::slice::from_ref).unwrap_or_default(),
        };
        let text_of = |value: &Value| match value {
            Value::String(text) => Some(text.clone()),
            Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
            _ => None,
        };
        values.iter().filter_map(text_of).collect()
    }

    pub fn text(&self, name: &str) -> Option<String> {
        self.values(name).into_iter().next()
    }

    /// Returns the first of these claims that the token has, as a line that is fit to show.
    pub fn label(&self, names: &[&str]) -> Option<Label> {
        let label = |name: &&str| single_line(&self.text(name)?, MAX_LABEL_BYTES).parse().ok();
        names.iter().find_map(label)
    }

    pub fn time(&self, name: &str) -> Option<Timestamp> {
        Some(Timestamp((self.get(name)?.as_f64()? * 1000.0) as i64))
    }
}

pub fn refused(message: impl ToString) -> Error {
    Error::new(Code::IdTokenRefused, message)
}
