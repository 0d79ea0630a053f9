//! The server's one port: JSON-RPC over WebSocket and HTTP, the HTTP routes of the released client, and the
//! web UI.

mod access;
mod browser;
mod discovery;
mod error;
mod health;
mod http;
mod http_rpc;
pub(crate) mod jsonrpc;
mod listener;
mod proxies;
mod readiness;
mod router;
mod rpc;
mod sign_in;
mod socket;
mod state;
mod tls;
mod webhook;

pub use self::access::{bearer_token, is_from_this_machine};
pub use self::error::ApiError;
pub use self::listener::{HttpListener, serve as listen, serve_http};
pub use self::proxies::Proxies;
pub use self::router::{ROUTES, build_router, serve};
pub use self::tls::{Tls, TlsFiles};
