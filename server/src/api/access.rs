//! Authenticates each HTTP request, and records the requests that are refused.

use std::convert::Infallible;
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

use super::error::ApiError;
use super::state::ApiState;
use crate::auth::{Authorized, Caller};

/// What is known about a request so far, for the audit log.
pub struct RequestContext {
    pub address: IpAddr,
    caller: OnceLock<Caller>,
    action: OnceLock<&'static str>,
}

impl RequestContext {
    pub fn from_extensions(extensions: &axum::http::Extensions) -> Arc<Self> {
        extensions
            .get::<Arc<Self>>()
            .expect("`track_request` adds the context")
            .clone()
    }

    /// Sets the name that the audit log shows instead of the request's route.
    pub fn set_action(&self, action: &'static str) {
        self.action.get_or_init(|| action);
    }

    /// Records who is calling, and checks that the key is valid and within its rate limit.
    pub async fn admit(&self, api: &ApiState, caller: Caller) -> Result<Caller, ApiError> {
        let recorded = self.caller.get_or_init(|| caller.clone());
        api.service.authenticator.admit(recorded).await?;
        Ok(caller)
    }
}

/// The address of a request's client.
pub struct ClientAddress(pub IpAddr);

impl<S: Sync> FromRequestParts<S> for ClientAddress {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        Ok(Self(
            RequestContext::from_extensions(&parts.extensions).address,
        ))
    }
}

impl FromRequestParts<Arc<ApiState>> for Caller {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<ApiState>) -> Result<Self, ApiError> {
        let context = RequestContext::from_extensions(&parts.extensions);
        let authenticator = &api.service.authenticator;
        let token = bearer_token(&parts.headers);
        let caller = authenticator.by_key(token, context.address).await?;
        context.admit(api, caller).await
    }
}

impl<M: Method> FromRequestParts<Arc<ApiState>> for Authorized<M> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<ApiState>) -> Result<Self, ApiError> {
        RequestContext::from_extensions(&parts.extensions).set_action(M::NAME);
        Ok(Caller::from_request_parts(parts, api).await?.authorize()?)
    }
}

pub fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = header(headers, AUTHORIZATION)?.split_once(' ')?;
    scheme
        .eq_ignore_ascii_case("bearer")
        .then_some(token.trim())
}

/// The middleware around every request. It adds the `RequestContext`, and records any refusal.
pub async fn track_request(
    State(api): State<Arc<ApiState>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    route: Option<MatchedPath>,
    mut request: Request,
    next: Next,
) -> Response {
    let address = api.proxies.client_address(peer.ip(), request.headers());
    let context = Arc::new(RequestContext {
        address,
        caller: OnceLock::new(),
        action: OnceLock::new(),
    });
    request.extensions_mut().insert(context.clone());
    let handled = async move {
        let response = match reject_other_sites(&api, request.headers()) {
            Ok(()) => next.run(request).await,
            Err(error) => error.into_response(),
        };
        if let Some(error) = response.extensions().get::<Error>() {
            let route = route
                .as_ref()
                .map_or("an unknown route", MatchedPath::as_str);
            let action = context.action.get().copied().unwrap_or(route);
            api.service
                .record_refusal(context.caller.get(), address, action, error);
        }
        response
    };
    // The request runs in its own task, so that a client that disconnects cannot interrupt a commit
    // or an audit entry.
    tokio::spawn(handled)
        .await
        .unwrap_or_else(|_| StatusCode::INTERNAL_SERVER_ERROR.into_response())
}

/// Rejects requests from other sites to a target without keys. Otherwise any web page that the user
/// opens could call the target, directly or by pointing its own host name at this machine.
fn reject_other_sites(api: &ApiState, headers: &HeaderMap) -> Result<(), ApiError> {
    if !api.service.authenticator.needs_keys() && !is_from_this_machine(headers) {
        let message = "a target without keys answers only requests for 127.0.0.1 that come from no \
                       other site; use that address, or serve without `--no-auth`";
        return Err(Error::new(Code::Forbidden, message).into());
    }
    Ok(())
}

/// Returns true if the request is for a loopback host, and does not come from another site's page.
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
