//! The web UI's sign-in and socket.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Request, State};
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Response};
use serde_json::json;

use super::access::Visit;
use super::{Api, Refusal, socket};
use crate::auth::Caller;
use crate::ui::session::Sessions;

pub async fn sign_in(
    State(api): State<Arc<Api>>,
    caller: Caller,
    headers: HeaderMap,
) -> Result<Response, Refusal> {
    Ok(sessions(&api).begin(&headers, caller.key_id())?)
}

pub async fn sign_out(
    State(api): State<Arc<Api>>,
    headers: HeaderMap,
) -> Result<Response, Refusal> {
    Ok(sessions(&api).end(&headers)?)
}

/// A browser is not told why a socket was refused, so the page asks here. Not being signed in is no refusal to record.
pub async fn session(State(api): State<Arc<Api>>, request: Request) -> Response {
    let is_signed_in = match holder(&api, request.into_parts().0).await {
        Ok(caller) => caller.check_key().is_ok(),
        Err(Refusal(error)) if error.code.http_status() >= 500 => {
            return Refusal(error).into_response();
        }
        Err(_) => false,
    };
    Json(json!({"place": "target", "name": api.origin, "signedIn": is_signed_in, "signIn": api.service.authority.needs_keys().then_some("key")})).into_response()
}

pub async fn socket(State(api): State<Arc<Api>>, request: Request) -> Result<Response, Refusal> {
    let (parts, body) = request.into_parts();
    let caller = holder(&api, parts.clone()).await?;
    socket::open(&api, caller, Request::from_parts(parts, body)).await
}

async fn holder(api: &Api, request: axum::http::request::Parts) -> Result<Caller, Refusal> {
    let (authority, address) = (
        &api.service.authority,
        Visit::of(&request.extensions).address,
    );
    Ok(match authority.needs_keys() {
        true => {
            authority
                .by_id(
                    sessions(api).holder(&request.headers, &request.uri)?,
                    address,
                )
                .await?
        }
        false => authority.by_key(None, address).await?,
    })
}

fn sessions(api: &Api) -> Sessions<'_> {
    Sessions {
        cipher: &api.service.cipher,
        origin: &api.origin,
    }
}
