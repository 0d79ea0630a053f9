//! The types of inputs, outputs and state.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Labels;
use crate::text::Name;

/// The type of a JSON value.
// The empty braces make serde refuse unknown members, which it lets pass on a unit variant.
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

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Field {
    pub r#type: Type,
    pub required: bool,
}

impl Type {
    pub fn items(&self) -> Option<&Self> {
        match self {
            Self::Array { items } => Some(items),
            _ => None,
        }
    }

    pub fn field(&self, name: &str) -> Option<&Self> {
        match self {
            Self::Record { fields } => fields.get(name).map(|field| &field.r#type),
            _ => None,
        }
    }

    /// A record in which every field is required.
    pub fn record(fields: impl IntoIterator<Item = (Name, Type)>) -> Self {
        let required = |(name, r#type)| {
            (
                name,
                Field {
                    r#type,
                    required: true,
                },
            )
        };
        Self::Record {
            fields: fields.into_iter().map(required).collect(),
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
                    format!(
                        "{name}{}: {}",
                        if field.required { "" } else { "?" },
                        field.r#type
                    )
                });
                write!(formatter, "{{{}}}", fields.collect::<Vec<_>>().join(", "))
            }
        }
    }
}
