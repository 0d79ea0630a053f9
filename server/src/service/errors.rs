//! Constructors for the errors that many methods return.

use zeroshot_protocol::error::{Code, Error};

pub fn forbidden(message: impl ToString) -> Error {
    Error::new(Code::Forbidden, message)
}

pub fn invalid(message: impl ToString) -> Error {
    Error::new(Code::RequestInvalid, message)
}
