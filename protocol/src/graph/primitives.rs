//! The smallest parts of a graph: references, paths, label sets and counts.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::{Deref, DerefMut};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Number, Value};

use crate::text::{InvalidValue, Name, checked_text, is_name};

checked_text!(
    /// The name and version of a worker or a policy.
    Reference,
    "a reference such as `agent.review@1`, 256 bytes at most",
    |text| {
        text.len() <= 256
            && text.split_once('@').is_some_and(|(name, version)| {
                is_name(name)
                    && version.starts_with(|first| first != '0')
                    && version.bytes().all(|byte| byte.is_ascii_digit())
            })
    }
);

checked_text!(
    /// The prompt that tells a node's agent what to do.
    Instructions,
    "instructions: not blank, no NUL, 16,384 bytes at most",
    |text| text.len() <= 16_384 && !text.trim().is_empty() && !text.contains('\0')
);

/// The reason why a list in a graph is invalid.
#[derive(Debug, thiserror::Error)]
pub enum ListError {
    #[error("the list is empty; it needs at least one item")]
    Empty,
    #[error("a path has 1 to 64 field names, not {0}")]
    PathLength(usize),
    #[error("the label `{0}` is listed twice")]
    RepeatedLabel(Name),
}

/// A path into nested records, as a list of 1 to 64 field names.
#[derive(
    Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(try_from = "Vec<Name>")]
pub struct Path(Vec<Name>);

impl TryFrom<Vec<Name>> for Path {
    type Error = ListError;

    fn try_from(names: Vec<Name>) -> Result<Self, ListError> {
        match names.len() {
            1..=64 => Ok(Self(names)),
            length => Err(ListError::PathLength(length)),
        }
    }
}

impl Path {
    /// Returns the part of `value` at this path.
    pub fn find<'a>(&self, value: &'a Value) -> Option<&'a Value> {
        self.iter()
            .try_fold(value, |value, name| value.get(name.as_str()))
    }
}

impl Deref for Path {
    type Target = [Name];

    fn deref(&self) -> &[Name] {
        &self.0
    }
}

impl fmt::Display for Path {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0.join("."))
    }
}

/// A set of one or more distinct names. Their order does not matter.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Vec<Name>")]
pub struct Labels(BTreeSet<Name>);

impl TryFrom<Vec<Name>> for Labels {
    type Error = ListError;

    fn try_from(names: Vec<Name>) -> Result<Self, ListError> {
        let mut labels = BTreeSet::new();
        for name in NonEmpty::try_from(names)?.0 {
            if let Some(repeated) = labels.replace(name) {
                return Err(ListError::RepeatedLabel(repeated));
            }
        }
        Ok(Self(labels))
    }
}

impl Deref for Labels {
    type Target = BTreeSet<Name>;

    fn deref(&self) -> &BTreeSet<Name> {
        &self.0
    }
}

impl fmt::Display for Labels {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let labels: Vec<_> = self.iter().map(Name::as_str).collect();
        formatter.write_str(&labels.join(" | "))
    }
}

/// A list with at least one item.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Vec<T>")]
#[schemars(inline)]
pub struct NonEmpty<T>(Vec<T>);

impl<T> TryFrom<Vec<T>> for NonEmpty<T> {
    type Error = ListError;

    fn try_from(items: Vec<T>) -> Result<Self, ListError> {
        if items.is_empty() {
            return Err(ListError::Empty);
        }
        Ok(Self(items))
    }
}

impl<T> DerefMut for NonEmpty<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.0
    }
}

impl<T> Deref for NonEmpty<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

const COUNT_RULE: &str = "a whole number from 1 to 2^53 - 1";

/// A whole number from 1 to 2^53 - 1.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(try_from = "Number")]
pub struct Count(u64);

impl Count {
    pub fn get(self) -> u64 {
        self.0
    }
}

/// Converts a literal of this program. Zero becomes one.
impl From<u8> for Count {
    fn from(count: u8) -> Self {
        Self(count.max(1).into())
    }
}

impl std::str::FromStr for Count {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        text.parse::<Number>()
            .map_err(|_| InvalidValue::new(text, COUNT_RULE))?
            .try_into()
    }
}

impl TryFrom<Number> for Count {
    type Error = InvalidValue;

    fn try_from(number: Number) -> Result<Self, InvalidValue> {
        const MAX: f64 = ((1u64 << 53) - 1) as f64;
        match number.as_f64() {
            Some(value) if value.fract() == 0.0 && (1.0..=MAX).contains(&value) => {
                Ok(Self(value as u64))
            }
            _ => Err(InvalidValue::new(number, COUNT_RULE)),
        }
    }
}
