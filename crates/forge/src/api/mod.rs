//! An HTTP client for a forge's API: authentication, redirects, pagination and rate limits.

mod pages;
mod rate_limit;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use jiff::fmt::rfc2822::DateTimeParser;
use parking_lot::Mutex;
use reqwest::header::HeaderMap;
use reqwest::{Certificate, Method, Proxy, RequestBuilder, Response, StatusCode};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use url::Url;
use zeroshot_error::{Context, bail, ensure};
use zeroshot_protocol::submission::Secret;
use zeroshot_protocol::text::single_line;
use zeroshot_protocol::time::Timestamp;
use zeroshot_proxy::ServerProxy;

use self::pages::Page;
use self::rate_limit::{RateLimit, stated_delay};
use crate::Transport;
use crate::error::{Error, MAX_MESSAGE_BYTES, Result, explain_refusal, ignore_statuses};

const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_REDIRECTS: usize = 5;
const MAX_ANSWER_BYTES: usize = 32 << 20;
const LOG_END_BYTES: usize = 1 << 20;

/// Supplies a short-lived token.
#[async_trait::async_trait]
pub trait TokenSource: Send + Sync {
    async fn token(&self) -> Result<Secret>;
    /// Prepares to repeat a call whose token was refused `refusals` times in a row. Returns false
    /// if repeating it would not help.
    async fn prepare_retry(&self, refusals: u32) -> bool;
}

pub enum Auth {
    None,
    Bearer(Secret),
    Basic(Secret, Secret),
    App(Box<dyn TokenSource>),
}

#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    proxy: Option<Arc<ServerProxy>>,
}

pub struct Api {
    client: Client,
    /// The URL to which paths are appended.
    pub root: String,
    /// Headers for every request.
    pub headers: HeaderMap,
    auth: Auth,
    rate_limit: Mutex<RateLimit>,
    /// How many milliseconds the forge's clock was ahead of this machine's in its last reply.
    clock_offset: AtomicI64,
    /// Each page with its ETag, by URL. An unchanged page does not count against the rate limit.
    cache: Mutex<HashMap<Url, (String, Page)>>,
}

/// Deserializes a reply. `call` names the request in the error.
pub fn decode<T: DeserializeOwned>(call: &str, reply: &Value) -> Result<T> {
    serde_path_to_error::deserialize(reply).map_err(|error| Error::unexpected_reply(call, error))
}

pub fn client(transport: &Transport) -> Result<Client> {
    if let Some(client) = transport.client.get() {
        return Ok(client.clone());
    }
    let client = build_client(transport)?;
    Ok(transport.client.get_or_init(|| client).clone())
}

fn build_client(transport: &Transport) -> Result<Client> {
    let mut client = reqwest::Client::builder()
        .user_agent(concat!("zeroshot/", env!("CARGO_PKG_VERSION")))
        .https_only(true)
        .redirect(reqwest::redirect::Policy::none())
        .timeout(TIMEOUT);
    if let Some(proxy) = &transport.proxy {
        client = client.proxy(Proxy::all(proxy.url()).map_err(zeroshot_error::Error::permanent)?);
    }
    if let Some(file) = &transport.authorities {
        let pem = std::fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
        let certificates = Certificate::from_pem_bundle(&pem)
            .map_err(zeroshot_error::Error::permanent)
            .with_context(|| format!("{} is not a PEM file of certificates", file.display()))?;
        for certificate in certificates {
            client = client.add_root_certificate(certificate);
        }
    }
    let built = client.build().map_err(zeroshot_error::Error::permanent);
    Ok(Client {
        http: built.context("cannot set up HTTPS")?,
        proxy: transport.proxy.clone(),
    })
}

impl Client {
    /// The library reports a request that the proxy has turned away only as a failed tunnel.
    fn explain(&self, error: reqwest::Error) -> Error {
        let failure = self.proxy.as_ref().and_then(|proxy| proxy.take_failure());
        failure.map_or_else(|| unreachable(error), Into::into)
    }
}

impl Api {
    pub fn new(client: Client, root: String, auth: Auth) -> Self {
        Self {
            client,
            root,
            auth,
            headers: HeaderMap::new(),
            rate_limit: Mutex::default(),
            clock_offset: AtomicI64::default(),
            cache: Mutex::default(),
        }
    }

