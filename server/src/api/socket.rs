//! Opens a WebSocket for a caller, within the limits of its key and of the server.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::response::Response;
use tokio::sync::OwnedSemaphorePermit;
use zeroshot_protocol::error::{Code, Error};

use super::access::{self, RequestContext};
use super::error::ApiError;
use super::jsonrpc::{self, Call, Dispatcher};
use super::rpc::Methods;
use super::state::{ApiState, MAX_SOCKETS};
use crate::auth::Caller;
use crate::metrics::GaugeGuard;

/// One socket. It counts against the limits on sockets until its last call has ended.
struct Connection {
    caller: Caller,
    address: IpAddr,
    methods: Arc<Methods>,
    _key_permit: OwnedSemaphorePermit,
    _server_permit: OwnedSemaphorePermit,
    _gauge_guard: GaugeGuard,
}

pub async fn upgrade(
    State(api): State<Arc<ApiState>>,
    request: Request,
) -> Result<Response, ApiError> {
    let context = RequestContext::from_extensions(request.extensions());
    context.set_action("connect");
    let authenticator = &api.service.authenticator;
    let token = access::bearer_token(request.headers());
    let caller = authenticator
        .by_key_or_ticket(token, context.address)
        .await?;
    open(&api, caller, request).await
}

pub async fn open(api: &ApiState, caller: Caller, request: Request) -> Result<Response, ApiError> {
    let context = RequestContext::from_extensions(request.extensions());
    let caller = context.admit(api, caller).await?;
    let server_permit = api
        .socket_permits
        .clone()
        .try_acquire_owned()
        .map_err(|_| {
            let message = format!("the server has {MAX_SOCKETS} open sockets; try again later");
            Error::new(Code::SocketLimit, message)
        })?;
    let key_ended = caller.ended();
    let connection = Connection {
        address: context.address,
        methods: api.methods.clone(),
        _key_permit: caller.quota().acquire_socket()?,
        _server_permit: server_permit,
        _gauge_guard: api.service.metrics.sockets.track(),
        caller,
    };
    Ok(jsonrpc::accept(request, connection, key_ended)?)
}

impl Dispatcher for Connection {
    async fn dispatch(self: Arc<Self>, call: Call) {
        match self.methods.get(call.method.as_str()) {
            Some(method) => (method.on_socket)(self.caller.clone(), self.address, call).await,
            None => call.reject_unknown_method().await,
        }
    }
}
