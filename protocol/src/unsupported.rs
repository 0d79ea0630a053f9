//! The refusal of a valid run that this installation cannot carry out.

/// A part of a valid run that cannot be carried out.
#[derive(Debug, thiserror::Error)]
#[error("{subject} {problem}")]
pub struct Unsupported {
    pub subject: String,
    pub problem: String,
}
