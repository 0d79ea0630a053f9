//! A forge's HTTP API: logins, redirects, pages, rate limits, and which errors may pass.

use std::collections::HashMap;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use parking_lot::Mutex;
use reqwest::header::{self, HeaderMap};
use reqwest::{Certificate, Client, Method, RequestBuilder, Response, StatusCode};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use url::Url;
use zeroshot_protocol::submission::Secret;
use zeroshot_protocol::text::single_line;
use zeroshot_protocol::time::Timestamp;

use super::app::App;

const TIMEOUT: Duration = Duration::from_secs(60);
/// What GitHub asks for when it names no time.
const USUAL_LIMIT: Duration = Duration::from_secs(60);
/// A token serves one round of calls.
const TOKEN_REUSE: Duration = Duration::from_secs(30);
const MAX_REDIRECTS: usize = 5;
const PAGE_SIZE: usize = 100;
const MAX_PAGES: usize = 100;
const MAX_ANSWER_BYTES: usize = 32 << 20;
const MAX_CACHED: usize = 64;
const LOG_END_BYTES: usize = 1 << 20;
const MAX_ERROR_BYTES: usize = 300;

/// Trouble that may pass. A write that met it may have happened all the same.
#[derive(Debug, thiserror::Error)]
#[error("{why}")]
pub struct TransientError {
    why: String,
    /// No call may be made before then.
    pub not_before: Duration,
    /// Whether something answered, but not in the shape that the forge's API documents.
    is_unexpected_reply: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("{call} is refused with HTTP {status}: {message}")]
pub struct Refused {
    call: String,
    pub status: u16,
    pub message: String,
}

#[derive(Clone)]
pub enum Login {
    None,
    Bearer(Secret),
    Basic(Secret, Secret),
    App(App),
}

pub struct Api {
    client: Client,
    /// What paths are appended to.
    pub root: String,
    login: Login,
    minted: Mutex<Option<(Instant, Secret)>>,
    /// By address, with its ETag. An unchanged answer costs no quota.
    cache: Mutex<HashMap<Url, (String, Page)>>,
}

#[derive(Clone)]
struct Page {
    body: Value,
    /// The query that gives the next one.
    next: Option<String>,
    total: Option<usize>,
}

impl TransientError {
    pub fn soon(why: impl Into<String>) -> Self {
        Self::after(Duration::ZERO, why)
    }

    fn after(not_before: Duration, why: impl Into<String>) -> Self {
        Self {
            why: why.into(),
            not_before,
            is_unexpected_reply: false,
        }
    }
}

/// A reply of another shape may come from a proxy, so it is waited out and never read as empty.
pub fn unexpected_reply(call: &str, fault: impl std::fmt::Display) -> anyhow::Error {
    let fault = single_line(&fault.to_string(), MAX_ERROR_BYTES);
    let why = format!("the forge gives an unexpected reply to {call}: {fault}");
    TransientError {
        is_unexpected_reply: true,
        ..TransientError::soon(why)
    }
    .into()
}

pub fn is_unexpected_reply(error: &anyhow::Error) -> bool {
    error
        .downcast_ref::<TransientError>()
        .is_some_and(|later| later.is_unexpected_reply)
}

pub fn decode<T: DeserializeOwned>(call: &str, reply: &Value) -> anyhow::Result<T> {
    serde_path_to_error::deserialize(reply).map_err(|fault| unexpected_reply(call, fault))
}

/// The refusal, if the error is one with such a status.
pub fn refusal<'a>(error: &'a anyhow::Error, statuses: &[u16]) -> Option<&'a Refused> {
    error
        .downcast_ref::<Refused>()
        .filter(|refused| statuses.contains(&refused.status))
}

/// `None` in place of such a refusal.
pub fn ignore_statuses<T>(
    statuses: &[u16],
    result: anyhow::Result<T>,
) -> anyhow::Result<Option<T>> {
    match result {
        Err(error) if refusal(&error, statuses).is_some() => Ok(None),
        other => other.map(Some),
    }
}

/// Like `ignore_statuses`, for a refusal that means "there is none" and so lets a delivery go ahead. It counts
/// only with the JSON message that a forge gives, which a proxy's error page lacks.
pub fn unless_absent<T>(statuses: &[u16], result: anyhow::Result<T>) -> anyhow::Result<Option<T>> {
    match result
        .as_ref()
        .err()
        .and_then(|error| refusal(error, statuses))
    {
        Some(Refused {
            call,
            status,
            message,
        }) if message.is_empty() => Err(unexpected_reply(
            call,
            format_args!("HTTP {status} with no message"),
        )),
        _ => ignore_statuses(statuses, result),
    }
}

