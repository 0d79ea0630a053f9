//! Helpers that the engine's unit tests share.

pub mod facts;
pub mod graphs;
pub mod random_run;
