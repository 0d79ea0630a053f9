//! The HTTP routes that the released client uses. Each converts the request, calls the service, and
//! converts the result.

use std::convert::Infallible;
use std::sync::Arc;

use axum::Json;
use axum::body::{Body, Bytes};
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
    CloseReason, Logs, Method, PlanForce, PlanGet, ProfileSet, ProfileShow, RunCheckpoints,
    RunDiscard, RunForce, RunGet, RunList, RunLogs, RunRef, RunResume, RunWatch, Subscription,
    Watch,
};
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::ids::{ExecutionId, RunId};
use zeroshot_protocol::json::{self, MAX_BYTES};
use zeroshot_protocol::merge_plan::{PlanId, PlanRef};
use zeroshot_protocol::plan::Binding;
use zeroshot_protocol::profiles::RunProfile;

use super::error::ApiError;
use super::state::ApiState;
use crate::auth::{Authorized, Caller};
use crate::service::{Handler, SubscriptionStream};

/// The largest response that the released client reads.
const MAX_RESPONSE_BYTES: usize = 64 << 10;

type RouteResult = Result<Response, ApiError>;
type PlanPath = Result<Path<PlanId>, PathRejection>;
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

/// Returns a route whose request body is a method's params, and whose response is its result.
pub fn call<M: Method, Reply>(
    handler: Handler<M, Reply>,
) -> impl Fn(State<Arc<ApiState>>, Authorized<M>, Body) -> BoxFuture<'static, RouteResult>
+ Clone
+ Send
+ Sync
where
    Reply: Future<Output = Result<M::Result, Error>> + Send + 'static,
{
    move |State(api), caller, body| {
        Box::pin(async move {
            let params = read_json(body).await?;
            let result = handler(api.service.clone(), caller, params).await?;
            Ok(Json(result).into_response())
        })
    }
}

pub async fn set_profile(
    State(api): State<Arc<ApiState>>,
    caller: Authorized<ProfileSet>,
    body: Body,
) -> RouteResult {
    let params = read_json(body).await?;
    let mut saved = api.service.clone().set_profile(caller, params).await?;
    // The released client refuses fields that it does not know.
    saved.profile.revision = None;
    Ok(Json(saved).into_response())
}

pub async fn show_profile(
    State(api): State<Arc<ApiState>>,
    caller: Authorized<ProfileShow>,
    body: Body,
) -> RouteResult {
    let params = read_json(body).await?;
    let profile = api.service.clone().show_profile(caller, params).await?;
    Ok(Json(for_released_client(profile)).into_response())
}

