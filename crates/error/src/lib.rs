//! The kinds of error that every library crate reports, so that callers never match on a message.

use std::error::Error;
use std::{fmt, io, iter};

/// Tells a caller what to do about an error.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ErrorKind {
    /// The same call may succeed later, as after a timeout or a restart of the other side.
    Transient,
    /// A write failed for lack of space. The call may succeed once space is freed.
    DiskFull,
    /// The credentials were refused, or lack a permission.
    Denied,
    /// Repeating the call would fail in the same way.
    Permanent,
}

impl ErrorKind {
    /// Returns true if waiting and repeating the call may help.
    pub fn is_retryable(self) -> bool {
        matches!(self, Self::Transient | Self::DiskFull)
    }

    /// Classifies an error of the local file system.
    pub fn of_io(error: &io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Self::DiskFull,
            _ => Self::Permanent,
        }
    }
}

/// An error that knows its [`ErrorKind`]. Each library crate's error type implements this.
pub trait Classified: Error {
    fn error_kind(&self) -> ErrorKind;
}

impl Classified for io::Error {
    fn error_kind(&self) -> ErrorKind {
        ErrorKind::of_io(self)
    }
}

/// Displays an error with all its causes, as `cannot save: cannot write x: No space left`.
pub struct WithCauses<'a>(pub &'a dyn Error);

impl fmt::Display for WithCauses<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}", self.0)?;
        iter::successors(self.0.source(), |&cause| cause.source())
            .try_for_each(|cause| write!(formatter, ": {cause}"))
    }
}
