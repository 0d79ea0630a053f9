//! Run ids as users see them.

use std::fmt::Display;

use zeroshot_client as client;
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::ids::RunId;

const SHORT_LENGTH: usize = 8;

/// Returns the short form of an id. It is the id's end, because a UUIDv7 starts with its time.
pub fn shorten(run: &RunId) -> &str {
    let id = run.as_str();
    &id[id.len().saturating_sub(SHORT_LENGTH)..]
}

/// Returns the error for an unknown run, with the code that a target would give it.
pub fn not_found(id: impl Display) -> client::Error {
    let message = format!("there is no run {id}; `zeroshot list` shows the ids");
    Error::new(Code::NotFound, message).into()
}