/// Removes the fields that the released client would refuse. That client runs a profile by its
/// name, so the removed settings still apply to its runs.
fn for_released_client(mut profile: RunProfile) -> RunProfile {
    profile.text = None;
    profile.revision = None;
    let plan = &mut profile.runtime;
    plan.require_approval = Default::default();
    plan.end_on_stall = Default::default();
    plan.budget = Default::default();
    plan.keep_ignored = Default::default();
    plan.deliver_ignored = Default::default();
    for binding in plan.nodes.values_mut() {
        if let Binding::GitDelivery {
            checks,
            head_branch,
            signoff,
            draft,
            labels,
            reviewers,
            ..
        } = binding
        {
            *checks = None;
            *head_branch = None;
            *signoff = false;
            *draft = false;
            labels.clear();
            reviewers.clear();
        }
    }
    let mut agents: Vec<_> = plan
        .nodes
        .values_mut()
        .filter_map(Binding::agent_mut)
        .collect();
    for agent in &mut agents {
        agent.workspace = Default::default();
        agent.fallbacks = Default::default();
        agent.mcp = Default::default();
    }
    // The released client requires a binding for every node.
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

/// Returns the socket's address and a ticket for it. The ticket carries the key's own rights, which
/// each method on the socket checks.
pub async fn session(State(api): State<Arc<ApiState>>, caller: Caller, body: Body) -> RouteResult {
    read_json::<serde_json::Map<_, _>>(body).await?;
    let mut session = json!({"endpoint": api.origin.socket()});
    if let Some(ticket) = api.service.authenticator.ticket(&caller) {
        session["bearerToken"] = ticket.into();
    }
    json_response(&session)
}

pub async fn list(State(api): State<Arc<ApiState>>, caller: Authorized<RunList>) -> RouteResult {
    let (runs, _) = api
        .service
        .newest_that_fit(&caller, MAX_RESPONSE_BYTES)
        .await?;
    json_response(&runs)
}

pub async fn status(
    State(api): State<Arc<ApiState>>,
    caller: Authorized<RunGet>,
    run: RunPath,
) -> RouteResult {
    json_response(&api.service.clone().status(caller, run_ref(run)?).await?)
}

pub async fn force(
    State(api): State<Arc<ApiState>>,
    caller: Authorized<RunForce>,
    run: RunPath,
) -> RouteResult {
    json_response(&api.service.clone().force(caller, run_ref(run)?).await?)
}

pub async fn checkpoints(
    State(api): State<Arc<ApiState>>,
    caller: Authorized<RunCheckpoints>,
    run: RunPath,
    body: Body,
) -> RouteResult {
    let params = read_run_params(run, body).await?;
    json_response(&api.service.clone().checkpoints(caller, params).await?)
}

pub async fn resume(
    State(api): State<Arc<ApiState>>,
    caller: Authorized<RunResume>,
    run: RunPath,
    body: Body,
) -> RouteResult {
    let params = read_run_params(run, body).await?;
    json_response(&api.service.clone().resume(caller, params).await?)
}

pub async fn discard(
    State(api): State<Arc<ApiState>>,
    caller: Authorized<RunDiscard>,
    run: RunPath,
) -> RouteResult {
    json_response(&api.service.clone().discard(caller, run_ref(run)?).await?)
}

pub async fn watch(
    State(api): State<Arc<ApiState>>,
    caller: Authorized<RunWatch>,
    run: RunPath,
    query: Result<Query<StreamQuery>, QueryRejection>,
) -> RouteResult {
    let watch = Watch {
        run_id: run_id(run)?,
        from_cursor: query.map_err(invalid)?.0.from_cursor,
    };
    Ok(stream_json_lines(
        caller.ended(),
        api.service.clone().watch(caller, watch).await?,
    ))
}

pub async fn logs(
    State(api): State<Arc<ApiState>>,
    caller: Authorized<RunLogs>,
    run: RunPath,
    query: Result<Query<StreamQuery>, QueryRejection>,
) -> RouteResult {
    let StreamQuery {
        from_cursor,
        execution,
    } = query.map_err(invalid)?.0;
    let logs = Logs {
        run_id: run_id(run)?,
        from_cursor,
        execution,
    };
    Ok(stream_json_lines(
        caller.ended(),
        api.service.clone().logs(caller, logs).await?,
    ))
}

pub async fn plan_status(
    State(api): State<Arc<ApiState>>,
    caller: Authorized<PlanGet>,
    plan: PlanPath,
) -> RouteResult {
    let status = api.service.clone().plan_status(caller, plan_ref(plan)?);
    Ok(Json(status.await?).into_response())
}

pub async fn force_plan(
    State(api): State<Arc<ApiState>>,
    caller: Authorized<PlanForce>,
    plan: PlanPath,
) -> RouteResult {
    let status = api.service.clone().force_plan(caller, plan_ref(plan)?);
    Ok(Json(status.await?).into_response())
}

/// Streams a subscription as JSON lines, until it ends or the key does. A stream that ends without
/// `closed` makes the client connect again, and so learn why it ended.
fn stream_json_lines<S: Subscription>(
    key_ended: impl Future<Output = ()> + Send + 'static,
    subscription: SubscriptionStream<S>,
) -> Response {
    let line = |frame: Frame<S::Event>| json::to_string(&frame) + "\n";
    let chunks = stream::unfold(Some(subscription.events), move |events| async move {
        let mut events = events?;
        events.ready().await;
        let reason = match events.read().await {
            Ok(Some(batch)) => {
                let frames = batch.into_iter().map(|event| Frame::Event { event });
                return Some((frames.map(line).collect(), Some(events)));
            }
            Ok(None) => CloseReason::Done,
            Err(_) => CloseReason::SourceUnavailable,
        };
        Some((line(Frame::Closed { reason }), None))
    });
    let body = Body::from_stream(chunks.take_until(key_ended).map(Ok::<String, Infallible>));
    ([(CONTENT_TYPE, "application/x-ndjson")], body).into_response()
}

pub async fn read_json<T: DeserializeOwned>(body: Body) -> Result<T, Error> {
    json::parse(&read_body(body).await?).map_err(invalid)
}

pub async fn read_body(body: Body) -> Result<Bytes, Error> {
    axum::body::to_bytes(body, MAX_BYTES).await.map_err(|_| {
        Error::new(
            Code::RequestTooLarge,
            "the request is over 4 MiB; make the graph or its input smaller",
        )
    })
}

/// Reads a method's params from the body, and adds the run id from the path.
async fn read_run_params<T: DeserializeOwned>(run: RunPath, body: Body) -> Result<T, Error> {
    let mut params: serde_json::Map<_, _> = read_json(body).await?;
    params.insert("runId".into(), run_id(run)?.as_str().into());
    json::parse(json::to_string(&params).as_bytes()).map_err(invalid)
}

fn json_response(value: &impl Serialize) -> RouteResult {
    let text = json::to_string(value);
    if text.len() > MAX_RESPONSE_BYTES {
        let message =
            "the run's output is over the 64 KiB that this route carries; read it over JSON-RPC";
        return Err(Error::new(Code::ResponseTooLarge, message).into());
    }
    Ok(([(CONTENT_TYPE, "application/json")], text).into_response())
}

fn plan_ref(path: PlanPath) -> Result<PlanRef, Error> {
    let Path(plan_id) = path.map_err(invalid)?;
    Ok(PlanRef { plan_id })
}

fn run_ref(path: RunPath) -> Result<RunRef, Error> {
    run_id(path).map(|run_id| RunRef { run_id })
}

fn run_id(path: RunPath) -> Result<RunId, Error> {
    path.map(|path| path.0).map_err(|_| {
        Error::new(
            Code::NotFound,
            "the path holds no valid run id; `zeroshot list` shows the ids",
        )
    })
}

pub fn invalid(cause: impl std::fmt::Display) -> Error {
    Error::new(
        Code::RequestInvalid,
        format!("the request is malformed: {cause}"),
    )
}
