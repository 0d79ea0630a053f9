//! Checks a graph and decides what runs next. Nothing here has I/O, a clock or async.

pub mod check;
pub mod document;
pub mod draw;
mod machine;
pub mod process;
pub mod run;
pub mod schema;
pub mod short;
pub mod simulate;
mod spelling;
pub mod templates;
#[cfg(test)]
mod test_graphs;
#[cfg(test)]
mod test_play;

mod value;
