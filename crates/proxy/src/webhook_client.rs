//! Posts JSON to an address that a user has given. It follows no redirect, and reads no body.
//!
//! A webhook's path may be a secret, so no error here has more of the URL than its host.

use std::sync::Arc;
use std::time::Duration;

use hyper::StatusCode;
use hyper::header::{CONTENT_TYPE, RETRY_AFTER, USER_AGENT};
use url::Url;
use zeroshot_error::{Context, Error, Result, ensure};
use zeroshot_protocol::network::Destination;

use crate::dialer::{AddressScope, DialError, Dialer};
use crate::http::full_body;
use crate::http_client::HttpClient;
use crate::server_proxy::PrivateHosts;

const TIMEOUT: Duration = Duration::from_secs(15);

pub struct WebhookClient {
    dialer: Arc<Dialer>,
    private_hosts: PrivateHosts,
    // Each scope has a pool of its own, so that no request borrows a connection to a private address.
    public: HttpClient,
    any: HttpClient,
}

pub struct WebhookReply {
    pub status: StatusCode,
    pub retry_after: Option<Duration>,
}

impl WebhookClient {
    pub fn new(dialer: Arc<Dialer>, private_hosts: PrivateHosts) -> Self {
        Self {
            public: HttpClient::new(dialer.clone(), AddressScope::Public),
            any: HttpClient::new(dialer.clone(), AddressScope::Any),
            dialer,
            private_hosts,
        }
    }

    /// Fails if the URL is known to be one that may not be posted to. Each connection is checked again.
    pub async fn check(&self, url: &Url, is_from_admin: bool) -> Result<()> {
        let (destination, scope) = self.destination(url, is_from_admin)?;
        if let Err(DialError::Private) = self.dialer.resolve(&destination, scope).await {
            return Err(private_address_error(&destination));
        }
        ensure!(
            url.scheme() == "https" || scope == AddressScope::Any,
            "a notification would cross the network in the clear; give an `https://` URL"
        );
        Ok(())
    }

    pub async fn post(
        &self,
        url: &Url,
        is_from_admin: bool,
        headers: &[(&str, String)],
        body: String,
    ) -> Result<WebhookReply> {
        let (destination, scope) = self.destination(url, is_from_admin)?;
        let mut request = hyper::Request::post(url.as_str())
            .header(CONTENT_TYPE, "application/json")
            .header(USER_AGENT, concat!("zeroshot/", env!("CARGO_PKG_VERSION")));
        for (name, value) in headers {
            request = request.header(*name, value);
        }
        let request = request.body(full_body(body)).map_err(Error::permanent)?;
        let client = match scope {
            AddressScope::Public => &self.public,
            AddressScope::Any => &self.any,
        };
        let failure = match tokio::time::timeout(TIMEOUT, client.send(request)).await {
            Ok(Ok(response)) => {
                let retry_after = response.headers().get(RETRY_AFTER);
                let seconds = retry_after.and_then(|value| value.to_str().ok()?.parse().ok());
                return Ok(WebhookReply {
                    status: response.status(),
                    retry_after: seconds.map(Duration::from_secs),
                });
            }
            Ok(Err(DialError::Private)) => return Err(private_address_error(&destination)),
            Ok(Err(cause)) => format!("cannot reach {destination}: {cause}"),
            Err(_) => format!("{destination} did not answer in {TIMEOUT:?}"),
        };
        Err(Error::transient(failure))
    }

    fn destination(&self, url: &Url, is_from_admin: bool) -> Result<(Destination, AddressScope)> {
        let destination = Destination::of_url(url).context("the URL's host is not a valid name")?;
        let scope = if is_from_admin {
            AddressScope::Any
        } else {
            self.private_hosts.scope_of(&destination)
        };
        Ok((destination, scope))
    }
}

fn private_address_error(destination: &Destination) -> Error {
    Error::denied(format!(
        "{destination} is on a private network, which this target reaches only for an admin; have \
         an admin set the receiver, or serve with `--allow-server-host {destination}`"
    ))
}
