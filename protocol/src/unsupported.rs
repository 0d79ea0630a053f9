//! The error for a valid run that this installation cannot carry out.

/// A part of a valid run that cannot be carried out. `subject` and `problem` form one sentence.
#[derive(Debug, thiserror::Error)]
#[error("{subject} {problem}")]
pub struct Unsupported {
    pub subject: String,
    pub problem: String,
}
