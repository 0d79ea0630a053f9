//! Reads replies page by page, and caches the pages that have not changed.

use reqwest::header::{self, HeaderMap};
use reqwest::{Method, RequestBuilder, StatusCode};
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;
use zeroshot_error::bail;

use super::{Api, decode, header_number, header_text, read_json};
use crate::error::{Error, Result};

const PAGE_SIZE: usize = 100;
const MAX_PAGES: usize = 100;
const MAX_CACHED_WITH_CONTENT: usize = 64;
const MAX_CACHED_IN_ALL: usize = 4096;

#[derive(Clone)]
pub struct Page {
    body: Value,
    /// The query string of the next page.
    next: Option<String>,
    total: Option<usize>,
}

impl Api {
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
            // Gitea lists an empty timeline as `null`, and counts it.
            if body.is_null() && total == Some(0) {
                return Ok(items);
            }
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
        if let Some(tag) = tag.filter(|_| !may_grow) {
            self.remember(url, tag, page.clone());
        }
        Ok(page)
    }

    /// An empty list is kept longest. It takes no room, and is what each idle trigger polls for.
    fn remember(&self, url: Url, tag: String, page: Page) {
        let is_empty = |page: &Page| page.body.as_array().is_some_and(Vec::is_empty);
        let mut cache = self.cache.lock();
        if cache.len() >= MAX_CACHED_IN_ALL {
            cache.clear();
        } else if cache.values().filter(|(_, page)| !is_empty(page)).count()
            >= MAX_CACHED_WITH_CONTENT
        {
            cache.retain(|_, (_, page)| is_empty(page));
        }
        cache.insert(url, (tag, page));
    }
}

fn next_query(headers: &HeaderMap) -> Option<String> {
    let mut links = header_text(headers, "link")?
        .split('<')
        .filter_map(|link| link.split_once('>'));
    let (address, _) = links.find(|(_, parameters)| parameters.contains(r#"rel="next""#))?;
    Some(address.split_once('?')?.1.into())
}
