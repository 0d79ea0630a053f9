//! The ways in which a call to a forge can fail.

use std::fmt::Display;
use std::time::Duration;

use zeroshot_error::{Classified, ErrorKind};
use zeroshot_protocol::text::single_line;

pub type Result<T, E = Error> = std::result::Result<T, E>;

pub(crate) const MAX_MESSAGE_BYTES: usize = 300;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The call may succeed later. A write that fails in this way may still have taken effect.
    #[error("{reason}")]
    Unavailable {
        reason: String,
        retry_after: Duration,
    },
    /// Something answered, but not in the shape that the forge's API documents. The reply may come
    /// from a proxy, so it is transient, and it is never read as an empty result.
    #[error("the forge gives an unexpected reply to {call}: {problem}")]
    UnexpectedReply { call: String, problem: String },
    /// The forge refused the call.
    #[error("{call} is refused with HTTP {status}: {message}")]
    Refused {
        call: String,
        status: u16,
        message: String,
    },
    #[error(transparent)]
    Other(#[from] zeroshot_error::Error),
}

impl Error {
    pub(crate) fn unavailable(reason: impl Into<String>) -> Self {
        Self::Unavailable {
            reason: reason.into(),
            retry_after: Duration::ZERO,
        }
    }

    pub(crate) fn unexpected_reply(call: &str, problem: impl Display) -> Self {
        Self::UnexpectedReply {
            call: call.into(),
            problem: single_line(&problem.to_string(), MAX_MESSAGE_BYTES),
        }
    }

    pub(crate) fn is_unexpected_reply(&self) -> bool {
        matches!(self, Self::UnexpectedReply { .. })
    }

    /// Returns the forge's message if it refused the call with one of these HTTP statuses.
    pub(crate) fn refusal(&self, statuses: &[u16]) -> Option<&str> {
        match self {
            Self::Refused {
                status, message, ..
            } if statuses.contains(status) => Some(message),
            _ => None,
        }
    }

    pub(crate) fn context(self, message: String) -> Self {
        zeroshot_error::Error::from(self).context(message).into()
    }
}

impl Classified for Error {
    fn error_kind(&self) -> ErrorKind {
        match self {
            Self::Unavailable { .. } | Self::UnexpectedReply { .. } => ErrorKind::Transient,
            Self::Refused {
                status: 401 | 403, ..
            } => ErrorKind::Denied,
            Self::Refused { .. } => ErrorKind::Permanent,
            Self::Other(error) => error.kind(),
        }
    }

    fn retry_after(&self) -> Duration {
        match self {
            Self::Unavailable { retry_after, .. } => *retry_after,
            Self::Other(error) => error.retry_after(),
            _ => Duration::ZERO,
        }
    }
}

/// Adds `advice` to an error, unless it is an outage, for which advice about rights would mislead.
pub(crate) fn explain_refusal<T>(result: Result<T>, advice: &str) -> Result<T> {
    result.map_err(|error| match error.error_kind() {
        ErrorKind::Transient => error,
        _ => error.context(advice.into()),
    })
}

/// Turns a refusal with one of these HTTP statuses into `None`.
pub fn ignore_statuses<T>(statuses: &[u16], result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.refusal(statuses).is_some() => Ok(None),
        other => other.map(Some),
    }
}

/// Like `ignore_statuses`, for a refusal that means "there is none" and so lets a delivery go
/// ahead. It counts only if it has a forge's JSON message, which a proxy's error page lacks.
pub(crate) fn none_if_absent<T>(statuses: &[u16], result: Result<T>) -> Result<Option<T>> {
    match &result {
        Err(Error::Refused {
            call,
            status,
            message,
        }) if statuses.contains(status) && message.is_empty() => {
            let problem = format!("HTTP {status} with no message");
            Err(Error::unexpected_reply(call, problem))
        }
        _ => ignore_statuses(statuses, result),
    }
}
