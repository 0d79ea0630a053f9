//! An HTTP client for a forge's API: authentication, redirects, pagination and rate limits.

use std::collections::HashMap;
use std::path::Path;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use reqwest::header::{self, HeaderMap};
use reqwest::{Certificate, Client, Method, RequestBuilder, Response, StatusCode};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use url::Url;
use zeroshot_error::{Context, bail, ensure};
use zeroshot_protocol::submission::Secret;
use zeroshot_protocol::text::single_line;
use zeroshot_protocol::time::Timestamp;

use crate::error::{Error, MAX_MESSAGE_BYTES, Result, explain_refusal, ignore_statuses};

const TIMEOUT: Duration = Duration::from_secs(60);
/// GitHub asks clients to wait this long after a rate limit that names no time.
const DEFAULT_RATE_LIMIT_DELAY: Duration = Duration::from_secs(60);
/// A GitHub App's token is reused for this long, which covers one poll.
const TOKEN_REUSE: Duration = Duration::from_secs(30);
const MAX_REDIRECTS: usize = 5;
const PAGE_SIZE: usize = 100;
const MAX_PAGES: usize = 100;
const MAX_ANSWER_BYTES: usize = 32 << 20;
const MAX_CACHED: usize = 64;
const LOG_END_BYTES: usize = 1 << 20;

/// Creates a short-lived token whenever one is needed.
#[async_trait::async_trait]
pub trait TokenSource: Send + Sync {
    async fn create_token(&self, client: &Client) -> Result<Secret>;
}

pub enum Auth {
    None,
    Bearer(Secret),
    Basic(Secret, Secret),
    App(Box<dyn TokenSource>),
}

pub struct Api {
    client: Client,
    /// The URL to which paths are appended.
    pub root: String,
    auth: Auth,
    app_token: Mutex<Option<(Instant, Secret)>>,
    /// Each page with its ETag, by URL. An unchanged page does not count against the rate limit.
    cache: Mutex<HashMap<Url, (String, Page)>>,
}

#[derive(Clone)]
struct Page {
    body: Value,
    /// The query string of the next page.
    next: Option<String>,
    total: Option<usize>,
}

/// Deserializes a reply. `call` names the request in the error.
pub fn decode<T: DeserializeOwned>(call: &str, reply: &Value) -> Result<T> {
    serde_path_to_error::deserialize(reply).map_err(|error| Error::unexpected_reply(call, error))
}

/// Builds an HTTPS client that also trusts the certificate authorities in a PEM file.
pub fn client(authorities: Option<&Path>) -> Result<Client> {
    let mut client = Client::builder()
        .user_agent(concat!("zeroshot/", env!("CARGO_PKG_VERSION")))
        .https_only(true)
        .redirect(reqwest::redirect::Policy::none())
        .timeout(TIMEOUT);
    if let Some(file) = authorities {
        let pem = std::fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
        let certificates = Certificate::from_pem_bundle(&pem)
            .map_err(zeroshot_error::Error::permanent)
            .with_context(|| format!("{} is not a PEM file of certificates", file.display()))?;
        for certificate in certificates {
            client = client.add_root_certificate(certificate);
        }
    }
    let built = client.build().map_err(zeroshot_error::Error::permanent);
    Ok(built.context("cannot set up HTTPS")?)
}

impl Api {
    pub fn new(client: Client, root: String, auth: Auth) -> Self {
        Self {
            client,
            root,
            auth,
            app_token: Mutex::default(),
            cache: Mutex::default(),
        }
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        let url = self.url(path)?;
        decode(url.path(), &self.page(url.clone()).await?.body)
    }

