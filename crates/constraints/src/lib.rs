//! The constraints gate, which checks a change against protected paths, size limits and linters.
//!
//! The gate rejects only the problems that a change introduces, and none that the base already had.
//! [`check`] runs it inside a run, and [`check_checkout`] runs it for `zeroshot gate`.

mod compare;
mod findings;
mod formats;
mod gate;
mod golangci;
mod limits;
mod linter;
mod pattern;
mod result;
mod standalone;
#[cfg(test)]
mod tests;

pub use gate::check;
pub use golangci::private_cache_variable;
pub use limits::{check_patterns, protected_paths};
pub use linter::{LinterOutput, LinterRunner, read_output};
pub use result::GateResult;
pub use standalone::check_checkout;