    /// Returns the time on the forge's clock. It may be up to a second early, and is never late.
    pub fn now(&self) -> Timestamp {
        Timestamp(Timestamp::now().0 + self.clock_offset.load(Ordering::Relaxed))
    }

    fn read_clock(&self, headers: &HeaderMap) {
        let date =
            header_text(headers, "date").map(|date| DateTimeParser::new().parse_timestamp(date));
        if let Some(Ok(date)) = date {
            let offset = date.as_millisecond() - Timestamp::now().0;
            self.clock_offset.store(offset, Ordering::Relaxed);
        }
    }

    /// Sends a write whose reply does not matter.
    pub async fn send(&self, method: Method, path: &str, body: Value) -> Result<()> {
        read(
            self.call(method, self.url(path)?, |request| request.json(&body))
                .await?,
        )
        .await?;
        Ok(())
    }

    /// Sends a read that the forge answers with a status alone.
    pub async fn get_without_body(&self, path: &str) -> Result<()> {
        let url = self.url(path)?;
        self.call(Method::GET, url, |request| request).await?;
        Ok(())
    }

    pub async fn post<T: DeserializeOwned>(&self, path: &str, body: Value) -> Result<T> {
        Ok(self.post_with_headers(path, body).await?.0)
    }

    pub async fn post_with_headers<T: DeserializeOwned>(
        &self,
        path: &str,
        body: Value,
    ) -> Result<(T, HeaderMap)> {
        let url = self.url(path)?;
        let response = self
            .call(Method::POST, url.clone(), |request| request.json(&body))
            .await?;
        let headers = response.headers().clone();
        Ok((
            decode(url.path(), &read_json(&url, response).await?)?,
            headers,
        ))
    }

    /// Checks the permission to post by posting an empty object. A forge calls that invalid only if
    /// the token may post.
    pub async fn check_may_post(&self, path: &str, right: &str) -> Result<()> {
        let posted = ignore_statuses(&[400, 422], self.send(Method::POST, path, json!({})).await);
        explain_refusal(posted, &format!("the token may not {right}"))?;
        Ok(())
    }

    /// Returns the last lines of a text such as a log, or `None` if the forge does not give it.
    pub async fn tail(&self, path: &str) -> Result<Option<String>> {
        let called = self
            .call(Method::GET, self.url(path)?, |request| request)
            .await;
        let Some(mut response) = ignore_statuses(&[401, 403, 404, 410], called)? else {
            return Ok(None);
        };
        let content_type = header_text(response.headers(), "content-type");
        if content_type.is_some_and(|kind| kind.starts_with("text/html")) {
            // This is a page such as a sign-in form.
            return Ok(None);
        }
        let mut end = Vec::new();
        let mut is_cut = false;
        while let Some(chunk) = response.chunk().await.map_err(unreachable)? {
            end.extend_from_slice(&chunk);
            if end.len() > 2 * LOG_END_BYTES {
                end.drain(..end.len() - LOG_END_BYTES);
                is_cut = true;
            }
        }
        let text = String::from_utf8_lossy(&end);
        Ok(Some(
            text.split_once('\n')
                .filter(|_| is_cut)
                .map_or(&*text, |(_, lines)| lines)
                .into(),
        ))
    }

    /// Returns the URL of a path. One that begins with `https:` is used as it is.
    fn url(&self, path: &str) -> Result<Url> {
        let absolute = if path.starts_with("https:") {
            path.into()
        } else {
            format!("{}{path}", self.root)
        };
        let url = Url::parse(&absolute).ok();
        Ok(url.with_context(|| format!("{absolute} is not a valid URL"))?)
    }

    /// Stops all calls for the time that the headers name, and returns the error that says so.
    pub fn reach_rate_limit(&self, headers: &HeaderMap) -> Error {
        let mut rate_limit = self.rate_limit.lock();
        rate_limit.reach(stated_delay(headers), Timestamp::now())
    }