    /// Returns the items of every page. They are in the given field, or else are the page itself.
    pub async fn get_all_pages<T: DeserializeOwned>(
        &self,
        path: &str,
        field: Option<&str>,
    ) -> Result<Vec<T>> {
        let mut first = self.url(path)?;
        let mut items = Vec::new();
        first
            .query_pairs_mut()
            .extend_pairs(["per_page", "limit"].map(|name| (name, PAGE_SIZE.to_string())));
        let mut url = first.clone();
        for page_number in 1..=MAX_PAGES {
            let Page { body, next, total } = self.page(url.clone()).await?;
            let page: Vec<T> = decode(first.path(), field.map_or(&body, |field| &body[field]))?;
            if items.is_empty() && page.is_empty() && body["total_count"].as_u64() > Some(0) {
                return Err(Error::unexpected_reply(
                    first.path(),
                    "it counts items and lists none",
                ));
            }
            let has_more =
                !page.is_empty() && total.is_some_and(|total| items.len() + page.len() < total);
            items.extend(page);
            // Only the query is taken from a link, so that the token stays with this host.
            let counted = has_more.then(|| {
                format!(
                    "{}&page={}",
                    first.query().unwrap_or_default(),
                    page_number + 1
                )
            });
            match next.or(counted) {
                Some(query) => url.set_query(Some(&query)),
                None => return Ok(items),
            }
        }
        bail!("{} has over {MAX_PAGES} pages", first.path())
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

    pub async fn post<T: DeserializeOwned>(&self, path: &str, body: Value) -> Result<T> {
        let url = self.url(path)?;
        let response = self
            .call(Method::POST, url.clone(), |request| request.json(&body))
            .await?;
        decode(url.path(), &read_json(&url, response).await?)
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

    async fn page(&self, url: Url) -> Result<Page> {
        let cached = self.cache.lock().get(&url).cloned();
        let add_etag = |request: RequestBuilder| {
            cached.iter().fold(request, |request, (tag, _)| {
                request.header(header::IF_NONE_MATCH, tag)
            })
        };
        let response = self.call(Method::GET, url.clone(), add_etag).await?;
        let headers = response.headers();
        let next = next_query(headers);
        let total = header_number(headers, "x-total-count");
        if let Some((_, page)) = cached.filter(|_| response.status() == StatusCode::NOT_MODIFIED) {
            return Ok(Page {
                next: next.or(page.next),
                ..page
            });
        }
        let tag = header_text(headers, "etag").map(str::to_owned);
        let body = read_json(&url, response).await?;
        let page = Page { body, next, total };
        // A full page is not cached, because it stays the same when a page is added after it.
        let is_full = |list: &Value| {
            list.as_array()
                .is_some_and(|items| items.len() >= PAGE_SIZE)
        };
        let may_grow = is_full(&page.body)
            || page
                .body
                .as_object()
                .is_some_and(|fields| fields.values().any(is_full));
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

    /// Sends a request, following redirects. Credentials go only to the first URL's origin.
    #[tracing::instrument(name = "forge", level = "debug", skip_all, fields(%method, path = first.path()))]
    async fn call(
        &self,
        method: Method,
        first: Url,
        customize: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Response> {
        let mut url = first.clone();
        for _ in 0..MAX_REDIRECTS {
            let mut request = customize(self.client.request(method.clone(), url.clone()));
            if url.origin() == first.origin() {
                request = self.authenticate(request).await?;
            }
            let response = request.send().await.map_err(unreachable)?;
            let status = response.status();
            tracing::debug!(status = status.as_u16(), "the forge answered");
            match header_text(response.headers(), "location").filter(|_| status.is_redirection()) {
                // Only 307 and 308 ask for a write to be repeated unchanged.
                Some(moved) if method == Method::GET || matches!(status.as_u16(), 307 | 308) => {
                    url = url
                        .join(moved)
                        .map_err(|error| Error::unexpected_reply(first.path(), error))?;
                }
                _ if status.is_success() || status == StatusCode::NOT_MODIFIED => {
                    return Ok(response);
                }
                _ if status == StatusCode::UNAUTHORIZED
                    && self.app_token.lock().take().is_some() => {}
                _ => return Err(failure(format!("{method} {}", first.path()), response).await),
            }
        }
        bail!(
            "{method} {} was redirected or unauthorized {MAX_REDIRECTS} times in a row",
            first.path()
        )
    }

    async fn authenticate(&self, request: RequestBuilder) -> Result<RequestBuilder> {
        Ok(match &self.auth {
            Auth::None => request,
            Auth::Bearer(token) => request.bearer_auth(token.expose().trim()),
            Auth::Basic(user, password) => {
                request.basic_auth(user.expose().trim(), Some(password.expose().trim()))
            }
            Auth::App(app) => {
                let fresh = self
                    .app_token
                    .lock()
                    .clone()
                    .filter(|(at, _)| at.elapsed() < TOKEN_REUSE);
                let (at, token) = match fresh {
                    Some(fresh) => fresh,
                    None => (Instant::now(), app.create_token(&self.client).await?),
                };
                *self.app_token.lock() = Some((at, token.clone()));
                request.bearer_auth(token.expose())
            }
        })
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

/// Turns an HTTP error into an `Error`. A rate limit carries the time that the forge names.
async fn failure(call: String, response: Response) -> Error {
    let status = response.status().as_u16();
    let stated_delay = stated_delay(response.headers());
    let body = read(response).await.unwrap_or_default();
    let message = error_message(&serde_json::from_slice(&body).unwrap_or_default());
    let names_limit = stated_delay.is_some() || message.to_lowercase().contains("rate limit");
    match status {
        429 | 403 if status == 429 || names_limit => Error::Unavailable {
            reason: "the forge's rate limit is reached".into(),
            retry_after: stated_delay.unwrap_or(DEFAULT_RATE_LIMIT_DELAY),
        },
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

fn error_message(body: &Value) -> String {
    let parts: Vec<_> = ["message", "error", "errors"]
        .into_iter()
        .map(|name| &body[name])
        .filter(|part| !part.is_null())
        .map(|part| part.as_str().map_or_else(|| part.to_string(), Into::into))
        .collect();
    single_line(&parts.join(" "), MAX_MESSAGE_BYTES)
}

/// Returns how long the forge asks a client to wait.
fn stated_delay(headers: &HeaderMap) -> Option<Duration> {
    if let Some(seconds) = header_number(headers, "retry-after") {
        return Some(Duration::from_secs(seconds));
    }
    let is_exhausted = header_text(headers, "x-ratelimit-remaining") == Some("0");
    let reset = header_number(headers, "x-ratelimit-reset").filter(|_| is_exhausted)?;
    let reset_at = Timestamp(0).plus(Duration::from_secs(reset));
    Some(reset_at.since(Timestamp::now()))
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

fn next_query(headers: &HeaderMap) -> Option<String> {
    let mut links = header_text(headers, "link")?
        .split('<')
        .filter_map(|link| link.split_once('>'));
    let (address, _) = links.find(|(_, parameters)| parameters.contains(r#"rel="next""#))?;
    Some(address.split_once('?')?.1.into())
}

fn header_text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

fn header_number<T: std::str::FromStr>(headers: &HeaderMap, name: &str) -> Option<T> {
    header_text(headers, name)?.trim().parse().ok()
}
