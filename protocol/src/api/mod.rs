//! The JSON-RPC API. Each method is declared once, in `methods.rs`. The server, the client and
//! `openrpc.json` all follow that declaration.

mod methods;
mod types;

use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::methods::*;
pub use self::types::*;
use crate::error::Code;
use crate::ids::Cursor;
use crate::keys::Scope;
use crate::status::{AttachEvent, LogEvent, WatchEvent};

pub const PROTOCOL_VERSION: &str = "openengine.cluster/v1";
/// The HTTP path at which a target serves its WebSocket.
pub const SOCKET_PATH: &str = "/native-v2/oecp";
/// The HTTP path at which a target takes calls and batches with `POST`.
pub const HTTP_PATH: &str = "/rpc";
/// The maximum size of one message from the target.
pub const MAX_RESPONSE_BYTES: usize = 16 << 20;

/// The notification that carries one event of a subscription.
pub const EVENT: &str = "event";
/// The notification by which the server ends a subscription.
pub const CLOSED: &str = "subscription/closed";
/// The notification by which the client ends a subscription.
pub const CANCEL: &str = "subscription/cancel";

/// A type that can be sent as JSON and described in `openrpc.json`.
pub trait Wire: Serialize + DeserializeOwned + JsonSchema + Clone + Send + 'static {}
impl<T: Serialize + DeserializeOwned + JsonSchema + Clone + Send + 'static> Wire for T {}

/// A JSON-RPC method.
pub trait Method: 'static {
    const NAME: &str;
    const SUMMARY: &str;
    /// The scope that the caller's key needs, or `None` if any valid key may call the method.
    const SCOPE: Option<Scope>;
    /// The errors that the method can return, in addition to those that every method can.
    const ERRORS: &[Code];
    type Params: Wire;
    type Result: Wire;
}

/// A method whose result is followed by `event` notifications, and then by `subscription/closed`.
pub trait Subscription: Method {
    type Event: Wire + HasCursor;
}

/// An event of a subscription.
pub trait HasCursor {
    /// Returns the cursor from which a broken subscription continues after this event, or `None` if
    /// its events cannot be replayed.
    fn cursor(&self) -> Option<Cursor>;
}

impl HasCursor for WatchEvent {
    fn cursor(&self) -> Option<Cursor> {
        Some(self.cursor)
    }
}

impl HasCursor for LogEvent {
    fn cursor(&self) -> Option<Cursor> {
        Some(self.cursor)
    }
}

impl HasCursor for AttachEvent {
    fn cursor(&self) -> Option<Cursor> {
        None
    }
}

/// An operation that `visit_all` applies to every method.
pub trait Visitor {
    fn call<M: Method>(&mut self);
    fn subscription<S: Subscription>(&mut self);
}

/// A description of a method, for code that only learns the method's name at run time.
#[derive(Clone, Copy)]
pub struct MethodInfo {
    pub name: &'static str,
    pub scope: Option<Scope>,
    pub has_events: bool,
}

impl MethodInfo {
    /// Looks up a method by its name.
    pub fn of(name: &str) -> Option<Self> {
        let mut methods = Vec::<Self>::new();
        visit_all(&mut methods);
        methods.into_iter().find(|method| method.name == name)
    }
}

impl Visitor for Vec<MethodInfo> {
    fn call<M: Method>(&mut self) {
        self.push(MethodInfo {
            name: M::NAME,
            scope: M::SCOPE,
            has_events: false,
        });
    }

    fn subscription<S: Subscription>(&mut self) {
        self.push(MethodInfo {
            name: S::NAME,
            scope: S::SCOPE,
            has_events: true,
        });
    }
}
