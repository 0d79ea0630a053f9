//! Opens a WebSocket for a caller, within the limits of its key and of the server.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::response::Response;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use zeroshot_protocol::error::{Code, Error};

use super::access::{self, Visit};
use super::jsonrpc::{self, Call, Dispatcher};
use super::rpc::{self, Methods};
use super::{Api, Refusal};
use crate::auth::Caller;
use crate::metrics::Counted;
use crate::service::Service;

const MAX_SOCKETS: usize = 20_000;

pub struct Sockets {
    open: Arc<Semaphore>,
    methods: Arc<Methods>,
}

/// One socket. It counts against the limits on sockets until its last call has ended.
pub struct Connection {
    pub caller: Caller,
    pub address: IpAddr,
    methods: Arc<Methods>,
    _key_permit: OwnedSemaphorePermit,
    _server_permit: OwnedSemaphorePermit,
    _counted: Counted,
}

impl Sockets {
    pub fn new(service: &Arc<Service>) -> Self {
        Self {
            open: Arc::new(Semaphore::new(MAX_SOCKETS)),
            methods: Arc::new(rpc::methods(service)),
        }
    }
}

pub async fn upgrade(State(api): State<Arc<Api>>, request: Request) -> Result<Response, Refusal> {
    let (visit, bearer) = (
        Visit::of(request.extensions()),
        access::bearer(request.headers()),
    );
    visit.name("connect");
    let caller = api
        .service
        .authority
        .by_key_or_ticket(bearer, visit.address)
        .await?;
    open(&api, caller, request).await
}

pub async fn open(api: &Api, caller: Caller, request: Request) -> Result<Response, Refusal> {
    let visit = Visit::of(request.extensions());
    let caller = visit.admit(api, caller).await?;
    let server_permit = api.sockets.open.clone().try_acquire_owned().map_err(|_| {
        let message = format!("the server has {MAX_SOCKETS} open sockets; try again later");
        Error::new(Code::SocketLimit, message)
    })?;
    let key_ended = caller.ended();
    let connection = Connection {
        address: visit.address,
        methods: api.sockets.methods.clone(),
        _key_permit: caller.quota().socket()?,
        _server_permit: server_permit,
        _counted: api.service.metrics.sockets.count(),
        caller,
    };
    Ok(jsonrpc::accept(request, connection, key_ended)?)
}

impl Dispatcher for Connection {
    async fn dispatch(self: Arc<Self>, call: Call) {
        match self.methods.get(call.method.as_str()) {
            Some(method) => method(self.clone(), call).await,
            None => call.reject_unknown_method().await,
        }
    }
}
