//! The error type that the library crates share.
//!
//! Every [`Error`] has an [`ErrorKind`], which is set where the failure is first seen and survives
//! any context that is added later. Callers decide by the kind, and never by the message. A crate
//! whose callers must tell more cases apart defines an enum, and implements [`Classified`] for it.

use std::error::Error as StdError;
use std::time::Duration;
use std::{fmt, io, iter};

pub type Result<T, E = Error> = std::result::Result<T, E>;

type BoxedError = Box<dyn StdError + Send + Sync>;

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
}

/// An error type that knows its [`ErrorKind`], so that `?` can turn it into an [`Error`].
pub trait Classified: StdError + Send + Sync + 'static {
    fn error_kind(&self) -> ErrorKind;

    /// The time for which the other side has asked not to be called again.
    fn retry_after(&self) -> Duration {
        Duration::ZERO
    }
}

impl Classified for io::Error {
    fn error_kind(&self) -> ErrorKind {
        match self.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => ErrorKind::DiskFull,
            _ => ErrorKind::Permanent,
        }
    }
}

/// A failure with its kind and its chain of causes. `{:#}` displays the whole chain.
#[derive(Debug)]
pub struct Error {
    kind: ErrorKind,
    retry_after: Duration,
    inner: BoxedError,
}

/// Says what was being attempted when `cause` happened.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct WithContext {
    message: String,
    #[source]
    cause: Error,
}

impl Error {
    /// Creates an error from a message or from another error.
    pub fn new(kind: ErrorKind, inner: impl Into<BoxedError>) -> Self {
        Self {
            kind,
            retry_after: Duration::ZERO,
            inner: inner.into(),
        }
    }

    pub fn permanent(inner: impl Into<BoxedError>) -> Self {
        Self::new(ErrorKind::Permanent, inner)
    }

    pub fn transient(inner: impl Into<BoxedError>) -> Self {
        Self::new(ErrorKind::Transient, inner)
    }

    pub fn denied(inner: impl Into<BoxedError>) -> Self {
        Self::new(ErrorKind::Denied, inner)
    }

    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub fn is_transient(&self) -> bool {
        self.kind == ErrorKind::Transient
    }

    pub fn is_disk_full(&self) -> bool {
        self.kind == ErrorKind::DiskFull
    }

    /// The least time to wait before repeating the call.
    pub fn retry_after(&self) -> Duration {
        self.retry_after
    }

    /// Returns the innermost error of the chain.
    pub fn root_cause(&self) -> &(dyn StdError + 'static) {
        self.chain().last().unwrap_or(self)
    }

    /// Returns true if an error of type `E` is in the chain.
    pub fn is_caused_by<E: StdError + 'static>(&self) -> bool {
        self.chain().any(|cause| {
            let own = cause.downcast_ref::<Self>();
            cause.is::<E>() || own.is_some_and(|own| own.inner.is::<E>())
        })
    }

    fn chain(&self) -> impl Iterator<Item = &(dyn StdError + 'static)> {
        let first: &(dyn StdError + 'static) = self;
        iter::successors(Some(first), |&cause| cause.source())
    }

    /// Changes the kind, for a caller that knows more than the error's origin did.
    pub fn with_kind(self, kind: ErrorKind) -> Self {
        Self { kind, ..self }
    }

    /// Adds what was being attempted. The kind stays the same.
    pub fn context(self, message: impl Into<String>) -> Self {
        Self {
            kind: self.kind,
            retry_after: self.retry_after,
            inner: Box::new(WithContext {
                message: message.into(),
                cause: self,
            }),
        }
    }
}

impl<E: Classified> From<E> for Error {
    fn from(error: E) -> Self {
        Self {
            kind: error.error_kind(),
            retry_after: error.retry_after(),
            inner: Box::new(error),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}", self.inner)?;
        if formatter.alternate() {
            for cause in self.chain().skip(1) {
                write!(formatter, ": {cause}")?;
            }
        }
        Ok(())
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.inner.source()
    }
}

/// Adds what was being attempted to a failed result. A `None` becomes a permanent error.
pub trait Context<T>: Sized {
    fn with_context(self, message: impl FnOnce() -> String) -> Result<T>;

    fn context(self, message: impl Into<String>) -> Result<T> {
        self.with_context(|| message.into())
    }
}

impl<T, E: Into<Error>> Context<T> for Result<T, E> {
    fn with_context(self, message: impl FnOnce() -> String) -> Result<T> {
        self.map_err(|error| error.into().context(message()))
    }
}

impl<T> Context<T> for Option<T> {
    fn with_context(self, message: impl FnOnce() -> String) -> Result<T> {
        self.ok_or_else(|| Error::permanent(message()))
    }
}

/// Returns a permanent error with a formatted message.
#[macro_export]
macro_rules! bail {
    ($($message:tt)+) => {
        return Err($crate::Error::permanent(format!($($message)+)).into())
    };
}

/// Returns a permanent error with a formatted message, unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            $crate::bail!($($message)+);
        }
    };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn context_keeps_the_kind_and_shows_every_cause_once() {
        let full: Result<(), _> = Err(io::Error::new(io::ErrorKind::StorageFull, "no space"));
        let error = full.context("cannot write x").context("cannot save");
        let error = error.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::DiskFull);
        assert!(error.is_caused_by::<io::Error>());
        assert_eq!(error.root_cause().to_string(), "no space");
        assert_eq!(error.to_string(), "cannot save");
        assert_eq!(
            format!("{error:#}"),
            "cannot save: cannot write x: no space"
        );
    }
}
