//! How an answer is asked for and read. It is wrapped, since a schema's root must be an object.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Map, Value, json};
use zeroshot_protocol::graph::Type;
use zeroshot_protocol::text::Name;

const WRAPPER: &str = "response";
const MAX_STARTS_TRIED: usize = 16;

/// In a strict schema every field is required, and an optional one may be `null`.
pub fn schema(answer: &Type, is_strict: bool) -> Value {
    of(
        &Type::record([(Name::known(WRAPPER), answer.clone())]),
        is_strict,
    )
}

/// The JSON with which a message ends, in a code fence or not. One that is only quoted on the way
/// is no answer.
pub fn in_message(message: &str) -> Result<Value, String> {
    static START: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"\{\s*"response"\s*:"#).expect("the pattern is valid"));
    let text = message.trim_end().trim_end_matches("```");
    let starts = START
        .find_iter(text)
        .map(|found| found.start())
        .take(MAX_STARTS_TRIED);
    let mut answers = std::iter::once(0)
        .chain(starts)
        .map(|start| zeroshot_protocol::json::parse(&text.as_bytes()[start..]));
    answers
        .find_map(Result::ok)
        .ok_or_else(|| "the last message does not end with one JSON object".into())
}

/// The answer inside what an agent gave.
pub fn unwrap(mut wrapped: Value, answer: &Type) -> Result<Value, String> {
    let missing = || format!("the answer must be an object with the member `{WRAPPER}`");
    let mut inner = wrapped
        .get_mut(WRAPPER)
        .map(Value::take)
        .ok_or_else(missing)?;
    drop_null_optionals(answer, &mut inner);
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
                    true => (
                        name.to_string(),
                        json!({"anyOf": [schema, {"type": "null"}]}),
                    ),
                    false => (name.to_string(), schema),
                }
            });
            let required = fields
                .iter()
                .filter(|(_, field)| is_strict || field.required);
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
            members
                .iter_mut()
                .for_each(|member| drop_null_optionals(items, member));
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
