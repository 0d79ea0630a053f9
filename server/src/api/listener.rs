//! Accepts connections, with or without TLS, and bounds what those without a key can hold.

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

use super::tls::Tls;

/// Not counting WebSockets. Further ones wait to be accepted.
const MAX_CONNECTIONS: usize = 10_000;
/// For a handshake, and for the head of each request.
const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_HEAD_BYTES: usize = 32 << 10;
/// A peer that takes nothing for this long is dropped. It can come back with its cursor.
const STALL_LIMIT: Duration = Duration::from_secs(60);
const RETRY_DELAY: Duration = Duration::from_millis(200);

pub async fn serve(listener: TcpListener, mut tls: Option<Tls>, router: Router) -> Infallible {
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    loop {
        let place = places.clone().acquire_owned().await;
        let (stream, peer) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(RETRY_DELAY).await;
                continue;
            }
        };
        let connection = open(
            stream,
            peer,
            tls.as_mut().map(Tls::acceptor),
            router.clone(),
        );
        tokio::spawn(async move {
            if let Err(error) = connection.await {
                tracing::debug!(%peer, "a connection failed: {error:#}");
            }
            drop(place);
        });
    }
}

async fn open(
    stream: TcpStream,
    peer: SocketAddr,
    tls: Option<TlsAcceptor>,
    router: Router,
) -> anyhow::Result<()> {
    if let Err(error) = tune(&stream) {
        tracing::debug!("cannot tune a connection: {error}");
    }
    match tls {
        Some(tls) => {
            let stream = tokio::time::timeout(TIMEOUT, tls.accept(stream)).await??;
            answer(stream, peer, router).await
        }
        None => answer(stream, peer, router).await,
    }
}

pub async fn answer(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    peer: SocketAddr,
    router: Router,
) -> anyhow::Result<()> {
    let service = TowerToHyperService::new(Extension(ConnectInfo(peer)).layer(router));
    let mut http = hyper::server::conn::http1::Builder::new();
    http.timer(TokioTimer::new())
        .header_read_timeout(TIMEOUT)
        .max_buf_size(MAX_HEAD_BYTES);
    Ok(http
        .serve_connection(TokioIo::new(stream), service)
        .with_upgrades()
        .await?)
}

fn tune(stream: &TcpStream) -> std::io::Result<()> {
    let socket = SockRef::from(stream);
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(STALL_LIMIT))?;
    zeroshot_host::platform::drop_when_stalled(&socket, STALL_LIMIT)
}
