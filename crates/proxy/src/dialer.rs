//! Opens outgoing connections, directly or through the server's own outbound proxy.
//!
//! A name is resolved once, and the addresses that were checked are the ones that are dialled. A
//! second answer from DNS therefore changes nothing.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::FutureExt;
use hyper::Uri;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;
use tower::{Service, service_fn};
use zeroshot_protocol::network::{DOCKER_HOST_NAME, Destination};

use crate::http::describe;
use crate::{address, authorities};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// A model may think in silence for minutes, and a NAT would meanwhile forget the connection.
const KEEPALIVE: Duration = Duration::from_secs(30);
const SOCKS_PORT: u16 = 1080;

pub trait Io: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}
pub type Stream = Box<dyn Io>;

/// The addresses to which a name may lead.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AddressScope {
    Public,
    Any,
}

#[derive(Debug, thiserror::Error)]
pub enum DialError {
    #[error("it is on a private network")]
    Private,
    #[error(transparent)]
    Failed(#[from] io::Error),
}

pub struct Dialer {
    outbound_proxies: Matcher,
    authorities: Option<PathBuf>,
    tls: OnceLock<TlsConnector>,
    /// The address that `host.docker.internal` stands for where DNS does not know that name.
    pub docker_host: OnceLock<IpAddr>,
}

impl Dialer {
    /// Takes the outbound proxy from `HTTPS_PROXY` and its relatives. `authorities` is a PEM file
    /// with certificate authorities to trust, in addition to this machine's.
    pub fn new(authorities: Option<PathBuf>) -> Self {
        Self {
            outbound_proxies: Matcher::from_env(),
            authorities,
            tls: OnceLock::new(),
            docker_host: OnceLock::new(),
        }
    }

    /// Returns the destination's addresses within `scope`. There is at least one.
    pub async fn resolve(
        &self,
        destination: &Destination,
        scope: AddressScope,
    ) -> Result<Vec<IpAddr>, DialError> {
        let host = destination.host();
        if scope == AddressScope::Public && host == DOCKER_HOST_NAME {
            return Err(DialError::Private);
        }
        let mut addresses = match destination.ip() {
            Some(address) => vec![address],
            None => match (
                tokio::net::lookup_host((&*host, 0)).await,
                self.docker_host.get(),
            ) {
                (Ok(found), _) => found.map(|socket| socket.ip()).collect(),
                (Err(_), Some(address)) if host == DOCKER_HOST_NAME => vec![*address],
                (Err(error), _) => return Err(error.into()),
            },
        };
        if scope == AddressScope::Public {
            addresses.retain(|one| address::is_public(*one) && !address::is_own(*one));
        }
        if addresses.is_empty() {
            return Err(DialError::Private);
        }
        Ok(addresses)
    }

    /// Opens a connection that carries any bytes to the destination.
    pub(crate) async fn tunnel(
        self: &Arc<Self>,
        destination: &Destination,
        scope: AddressScope,
    ) -> Result<Stream, DialError> {
        let proxy = self.outbound_proxy("https", destination);
        self.connect(destination, scope, proxy).await
    }

    /// Returns the outbound proxy for a destination, unless it is reached directly.
    pub(crate) fn outbound_proxy(
        &self,
        scheme: &str,
        destination: &Destination,
    ) -> Option<Intercept> {
        let host = destination.host();
        let is_this_machine = ["localhost", DOCKER_HOST_NAME].contains(&host.as_str())
            || destination.ip().is_some_and(|ip| ip.is_loopback());
        let uri = uri_of(scheme, destination).ok();
        self.outbound_proxies
            .intercept(&uri.filter(|_| !is_this_machine)?)
    }

    pub(crate) async fn connect(
        self: &Arc<Self>,
        destination: &Destination,
        scope: AddressScope,
        proxy: Option<Intercept>,
    ) -> Result<Stream, DialError> {
        let connecting = async {
            let Some(proxy) = proxy else {
                return self.connect_directly(destination, scope).await;
            };
            self.check_for_outbound_proxy(destination, scope).await?;
            Ok(self.connect_through(&proxy, destination).await?)
        };
        let connected = tokio::time::timeout(CONNECT_TIMEOUT, connecting).await;
        connected.map_err(|_| io::Error::other(format!("no answer in {CONNECT_TIMEOUT:?}")))?
    }

