//! A node's answer type as JSON Schema. The answer is wrapped, since a root must be an object.

use serde_json::{Map, Value, json};
use zeroshot_protocol::graph::Type;
use zeroshot_protocol::text::Name;

const WRAPPER: &str = "response";

/// In a strict schema every field is required, and an optional one may be `null`.
pub fn of_answer(answer: &Type, is_strict: bool) -> Value {
    of(&Type::record([(Name::known(WRAPPER), answer.clone())]), is_strict)
}

/// The answer inside what an agent gave.
pub fn unwrap(mut wrapped: Value, answer: &Type, is_strict: bool) -> Result<Value, String> {
    let missing = || format!("the answer must be an object with the member `{WRAPPER}`");
    let mut inner = wrapped.get_mut(WRAPPER).map(Value::take).ok_or_else(missing)?;
    if is_strict {
        drop_null_optionals(answer, &mut inner);
    }
    Ok(inner)
}

fn of(declared: &Type, is_strict: bool) -> Value {
    match declared {
        Type::Null {} | Type::Boolean {} | Type::Integer {} | Type::Number {} | Type::String {} => {
            json!({"type": declared.to_string()})
        }
        Type::Enum { values } => json!({"type": "string", "enum": values}),
        Type::Array { items } => json!({"type": "array", "items": of(items, is_strict)}),
        Type::Record { fields } => {
            let properties = fields.iter().map(|(name, field)| {
                let schema = of(&field.r#type, is_strict);
                match is_strict && !field.required {
                    true => (name.to_string(), json!({"anyOf": [schema, {"type": "null"}]})),
                    false => (name.to_string(), schema),
                }
            });
            let required = fields.iter().filter(|(_, field)| is_strict || field.required);
            json!({
                "type": "object",
                "properties": properties.collect::<Map<_, _>>(),
                "required": required.map(|(name, _)| name).collect::<Vec<_>>(),
                "additionalProperties": false,
            })
        }
    }
}

fn drop_null_optionals(declared: &Type, value: &mut Value) {
    match (declared, value) {
        (Type::Array { items }, Value::Array(members)) => {
            members.iter_mut().for_each(|member| drop_null_optionals(items, member));
        }
        (Type::Record { fields }, Value::Object(members)) => members.retain(|name, member| {
            fields.get(name.as_str()).is_none_or(|field| {
                drop_null_optionals(&field.r#type, member);
                field.required || !member.is_null()
            })
        }),
        _ => {}
    }
}
