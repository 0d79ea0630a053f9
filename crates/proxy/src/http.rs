//! The HTTP plumbing that the proxies share.

use std::convert::Infallible;
use std::error::Error;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use futures_util::{FutureExt, StreamExt};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::header::{CONNECTION, CONTENT_TYPE, HeaderMap, HeaderValue};
use hyper::server::conn::http1;
use hyper::{StatusCode, Uri};
use hyper_util::rt::TokioIo;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use zeroshot_protocol::network::Destination;

use crate::dialer::Stream;

/// The headers that concern one connection, which a proxy must not pass on.
const HOP_BY_HOP: [&str; 8] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
];
pub const MAX_BUFFER_BYTES: usize = 128 << 10;
/// Further connections wait, so that one client cannot use up the server's descriptors.
const MAX_CONNECTIONS: usize = 512;
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

pub type BoxError = Box<dyn Error + Send + Sync>;
pub type Body = UnsyncBoxBody<Bytes, BoxError>;
pub type Request = hyper::Request<Incoming>;
pub type Response = hyper::Response<Body>;

#[async_trait]
pub trait Handler: Send + Sync {
    async fn answer(&self, request: Request) -> Response;
}

/// Serves the connections that `accepted` gives, until `closed` is cancelled.
pub fn spawn_server(
    mut accepted: BoxStream<'static, io::Result<Stream>>,
    handler: Arc<dyn Handler>,
    closed: CancellationToken,
) {
    let connections_closed = closed.clone();
    let accepting = async move {
        let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        while let Ok(permit) = permits.clone().acquire_owned().await {
            let Some(Ok(stream)) = accepted.next().await else {
                tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
                continue;
            };
            let serving = serve_connection(stream, handler.clone()).map(|()| drop(permit));
            tokio::spawn(
                connections_closed
                    .clone()
                    .run_until_cancelled_owned(serving),
            );
        }
    };
    tokio::spawn(closed.run_until_cancelled_owned(accepting));
}

/// Answers the requests on one connection, until it is closed or becomes a tunnel.
fn serve_connection(stream: Stream, handler: Arc<dyn Handler>) -> BoxFuture<'static, ()> {
    let service = hyper::service::service_fn(move |request| {
        let handler = handler.clone();
        async move { Ok::<_, Infallible>(handler.answer(request).await) }
    });
    let connection = http1::Builder::new()
        .max_buf_size(MAX_BUFFER_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    // An error only means that the client has gone, or has not spoken HTTP.
    connection.with_upgrades().map(drop).boxed()
}

pub fn full_body(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into())
        .map_err(|never| match never {})
        .boxed_unsync()
}

pub fn streamed_body(body: Incoming) -> Body {
    body.map_err(BoxError::from).boxed_unsync()
}

pub fn response(status: StatusCode, content_type: &'static str, text: String) -> Response {
    let mut response = Response::new(full_body(text));
    *response.status_mut() = status;
    let content_type = HeaderValue::from_static(content_type);
    response.headers_mut().insert(CONTENT_TYPE, content_type);
    response
}

pub fn text_response(status: StatusCode, text: impl std::fmt::Display) -> Response {
    response(status, "text/plain; charset=utf-8", format!("{text}\n"))
}

pub fn remove_hop_by_hop(headers: &mut HeaderMap) {
    let named = headers.get(CONNECTION).cloned();
    let named = named.as_ref().and_then(|value| value.to_str().ok());
    for name in named.unwrap_or_default().split(',').chain(HOP_BY_HOP) {
        headers.remove(name.trim());
    }
}

/// Returns the destination of an absolute URI, or of the target of a `CONNECT`.
pub fn destination_of(uri: &Uri) -> Option<Destination> {
    let default_port = match uri.scheme_str() {
        Some("http") => Some(80),
        Some("https") => Some(443),
        _ => None,
    };
    Destination::new(uri.host()?, uri.port_u16().or(default_port)?)
}

/// Returns an error's innermost cause, which is the one that tells a user something.
pub fn describe(error: &(dyn Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |error| (*error).source());
    causes.last().unwrap_or(error).to_string()
}
