//! Reads typed values from the columns of a row.

use serde::de::DeserializeOwned;
use sqlx::Row;
use sqlx::any::AnyRow;
use zeroshot_protocol::ids::Cursor;
use zeroshot_protocol::json;
use zeroshot_protocol::time::Timestamp;

use super::error::Error;

pub fn json_column<T: DeserializeOwned>(row: &AnyRow, column: &'static str) -> Result<T, Error> {
    json::parse_trusted(row.try_get(column)?)
        .map_err(|error| Error::CorruptColumn(column, error.into()))
}

pub fn text_column<T>(row: &AnyRow, column: &'static str) -> Result<T, Error>
where
    T: std::str::FromStr<Err = zeroshot_protocol::text::InvalidValue>,
{
    row.try_get::<&str, _>(column)?
        .parse()
        .map_err(|error| Error::CorruptColumn(column, Box::new(error)))
}

/// Reads both null and the empty string as `None`.
pub fn optional_text_column<T>(row: &AnyRow, column: &'static str) -> Result<Option<T>, Error>
where
    T: std::str::FromStr<Err = zeroshot_protocol::text::InvalidValue>,
{
    let text = row
        .try_get::<Option<&str>, _>(column)?
        .filter(|text| !text.is_empty());
    text.map(|_| text_column(row, column)).transpose()
}

/// Reads the name of an enum's variant.
pub fn enum_column<T: DeserializeOwned>(row: &AnyRow, column: &'static str) -> Result<T, Error> {
    serde_json::from_value(row.try_get::<&str, _>(column)?.into())
        .map_err(|error| Error::CorruptColumn(column, error.into()))
}

pub fn flag_column(row: &AnyRow, column: &'static str) -> Result<bool, Error> {
    Ok(row.try_get::<i64, _>(column)? == 1)
}

pub fn optional_time_column(
    row: &AnyRow,
    column: &'static str,
) -> Result<Option<Timestamp>, Error> {
    Ok(row.try_get::<Option<i64>, _>(column)?.map(Timestamp))
}

/// Reads both null and the empty string as `None`.
pub fn optional_string_column(row: &AnyRow, column: &'static str) -> Result<Option<String>, Error> {
    let text: Option<String> = row.try_get(column)?;
    Ok(text.filter(|text| !text.is_empty()))
}

pub fn count_column(row: &AnyRow, column: &'static str) -> Result<u32, Error> {
    let count: i64 = row.try_get(column)?;
    Ok(count.try_into().unwrap_or(u32::MAX))
}

pub fn cursor_column(row: &AnyRow) -> Result<Cursor, Error> {
    let seq: i64 = row.try_get("seq")?;
    Ok(Cursor(seq.cast_unsigned()))
}
