//! The routes with which the web UI signs in and opens its socket.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Request, State};
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Response};
use serde_json::json;

use super::access::RequestContext;
use super::error::ApiError;
use super::socket;
use super::state::ApiState;
use crate::auth::Caller;
use crate::ui::session::Sessions;

pub async fn sign_in(
    State(api): State<Arc<ApiState>>,
    caller: Caller,
    headers: HeaderMap,
) -> Result<Response, ApiError> {
    Ok(sessions(&api).begin(&headers, caller.key_id())?)
}

pub async fn sign_out(
    State(api): State<Arc<ApiState>>,
    headers: HeaderMap,
) -> Result<Response, ApiError> {
    Ok(sessions(&api).end(&headers)?)
}

/// Tells the page whether it is signed in, since a browser does not say why a socket was refused.
/// Not being signed in is not recorded as a refusal.
pub async fn session(State(api): State<Arc<ApiState>>, request: Request) -> Response {
    let is_signed_in = match session_caller(&api, request.into_parts().0).await {
        Ok(caller) => caller.check_key().is_ok(),
        Err(ApiError(error)) if error.code.http_status() >= 500 => {
            return ApiError(error).into_response();
        }
        Err(_) => false,
    };
    let sign_in = api.service.authenticator.needs_keys().then_some("key");
    let session = json!({
        "place": "target",
        "name": api.origin,
        "signedIn": is_signed_in,
        "signIn": sign_in,
    });
    Json(session).into_response()
}

pub async fn socket(
    State(api): State<Arc<ApiState>>,
    request: Request,
) -> Result<Response, ApiError> {
    let (parts, body) = request.into_parts();
    let caller = session_caller(&api, parts.clone()).await?;
    socket::open(&api, caller, Request::from_parts(parts, body)).await
}

async fn session_caller(
    api: &ApiState,
    request: axum::http::request::Parts,
) -> Result<Caller, ApiError> {
    let authenticator = &api.service.authenticator;
    let address = RequestContext::from_extensions(&request.extensions).address;
    if !authenticator.needs_keys() {
        return Ok(authenticator.by_key(None, address).await?);
    }
    let key_id = sessions(api).verify(&request.headers, &request.uri)?;
    Ok(authenticator.by_id(key_id, address).await?)
}

fn sessions(api: &ApiState) -> Sessions<'_> {
    Sessions {
        cipher: &api.service.cipher,
        origin: &api.origin,
    }
}
