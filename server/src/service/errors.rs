//! Constructors for the errors that many methods return.

use zeroshot_error::ErrorKind;
use zeroshot_protocol::error::{Code, Error};

/// The entry in an error's `details` that says that the same request may succeed later.
const RETRYABLE: &str = "retryable";

pub fn forbidden(message: impl ToString) -> Error {
    Error::new(Code::Forbidden, message)
}

pub fn invalid(message: impl ToString) -> Error {
    Error::new(Code::RequestInvalid, message)
}

/// Returns the error for a failed request to a repository or its forge.
pub fn source_error(context: &str, cause: impl Into<zeroshot_error::Error>) -> Error {
    let cause = cause.into();
    let error = Error::new(Code::SourceRefused, format!("{context}: {cause:#}"));
    if cause.kind().is_retryable() {
        error.with(RETRYABLE, true)
    } else {
        error
    }
}

/// Converts a method's error for a background task, which tries again only after a transient one.
pub fn classify(error: Error) -> zeroshot_error::Error {
    let kind = match error.code {
        Code::Internal | Code::RunnerUnavailable => ErrorKind::Transient,
        _ if error.details.contains_key(RETRYABLE) => ErrorKind::Transient,
        _ => ErrorKind::Permanent,
    };
    zeroshot_error::Error::new(kind, error.message)
}
