//! Finds the secrets that a run declares, in the request or in the store. Other secrets in the
//! request are dropped.
//!
//! Clients send whatever their environment holds under a declared name. A stored connection that
//! may be used therefore comes before a sent one, unless the request prefers what it sends.
//! `connection_access` decides which stored connections may be used.

mod git;
mod hosts;
mod model_endpoints;
mod resolve;
mod resume;
mod sources;

pub use self::model_endpoints::is_model_key;
