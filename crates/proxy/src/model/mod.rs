//! The model proxy. An agent calls it with a placeholder, and it calls the provider with the key.
//!
//! | Module | Its job |
//! | --- | --- |
//! | `route` | Which methods and paths are passed on |
//! | `headers` | Which headers are passed on, and the swap of the key |
//! | `request_body`, `content` | What a call may ask for |
//! | `events`, `usage` | Reads the usage from a response as it streams by |

mod content;
mod events;
mod headers;
mod request_body;
mod route;
mod usage;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use http_body_util::{BodyExt, LengthLimitError, Limited, StreamBody};
use hyper::body::{Body as _, Bytes, Frame, Incoming};
use hyper::header::{CONTENT_ENCODING, CONTENT_LENGTH, UPGRADE};
use hyper::{HeaderMap, StatusCode, Version};
use serde_json::json;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use url::Url;
use uuid::Uuid;
use zeroshot_protocol::network::Destination;

pub use self::headers::Credential;
use self::request_body::CallRequest;
use self::route::Route;
pub use self::usage::Call;
use self::usage::UsageReader;
use crate::dialer::{AddressScope, DialError, Dialer};
use crate::http::{self, Body, BoxError, Request, Response};
use crate::http_client::HttpClient;
use crate::server_proxy::PrivateHosts;

/// The limit on one request's body, and on all bodies that one container has waiting at once.
const MAX_REQUEST_BYTES: usize = 64 << 20;
const MAX_ERROR_BYTES: usize = 1 << 20;
/// A shorter key, such as the `none` of a local model, may be a part of any text.
const MIN_DISTINCT_KEY_BYTES: usize = 12;
/// How long a response is still read after its client has gone. Its usage comes last.
const HANG_UP_GRACE: Duration = Duration::from_secs(5);
/// The same, once the client's container has ended.
const SHUTDOWN_GRACE: Duration = Duration::from_millis(250);

/// Where one agent's calls go.
pub struct Upstream {
    /// The provider's base URL. Its login and its query are added to each call.
    pub url: Url,
    pub scope: AddressScope,
    pub credentials: Vec<Credential>,
    /// The names and values of further headers for each call, such as a gateway's own key.
    pub custom_headers: Vec<(String, String)>,
    /// Whether a call may use tools with which the provider reaches the web.
    pub allows_web_tools: bool,
}

impl Upstream {
    /// Returns the text with each key replaced by its placeholder.
    pub fn without_keys(&self, text: &str) -> String {
        self.credentials
            .iter()
            .fold(text.into(), |text, credential| {
                let is_key = text.trim() == credential.key;
                if is_key || credential.key.len() >= MIN_DISTINCT_KEY_BYTES {
                    text.replace(&credential.key, &credential.placeholder)
                } else {
                    text
                }
            })
    }
}

/// Allows and counts one agent's calls.
#[async_trait]
pub trait CallMeter: Send + Sync {
    /// Returns whether another call may be made, or `None` if that cannot be told just now.
    async fn admits_call(&self) -> Option<bool>;

    /// Records what a call has used so far. It is called before the client sees that usage.
    fn record(&self, id: Uuid, call: &Call);

    /// Says that the provider did not answer. An agent's CLI would show only the status.
    async fn on_unreachable(&self, message: &str);
}

pub struct ModelProxy {
    upstream: Upstream,
    meter: Arc<dyn CallMeter>,
    client: HttpClient,
    body_permits: Arc<Semaphore>,
    calls: TaskTracker,
    /// Cancelled to cut the calls that are still under way.
    cut: CancellationToken,
}

/// Why the proxy itself answers a request.
struct Rejection(StatusCode, String);

/// A request that has passed every check.
struct CheckedRequest {
    request: hyper::Request<Body>,
    /// `None` for a request that costs nothing, such as one for the list of models.
    call: Option<CallRequest>,
    body_permit: OwnedSemaphorePermit,
}

impl ModelProxy {
    pub fn new(dialer: Arc<Dialer>, upstream: Upstream, meter: Arc<dyn CallMeter>) -> Self {
        Self {
            client: HttpClient::new(dialer, upstream.scope),
            body_permits: Arc::new(Semaphore::new(MAX_REQUEST_BYTES)),
            calls: TaskTracker::new(),
            cut: CancellationToken::new(),
            upstream,
            meter,
        }
    }

    pub fn upstream(&self) -> &Upstream {
        &self.upstream
    }