    /// Sends a request, following redirects. Credentials go only to the first URL's origin.
    #[tracing::instrument(name = "forge", level = "debug", skip_all, fields(%method, path = first.path()))]
    async fn call(
        &self,
        method: Method,
        first: Url,
        customize: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Response> {
        self.rate_limit.lock().check(Timestamp::now())?;
        let call = format!("{method} {}", first.path());
        let mut url = first.clone();
        let mut redirects = 0;
        let mut refusals = 0;
        while redirects < MAX_REDIRECTS {
            let mut request = customize(self.client.http.request(method.clone(), url.clone()));
            let is_authenticated = url.origin() == first.origin();
            if is_authenticated {
                request = self.authenticate(request).await?;
                request = request.headers(self.headers.clone());
            }
            let response = request.send().await;
            let response = response.map_err(|error| self.client.explain(error))?;
            let status = response.status();
            tracing::debug!(status = status.as_u16(), "the forge answered");
            if is_authenticated {
                self.read_clock(response.headers());
            }
            if status == StatusCode::UNAUTHORIZED
                && is_authenticated
                && let Auth::App(app) = &self.auth
            {
                refusals += 1;
                if app.prepare_retry(refusals).await {
                    continue;
                }
            }
            match header_text(response.headers(), "location").filter(|_| status.is_redirection()) {
                // Only 307 and 308 ask for a write to be repeated unchanged.
                Some(moved) if method == Method::GET || matches!(status.as_u16(), 307 | 308) => {
                    redirects += 1;
                    url = url
                        .join(moved)
                        .map_err(|error| Error::unexpected_reply(first.path(), error))?;
                }
                _ if status.is_success() || status == StatusCode::NOT_MODIFIED => {
                    return Ok(response);
                }
                _ => return Err(self.failure(call, response).await),
            }
        }
        bail!("{call} was redirected {MAX_REDIRECTS} times in a row")
    }

    async fn authenticate(&self, request: RequestBuilder) -> Result<RequestBuilder> {
        Ok(match &self.auth {
            Auth::None => request,
            Auth::Bearer(token) => request.bearer_auth(token.expose().trim()),
            Auth::Basic(user, password) => {
                request.basic_auth(user.expose().trim(), Some(password.expose().trim()))
            }
            Auth::App(app) => request.bearer_auth(app.token().await?.expose()),
        })
    }

    /// Turns an HTTP error into an `Error`.
    async fn failure(&self, call: String, response: Response) -> Error {
        let status = response.status().as_u16();
        let headers = response.headers().clone();
        let stated_delay = stated_delay(&headers);
        let body = read(response).await.unwrap_or_default();
        let message = error_message(&serde_json::from_slice(&body).unwrap_or_default());
        let names_limit = stated_delay.is_some() || message.to_lowercase().contains("rate limit");
        match status {
            429 | 403 if status == 429 || names_limit => self.reach_rate_limit(&headers),
            408 | 500.. => Error::Unavailable {
                reason: format!("the forge answers {call} with HTTP {status}"),
                retry_after: stated_delay.unwrap_or_default(),
            },
            _ => Error::Refused {
                call,
                status,
                message,
            },
        }
    }
}

async fn read(mut response: Response) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(unreachable)? {
        bytes.extend_from_slice(&chunk);
        ensure!(
            bytes.len() <= MAX_ANSWER_BYTES,
            "the forge's answer is over 32 MiB"
        );
    }
    Ok(bytes)
}

async fn read_json(url: &Url, response: Response) -> Result<Value> {
    let bytes = read(response).await?;
    serde_json::from_slice(&bytes)
        .map_err(|_| Error::unexpected_reply(url.path(), "it is not JSON"))
}

fn error_message(body: &Value) -> String {
    let parts: Vec<_> = ["message", "error", "errors"]
        .into_iter()
        .map(|name| &body[name])
        .filter(|part| !part.is_null())
        .map(|part| part.as_str().map_or_else(|| part.to_string(), Into::into))
        .collect();
    single_line(&parts.join(" "), MAX_MESSAGE_BYTES)
}

fn unreachable(error: reqwest::Error) -> Error {
    // The URL is left out, because a link to a log may be signed, and so be a secret.
    let error = error.without_url();
    let mut cause: &dyn std::error::Error = &error;
    while let Some(deeper) = cause.source() {
        cause = deeper;
    }
    Error::unavailable(format!("the forge gives no answer: {cause}"))
}

fn header_text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

fn header_number<T: std::str::FromStr>(headers: &HeaderMap, name: &str) -> Option<T> {
    header_text(headers, name)?.trim().parse().ok()
}