pub fn client(authorities: Option<&Path>) -> anyhow::Result<Client> {
    let mut client = Client::builder()
        .user_agent(concat!("zeroshot/", env!("CARGO_PKG_VERSION")))
        .https_only(true)
        .redirect(reqwest::redirect::Policy::none())
        .timeout(TIMEOUT);
    if let Some(file) = authorities {
        let pem = std::fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
        client = Certificate::from_pem_bundle(&pem)?
            .into_iter()
            .fold(client, |client, one| client.add_root_certificate(one));
    }
    client.build().context("cannot set up HTTPS")
}

impl Api {
    pub fn new(client: Client, root: String, login: Login) -> Self {
        Self {
            client,
            root,
            login,
            minted: Mutex::default(),
            cache: Mutex::default(),
        }
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> anyhow::Result<T> {
        let url = self.url(path)?;
        decode(url.path(), &self.page(url.clone()).await?.body)
    }

    /// The items of every page. They are its `member`, or else the page itself.
    pub async fn all<T: DeserializeOwned>(
        &self,
        path: &str,
        member: Option<&str>,
    ) -> anyhow::Result<Vec<T>> {
        let (mut first, mut items) = (self.url(path)?, Vec::new());
        first
            .query_pairs_mut()
            .extend_pairs(["per_page", "limit"].map(|name| (name, PAGE_SIZE.to_string())));
        let mut url = first.clone();
        for number in 2..=MAX_PAGES {
            let Page { body, next, total } = self.page(url.clone()).await?;
            let page: Vec<T> = decode(first.path(), member.map_or(&body, |member| &body[member]))?;
            if items.is_empty() && page.is_empty() && body["total_count"].as_u64() > Some(0) {
                return Err(unexpected_reply(
                    first.path(),
                    "it counts items and lists none",
                ));
            }
            let has_more =
                !page.is_empty() && total.is_some_and(|total| items.len() + page.len() < total);
            items.extend(page);
            // Only the query is taken from a link, so that the token stays with this host.
            let counted =
                has_more.then(|| format!("{}&page={number}", first.query().unwrap_or_default()));
            match next.or(counted) {
                Some(query) => url.set_query(Some(&query)),
                None => return Ok(items),
            }
        }
        bail!("{} has over {MAX_PAGES} pages", first.path())
    }

    /// Sends a write whose reply does not matter.
    pub async fn send(&self, method: Method, path: &str, body: Value) -> anyhow::Result<()> {
        read(
            self.call(method, self.url(path)?, |request| request.json(&body))
                .await?,
        )
        .await?;
        Ok(())
    }

    pub async fn post<T: DeserializeOwned>(&self, path: &str, body: Value) -> anyhow::Result<T> {
        let url = self.url(path)?;
        let response = self
            .call(Method::POST, url.clone(), |request| request.json(&body))
            .await?;
        decode(url.path(), &read_json(&url, response).await?)
    }

    /// Posts nothing, which a forge refuses as invalid only if it would have let us post.
    pub async fn probe(&self, path: &str, right: &str) -> anyhow::Result<()> {
        let posted = ignore_statuses(&[400, 422], self.send(Method::POST, path, json!({})).await);
        posted
            .map(drop)
            .with_context(|| format!("the token may not {right}"))
    }

    /// The end of a text, from the start of a line. `None` if there is none to be had.
    pub async fn tail(&self, path: &str) -> anyhow::Result<Option<String>> {
        let called = self
            .call(Method::GET, self.url(path)?, |request| request)
            .await;
        let Some(mut response) = ignore_statuses(&[401, 403, 404, 410], called)? else {
            return Ok(None);
        };
        let (mut end, mut is_cut) = (Vec::new(), false);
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

    /// A path that begins with `https:` is whole already.
    fn url(&self, path: &str) -> anyhow::Result<Url> {
        let whole = if path.starts_with("https:") {
            path.into()
        } else {
            format!("{}{path}", self.root)
        };
        Url::parse(&whole).with_context(|| format!("{whole} is no address"))
    }

    async fn page(&self, url: Url) -> anyhow::Result<Page> {
        let known = self.cache.lock().get(&url).cloned();
        let ask = |request: RequestBuilder| {
            known.iter().fold(request, |request, (tag, _)| {
                request.header(header::IF_NONE_MATCH, tag)
            })
        };
        let response = self.call(Method::GET, url.clone(), ask).await?;
        let headers = response.headers();
        let (next, total) = (next_query(headers), number(headers, "x-total-count"));
        if let Some((_, page)) = known.filter(|_| response.status() == StatusCode::NOT_MODIFIED) {
            return Ok(Page {
                next: next.or(page.next),
                ..page
            });
        }
        let tag = value(headers, "etag").map(str::to_owned);
        let body = read_json(&url, response).await?;
        let page = Page { body, next, total };
        // A full page stays the same when another is added after it.
        let is_full = |list: &Value| {
            list.as_array()
                .is_some_and(|items| items.len() >= PAGE_SIZE)
        };
        let may_grow = is_full(&page.body)
            || page
                .body
                .as_object()
                .is_some_and(|members| members.values().any(is_full));
        let mut cache = self.cache.lock();
        if cache.len() >= MAX_CACHED {
            cache.clear();
        }
        cache.extend(
            tag.filter(|_| !may_grow)
                .map(|tag| (url, (tag, page.clone()))),
        );
        Ok(page)
    }

    async fn call(
        &self,
        method: Method,
        first: Url,
        finish: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> anyhow::Result<Response> {
        let mut url = first.clone();
        for _ in 0..MAX_REDIRECTS {
            let mut request = finish(self.client.request(method.clone(), url.clone()));
            if url.origin() == first.origin() {
                request = self.sign(request).await?;
            }
            let response = request.send().await.map_err(unreachable)?;
            let status = response.status();
            match value(response.headers(), "location").filter(|_| status.is_redirection()) {
                // Only these promise that a write is repeated as it was.
                Some(moved) if method == Method::GET || matches!(status.as_u16(), 307 | 308) => {
                    url = url.join(moved)?
                }
                _ if status.is_success() || status == StatusCode::NOT_MODIFIED => {
                    return Ok(response);
                }
                _ if status == StatusCode::UNAUTHORIZED && self.minted.lock().take().is_some() => {}
                _ => return Err(failure(format!("{method} {}", first.path()), response).await),
            }
        }
        bail!(
            "{method} {} is turned away or redirected again and again",
            first.path()
        )
    }

    async fn sign(&self, request: RequestBuilder) -> anyhow::Result<RequestBuilder> {
        Ok(match &self.login {
            Login::None => request,
            Login::Bearer(token) => request.bearer_auth(token.expose().trim()),
            Login::Basic(user, password) => {
                request.basic_auth(user.expose().trim(), Some(password.expose().trim()))
            }
            Login::App(app) => {
                let fresh = self
                    .minted
                    .lock()
                    .clone()
                    .filter(|(at, _)| at.elapsed() < TOKEN_REUSE);
                let (at, token) = match fresh {
                    Some(fresh) => fresh,
                    None => (Instant::now(), Box::pin(app.mint(&self.client)).await?),
                };
                *self.minted.lock() = Some((at, token.clone()));
                request.bearer_auth(token.expose())
            }
        })
    }
}

async fn read(mut response: Response) -> anyhow::Result<Vec<u8>> {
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

async fn read_json(url: &Url, response: Response) -> anyhow::Result<Value> {
    let bytes = read(response).await?;
    serde_json::from_slice(&bytes).map_err(|_| unexpected_reply(url.path(), "it is not JSON"))
}

async fn failure(call: String, response: Response) -> anyhow::Error {
    let (status, headers) = (response.status().as_u16(), response.headers().clone());
    let body = read(response).await.unwrap_or_default();
    let said: Value = serde_json::from_slice(&body).unwrap_or_default();
    let parts = ["message", "error", "errors"]
        .map(|name| &said[name])
        .into_iter()
        .filter(|part| !part.is_null());
    let parts: Vec<_> = parts
        .map(|part| part.as_str().map_or_else(|| part.to_string(), Into::into))
        .collect();
    let message = single_line(&parts.join(" "), MAX_ERROR_BYTES);
    let reset = number(&headers, "x-ratelimit-reset")
        .filter(|_| value(&headers, "x-ratelimit-remaining") == Some("0"));
    let reset = reset.map(|seconds| {
        Timestamp(0)
            .plus(Duration::from_secs(seconds))
            .since(Timestamp::now())
    });
    let stated = number(&headers, "retry-after")
        .map(Duration::from_secs)
        .or(reset);
    let is_limit = status == 429
        || status == 403 && (stated.is_some() || message.to_lowercase().contains("rate limit"));
    match status {
        _ if is_limit => TransientError::after(
            stated.unwrap_or(USUAL_LIMIT),
            "the forge's rate limit is reached",
        )
        .into(),
        408 | 500.. => {
            let why = format!("the forge answers {call} with HTTP {status}");
            TransientError::after(stated.unwrap_or_default(), why).into()
        }
        _ => Refused {
            call,
            status,
            message,
        }
        .into(),
    }
}

fn unreachable(error: reqwest::Error) -> anyhow::Error {
    // A link to a log may be signed, and so be a secret.
    let cause = anyhow::Error::from(error.without_url());
    TransientError::soon(format!("the forge gives no answer: {}", cause.root_cause())).into()
}

fn next_query(headers: &HeaderMap) -> Option<String> {
    let mut links = value(headers, "link")?
        .split('<')
        .filter_map(|link| link.split_once('>'));
    let (address, _) = links.find(|(_, parameters)| parameters.contains(r#"rel="next""#))?;
    Some(address.split_once('?')?.1.into())
}

fn value<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

fn number<T: std::str::FromStr>(headers: &HeaderMap, name: &str) -> Option<T> {
    value(headers, name)?.trim().parse().ok()
}
