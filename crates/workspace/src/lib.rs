//! Makes copies of a project that behave like the original, with its ignored files.

pub mod copies;
pub mod editable_installs;
pub mod ignored;
pub mod relocation;
pub mod replica;

#[cfg(test)]
mod tests;
