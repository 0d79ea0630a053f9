//! The egress proxy: a forward proxy for the hosts that its rules allow. It does not open TLS.

use std::sync::Arc;

use async_trait::async_trait;
use hyper::header::HOST;
use hyper::{Method, StatusCode, Version};
use hyper_util::rt::TokioIo;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use zeroshot_protocol::network::{DOCKER_HOST_NAME, Destination};

use crate::address;
use crate::dialer::{AddressScope, DialError, Dialer};
use crate::http::{self, Request, Response, text_response};
use crate::http_client::HttpClient;

const TUNNEL_BUFFER_BYTES: usize = 64 << 10;
const MAX_TUNNELS: usize = 512;

/// Decides what one client may reach, and learns what came of its requests.
#[async_trait]
pub trait EgressRules: Send + Sync {
    /// Returns the addresses to which the destination may lead, or `None` to refuse it. The name
    /// of a refused destination is never resolved, since the query itself could carry data out.
    async fn scope_of(&self, destination: &Destination) -> Option<AddressScope>;

    async fn on_reached(&self, destination: &Destination);

    /// Returns the explanation for the client.
    async fn on_refused(&self, destination: &Destination, refusal: Refusal) -> String;

    /// Says that an allowed destination did not answer.
    async fn on_unreachable(&self, destination: &Destination, message: &str);
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Refusal {
    NotListed,
    PrivateAddress,
}

pub struct EgressProxy {
    dialer: Arc<Dialer>,
    rules: Arc<dyn EgressRules>,
    public_client: HttpClient,
    private_client: HttpClient,
    tunnel_permits: Arc<Semaphore>,
    /// Cancelled to close every tunnel.
    closed: CancellationToken,
}

impl EgressProxy {
    pub fn new(
        dialer: Arc<Dialer>,
        rules: Arc<dyn EgressRules>,
        closed: CancellationToken,
    ) -> Self {
        Self {
            public_client: HttpClient::new(dialer.clone(), AddressScope::Public),
            private_client: HttpClient::new(dialer.clone(), AddressScope::Any),
            tunnel_permits: Arc::new(Semaphore::new(MAX_TUNNELS)),
            dialer,
            rules,
            closed,
        }
    }

    /// Answers a `CONNECT`, or a request with an absolute URI.
    pub async fn answer(&self, request: Request) -> Response {
        let Some(destination) = http::destination_of(request.uri()) else {
            let message = "The request does not name a valid host and port.";
            return text_response(StatusCode::BAD_REQUEST, message);
        };
        let Some(scope) = self.rules.scope_of(&destination).await else {
            let is_private = destination.host() == DOCKER_HOST_NAME
                || destination.ip().is_some_and(|ip| !address::is_public(ip));
            let refusal = if is_private {
                Refusal::PrivateAddress
            } else {
                Refusal::NotListed
            };
            return self.refuse(&destination, refusal).await;
        };
        let answered = if request.method() == Method::CONNECT {
            self.open_tunnel(request, &destination, scope).await
        } else {
            self.forward(request, scope).await
        };
        match answered {
            Ok(response) => {
                self.rules.on_reached(&destination).await;
                response
            }
            Err(DialError::Private) => self.refuse(&destination, Refusal::PrivateAddress).await,
            Err(DialError::Failed(cause)) => {
                let message = format!("The server cannot reach {destination}: {cause}.");
                self.rules.on_unreachable(&destination, &message).await;
                text_response(StatusCode::BAD_GATEWAY, message)
            }
        }
    }

    async fn refuse(&self, destination: &Destination, refusal: Refusal) -> Response {
        let explanation = self.rules.on_refused(destination, refusal).await;
        text_response(StatusCode::FORBIDDEN, explanation)
    }

    async fn open_tunnel(
        &self,
        request: Request,
        destination: &Destination,
        scope: AddressScope,
    ) -> Result<Response, DialError> {
        let permit = self.tunnel_permits.clone().acquire_owned().await;
        let mut remote = self.dialer.tunnel(destination, scope).await?;
        let copy = async move {
            let _permit = permit;
            let mut client = TokioIo::new(hyper::upgrade::on(request).await.ok()?);
            let size = TUNNEL_BUFFER_BYTES;
            let copied =
                tokio::io::copy_bidirectional_with_sizes(&mut client, &mut remote, size, size);
            copied.await.ok()
        };
        tokio::spawn(self.closed.clone().run_until_cancelled_owned(copy));
        Ok(Response::new(http::full_body("")))
    }

    async fn forward(&self, request: Request, scope: AddressScope) -> Result<Response, DialError> {
        let mut request = request.map(http::streamed_body);
        *request.version_mut() = Version::HTTP_11;
        http::remove_hop_by_hop(request.headers_mut());
        // The header is set again from the URI, or it could choose another site at the same address.
        request.headers_mut().remove(HOST);
        let client = match scope {
            AddressScope::Public => &self.public_client,
            AddressScope::Any => &self.private_client,
        };
        let mut response = client.send(request).await?.map(http::streamed_body);
        *response.version_mut() = Version::HTTP_11;
        http::remove_hop_by_hop(response.headers_mut());
        Ok(response)
    }
}
