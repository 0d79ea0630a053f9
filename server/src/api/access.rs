//! Reads who is calling from a request, and records each refusal.

use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, OnceLock};

use axum::extract::{ConnectInfo, FromRequestParts, MatchedPath, Request, State};
use axum::http::header::{AUTHORIZATION, HOST, ORIGIN};
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use zeroshot_protocol::api::Method;
use zeroshot_protocol::error::{Code, Error};

use super::{Api, Refusal};
use crate::auth::{Authorized, Caller};

/// What has been learnt of a request so far.
pub struct Visit {
    pub address: IpAddr,
    caller: OnceLock<Caller>,
    action: OnceLock<&'static str>,
}

impl Visit {
    pub fn of(extensions: &axum::http::Extensions) -> Arc<Self> {
        extensions
            .get::<Arc<Self>>()
            .expect("`receive` adds it")
            .clone()
    }

    /// What the audit log calls it, in place of its route.
    pub fn name(&self, action: &'static str) {
        self.action.get_or_init(|| action);
    }

    pub async fn admit(&self, api: &Api, caller: Caller) -> Result<Caller, Refusal> {
        api.service
            .authority
            .admit(self.caller.get_or_init(|| caller.clone()))
            .await?;
        Ok(caller)
    }
}

impl FromRequestParts<Arc<Api>> for Caller {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self, Refusal> {
        let visit = Visit::of(&parts.extensions);
        let caller = api
            .service
            .authority
            .by_key(bearer(&parts.headers), visit.address)
            .await?;
        visit.admit(api, caller).await
    }
}

impl<M: Method> FromRequestParts<Arc<Api>> for Authorized<M> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self, Refusal> {
        Visit::of(&parts.extensions).name(M::NAME);
        Ok(Caller::from_request_parts(parts, api).await?.allow()?)
    }
}

pub fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = header(headers, AUTHORIZATION)?.split_once(' ')?;
    scheme
        .eq_ignore_ascii_case("bearer")
        .then_some(token.trim())
}

/// Goes around every request.
pub async fn receive(
    State(api): State<Arc<Api>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    route: Option<MatchedPath>,
    mut request: Request,
    next: Next,
) -> Response {
    let forwarded = forwarded_for(request.headers()).filter(|_| api.is_behind_proxy);
    let address = forwarded.unwrap_or(peer.ip()).to_canonical();
    let visit = Arc::new(Visit {
        address,
        caller: OnceLock::new(),
        action: OnceLock::new(),
    });
    request.extensions_mut().insert(visit.clone());
    let handled = async move {
        let response = match refuse_foreign_pages(&api, request.headers()) {
            Ok(()) => next.run(request).await,
            Err(refusal) => refusal.into_response(),
        };
        if let Some(error) = response.extensions().get::<Error>() {
            let route = route
                .as_ref()
                .map_or("an unknown route", MatchedPath::as_str);
            let action = visit.action.get().copied().unwrap_or(route);
            api.service
                .note_refusal(visit.caller.get(), address, action, error);
        }
        response
    };
    // In a task of its own, so that a client that hangs up cuts no commit or audit entry short.
    tokio::spawn(handled)
        .await
        .unwrap_or_else(|_| StatusCode::INTERNAL_SERVER_ERROR.into_response())
}

/// The last address, which the proxy added. The client may have written those before it.
fn forwarded_for(headers: &HeaderMap) -> Option<IpAddr> {
    let last = headers
        .get_all("x-forwarded-for")
        .iter()
        .next_back()?
        .to_str()
        .ok()?;
    last.rsplit(',').next()?.trim().parse().ok()
}

/// Without keys, any web page that the user opens could call the target, directly or by pointing
/// its own host name at this machine.
fn refuse_foreign_pages(api: &Api, headers: &HeaderMap) -> Result<(), Refusal> {
    if !api.service.authority.needs_keys() && !is_from_this_machine(headers) {
        let message =
            "a target without keys answers only requests for 127.0.0.1, and no other site's";
        return Err(Error::new(Code::Forbidden, message).into());
    }
    Ok(())
}

pub fn is_from_this_machine(headers: &HeaderMap) -> bool {
    let host = header(headers, HOST).unwrap_or_default();
    let is_local =
        |authority: Authority| matches!(authority.host(), "127.0.0.1" | "[::1]" | "localhost");
    let is_own = |origin: &str| {
        origin
            .split_once("://")
            .is_some_and(|(_, rest)| rest == host)
    };
    host.parse().is_ok_and(is_local)
        && headers
            .get(ORIGIN)
            .is_none_or(|origin| origin.to_str().is_ok_and(is_own))
}

fn header(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}
