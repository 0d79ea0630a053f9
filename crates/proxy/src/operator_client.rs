//! Makes small requests to addresses that an operator or an admin has given, such as an identity
//! provider's. They may be on a private network. No redirect is followed.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::{BodyExt, Limited};
use hyper::header::{HeaderValue, USER_AGENT};
use hyper::{Request, Response};

use crate::dialer::{AddressScope, Dialer};
use crate::http::full_body;
use crate::http_client::HttpClient;

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_RESPONSE_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub struct OperatorClient(Arc<HttpClient>);

impl OperatorClient {
    pub fn new(dialer: Arc<Dialer>) -> Self {
        Self(Arc::new(HttpClient::new(dialer, AddressScope::Any)))
    }

    pub async fn send(self, mut request: Request<Vec<u8>>) -> io::Result<Response<Vec<u8>>> {
        let agent = HeaderValue::from_static(concat!("zeroshot/", env!("CARGO_PKG_VERSION")));
        request.headers_mut().insert(USER_AGENT, agent);
        let exchange = async {
            let response = self.0.send(request.map(full_body)).await;
            let (head, body) = response.map_err(io::Error::other)?.into_parts();
            let body = Limited::new(body, MAX_RESPONSE_BYTES).collect().await;
            let body = body.map_err(io::Error::other)?.to_bytes();
            Ok(Response::from_parts(head, body.into()))
        };
        let no_answer = || {
            Err(io::Error::other(format!(
                "there was no answer in {TIMEOUT:?}"
            )))
        };
        tokio::time::timeout(TIMEOUT, exchange)
            .await
            .unwrap_or_else(|_| no_answer())
    }
}
