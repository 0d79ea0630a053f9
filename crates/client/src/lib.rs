//! A client for a target's JSON-RPC API, over a WebSocket.
//!
//! `Client` is one connection, and makes one call at a time. `ReconnectingEvents` follows a
//! subscription across broken connections. `SignInClient` gets keys.

mod connection;
mod error;
mod reconnect;
mod sign_in;

pub use connection::{Client, Events};
pub use error::{CertificateProblem, Error};
pub use reconnect::{ReconnectPolicy, ReconnectingEvents};
pub use sign_in::{Poll, SignInClient, github_id_token};
