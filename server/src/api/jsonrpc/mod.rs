//! Serves JSON-RPC 2.0 on a WebSocket, for the target and for `zeroshot ui`.
//!
//! Each call runs in a task of its own, so closing the socket cancels no call that was received.

pub(super) mod message;
mod outbox;

use std::collections::HashMap;
use std::sync::Arc;

use axum::body::Body;
use axum::response::Response;
use futures_util::{AsyncRead, AsyncWrite};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use soketto::connection::Error as SocketError;
use tokio::io::BufStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::compat::TokioAsyncReadCompatExt;
use tokio_util::sync::CancellationToken;
use zeroshot_protocol::api::{CANCEL, Cancel};
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::json::{self, MAX_BYTES};

pub use self::message::notification;
use self::message::{Rejection, Request};
use self::outbox::{Outbox, Slot, Slots};

/// The most unanswered calls and open subscriptions on one socket.
const MAX_OPEN_CALLS: usize = 1024;
/// The most calls of one socket that are running, or whose answer is not yet written.
const MAX_RUNNING_CALLS: usize = 8;
/// The most batches of events of one socket that are being read, or are not yet written.
const MAX_UNSENT_BATCHES: usize = 2;
/// A socket is not read while its unanswered requests are this large together.
const MAX_REQUEST_BYTES: usize = 2 * MAX_BYTES;
const READ_BUFFER_BYTES: usize = 4 << 10;
const WRITE_BUFFER_BYTES: usize = 32 << 10;

/// Carries out the calls of one socket. It is dropped once the socket and all its calls have ended.
pub trait Dispatcher: Send + Sync + 'static {
    fn dispatch(self: Arc<Self>, call: Call) -> impl Future<Output = ()> + Send;
}

/// A request that has yet to be answered.
pub struct Call {
    pub method: String,
    id: Box<RawValue>,
    params: Option<Box<RawValue>>,
    socket: Arc<Socket>,
    slot: Slot,
    open_call: OwnedSemaphorePermit,
    request_bytes: OwnedSemaphorePermit,
}

/// An open subscription, which can send events.
pub struct Subscriber {
    id: String,
    socket: Arc<Socket>,
    cancelled: CancellationToken,
    _open_call: OwnedSemaphorePermit,
}

struct Socket {
    outbox: Outbox,
    call_slots: Slots,
    event_slots: Slots,
    /// Cancelled when the socket is no longer read. Each subscription has a child of it.
    stopped: CancellationToken,
    subscriptions: Mutex<HashMap<String, CancellationToken>>,
}

/// Accepts a WebSocket upgrade, and serves the socket in the background. Once `stop` completes, the
/// calls that were received are answered and the socket is closed.
pub fn accept(
    mut request: axum::extract::Request,
    dispatcher: impl Dispatcher,
    stop: impl Future<Output = ()> + Send + 'static,
) -> Result<Response, Error> {
    let mut handshake = soketto::handshake::http::Server::new();
    let response = handshake.receive_request(&request).map_err(|error| {
        let path = request.uri().path();
        let message = format!("{path} is a WebSocket; ask for an upgrade ({error})");
        Error::new(Code::RequestInvalid, message)
    })?;
    let upgrade = hyper::upgrade::on(&mut request);
    tokio::spawn(async move {
        let served = async {
            let stream = TokioIo::new(upgrade.await?);
            let stream = BufStream::with_capacity(READ_BUFFER_BYTES, WRITE_BUFFER_BYTES, stream);
            serve(
                handshake.into_builder(stream.compat()),
                Arc::new(dispatcher),
                stop,
            )
            .await
        };
        if let Err(error) = served.await {
            tracing::debug!("a socket ended: {error:#}");
        }
    });
    Ok(response.map(|()| Body::empty()))
}

async fn serve(
    mut builder: soketto::connection::Builder<impl AsyncRead + AsyncWrite + Unpin>,
    dispatcher: Arc<impl Dispatcher>,
    stop: impl Future<Output = ()>,
) -> anyhow::Result<()> {
    builder.set_max_message_size(MAX_BYTES);
    let (sender, mut receiver) = builder.finish();
    let (outbox, queue) = outbox::channel();
    let socket = Arc::new(Socket {
        outbox,
        call_slots: Slots::new(MAX_RUNNING_CALLS),
        event_slots: Slots::new(MAX_UNSENT_BATCHES),
        stopped: CancellationToken::new(),
        subscriptions: Mutex::default(),
    });
    let stopped = socket.stopped.clone().drop_guard();
    let mut writing = std::pin::pin!(queue.write_to(sender));
    tokio::select! {
        read = socket.read_requests(&mut receiver, &dispatcher) => return Ok(read?),
        written = &mut writing => return written,
        () = stop => drop(stopped),
    }
    writing.await
}

