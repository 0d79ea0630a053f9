//! The routes with which command lines and CI jobs get their keys.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::extract::rejection::FormRejection;
use axum::http::StatusCode;
use axum::http::header::CACHE_CONTROL;
use axum::response::{IntoResponse, Response};
use axum::{Form, Json};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::keys::Scope;
use zeroshot_protocol::submission::Secret;
use zeroshot_protocol::text::Name;
use zeroshot_protocol::time::Timestamp;

use super::access::ClientAddress;
use super::error::ApiError;
use super::http::{invalid, read_json};
use super::state::ApiState;
use crate::auth::Caller;

type RouteResult = Result<Response, ApiError>;

#[derive(Deserialize)]
pub struct DeviceForm {
    team: Option<Name>,
}

#[derive(Deserialize)]
#[serde(tag = "grant_type")]
pub enum TokenForm {
    #[serde(rename = "urn:ietf:params:oauth:grant-type:device_code")]
    DeviceCode { device_code: Secret },
    /// The released client refreshes before each command. It gets the same key back, because the
    /// server does the renewing.
    #[serde(rename = "refresh_token")]
    Refresh { refresh_token: Secret },
}

#[derive(Deserialize)]
pub struct RevokeForm {
    token: Secret,
}

pub async fn begin_device_login(
    State(api): State<Arc<ApiState>>,
    ClientAddress(address): ClientAddress,
    form: Result<Form<DeviceForm>, FormRejection>,
) -> RouteResult {
    let team = form.ok().and_then(|Form(form)| form.team);
    Ok(secret_response(
        api.service.begin_device_login(team, address).await?,
    ))
}

pub async fn token(
    State(api): State<Arc<ApiState>>,
    ClientAddress(address): ClientAddress,
    form: Result<Form<TokenForm>, FormRejection>,
) -> RouteResult {
    match form.map_err(invalid)?.0 {
        TokenForm::DeviceCode { device_code } => {
            match api.service.poll_device_login(&device_code, address).await? {
                Ok(created) => Ok(token_response(
                    &created.key,
                    &created.info.scopes,
                    created.info.ends_at(),
                )),
                Err(refusal) => Ok((StatusCode::BAD_REQUEST, Json(refusal)).into_response()),
            }
        }
        TokenForm::Refresh { refresh_token } => {
            let authenticator = &api.service.authenticator;
            let caller = authenticator
                .by_key(Some(refresh_token.expose()), address)
                .await?;
            authenticator.admit(&caller).await?;
            Ok(token_response(
                &refresh_token,
                caller.scopes(),
                caller.ends_at(),
            ))
        }
    }
}

/// As RFC 7009 demands, a token that is unknown counts as revoked.
pub async fn revoke(
    State(api): State<Arc<ApiState>>,
    ClientAddress(address): ClientAddress,
    form: Result<Form<RevokeForm>, FormRejection>,
) -> Result<Json<Value>, ApiError> {
    let Form(RevokeForm { token }) = form.map_err(invalid)?;
    match api
        .service
        .authenticator
        .by_key(Some(token.expose()), address)
        .await
    {
        Ok(caller) => api.service.sign_out(&caller).await?,
        Err(Error {
            code: Code::KeyInvalid,
            ..
        }) => {}
        Err(error) => return Err(error.into()),
    }
    Ok(Json(json!({})))
}

pub async fn ci_key(
    State(api): State<Arc<ApiState>>,
    ClientAddress(address): ClientAddress,
    body: Body,
) -> RouteResult {
    Ok(secret_response(
        api.service
            .issue_ci_key(read_json(body).await?, address)
            .await?,
    ))
}

/// The released client checks its login with this route and the next. It expects a UUID.
pub async fn user_id(caller: Caller) -> Response {
    let digest = Sha256::digest(format!("{}/{}", caller.team(), caller.user().as_str()));
    let bytes = *digest.first_chunk().expect("a digest has 32 bytes");
    secret_response(json!({"id": uuid::Builder::from_random_bytes(bytes).into_uuid()}))
}

pub async fn login_session(caller: Caller) -> Response {
    secret_response(
        json!({"kind": "openengine.target-session/v1", "organization_id": caller.team()}),
    )
}

fn token_response(key: &Secret, scopes: &[Scope], ends_at: Timestamp) -> Response {
    let seconds = ends_at.since(Timestamp::now()).as_secs();
    secret_response(json!({
        "access_token": key,
        "refresh_token": key,
        "token_type": "Bearer",
        "expires_in": seconds.min(3600),
        "refresh_expires_in": seconds,
        "scope": Vec::from_iter(scopes.iter().map(|scope| scope.name())).join(" "),
    }))
}

fn secret_response(body: impl Serialize) -> Response {
    ([(CACHE_CONTROL, "no-store")], Json(body)).into_response()
}
