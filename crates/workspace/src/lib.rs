//! Makes copies of a project that behave like the original, including its ignored files.
//!
//! - [`copies`] creates and retires the disposable copies in which verifiers and linters run.
//! - [`checkout`] runs commands in such copies of the user's own checkout.
//! - [`file_copy`] copies the files that Git does not track, and reuses those of an earlier copy.
//! - [`relocation`] rewrites the absolute paths in those files.
//! - [`ignored`] tracks which ignored files an agent wrote, so that checks do not get them.
//! - [`editable_installs`] repairs the user's Python environment after a local run.

pub mod checkout;
pub mod copies;
pub mod editable_installs;
pub mod file_copy;
pub mod ignored;
pub mod prepared;
pub mod relocation;
#[cfg(test)]
mod tests;
