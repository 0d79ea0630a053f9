//! An HTTP client whose every connection comes from the `Dialer`.

use std::error::Error;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use hyper::Uri;
use hyper::body::Incoming;
use hyper::header::PROXY_AUTHORIZATION;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::{Connected, Connection};
use hyper_util::client::proxy::matcher::Intercept;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use zeroshot_protocol::network::Destination;

use crate::dialer::{AddressScope, DialError, Dialer, Stream, is_socks};
use crate::http::{Body, MAX_BUFFER_BYTES, describe, destination_of};

const IDLE_TIMEOUT: Duration = Duration::from_secs(50);

/// Keeps its connections for later requests, and follows no redirect.
pub struct HttpClient {
    dialer: Arc<Dialer>,
    client: Client<Connector, Body>,
}

#[derive(Clone)]
struct Connector {
    dialer: Arc<Dialer>,
    scope: AddressScope,
}

struct ClientStream {
    stream: Stream,
    /// Whether the other end is an outbound proxy, which takes requests with an absolute URI.
    is_proxy: bool,
}

impl HttpClient {
    pub fn new(dialer: Arc<Dialer>, scope: AddressScope) -> Self {
        let connector = Connector {
            dialer: dialer.clone(),
            scope,
        };
        let client = Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_TIMEOUT)
            .http1_max_buf_size(MAX_BUFFER_BYTES)
            .build(connector);
        Self { dialer, client }
    }

    pub async fn send(
        &self,
        mut request: hyper::Request<Body>,
    ) -> Result<hyper::Response<Incoming>, DialError> {
        let uri = request.uri();
        let proxy = destination_of(uri).and_then(|to| forwarding_proxy(&self.dialer, uri, &to));
        if let Some(login) = proxy.as_ref().and_then(Intercept::basic_auth) {
            let headers = request.headers_mut();
            headers.insert(PROXY_AUTHORIZATION, login.clone());
        }
        self.client.request(request).await.map_err(|error| {
            match error.source().and_then(|cause| cause.downcast_ref()) {
                Some(DialError::Private) => DialError::Private,
                _ => io::Error::other(describe(&error)).into(),
            }
        })
    }
}

/// Returns the outbound proxy that takes a plain HTTP request as it is. Many refuse a tunnel to
/// port 80.
fn forwarding_proxy(dialer: &Dialer, uri: &Uri, destination: &Destination) -> Option<Intercept> {
    let scheme = uri.scheme_str().filter(|scheme| *scheme == "http")?;
    let proxy = dialer.outbound_proxy(scheme, destination);
    proxy.filter(|proxy| !is_socks(proxy))
}

impl Connector {
    async fn connect(self, uri: Uri) -> Result<TokioIo<ClientStream>, DialError> {
        let Self { dialer, scope } = self;
        let destination = destination_of(&uri);
        let destination = destination.ok_or_else(|| io::Error::other("the URL has no host"))?;
        if let Some(proxy) = forwarding_proxy(&dialer, &uri, &destination) {
            dialer.check_for_outbound_proxy(&destination, scope).await?;
            return Ok(TokioIo::new(ClientStream {
                stream: dialer.connect_to_proxy(proxy.uri()).await?,
                is_proxy: true,
            }));
        }
        let scheme = uri.scheme_str().unwrap_or_default();
        let proxy = dialer.outbound_proxy(scheme, &destination);
        let mut stream = dialer.connect(&destination, scope, proxy).await?;
        if scheme == "https" {
            stream = dialer.start_tls(stream, &destination).await?;
        }
        Ok(TokioIo::new(ClientStream {
            stream,
            is_proxy: false,
        }))
    }
}

impl tower::Service<Uri> for Connector {
    type Response = TokioIo<ClientStream>;
    type Error = DialError;
    type Future = BoxFuture<'static, Result<Self::Response, DialError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), DialError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        self.clone().connect(uri).boxed()
    }
}

impl Connection for ClientStream {
    fn connected(&self) -> Connected {
        Connected::new().proxy(self.is_proxy)
    }
}

impl AsyncRead for ClientStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for ClientStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
