//! The routes for probes and for Prometheus.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use tokio::sync::Mutex;
use tokio::time::timeout;
use zeroshot_executor::ExecutorFactory;
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::keys::Scope;

use super::{Api, Refusal};
use crate::auth::{Caller, OPERATORS};
use crate::metrics;

const TIMEOUT: Duration = Duration::from_secs(2);
/// Anyone may ask, so a finding serves all who do for this long.
const FRESH_FOR: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Serialize)]
struct Finding {
    store: bool,
    runner: bool,
    disk: bool,
}

#[derive(Default)]
pub struct Readiness(Mutex<Option<(Instant, Finding)>>);

pub async fn alive() -> &'static str {
    "ok\n"
}

pub async fn ready(State(api): State<Arc<Api>>) -> Response {
    let mut latest = api.readiness.0.lock().await;
    let finding = match latest.filter(|(at, _)| at.elapsed() < FRESH_FOR) {
        Some((_, finding)) => finding,
        None => {
            let (store, runner) = (&api.service.store, &api.service.machine);
            let answers = tokio::join!(
                timeout(TIMEOUT, store.ping()),
                timeout(TIMEOUT, runner.check())
            );
            let finding = Finding {
                store: matches!(answers.0, Ok(Ok(()))),
                runner: matches!(answers.1, Ok(Ok(()))),
                disk: runner.has_space(),
            };
            latest.insert((Instant::now(), finding)).1
        }
    };
    let is_ready = finding.store && finding.runner && finding.disk;
    let status = if is_ready {
        StatusCode::OK
    } else {
        StatusCode::SERVICE_UNAVAILABLE
    };
    (status, Json(finding)).into_response()
}

pub async fn metrics(State(api): State<Arc<Api>>, caller: Caller) -> Result<Response, Refusal> {
    caller.require(Scope::MetricsRead, "/metrics")?;
    if caller.team().as_str() != OPERATORS {
        let message = format!("metrics cover all teams; use a key of the team `{OPERATORS}`");
        return Err(Error::new(Code::Forbidden, message).into());
    }
    let store = &api.service.store;
    // The other figures matter most when the database is away.
    let teams = timeout(TIMEOUT, store.teams())
        .await
        .ok()
        .and_then(Result::ok)
        .unwrap_or_default();
    let text = api.service.metrics.render(&teams, &store.latencies);
    Ok(([(CONTENT_TYPE, metrics::CONTENT_TYPE)], text).into_response())
}
