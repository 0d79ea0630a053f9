//! Builds the JSON Schema of an agent's answer, and extracts the answer from the agent's output.
//!
//! The answer is wrapped as `{"response": ...}`, because the root of a schema must be an object.
//! The errors returned here are shown to the agent, in the prompt that asks for a correction.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Map, Value, json};
use zeroshot_protocol::graph::{Field, Type};
use zeroshot_protocol::text::Name;

use crate::side_answer::SideAnswer;

const WRAPPER_KEY: &str = "response";
/// How many positions in a message are tried as the start of the answer.
const MAX_CANDIDATES: usize = 16;

/// Returns the schema of a wrapped answer. A strict schema requires every field, and allows `null`
/// for the optional ones.
pub fn schema(answer_type: &Type, side_answer: SideAnswer, is_strict: bool) -> Value {
    let field = |r#type, required| Field { r#type, required };
    let mut fields = BTreeMap::from([(Name::known(WRAPPER_KEY), field(answer_type.clone(), true))]);
    fields.extend(
        side_answer
            .members()
            .into_iter()
            .map(|(name, r#type)| (name, field(r#type, false))),
    );
    schema_of(&Type::Record { fields }, is_strict)
}

/// Returns the JSON with which a message ends, with or without a code fence. JSON that is followed
/// by more text is a quotation, and does not count as an answer.
pub fn extract(message: &str) -> Result<Value, String> {
    static START: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"\{\s*"(?:response|waives|summary|question)"\s*:"#)
            .expect("the pattern is valid")
    });
    let text = message.trim_end().trim_end_matches("```");
    let candidates = START
        .find_iter(text)
        .map(|found| found.start())
        .take(MAX_CANDIDATES);
    std::iter::once(0)
        .chain(candidates)
        .find_map(|start| zeroshot_protocol::json::parse(&text.as_bytes()[start..]).ok())
        .ok_or_else(|| "the last message does not end with one JSON object".into())
}

/// Returns the answer inside its wrapper, without the optional fields that are `null`.
pub fn unwrap(mut wrapped: Value, answer_type: &Type) -> Result<Value, String> {
    let mut answer = wrapped
        .get_mut(WRAPPER_KEY)
        .map(Value::take)
        .ok_or_else(|| format!("the answer must be an object with the member `{WRAPPER_KEY}`"))?;
    drop_null_optionals(answer_type, &mut answer);
    Ok(answer)
}

fn schema_of(value_type: &Type, is_strict: bool) -> Value {
    match value_type {
        Type::Null {} | Type::Boolean {} | Type::Integer {} | Type::Number {} | Type::String {} => {
            json!({"type": value_type.to_string()})
        }
        Type::Enum { values } => json!({"type": "string", "enum": values}),
        Type::Array { items } => json!({"type": "array", "items": schema_of(items, is_strict)}),
        Type::Record { fields } => {
            let mut properties = Map::new();
            let mut required = Vec::new();
            for (name, field) in fields.iter() {
                let mut schema = schema_of(&field.r#type, is_strict);
                if is_strict && !field.required {
                    schema = json!({"anyOf": [schema, {"type": "null"}]});
                }
                properties.insert(name.to_string(), schema);
                if is_strict || field.required {
                    required.push(name);
                }
            }
            json!({
                "type": "object",
                "properties": properties,
                "required": required,
                "additionalProperties": false,
            })
        }
    }
}

fn drop_null_optionals(value_type: &Type, value: &mut Value) {
    match (value_type, value) {
        (Type::Array { items }, Value::Array(elements)) => {
            for element in elements {
                drop_null_optionals(items, element);
            }
        }
        (Type::Record { fields }, Value::Object(object)) => object.retain(|name, value| {
            fields.get(name.as_str()).is_none_or(|field| {
                drop_null_optionals(&field.r#type, value);
                field.required || !value.is_null()
            })
        }),
        _ => {}
    }
}
