//! Keeps the server's own requests off private networks.
//!
//! Git, Git LFS and forges follow redirects and links to hosts that no submission names. So their
//! requests go through an egress proxy on loopback, which checks each connection as it is made.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use async_trait::async_trait;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures_util::{StreamExt, stream};
use hyper::StatusCode;
use hyper::header::{HeaderValue, PROXY_AUTHENTICATE, PROXY_AUTHORIZATION};
use parking_lot::Mutex;
use subtle::ConstantTimeEq;
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::{CancellationToken, DropGuard};
use zeroshot_error::{Context, Error, ErrorKind, Result};
use zeroshot_protocol::network::{Destination, HostPattern};

use crate::dialer::{AddressScope, DialError, Dialer, Stream};
use crate::egress::{EgressProxy, EgressRules, Refusal};
use crate::http::{self, Handler, Request, Response};

/// The private hosts that the server may reach.
#[derive(Clone, Default)]
pub struct PrivateHosts {
    /// The operator's `--allow-server-host`.
    pub listed: Vec<HostPattern>,
    pub given_by_admin: Vec<Destination>,
}

pub struct ServerProxy {
    url: String,
    dialer: Arc<Dialer>,
    rules: Arc<Rules>,
    _closer: DropGuard,
}

struct Rules {
    private_hosts: PrivateHosts,
    /// A client of the proxy reports only an HTTP status, so the cause is kept here.
    last_failure: Mutex<Option<(ErrorKind, String)>>,
}

struct Service {
    egress: EgressProxy,
    /// Other users of this machine must not borrow the outbound proxy's login.
    authorization: String,
}

impl PrivateHosts {
    pub fn scope_of(&self, destination: &Destination) -> AddressScope {
        let mut listed = self.listed.iter();
        if self.given_by_admin.contains(destination)
            || listed.any(|host| host.matches_on_any_port(destination))
        {
            AddressScope::Any
        } else {
            AddressScope::Public
        }
    }

    pub fn refusal(destination: &Destination) -> String {
        format!(
            "{destination} is on a private network, which this target reaches only for an admin; \
             have an admin store a connection for it and grant it to you with `--connection`, or serve \
             with `--allow-server-host {destination}`"
        )
    }
}

impl ServerProxy {
    /// Starts a proxy, which serves until it is dropped.
    pub fn start(dialer: Arc<Dialer>, private_hosts: PrivateHosts) -> Result<Self> {
        let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
            .context("cannot listen on loopback")?;
        listener.set_nonblocking(true)?;
        let login = format!("zeroshot:{}", uuid::Uuid::new_v4().simple());
        let url = format!("http://{login}@{}", listener.local_addr()?);
        let rules = Arc::new(Rules {
            private_hosts,
            last_failure: Mutex::default(),
        });
        let closed = CancellationToken::new();
        let service = Arc::new(Service {
            egress: EgressProxy::new(dialer.clone(), rules.clone(), closed.clone()),
            authorization: format!("Basic {}", STANDARD.encode(login)),
        });
        let listener = TcpListener::from_std(listener)?;
        let accepted = stream::poll_fn(move |context| {
            listener.poll_accept(context).map(|accepted| {
                let configure = |(client, _): (TcpStream, _)| {
                    client.set_nodelay(true)?;
                    Ok(Box::new(client) as Stream)
                };
                Some(accepted.and_then(configure))
            })
        });
        http::spawn_server(accepted.boxed(), service, closed.clone());
        Ok(Self {
            url,
            dialer,
            rules,
            _closer: closed.drop_guard(),
        })
    }

    /// Returns the proxy's URL, which holds its password.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Lists the private hosts that may be reached, as `HOST[:PORT]`.
    pub fn private_hosts(&self) -> Vec<String> {
        let hosts = &self.rules.private_hosts;
        let listed = hosts.listed.iter().map(ToString::to_string);
        listed
            .chain(hosts.given_by_admin.iter().map(ToString::to_string))
            .collect()
    }

    /// Returns a checked address, for a client that cannot use a proxy.
    pub async fn resolve(&self, destination: &Destination) -> Result<IpAddr> {
        let scope = self.rules.private_hosts.scope_of(destination);
        match self.dialer.resolve(destination, scope).await {
            // Every network has a route for IPv4, which sorts first.
            Ok(addresses) => addresses.into_iter().min().context("it has no address"),
            Err(DialError::Private) => Err(Error::denied(PrivateHosts::refusal(destination))),
            Err(cause) => Err(Error::transient(format!(
                "cannot resolve {destination}: {cause}"
            ))),
        }
    }

    /// Returns why the proxy last turned a request away, unless that has been taken already.
    pub fn take_failure(&self) -> Option<Error> {
        let (kind, message) = self.rules.last_failure.lock().take()?;
        Some(Error::new(kind, message))
    }
}

#[async_trait]
impl Handler for Service {
    async fn answer(&self, request: Request) -> Response {
        let sent = request.headers().get(PROXY_AUTHORIZATION);
        if sent.is_some_and(|sent| sent.as_bytes().ct_eq(self.authorization.as_bytes()).into()) {
            return self.egress.answer(request).await;
        }
        let status = StatusCode::PROXY_AUTHENTICATION_REQUIRED;
        let mut response = http::text_response(status, "This proxy is for Zeroshot's own use.");
        let challenge = HeaderValue::from_static(r#"Basic realm="zeroshot""#);
        response.headers_mut().insert(PROXY_AUTHENTICATE, challenge);
        response
    }
}

#[async_trait]
impl EgressRules for Rules {
    async fn scope_of(&self, destination: &Destination) -> Option<AddressScope> {
        Some(self.private_hosts.scope_of(destination))
    }

    async fn on_reached(&self, _: &Destination) {
        *self.last_failure.lock() = None;
    }

    async fn on_refused(&self, destination: &Destination, _: Refusal) -> String {
        let message = PrivateHosts::refusal(destination);
        *self.last_failure.lock() = Some((ErrorKind::Denied, message.clone()));
        message
    }

    async fn on_unreachable(&self, _: &Destination, message: &str) {
        *self.last_failure.lock() = Some((ErrorKind::Transient, message.into()));
    }
}
