//! The server's one port: JSON-RPC over WebSocket, the HTTP routes of the released client, and the
//! web UI.

mod access;
mod browser;
mod discovery;
mod error;
mod health;
mod http;
pub(crate) mod jsonrpc;
mod listener;
mod readiness;
mod router;
mod rpc;
mod socket;
mod state;
mod tls;
mod webhook;

pub use self::access::{bearer_token, is_from_this_machine};
pub use self::error::ApiError;
pub use self::listener::{HttpListener, serve as listen, serve_http};
pub use self::router::{ROUTES, build_router, serve};
pub use self::tls::{Tls, TlsFiles};