    /// Ends the calls that are still under way, and returns once their usage is recorded.
    pub async fn finish(&self) {
        self.calls.close();
        let _ = tokio::time::timeout(SHUTDOWN_GRACE, self.calls.wait()).await;
        self.cut.cancel();
        self.calls.wait().await;
    }

    pub(crate) async fn answer(self: Arc<Self>, request: Request) -> Response {
        let checked = match self.check(request).await {
            Ok(checked) => checked,
            Err(rejection) => return rejection.into(),
        };
        // The call has a task of its own, so that it is metered even if its client hangs up.
        let (respond, response) = oneshot::channel();
        let proxy = self.clone();
        self.calls
            .spawn(async move { proxy.call(checked, respond).await });
        let ended = |_| Rejection(StatusCode::BAD_GATEWAY, "the agent has ended".into()).into();
        response.await.unwrap_or_else(ended)
    }

    async fn check(&self, request: Request) -> Result<CheckedRequest, Rejection> {
        let (head, body) = request.into_parts();
        if head.headers.contains_key(UPGRADE) {
            // On this status, Codex changes to HTTP at once.
            let message = "use HTTP, since calls over a WebSocket are not counted";
            return Err(Rejection(StatusCode::UPGRADE_REQUIRED, message.into()));
        }
        if head.headers.contains_key(CONTENT_ENCODING) {
            let message = "send the request without compression";
            return Err(Rejection(
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                message.into(),
            ));
        }
        let headers = headers::for_provider(&head.headers, &self.upstream)?;
        let route = Route::find(&head.method, &head.uri, &self.upstream.url)?;
        let (mut body, body_permit) = self.read_body(body).await?;
        let mut call = None;
        if head.method == hyper::Method::POST {
            let inspected = request_body::inspect(&mut body, &route, &self.upstream)?;
            call = Some(inspected).filter(|_| route.is_metered());
        }
        if call.is_some() {
            self.check_budget().await?;
        }
        let mut request = hyper::Request::new(http::full_body(body));
        *request.method_mut() = head.method;
        *request.uri_mut() = route.uri;
        *request.headers_mut() = headers;
        Ok(CheckedRequest {
            request,
            call,
            body_permit,
        })
    }

    async fn check_budget(&self) -> Result<(), Rejection> {
        match self.meter.admits_call().await {
            Some(true) => Ok(()),
            // A client would retry a 429 until its node timed out.
            Some(false) => Err(Rejection::forbidden(
                "the run has spent its budget, or is ending",
            )),
            None => {
                let message = "the run's budget cannot be checked just now; try again";
                Err(Rejection(StatusCode::SERVICE_UNAVAILABLE, message.into()))
            }
        }
    }

    async fn read_body(&self, body: Incoming) -> Result<(Bytes, OwnedSemaphorePermit), Rejection> {
        let too_large = || {
            let message = "the request is over 64 MiB; send less of the conversation";
            Rejection(StatusCode::PAYLOAD_TOO_LARGE, message.into())
        };
        let limit = MAX_REQUEST_BYTES as u64;
        let length = body.size_hint().exact().unwrap_or(limit);
        if length > limit {
            return Err(too_large());
        }
        let permits = self.body_permits.clone().acquire_many_owned(length as u32);
        let mut permit = permits.await.map_err(|_| too_large())?;
        let collected = Limited::new(body, MAX_REQUEST_BYTES).collect().await;
        let collected = collected.map_err(|cause| match cause.downcast_ref::<LengthLimitError>() {
            Some(_) => too_large(),
            None => Rejection(
                StatusCode::BAD_REQUEST,
                format!("cannot read the request: {cause}"),
            ),
        });
        let bytes = collected?.to_bytes();
        drop(permit.split(permit.num_permits().saturating_sub(bytes.len())));
        Ok((bytes, permit))
    }

