//! Accepts TCP connections, with or without TLS, and limits what an unauthenticated client can
//! hold.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::ConnectInfo;
use axum::{Extension, Router};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio_rustls::TlsAcceptor;
use tower::Layer;
use zeroshot_protocol::origin::Origin;

use super::proxies::Proxies;
use super::tls::Tls;

/// Further connections wait to be accepted. WebSockets do not count.
const MAX_CONNECTIONS: usize = 10_000;
/// The time allowed for a TLS handshake, and for the head of each request.
const HEAD_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_HEAD_BYTES: usize = 32 << 10;
/// A peer that reads nothing for this long is dropped. It can reconnect with its cursor.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);
const RETRY_DELAY: Duration = Duration::from_millis(200);

/// An address at which the target listens.
pub struct HttpListener {
    pub listener: TcpListener,
    pub origin: Origin,
    pub tls: Option<Tls>,
    pub proxies: Proxies,
}

pub async fn serve(listener: TcpListener, mut tls: Option<Tls>, router: Router) -> Infallible {
    let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    loop {
        let permit = permits.clone().acquire_owned().await;
        let (stream, peer) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(RETRY_DELAY).await;
                continue;
            }
        };
        let connection = serve_connection(
            stream,
            peer,
            tls.as_mut().map(Tls::acceptor),
            router.clone(),
        );
        tokio::spawn(async move {
            if let Err(error) = connection.await {
                tracing::debug!(%peer, "a connection failed: {error:#}");
            }
            drop(permit);
        });
    }
}

async fn serve_connection(
    stream: TcpStream,
    peer: SocketAddr,
    tls: Option<TlsAcceptor>,
    router: Router,
) -> anyhow::Result<()> {
    if let Err(error) = configure_socket(&stream) {
        tracing::debug!("cannot tune a connection: {error}");
    }
    match tls {
        Some(tls) => {
            let stream = tokio::time::timeout(HEAD_TIMEOUT, tls.accept(stream)).await??;
            serve_http(stream, peer, router).await
        }
        None => serve_http(stream, peer, router).await,
    }
}

/// Serves HTTP on one open stream.
pub async fn serve_http(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    peer: SocketAddr,
    router: Router,
) -> anyhow::Result<()> {
    let service = TowerToHyperService::new(Extension(ConnectInfo(peer)).layer(router));
    let mut http = hyper::server::conn::http1::Builder::new();
    http.timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_buf_size(MAX_HEAD_BYTES);
    Ok(http
        .serve_connection(TokioIo::new(stream), service)
        .with_upgrades()
        .await?)
}

fn configure_socket(stream: &TcpStream) -> std::io::Result<()> {
    let socket = SockRef::from(stream);
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(STALL_TIMEOUT))?;
    zeroshot_host::platform::drop_when_stalled(&socket, STALL_TIMEOUT)
}
