//! Zeroshot's public formats: what crosses the wire, and what users write in files.
//!
//! Start with these modules:
//!
//! - `api` declares every JSON-RPC method, and `error` every error code.
//! - `graph` is the file that says which nodes run, and in which order.
//! - `plan` is the file that says which agent or script carries out each node.
//! - `submission` starts a run, and `status` reports on it.
//!
//! The doc comments of types that derive `JsonSchema` become the descriptions in `openrpc.json`
//! and in the API reference, so they are written for users. "The released client" in a comment
//! means the CLI and Python SDK of Zeroshot 10, which must be able to read a target's responses.

pub mod adapter;
pub mod api;
pub mod approval;
pub mod attachments;
pub mod audit;
pub mod budget;
pub mod cache;
pub mod commit_identity;
pub mod connections;
pub mod constraints;
pub mod credentials;
pub mod delivery;
pub mod ending;
pub mod environment;
pub mod error;
pub mod follow_up;
pub mod graph;
pub mod groups;
pub mod head_branch;
pub mod history;
pub mod ids;
pub mod image;
pub mod inbox;
pub mod issue_url;
pub mod issuer;
pub mod json;
pub mod keys;
pub mod location;
pub mod login;
pub mod mcp;
pub mod merge_plan;
pub mod moment;
pub mod network;
pub mod notifications;
pub mod openrpc;
pub mod origin;
pub mod plan;
pub mod profiles;
pub mod receipt;
pub mod report;
pub mod resume;
pub mod review;
pub mod schedule;
pub mod script;
pub mod servers;
pub mod sketch;
pub mod source;
pub mod spend;
pub mod status;
pub mod submission;
pub mod task;
pub mod teams;
pub mod test_gate;
pub mod text;
pub mod time;
pub mod triggers;
pub mod trust;
pub mod unsupported;
pub mod usage;
pub mod users;

// Small types that several of the modules above share. Each is exported by the module whose format
// it belongs to.
mod agent;
mod command;
mod owner;
mod secrets;
mod workspace;
