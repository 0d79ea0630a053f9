//! What crosses the wire or goes into a run's record, and the client that speaks it.

pub mod graph;
pub mod json;
pub mod plan;
pub mod text;
