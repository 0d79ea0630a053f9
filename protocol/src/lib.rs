//! What crosses the wire or goes into a run's record, and the client that speaks it.

pub mod api;
pub mod client;
pub mod error;
pub mod graph;
pub mod ids;
pub mod json;
pub mod keys;
pub mod ledger;
pub mod openrpc;
pub mod origin;
pub mod plan;
pub mod resume;
pub mod source;
pub mod status;
pub mod submission;
pub mod text;
pub mod time;
