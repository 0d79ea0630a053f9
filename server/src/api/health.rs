//! The routes for probes and for Prometheus.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use tokio::time::timeout;
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::keys::Scope;

use super::error::ApiError;
use super::state::ApiState;
use crate::auth::{Caller, OPERATOR_TEAM};
use crate::metrics;

const STORE_TIMEOUT: Duration = Duration::from_secs(2);

pub async fn alive() -> &'static str {
    "ok\n"
}

pub async fn ready(State(api): State<Arc<ApiState>>) -> Response {
    let readiness = api.readiness.check(&api.service).await;
    let status = if readiness.is_ready() {
        StatusCode::OK
    } else {
        StatusCode::SERVICE_UNAVAILABLE
    };
    (status, Json(readiness)).into_response()
}

pub async fn metrics(
    State(api): State<Arc<ApiState>>,
    caller: Caller,
) -> Result<Response, ApiError> {
    caller.require(Scope::MetricsRead, "/metrics")?;
    if caller.team().as_str() != OPERATOR_TEAM {
        let message = format!("metrics cover all teams; use a key of the team `{OPERATOR_TEAM}`");
        return Err(Error::new(Code::Forbidden, message).into());
    }
    let store = &api.service.store;
    // The other metrics matter most when the database is unavailable, so its failure is ignored.
    let teams = match timeout(STORE_TIMEOUT, store.teams_in_serving_order()).await {
        Ok(Ok(teams)) => teams,
        _ => Vec::new(),
    };
    let text =
        api.service
            .metrics
            .render(&teams, &store.latencies, api.service.machine.disk_space());
    Ok(([(CONTENT_TYPE, metrics::CONTENT_TYPE)], text).into_response())
}
