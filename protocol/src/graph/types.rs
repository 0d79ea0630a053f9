//! The types of inputs, outputs and state.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Labels;
use crate::text::Name;

/// The type of a JSON value.
// The empty braces make serde reject unknown fields, which it ignores in a unit variant.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
pub enum Type {
    Null {},
    Boolean {},
    Integer {},
    Number {},
    String {},
    Enum { values: Labels },
    Array { items: Box<Type> },
    Record { fields: BTreeMap<Name, Field> },
}

/// One field of a record type.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Field {
    pub r#type: Type,
    pub required: bool,
}

impl Type {
    /// Returns `value` without the fields, at any depth, that this type does not declare.
    pub fn keep_declared_fields(&self, value: &Value) -> Value {
        match (value, self.items()) {
            (Value::Object(fields), _) => fields
                .iter()
                .filter_map(|(name, field)| {
                    Some((name.clone(), self.field(name)?.keep_declared_fields(field)))
                })
                .collect(),
            (Value::Array(items), Some(item_type)) => items
                .iter()
                .map(|item| item_type.keep_declared_fields(item))
                .collect(),
            _ => value.clone(),
        }
    }

    /// Returns the item type, if this is an array.
    pub fn items(&self) -> Option<&Self> {
        match self {
            Self::Array { items } => Some(items),
            _ => None,
        }
    }

    /// Returns the type of a field, if this is a record that has it.
    pub fn field(&self, name: &str) -> Option<&Self> {
        match self {
            Self::Record { fields } => fields.get(name).map(|field| &field.r#type),
            _ => None,
        }
    }

    /// Creates a record type in which every field is required.
    pub fn record(fields: impl IntoIterator<Item = (Name, Type)>) -> Self {
        let fields = fields.into_iter().map(|(name, r#type)| {
            let field = Field {
                r#type,
                required: true,
            };
            (name, field)
        });
        Self::Record {
            fields: fields.collect(),
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null {} => formatter.write_str("null"),
            Self::Boolean {} => formatter.write_str("boolean"),
            Self::Integer {} => formatter.write_str("integer"),
            Self::Number {} => formatter.write_str("number"),
            Self::String {} => formatter.write_str("string"),
            Self::Enum { values } => write!(formatter, "enum({values})"),
            Self::Array { items } => write!(formatter, "[{items}]"),
            Self::Record { fields } => {
                let fields = fields.iter().map(|(name, field)| {
                    let marker = if field.required { "" } else { "?" };
                    format!("{name}{marker}: {}", field.r#type)
                });
                write!(formatter, "{{{}}}", fields.collect::<Vec<_>>().join(", "))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn undeclared_fields_are_dropped_at_any_depth() {
        let comment = Type::record([(Name::known("body"), Type::String {})]);
        let comments = Type::Array {
            items: Box::new(comment),
        };
        let declared = Type::record([(Name::known("comments"), comments)]);
        let task = json!({"url": "u", "comments": [{"body": "b", "author": "a"}]});
        assert_eq!(
            declared.keep_declared_fields(&task),
            json!({"comments": [{"body": "b"}]})
        );
    }
}
