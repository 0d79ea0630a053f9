//! Reading JSON from people and peers, with errors that say where the fault is.

use serde::de::DeserializeOwned;

/// The most bytes in one request, message or input file.
pub const MOST_BYTES: usize = 4 << 20;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Malformed(String);

/// Parses one JSON value. Nesting past 128 levels is refused.
pub fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Malformed> {
    let mut reader = serde_json::Deserializer::from_slice(bytes);
    let value = serde_path_to_error::deserialize(&mut reader).map_err(|error| {
        Malformed(match error.inner().is_data() {
            true => error.to_string(),
            false => error
                .inner()
                .to_string()
                .replace("recursion limit exceeded", "nested more than 128 levels deep"),
        })
    })?;
    reader.end().map_err(|error| Malformed(error.to_string()))?;
    Ok(value)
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
