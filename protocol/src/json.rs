//! Reading JSON from people and peers, with errors that say where the fault is.

use std::collections::BTreeSet;

use serde::de::{DeserializeOwned, Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

/// The most bytes in one request, message or input file.
pub const MAX_BYTES: usize = 4 << 20;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Malformed(String);

/// Parses one JSON value. Nesting past 128 levels is refused, and so is a repeated key.
pub fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Malformed> {
    check_syntax(bytes).map_err(|error| Malformed(explain(&error)))?;
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_slice(bytes))
        .map_err(|error| Malformed(error.to_string()))
}

pub fn check_syntax(bytes: &[u8]) -> serde_json::Result<()> {
    serde_json::from_slice::<UniqueKeys>(bytes).map(drop)
}

pub fn explain(syntax: &serde_json::Error) -> String {
    let too_deep = "nested more than 128 levels deep";
    format!("not valid JSON: {syntax}").replace("recursion limit exceeded", too_deep)
}

/// Parses what this program wrote. Its wrappers may nest a value deeper than input may be.
pub fn parse_own<T: DeserializeOwned>(text: &str) -> serde_json::Result<T> {
    let mut reader = serde_json::Deserializer::from_str(text);
    reader.disable_recursion_limit();
    T::deserialize(&mut reader)
}

/// Serializes one of this project's types, none of which can fail to.
pub fn to_string(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("our types have string keys only")
}

/// Any JSON in which no object repeats a key. Serde's maps would silently keep the last.
struct UniqueKeys;

impl<'de> Deserialize<'de> for UniqueKeys {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self)
    }
}

macro_rules! accept {
    ($($method:ident($($value:ty)?)),*) => {
        $(fn $method<E>(self $(, _: $value)?) -> Result<Self, E> { Ok(self) })*
    };
}

impl<'de> Visitor<'de> for UniqueKeys {
    type Value = Self;

    accept!(
        visit_unit(),
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );

    fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("JSON")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut members: A) -> Result<Self, A::Error> {
        while members.next_element::<Self>()?.is_some() {}
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Self, A::Error> {
        let mut seen = BTreeSet::<String>::new();
        while let Some(key) = members.next_key()? {
            if let Some(key) = seen.replace(key) {
                return Err(A::Error::custom(format_args!(
                    "the key `{}` appears twice",
                    key.escape_debug()
                )));
            }
            members.next_value::<Self>()?;
        }
        Ok(self)
    }
}
