//! Holds JSON values to graph types.

use serde_json::Value;
use zeroshot_protocol::graph::Type;
use zeroshot_protocol::text::single_line;

/// The first place at which a value breaks its type.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("at ${path}: {problem}")]
pub struct Mismatch {
    path: String,
    problem: String,
}

impl Mismatch {
    fn here(problem: String) -> Self {
        Self {
            path: String::new(),
            problem,
        }
    }

    fn under(mut self, step: &str) -> Self {
        self.path.insert_str(0, step);
        self
    }
}

/// Checks an exact match: no undeclared field, and no `null` standing in for an absent one.
pub fn check(expected: &Type, value: &Value) -> Result<(), Mismatch> {
    match (expected, value) {
        (Type::Null {}, Value::Null)
        | (Type::Boolean {}, Value::Bool(_))
        | (Type::Number {}, Value::Number(_))
        | (Type::String {}, Value::String(_)) => Ok(()),
        (Type::Integer {}, _) if value.as_f64().is_some_and(|n| n.fract() == 0.0) => Ok(()),
        (Type::Enum { values }, Value::String(label)) if values.contains(label.as_str()) => Ok(()),
        (Type::Array { items }, Value::Array(members)) => {
            members.iter().enumerate().try_for_each(|(index, member)| {
                check(items, member).map_err(|mismatch| mismatch.under(&format!("[{index}]")))
            })
        }
        (Type::Record { fields }, Value::Object(members)) => {
            for (name, member) in members {
                let Some(field) = fields.get(name.as_str()) else {
                    let name = single_line(name, 128);
                    return Err(Mismatch::here(format!(
                        "the field `{name}` is not declared"
                    )));
                };
                check(&field.r#type, member).map_err(|found| found.under(&format!(".{name}")))?;
            }
            let mut required = fields.iter().filter(|(_, field)| field.required);
            match required.find(|(name, _)| !members.contains_key(name.as_str())) {
                Some((name, _)) => Err(Mismatch::here(format!("the field `{name}` is missing"))),
                None => Ok(()),
            }
        }
        _ => Err(Mismatch::here(format!(
            "expected {}, found {}",
            single_line(&expected.to_string(), 300),
            single_line(&value.to_string(), 80),
        ))),
    }
}

/// The value with which a required field of the root state starts, if its type has one.
pub fn default_of(declared: &Type) -> Option<Value> {
    match declared {
        Type::Null {} => Some(Value::Null),
        Type::String {} => Some("".into()),
        Type::Array { .. } => Some(Value::Array(Vec::new())),
        Type::Record { fields } => fields
            .iter()
            .filter(|(_, field)| field.required)
            .map(|(name, field)| Some((name.to_string(), default_of(&field.r#type)?)))
            .collect::<Option<_>>()
            .map(Value::Object),
        _ => None,
    }
}

/// Adds to `value` the defaults of the fields that `state` requires and it lacks.
pub fn fill_defaults(state: &Type, value: &mut Value) {
    let (Type::Record { fields }, Value::Object(members)) = (state, value) else {
        return;
    };
    for (name, field) in fields {
        match members.get_mut(name.as_str()) {
            Some(member) => fill_defaults(&field.r#type, member),
            None if field.required => {
                members.extend(default_of(&field.r#type).map(|value| (name.to_string(), value)));
            }
            None => {}
        }
    }
}