    /// Calls the provider, sends the response's head to `respond`, and streams its body.
    async fn call(&self, checked: CheckedRequest, mut respond: oneshot::Sender<Response>) {
        let id = Uuid::new_v4();
        let mut call = checked.call.map(Call::from);
        // The call is recorded before it is sent, in case the server is killed while it waits.
        if let Some(call) = &call {
            self.meter.record(id, call);
        }
        let sent = tokio::select! {
            sent = self.client.send(checked.request) => sent,
            () = self.given_up(respond.closed()) => return self.record_unanswered(id, call),
        };
        drop(checked.body_permit);
        let is_success = sent.as_ref().is_ok_and(|sent| sent.status().is_success());
        if let Some(mut refused) = call.take_if(|_| !is_success) {
            refused.is_complete = true;
            refused.has_ended = true;
            self.meter.record(id, &refused);
        }
        let (mut head, body) = match sent {
            Ok(response) => response.into_parts(),
            Err(error) => return drop(respond.send(self.unreachable(error).await.into())),
        };
        head.version = Version::HTTP_11;
        headers::for_agent(&mut head.headers);
        let Some(call) = call else {
            let body = if is_success {
                http::streamed_body(body)
            } else {
                head.headers.remove(CONTENT_LENGTH);
                let read = self.cut.run_until_cancelled(self.read_error(body));
                http::full_body(read.await.unwrap_or_default())
            };
            return drop(respond.send(Response::from_parts(head, body)));
        };
        // Without a length, the client cannot finish before the call's usage is recorded.
        head.headers.remove(CONTENT_LENGTH);
        let reader = UsageReader::new(call, &head.headers);
        let (frames, mut receiver) = mpsc::channel(1);
        let received = futures_util::stream::poll_fn(move |context| receiver.poll_recv(context));
        let relayed = StreamBody::new(received).boxed_unsync();
        let _ = respond.send(Response::from_parts(head, relayed));
        self.relay(id, body, reader, frames).await;
    }

    /// Passes each chunk on as it arrives, after the reader has seen it.
    async fn relay(
        &self,
        id: Uuid,
        mut body: Incoming,
        mut reader: UsageReader,
        frames: mpsc::Sender<Result<Frame<Bytes>, BoxError>>,
    ) {
        let copy = async {
            while let Some(frame) = body.frame().await {
                let frame = frame?;
                if frame.data_ref().is_some_and(|data| reader.read(data)) {
                    self.meter.record(id, &reader.call);
                }
                let _ = frames.send(Ok(frame)).await;
            }
            Ok::<(), BoxError>(())
        };
        let (copied, is_abandoned) = tokio::select! {
            copied = copy => (copied, false),
            () = self.given_up(frames.closed()) => (Err("the call was cut".into()), true),
        };
        self.meter.record(id, &reader.finish(is_abandoned));
        if let Err(error) = copied {
            // The client's connection is broken off, so that it sees an error and retries.
            let _ = self.cut.run_until_cancelled(frames.send(Err(error))).await;
        }
    }

    /// Records a call whose response never began. One that was cut with its job is not estimated.
    fn record_unanswered(&self, id: Uuid, call: Option<Call>) {
        if let Some(call) = call {
            let reader = UsageReader::new(call, &HeaderMap::new());
            let call = reader.finish(!self.cut.is_cancelled());
            self.meter.record(id, &call);
        }
    }

    /// Waits until nobody will read a response any more, and its usage is not worth waiting for.
    async fn given_up(&self, client_gone: impl Future<Output = ()>) {
        let grace = async {
            client_gone.await;
            tokio::time::sleep(HANG_UP_GRACE).await;
        };
        self.cut.run_until_cancelled(grace).await;
    }

    /// Reads an error's body, in which a gateway may repeat the key that it refused.
    async fn read_error(&self, body: Incoming) -> String {
        let collected = Limited::new(body, MAX_ERROR_BYTES).collect().await;
        let bytes = collected.map(|body| body.to_bytes()).unwrap_or_default();
        self.upstream.without_keys(&String::from_utf8_lossy(&bytes))
    }

    async fn unreachable(&self, error: DialError) -> Rejection {
        let url = &self.upstream.url;
        match (error, Destination::of_url(url)) {
            (DialError::Private, Some(destination)) => {
                Rejection::forbidden(PrivateHosts::refusal(&destination))
            }
            (cause, _) => {
                let origin = url.origin().ascii_serialization();
                let message = format!("the server cannot reach {origin}: {cause}");
                self.meter.on_unreachable(&message).await;
                Rejection(StatusCode::BAD_GATEWAY, message)
            }
        }
    }
}

impl Rejection {
    fn forbidden(message: impl Into<String>) -> Self {
        Self(StatusCode::FORBIDDEN, message.into())
    }
}

impl From<Rejection> for Response {
    /// The clients of every provider find the message in this shape.
    fn from(Rejection(status, message): Rejection) -> Self {
        let message = format!("Zeroshot's model proxy: {message}");
        let body = json!({"type": "error", "error": {"type": "proxy_error", "message": message}});
        http::response(status, "application/json", body.to_string())
    }
}
