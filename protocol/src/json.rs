//! Parses JSON from users and peers, with errors that say where the problem is.

use std::collections::BTreeSet;

use serde::de::{DeserializeOwned, Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

/// The maximum size of one request, message or input file.
pub const MAX_BYTES: usize = 4 << 20;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ParseError(String);

/// Parses one JSON value. It rejects repeated keys, and nesting deeper than 128 levels.
pub fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, ParseError> {
    check_syntax(bytes).map_err(|error| ParseError(explain(&error)))?;
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_slice(bytes))
        .map_err(|error| ParseError(error.to_string()))
}

/// Checks the syntax as `parse` does, without building the value.
pub fn check_syntax(bytes: &[u8]) -> serde_json::Result<()> {
    serde_json::from_slice::<UniqueKeys>(bytes).map(drop)
}

/// Returns the message to show to a user for an error from `check_syntax`.
pub fn explain(error: &serde_json::Error) -> String {
    let too_deep = "nested more than 128 levels deep";
    format!("not valid JSON: {error}").replace("recursion limit exceeded", too_deep)
}

/// Parses JSON that this program wrote, with no limit on nesting. Stored records wrap user input,
/// so they can be deeper than the input may be.
pub fn parse_trusted<T: DeserializeOwned>(text: &str) -> serde_json::Result<T> {
    let mut deserializer = serde_json::Deserializer::from_str(text);
    deserializer.disable_recursion_limit();
    T::deserialize(&mut deserializer)
}

/// Serializes one of this project's types. That cannot fail, because their maps have string keys.
pub fn to_string(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("our types have string keys only")
}

/// Accepts any JSON in which no object repeats a key. Serde's maps would silently keep the last
/// value.
struct UniqueKeys;

impl<'de> Deserialize<'de> for UniqueKeys {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self)
    }
}

macro_rules! accept_scalars {
    ($($method:ident($($value:ty)?)),*) => {
        $(fn $method<E>(self $(, _: $value)?) -> Result<Self, E> { Ok(self) })*
    };
}

impl<'de> Visitor<'de> for UniqueKeys {
    type Value = Self;

    accept_scalars!(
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

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        while items.next_element::<Self>()?.is_some() {}
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self, A::Error> {
        let mut seen = BTreeSet::<String>::new();
        while let Some(key) = entries.next_key()? {
            if let Some(key) = seen.replace(key) {
                return Err(A::Error::custom(format_args!(
                    "the key `{}` appears twice",
                    key.escape_debug()
                )));
            }
            entries.next_value::<Self>()?;
        }
        Ok(self)
    }
}
