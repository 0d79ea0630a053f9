//! Runs the engine's checks of a graph, and converts their errors for the API.

use serde_json::{Value, json};
use tokio::sync::Semaphore;
use zeroshot_engine::check::{self, Admitted, ValidationErrors};
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::graph::Graph;
use zeroshot_protocol::plan::RuntimePlan;

/// Keeps an error small enough for the released client.
const MAX_FAULTS_SENT: usize = 20;
/// Each check is bounded in time and memory. This limits how many run at once.
static CHECK_PERMITS: Semaphore = Semaphore::const_new(2);

/// Runs a check on a blocking thread.
pub(super) async fn run_check<T: Send + 'static>(
    check: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    let permit = CHECK_PERMITS.acquire().await;
    // The closure owns the permit, since the check goes on even if this future is dropped.
    let checked = tokio::task::spawn_blocking(move || {
        let _permit = permit;
        check()
    });
    checked.await.unwrap_or_else(|error| {
        tracing::error!("the checker failed: {error}");
        Err(Error::new(
            Code::Internal,
            "the target failed to check the graph; see its log",
        ))
    })
}

pub(super) async fn admit(
    graph: Graph,
    plan: RuntimePlan,
    input: Value,
    has_source: bool,
) -> Result<Admitted, Error> {
    run_check(move || {
        let admitted = check::admit(graph, plan, input).map_err(validation_error)?;
        check_support(admitted.graph(), admitted.plan(), has_source).map(|()| admitted)
    })
    .await
}

pub(super) fn check_support(
    graph: &Graph,
    plan: &RuntimePlan,
    has_source: bool,
) -> Result<(), Error> {
    zeroshot_executor::check_support(graph, plan, has_source)
        .map_err(|unsupported| Error::new(Code::RunUnsupported, unsupported))
}

pub(super) fn validation_error(faults: ValidationErrors) -> Error {
    let sent: Vec<_> = faults.0.iter().take(MAX_FAULTS_SENT).collect();
    Error::new(Code::RunRejected, &faults).with("faults", json!(sent))
}
