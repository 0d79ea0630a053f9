//! The errors of a call, and which of them are worth a retry.

use std::io;

use reqwest::StatusCode;
use rustls::CertificateError;
use tokio_tungstenite::tungstenite;
use zeroshot_protocol::error::{self, Code};
use zeroshot_protocol::json;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The target responded with an error.
    #[error(transparent)]
    Refused(#[from] error::Error),
    /// The connection could not be made, or was lost.
    #[error("{0}")]
    Unreachable(String),
    /// The target's TLS certificate was not accepted.
    #[error("{message}")]
    Certificate {
        problem: CertificateProblem,
        message: String,
    },
    /// The peer did not follow the protocol.
    #[error("{0}")]
    Protocol(String),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CertificateProblem {
    /// No certificate authority that this machine trusts has signed the certificate.
    Untrusted,
    /// The certificate is wrong in another way. For example, it has expired or names another host.
    Invalid,
}

impl Error {
    /// Returns true if the same call may succeed later.
    pub fn is_transient(&self) -> bool {
        match self {
            // A target can replace its certificate while it runs, so a retry may find a valid one.
            Self::Unreachable(_) | Self::Certificate { .. } => true,
            Self::Refused(refusal) => matches!(refusal.code, Code::RateLimit | Code::Internal),
            Self::Protocol(_) => false,
        }
    }

    pub(crate) fn from_response(status: StatusCode, body: &[u8]) -> Self {
        match json::parse(body) {
            Ok(refusal) => Self::Refused(refusal),
            Err(_) if status.is_server_error() => Self::Unreachable(format!("HTTP {status}")),
            Err(_) => Self::Protocol(format!(
                "the server responded with HTTP {status}, so it is not a Zeroshot target"
            )),
        }
    }

    /// Returns true if the target responded with this error code.
    pub fn has_code(&self, code: Code) -> bool {
        matches!(self, Self::Refused(refusal) if refusal.code == code)
    }
}

impl From<tungstenite::Error> for Error {
    fn from(error: tungstenite::Error) -> Self {
        let message = error.to_string();
        match error {
            tungstenite::Error::Http(response) => Self::from_response(
                response.status(),
                response.body().as_deref().unwrap_or_default(),
            ),
            tungstenite::Error::Capacity(_) => Self::Protocol(message),
            tungstenite::Error::Io(cause) => match certificate_problem(&cause) {
                Some(problem) => Self::Certificate { problem, message },
                None => Self::Unreachable(message),
            },
            _ => Self::Unreachable(message),
        }
    }
}

impl From<reqwest::Error> for Error {
    fn from(error: reqwest::Error) -> Self {
        let first: &dyn std::error::Error = &error;
        let causes = Vec::from_iter(std::iter::successors(Some(first), |error| {
            (*error).source()
        }));
        let message = causes.last().map(ToString::to_string).unwrap_or_default();
        let mut io_errors = causes.iter().filter_map(|cause| cause.downcast_ref());
        match io_errors.find_map(certificate_problem) {
            Some(problem) => Self::Certificate { problem, message },
            None => Self::Unreachable(message),
        }
    }
}

/// Finds the certificate error, if any, that the TLS layer has wrapped in an I/O error.
fn certificate_problem(error: &io::Error) -> Option<CertificateProblem> {
    // The WebSocket library reports `NotFound` if this machine trusts no authority at all.
    if error.kind() == io::ErrorKind::NotFound {
        return Some(CertificateProblem::Untrusted);
    }
    let cause = error.get_ref()?;
    if let Some(wrapped) = cause.downcast_ref() {
        return certificate_problem(wrapped);
    }
    match cause.downcast_ref()? {
        rustls::Error::InvalidCertificate(
            CertificateError::UnknownIssuer | CertificateError::BadSignature,
        ) => Some(CertificateProblem::Untrusted),
        rustls::Error::InvalidCertificate(_) => Some(CertificateProblem::Invalid),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn problem_of(cause: CertificateError) -> Option<CertificateProblem> {
        let cause = rustls::Error::InvalidCertificate(cause);
        let wrapped = io::Error::new(io::ErrorKind::InvalidData, cause);
        match tungstenite::Error::Io(wrapped).into() {
            Error::Certificate { problem, .. } => Some(problem),
            _ => None,
        }
    }

    #[test]
    fn an_unknown_authority_is_told_apart_from_other_certificate_errors() {
        assert_eq!(
            problem_of(CertificateError::UnknownIssuer),
            Some(CertificateProblem::Untrusted)
        );
        assert_eq!(
            problem_of(CertificateError::Expired),
            Some(CertificateProblem::Invalid)
        );
    }
}
