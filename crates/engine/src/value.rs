//! Checks JSON values against graph types, and builds the default value of a type.

use serde_json::Value;
use zeroshot_protocol::graph::Type;
use zeroshot_protocol::text::single_line;

/// The first part of a value that does not match its type.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("at ${path}: {problem}")]
pub struct Mismatch {
    /// The path below the checked value, such as `.files[2]`.
    path: String,
    /// The same path as keys and indexes, innermost first.
    segments: Vec<String>,
    problem: String,
}

impl Mismatch {
    fn new(problem: String) -> Self {
        Self {
            path: String::new(),
            segments: Vec::new(),
            problem,
        }
    }

    /// Returns the keys and indexes that lead to the mismatch, outermost first.
    pub fn segments(&self) -> impl Iterator<Item = &String> {
        self.segments.iter().rev()
    }

    fn in_field(mut self, name: &str) -> Self {
        self.path.insert_str(0, &format!(".{name}"));
        self.segments.push(name.into());
        self
    }

    fn in_element(mut self, index: usize) -> Self {
        self.path.insert_str(0, &format!("[{index}]"));
        self.segments.push(index.to_string());
        self
    }
}

/// Checks that `value` matches a type exactly. An undeclared field is a mismatch, and so is `null`
/// in place of an absent field.
pub fn check(expected: &Type, value: &Value) -> Result<(), Mismatch> {
    match (expected, value) {
        (Type::Null {}, Value::Null)
        | (Type::Boolean {}, Value::Bool(_))
        | (Type::Number {}, Value::Number(_))
        | (Type::String {}, Value::String(_)) => Ok(()),
        (Type::Integer {}, _) if value.as_f64().is_some_and(|n| n.fract() == 0.0) => Ok(()),
        (Type::Enum { values }, Value::String(label)) if values.contains(label.as_str()) => Ok(()),
        (Type::Array { items }, Value::Array(elements)) => {
            for (index, element) in elements.iter().enumerate() {
                check(items, element).map_err(|mismatch| mismatch.in_element(index))?;
            }
            Ok(())
        }
        (Type::Record { fields }, Value::Object(object)) => {
            for (name, field_value) in object {
                let Some(field) = fields.get(name.as_str()) else {
                    let name = single_line(name, 128);
                    return Err(Mismatch::new(format!("the field `{name}` is not declared")));
                };
                check(&field.r#type, field_value).map_err(|mismatch| mismatch.in_field(name))?;
            }
            for (name, field) in fields {
                if field.required && !object.contains_key(name.as_str()) {
                    return Err(Mismatch::new(format!("the field `{name}` is missing")));
                }
            }
            Ok(())
        }
        _ => Err(Mismatch::new(format!(
            "expected {}, found {}",
            single_line(&expected.to_string(), 300),
            single_line(&value.to_string(), 80),
        ))),
    }
}

/// Returns the initial value of a required field of the root state. Booleans, numbers and enums
/// have no default.
pub fn default_value(declared: &Type) -> Option<Value> {
    match declared {
        Type::Null {} => Some(Value::Null),
        Type::String {} => Some("".into()),
        Type::Array { .. } => Some(Value::Array(Vec::new())),
        Type::Record { fields } => fields
            .iter()
            .filter(|(_, field)| field.required)
            .map(|(name, field)| Some((name.to_string(), default_value(&field.r#type)?)))
            .collect::<Option<_>>()
            .map(Value::Object),
        _ => None,
    }
}

/// Adds a default for each field that `state` requires and `value` lacks.
pub fn fill_defaults(state: &Type, value: &mut Value) {
    let (Type::Record { fields }, Value::Object(object)) = (state, value) else {
        return;
    };
    for (name, field) in fields {
        if let Some(field_value) = object.get_mut(name.as_str()) {
            fill_defaults(&field.r#type, field_value);
        } else if field.required
            && let Some(default) = default_value(&field.r#type)
        {
            object.insert(name.to_string(), default);
        }
    }
}