impl Socket {
    async fn read_requests(
        self: Arc<Self>,
        receiver: &mut soketto::Receiver<impl AsyncRead + AsyncWrite + Unpin>,
        dispatcher: &Arc<impl Dispatcher>,
    ) -> Result<(), SocketError> {
        let open_calls = Arc::new(Semaphore::new(MAX_OPEN_CALLS));
        let request_bytes = Arc::new(Semaphore::new(MAX_REQUEST_BYTES));
        let rejection_slot = Slots::new(1);
        let reject = async |response| {
            self.outbox
                .send(rejection_slot.take().await, vec![response])
                .await
        };
        loop {
            let mut bytes = Vec::new();
            let request = match receiver.receive_data(&mut bytes).await {
                Ok(_) => Request::parse(&bytes),
                Err(SocketError::MessageTooLarge { .. }) => {
                    Err(Rejection::TooLarge.response(RawValue::NULL))
                }
                Err(SocketError::Closed) => return Ok(()),
                Err(error) => return Err(error),
            };
            let size = bytes.len() as u32;
            drop(bytes);
            let (id, method, params) = match request {
                Ok(Request {
                    id: Some(id),
                    method,
                    params,
                    ..
                }) => (id, method, params),
                Ok(notification) => {
                    self.handle_notification(&notification);
                    continue;
                }
                Err(response) => {
                    reject(response).await;
                    continue;
                }
            };
            let Ok(open_call) = open_calls.clone().try_acquire_owned() else {
                reject(Rejection::TooManyCalls.response(&id)).await;
                continue;
            };
            let request_bytes = request_bytes.clone().acquire_many_owned(size).await;
            let request_bytes = request_bytes.expect("the semaphore is never closed");
            let socket = self.clone();
            let dispatcher = dispatcher.clone();
            tokio::spawn(async move {
                let slot = socket.call_slots.take().await;
                let call = Call {
                    method,
                    id,
                    params,
                    socket,
                    slot,
                    open_call,
                    request_bytes,
                };
                // Boxed, so that a call which waits for its slot takes little memory.
                Box::pin(dispatcher.dispatch(call)).await;
            });
        }
    }

    fn handle_notification(&self, notification: &Request) {
        if notification.method == CANCEL
            && let Some(params) = &notification.params
            && let Ok(Cancel { subscription_id }) = json::parse(params.get().as_bytes())
            && let Some(subscription) = self.subscriptions.lock().get(&subscription_id)
        {
            subscription.cancel();
        }
    }
}

impl Call {
    /// Parses the params, and frees their text.
    pub fn take_params<T: DeserializeOwned>(&mut self) -> Result<T, Error> {
        message::parse_params(self.params.take())
    }

    /// Returns true if the socket has closed, so that no answer can reach the client.
    pub fn is_abandoned(&self) -> bool {
        self.socket.outbox.is_closed()
    }

    pub async fn answer(self, result: Result<impl Serialize, Error>) {
        let response = message::response(&self.id, result);
        self.socket.outbox.send(self.slot, vec![response]).await;
    }

    pub async fn reject_unknown_method(self) {
        let response = Rejection::UnknownMethod.response(&self.id);
        self.socket.outbox.send(self.slot, vec![response]).await;
    }

    /// Answers the call with the result that opens the subscription `id`.
    pub async fn subscribe(self, id: String, result: impl Serialize) -> Subscriber {
        let Self {
            socket,
            slot,
            open_call,
            request_bytes: _request_bytes,
            ..
        } = self;
        let cancelled = socket.stopped.child_token();
        socket
            .subscriptions
            .lock()
            .insert(id.clone(), cancelled.clone());
        let response = message::response(&self.id, Ok(result));
        socket.outbox.send(slot, vec![response]).await;
        Subscriber {
            id,
            socket,
            cancelled,
            _open_call: open_call,
        }
    }
}

impl Subscriber {
    /// Runs `sending` until it ends, the client cancels the subscription or the socket stops.
    pub async fn run(&self, sending: impl Future<Output = ()>) {
        tokio::select! {
            biased;
            () = self.cancelled.cancelled() => {}
            () = sending => {}
        }
    }

    /// Waits until the socket has room for another batch of events.
    pub async fn reserve(&self) -> Slot {
        self.socket.event_slots.take().await
    }

    pub async fn send(&self, slot: Slot, notifications: Vec<String>) {
        self.socket.outbox.send(slot, notifications).await;
    }
}

impl Drop for Subscriber {
    fn drop(&mut self) {
        self.socket.subscriptions.lock().remove(&self.id);
    }
}