    /// Refuses a name only if it is known here to be private. An outbound proxy resolves the name
    /// itself, often on a network where nothing else can.
    pub(crate) async fn check_for_outbound_proxy(
        &self,
        destination: &Destination,
        scope: AddressScope,
    ) -> Result<(), DialError> {
        match self.resolve(destination, scope).await {
            Err(DialError::Private) => Err(DialError::Private),
            _ => Ok(()),
        }
    }

    /// Opens a connection to the outbound proxy itself.
    pub(crate) async fn connect_to_proxy(&self, proxy: &Uri) -> io::Result<Stream> {
        let default_port = match proxy.scheme_str() {
            Some("http") => 80,
            Some("https") => 443,
            _ => SOCKS_PORT,
        };
        let port = proxy.port_u16().unwrap_or(default_port);
        let destination = proxy.host().and_then(|host| Destination::new(host, port));
        let destination = destination.ok_or_else(|| io::Error::other("its URL has no host"))?;
        let connected = self.connect_directly(&destination, AddressScope::Any).await;
        let stream = connected.map_err(io::Error::other)?;
        if proxy.scheme_str() == Some("https") {
            return self.start_tls(stream, &destination).await;
        }
        Ok(stream)
    }

    pub(crate) async fn start_tls(
        &self,
        stream: Stream,
        destination: &Destination,
    ) -> io::Result<Stream> {
        let name = match destination.ip() {
            Some(address) => ServerName::from(address),
            None => ServerName::try_from(destination.host()).map_err(io::Error::other)?,
        };
        let load = || authorities::client_config(self.authorities.as_deref()).into();
        let tls = self.tls.get_or_init(load);
        Ok(Box::new(tls.connect(name, stream).await?))
    }

    async fn connect_directly(
        &self,
        destination: &Destination,
        scope: AddressScope,
    ) -> Result<Stream, DialError> {
        let addresses = self.resolve(destination, scope).await?;
        let checked = service_fn(move |_| {
            let sockets = addresses.iter().map(|ip| SocketAddr::new(*ip, 0));
            std::future::ready(io::Result::Ok(Vec::from_iter(sockets).into_iter()))
        });
        let mut connector = HttpConnector::new_with_resolver(checked);
        connector.set_nodelay(true);
        connector.set_keepalive(Some(KEEPALIVE));
        connector.set_connect_timeout(Some(CONNECT_TIMEOUT));
        let connected = connector.call(uri_of("http", destination)?).await;
        let stream = connected.map_err(|error| io::Error::other(describe(&error)))?;
        Ok(Box::new(stream.into_inner()))
    }

    async fn connect_through(
        self: &Arc<Self>,
        proxy: &Intercept,
        destination: &Destination,
    ) -> io::Result<Stream> {
        let dialer = self.clone();
        let to_proxy = service_fn(move |uri: Uri| {
            let dialer = dialer.clone();
            async move { dialer.connect_to_proxy(&uri).await.map(TokioIo::new) }.boxed()
        });
        let target = uri_of("https", destination)?;
        let connected = if is_socks(proxy) {
            let mut socks = SocksV5::new(proxy.uri().clone(), to_proxy);
            if let Some((user, password)) = proxy.raw_auth() {
                socks = socks.with_auth(user.into(), password.into());
            }
            socks.call(target).await.map_err(|error| describe(&error))
        } else {
            let mut tunnel = Tunnel::new(proxy.uri().clone(), to_proxy);
            if let Some(login) = proxy.basic_auth() {
                tunnel = tunnel.with_auth(login.clone());
            }
            tunnel.call(target).await.map_err(|error| describe(&error))
        };
        let stream = connected
            .map_err(|cause| io::Error::other(format!("the outbound proxy failed: {cause}")))?;
        Ok(Box::new(stream.into_inner()))
    }
}

pub fn is_socks(proxy: &Intercept) -> bool {
    let scheme = proxy.uri().scheme_str();
    scheme.is_some_and(|scheme| scheme.starts_with("socks"))
}

fn uri_of(scheme: &str, destination: &Destination) -> io::Result<Uri> {
    let text = format!("{scheme}://{}:{}", destination.host(), destination.port());
    text.parse().map_err(io::Error::other)
}
