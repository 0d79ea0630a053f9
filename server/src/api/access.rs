//! Reads who is calling from a request's headers.

use std::sync::Arc;

use axum::extract::{FromRequestParts, Request, State};
use axum::http::header::{AUTHORIZATION, HOST, ORIGIN};
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName};
use axum::middleware::Next;
use axum::response::Response;
use zeroshot_protocol::api::Method;
use zeroshot_protocol::error::{Code, Error};

use super::{Api, Refusal};
use crate::auth::{Allowed, Caller};

impl FromRequestParts<Arc<Api>> for Caller {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self, Refusal> {
        Ok(api.service.authority.by_key(bearer(&parts.headers)).await?)
    }
}

impl<M: Method> FromRequestParts<Arc<Api>> for Allowed<M> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self, Refusal> {
        Ok(Caller::from_request_parts(parts, api).await?.allow()?)
    }
}

pub fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = header(headers, AUTHORIZATION)?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim())
}

/// Without keys, any web page that the user opens could call the target, directly or by pointing
/// its own host name at this machine.
pub async fn refuse_foreign_pages(
    State(api): State<Arc<Api>>,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    if !api.service.authority.needs_keys() && !is_from_this_machine(request.headers()) {
        let message =
            "a target without keys answers only requests for 127.0.0.1, and no other site's";
        return Err(Error::new(Code::Forbidden, message).into());
    }
    Ok(next.run(request).await)
}

fn is_from_this_machine(headers: &HeaderMap) -> bool {
    let host = header(headers, HOST).unwrap_or_default();
    let is_local =
        |authority: Authority| matches!(authority.host(), "127.0.0.1" | "[::1]" | "localhost");
    let is_own = |origin: &str| origin.split_once("://").is_some_and(|(_, rest)| rest == host);
    host.parse().is_ok_and(is_local)
        && headers.get(ORIGIN).is_none_or(|origin| origin.to_str().is_ok_and(is_own))
}

fn header(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}
