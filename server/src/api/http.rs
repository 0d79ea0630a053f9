//! The released client's HTTP routes. Each converts, calls the service, and converts back.

use std::convert::Infallible;
use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{Path, Query, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use futures_util::future::BoxFuture;
use futures_util::{StreamExt, stream};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use zeroshot_protocol::api::{
    CloseReason, Logs, Method, ProfileSet, ProfileShow, RunCheckpoints, RunDiscard, RunForce,
    RunGet, RunList, RunLogs, RunRef, RunResume, RunWatch, Subscription, Watch,
};
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::ids::{ExecutionId, RunId};
use zeroshot_protocol::json::{self, MAX_BYTES};
use zeroshot_protocol::plan::Binding;
use zeroshot_protocol::profiles::RunProfile;

use super::{Api, Handler, Refusal};
use crate::auth::{Authorized, Caller};
use crate::service::Opened;

/// The most that the released client reads of one answer.
const MAX_ANSWER_BYTES: usize = 64 << 10;

type Answer = Result<Response, Refusal>;
type RunPath = Result<Path<RunId>, PathRejection>;

#[derive(Deserialize)]
pub struct StreamQuery {
    from_cursor: Option<String>,
    execution: Option<ExecutionId>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Frame<E> {
    Event { event: E },
    Closed { reason: CloseReason },
}

pub async fn identity(_: Caller) -> Json<Value> {
    Json(json!({"owner": "org"}))
}

/// A route whose body and answer are a method's params and result.
pub fn call<M: Method, Reply>(
    handler: Handler<M, Reply>,
) -> impl Fn(State<Arc<Api>>, Authorized<M>, Body) -> BoxFuture<'static, Answer> + Clone + Send + Sync
where
    Reply: Future<Output = Result<M::Result, Error>> + Send + 'static,
{
    move |State(api), caller, body| {
        Box::pin(async move {
            Ok(
                Json(handler(api.service.clone(), caller, read(body).await?).await?)
                    .into_response(),
            )
        })
    }
}

pub async fn set_profile(
    State(api): State<Arc<Api>>,
    caller: Authorized<ProfileSet>,
    body: Body,
) -> Answer {
    let mut saved = api
        .service
        .clone()
        .set_profile(caller, read(body).await?)
        .await?;
    // The released client refuses members that it does not know.
    saved.profile.revision = None;
    Ok(Json(saved).into_response())
}

pub async fn profile(
    State(api): State<Arc<Api>>,
    caller: Authorized<ProfileShow>,
    body: Body,
) -> Answer {
    let profile = api
        .service
        .clone()
        .show_profile(caller, read(body).await?)
        .await?;
    Ok(Json(as_released(profile)).into_response())
}

/// Without what the released client would refuse. It runs a profile by its name, so all of that
/// applies to its runs all the same.
fn as_released(mut profile: RunProfile) -> RunProfile {
    profile.text = None;
    profile.revision = None;
    let plan = &mut profile.runtime;
    (plan.require_approval, plan.end_on_stall, plan.budget) = Default::default();
    (plan.keep_ignored, plan.deliver_ignored) = Default::default();
    for binding in plan.nodes.values_mut() {
        if let Binding::GitDelivery { checks, .. } = binding {
            *checks = None;
        }
    }
    let mut agents: Vec<_> = plan
        .nodes
        .values_mut()
        .filter_map(Binding::agent_mut)
        .collect();
    agents
        .iter_mut()
        .for_each(|agent| (agent.workspace, agent.fallbacks) = Default::default());
    // It wants a binding for every node.
    if let Some(agent) = agents.first().map(|agent| Binding::Agent((*agent).clone())) {
        let rechecks = profile
            .graph
            .executables()
            .filter(|node| node.worker.is_recheck());
        plan.nodes
            .extend(rechecks.map(|node| (node.name.clone(), agent.clone())));
    }
    RunProfile {
        environment: None,
        author: None,
        ..profile
    }
}

/// The ticket carries the key's own rights, which each method on the socket checks.
pub async fn session(State(api): State<Arc<Api>>, caller: Caller, body: Body) -> Answer {
    read::<serde_json::Map<_, _>>(body).await?;
    let mut session = json!({"endpoint": api.origin.socket()});
    if let Some(ticket) = api.service.authority.ticket(&caller) {
        session["bearerToken"] = ticket.into();
    }
    answer(&session)
}

pub async fn list(State(api): State<Arc<Api>>, caller: Authorized<RunList>) -> Answer {
    answer(
        &api.service
            .newest_that_fit(&caller, MAX_ANSWER_BYTES)
            .await?
            .0,
    )
}

pub async fn status(
    State(api): State<Arc<Api>>,
    caller: Authorized<RunGet>,
    run: RunPath,
) -> Answer {
    answer(
        &api.service
            .clone()
            .status(
                caller,
                RunRef {
                    run_id: run_id(run)?,
                },
            )
            .await?,
    )
}

pub async fn force(
    State(api): State<Arc<Api>>,
    caller: Authorized<RunForce>,
    run: RunPath,
) -> Answer {
    answer(
        &api.service
            .clone()
            .force(
                caller,
                RunRef {
                    run_id: run_id(run)?,
                },
            )
            .await?,
    )
}

pub async fn checkpoints(
    State(api): State<Arc<Api>>,
    caller: Authorized<RunCheckpoints>,
    run: RunPath,
    body: Body,
) -> Answer {
    answer(
        &api.service
            .clone()
            .checkpoints(caller, read_about(run, body).await?)
            .await?,
    )
}

pub async fn resume(
    State(api): State<Arc<Api>>,
    caller: Authorized<RunResume>,
    run: RunPath,
    body: Body,
) -> Answer {
    answer(
        &api.service
            .clone()
            .resume(caller, read_about(run, body).await?)
            .await?,
    )
}

pub async fn discard(
    State(api): State<Arc<Api>>,
    caller: Authorized<RunDiscard>,
    run: RunPath,
) -> Answer {
    answer(
        &api.service
            .clone()
            .discard(
                caller,
                RunRef {
                    run_id: run_id(run)?,
                },
            )
            .await?,
    )
}

pub async fn watch(
    State(api): State<Arc<Api>>,
    caller: Authorized<RunWatch>,
    run: RunPath,
    query: Result<Query<StreamQuery>, QueryRejection>,
) -> Answer {
    let watch = Watch {
        run_id: run_id(run)?,
        from_cursor: query.map_err(invalid)?.0.from_cursor,
    };
    Ok(lines(
        caller.ended(),
        api.service.clone().watch(caller, watch).await?,
    ))
}

pub async fn logs(
    State(api): State<Arc<Api>>,
    caller: Authorized<RunLogs>,
    run: RunPath,
    query: Result<Query<StreamQuery>, QueryRejection>,
) -> Answer {
    let StreamQuery {
        from_cursor,
        execution,
    } = query.map_err(invalid)?.0;
    let logs = Logs {
        run_id: run_id(run)?,
        from_cursor,
        execution,
    };
    Ok(lines(
        caller.ended(),
        api.service.clone().logs(caller, logs).await?,
    ))
}

/// A stream that ends without `closed` makes the client connect again, and so learn why.
fn lines<S: Subscription>(
    key_ended: impl Future<Output = ()> + Send + 'static,
    opened: Opened<S>,
) -> Response {
    let line = |frame: Frame<S::Event>| json::to_string(&frame) + "\n";
    let chunks = stream::unfold(Some(opened.events), move |events| async move {
        let mut events = events?;
        events.ready().await;
        Some(match events.read().await {
            Ok(Some(batch)) => (
                batch
                    .into_iter()
                    .map(|event| line(Frame::Event { event }))
                    .collect(),
                Some(events),
            ),
            Err(_) => (
                line(Frame::Closed {
                    reason: CloseReason::SourceUnavailable,
                }),
                None,
            ),
            Ok(None) => (
                line(Frame::Closed {
                    reason: CloseReason::Done,
                }),
                None,
            ),
        })
    });
    let body = Body::from_stream(chunks.take_until(key_ended).map(Ok::<String, Infallible>));
    ([(CONTENT_TYPE, "application/x-ndjson")], body).into_response()
}

async fn read<T: DeserializeOwned>(body: Body) -> Result<T, Error> {
    let bytes = axum::body::to_bytes(body, MAX_BYTES).await.map_err(|_| {
        Error::new(
            Code::RequestTooLarge,
            "the request is over 4 MiB; make the graph or its input smaller",
        )
    })?;
    json::parse(&bytes).map_err(invalid)
}

/// A method's params, about the run that the path names.
async fn read_about<T: DeserializeOwned>(run: RunPath, body: Body) -> Result<T, Error> {
    let mut params: serde_json::Map<_, _> = read(body).await?;
    params.insert("runId".into(), run_id(run)?.as_str().into());
    json::parse(json::to_string(&params).as_bytes()).map_err(invalid)
}

fn answer(value: &impl Serialize) -> Answer {
    let text = json::to_string(value);
    if text.len() > MAX_ANSWER_BYTES {
        let message =
            "the run's output is over the 64 KiB that this route carries; read it over JSON-RPC";
        return Err(Error::new(Code::ResponseTooLarge, message).into());
    }
    Ok(([(CONTENT_TYPE, "application/json")], text).into_response())
}

fn run_id(path: RunPath) -> Result<RunId, Error> {
    path.map(|path| path.0).map_err(|_| {
        Error::new(
            Code::NotFound,
            "that is no run id; `zeroshot list` shows them",
        )
    })
}

fn invalid(cause: impl std::fmt::Display) -> Error {
    Error::new(
        Code::RequestInvalid,
        format!("the request is malformed: {cause}"),
    )
}
