//! Checks a graph and decides what runs next. This crate has no I/O, no clock and no async code.
//!
//! A process goes through the modules in this order:
//!
//! 1. [`document`] parses a JSON or YAML file and remembers where each value is written.
//! 2. [`process`] turns documents into a graph and a runtime plan. It uses [`short`] to compile
//!    the short form, in which the built-in [`templates`] are written.
//! 3. [`check`] validates the graph, the plan and the input. This is called admission.
//! 4. [`run`] takes facts, such as "this turn ended", and returns decisions, such as "begin this
//!    execution". It asks the private `interpreter` module which nodes come next.
//!
//! [`simulate`], [`draw`] and [`schema`] are tools for the author of a process.

mod add_delivery;
pub mod check;
pub mod document;
pub mod draw;
mod interpreter;
pub mod process;
pub mod run;
pub mod schema;
pub mod short;
pub mod simulate;
pub mod spelling;
pub mod templates;
#[cfg(test)]
mod test_support;
mod value;
