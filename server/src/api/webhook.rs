//! The route to which forges send a trigger's webhooks. It takes a signature in place of a key.

use std::sync::Arc;

use axum::body::{Body, HttpBody, to_bytes};
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use zeroshot_protocol::error::{Code, Error};

use super::error::ApiError;
use super::state::ApiState;
use crate::service::WebhookSignature;

const MAX_BYTES: usize = 1 << 20;

pub async fn receive(
    State(api): State<Arc<ApiState>>,
    trigger_id: Result<Path<String>, PathRejection>,
    headers: HeaderMap,
    body: Body,
) -> Result<StatusCode, ApiError> {
    let too_large = || {
        let message =
            "the webhook is over 1 MiB; send only the events of issues, pull requests and comments";
        Error::new(Code::RequestTooLarge, message)
    };
    if body.size_hint().lower() > MAX_BYTES as u64 {
        return Err(too_large().into());
    }
    let body = to_bytes(body, MAX_BYTES).await.map_err(|_| too_large())?;
    let trigger_id = trigger_id.map(|path| path.0).unwrap_or_default();
    api.service
        .receive_webhook(&trigger_id, signature(&headers), &body)
        .await?;
    Ok(StatusCode::ACCEPTED)
}

fn signature(headers: &HeaderMap) -> WebhookSignature<'_> {
    let header = |name| headers.get(name)?.to_str().ok();
    let hmac = header("x-hub-signature-256").and_then(|value| value.strip_prefix("sha256="));
    match (
        hmac.or(header("x-gitea-signature")),
        header("x-gitlab-token"),
    ) {
        (Some(digest), _) => WebhookSignature::Hmac(digest),
        (None, Some(token)) => WebhookSignature::Token(token),
        (None, None) => WebhookSignature::Missing,
    }
}
