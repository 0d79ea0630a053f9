//! The routes with which the web UI signs in and opens its socket.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::{Value, json};
use zeroshot_protocol::text::Name;

use super::access::{ClientAddress, RequestContext};
use super::error::ApiError;
use super::http::read_json;
use super::socket;
use super::state::ApiState;
use crate::auth::Caller;
use crate::service::FinishSignIn;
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
    request: Request,
) -> Result<Response, ApiError> {
    let (parts, _) = request.into_parts();
    let response = sessions(&api).end(&parts.headers)?;
    if let Ok(caller) = session_caller(&api, parts).await {
        api.service.sign_out(&caller).await?;
    }
    Ok(response)
}

pub async fn begin_login(
    State(api): State<Arc<ApiState>>,
    headers: HeaderMap,
) -> Result<Json<Value>, ApiError> {
    sessions(&api).check_origin(&headers)?;
    let (url, attempt) = api.service.begin_sign_in().await?;
    Ok(Json(json!({"url": url, "attempt": attempt})))
}

pub async fn finish_login(
    State(api): State<Arc<ApiState>>,
    ClientAddress(address): ClientAddress,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, ApiError> {
    sessions(&api).check_origin(&headers)?;
    let params: FinishSignIn = read_json(body).await?;
    let login = api.service.finish_sign_in(params, address).await?;
    Ok(sessions(&api).begin(&headers, login.id)?)
}

pub async fn switch_team(
    State(api): State<Arc<ApiState>>,
    request: Request,
) -> Result<Response, ApiError> {
    #[derive(Deserialize)]
    struct Params {
        team: Name,
    }
    let (parts, body) = request.into_parts();
    let caller = session_caller(&api, parts.clone()).await?;
    let caller = RequestContext::from_extensions(&parts.extensions)
        .admit(&api, caller)
        .await?;
    let Params { team } = read_json(body).await?;
    let login = api.service.switch_team(&caller, &team).await?;
    Ok(sessions(&api).begin(&parts.headers, login.id)?)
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
    let oidc = api.service.sign_in.oidc.as_ref();
    let session = json!({
        "place": "target",
        "name": api.origin,
        "signedIn": is_signed_in,
        "signIn": sign_in,
        "provider": oidc.map(|config| config.issuer.host()),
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
