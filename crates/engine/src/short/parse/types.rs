//! Parses the types that a short file declares in `input` and `output`.

use std::collections::BTreeMap;

use serde_json::{Map, Value};
use zeroshot_protocol::graph::{Field, Type};
use zeroshot_protocol::text::Name;

use super::{parse_name, syntax_error};
use crate::document::{DocumentError, Pointer};
use crate::short::build;
use crate::value::default_value;

/// Parses a step's `output`. Each field must have a default value, because the state holds the
/// field from the start of the run.
pub fn parse_output(
    object: &Map<String, Value>,
    pointer: &Pointer,
) -> Result<BTreeMap<Name, Type>, DocumentError> {
    let mut output = BTreeMap::new();
    for (name, field) in parse_fields(object, pointer)? {
        if !field.required || default_value(&field.r#type).is_none() {
            let message = format!(
                "the output `{name}` has no empty value to start with; make it a required string \
                 or list"
            );
            return Err(syntax_error(pointer, message));
        }
        output.insert(name, field.r#type);
    }
    Ok(output)
}

/// Parses `{name: TYPE, "optional?": TYPE}`.
pub fn parse_fields(
    object: &Map<String, Value>,
    pointer: &Pointer,
) -> Result<BTreeMap<Name, Field>, DocumentError> {
    let mut fields = BTreeMap::new();
    for (key, value) in object {
        let pointer = pointer.join(key);
        let name = parse_name(&key.trim_end_matches('?').into(), &pointer)?;
        let field = Field {
            r#type: parse_type(value, &pointer)?,
            required: !key.ends_with('?'),
        };
        fields.insert(name, field);
    }
    Ok(fields)
}

fn parse_type(value: &Value, pointer: &Pointer) -> Result<Type, DocumentError> {
    match value {
        Value::String(name) if name == "string" => Ok(Type::String {}),
        Value::String(name) if name == "integer" => Ok(Type::Integer {}),
        Value::String(name) if name == "number" => Ok(Type::Number {}),
        Value::String(name) if name == "boolean" => Ok(Type::Boolean {}),
        Value::Array(elements) if elements.len() == 1 => {
            parse_type(&elements[0], &pointer.join(0)).map(build::array_of)
        }
        Value::Object(object) => Ok(Type::Record {
            fields: parse_fields(object, pointer)?,
        }),
        _ => {
            let message = "unknown type; expected `string`, `integer`, `number`, `boolean`, \
                           `[TYPE]` or `{name: TYPE}`";
            Err(syntax_error(pointer, message))
        }
    }
}
