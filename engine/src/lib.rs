//! Checks a graph and decides what runs next. Nothing here has I/O, a clock or async.

pub mod check;
mod value;
