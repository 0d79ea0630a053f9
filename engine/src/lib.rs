//! Checks a graph and decides what runs next. Nothing here has I/O, a clock or async.

pub mod check;
mod machine;
pub mod run;
pub mod simulate;
pub mod templates;
#[cfg(test)]
mod test_graphs;
mod value;
