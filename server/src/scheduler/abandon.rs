//! Ends a run that cannot be driven. This needs neither its definition nor the engine.

use zeroshot_ledger::{Abort, EngineReason};
use zeroshot_protocol::status::{Diagnostic, FailureContext, RunResult, Status};
use zeroshot_protocol::text::single_line;
use zeroshot_protocol::time::Timestamp;

use super::{DriverContext, narration};
use zeroshot_store::{Body, Entry, RunNumber};

/// The released client refuses a longer message.
const MAX_MESSAGE_BYTES: usize = 1024;

/// Ends the run's processes and records its failure, unless it is no longer this server's.
pub async fn abandon(
    context: &DriverContext,
    run: RunNumber,
    cause: &anyhow::Error,
) -> anyhow::Result<()> {
    let Some(owned) = context
        .broadcaster
        .store
        .owned_run(run, &context.server_id)
        .await?
    else {
        return Ok(());
    };
    if let Err(error) = context.runner.clear(&owned.id).await {
        tracing::warn!("the pool's sweep will remove what is left of the run: {error:#}");
    }
    let reason = match owned.is_to_stop {
        true => EngineReason::ForceStopped.name(),
        false => Abort::RuntimeFailed.reason(),
    };
    let message =
        format!("the target cannot go on with this run; resume it, or submit it anew: {cause:#}");
    let primary = Diagnostic {
        message: single_line(&message, MAX_MESSAGE_BYTES),
        execution: None,
    };
    let failure = FailureContext {
        primary: Some(primary),
        recorded: Vec::new(),
    };
    let result = RunResult::Failed {
        reason,
        context: Some(failure),
    };
    let at = Timestamp::now();
    let (level, text) = narration::concluded(&result);
    let bodies = vec![
        Body::Logs(narration::remark(at, level, text)),
        Body::Parked(Vec::new()),
        Body::Status(Status::Finished {
            terminal_result: result,
            metadata: None,
        }),
    ];
    let entries = Entry::sequence(owned.head, at, bodies);
    Ok(context
        .broadcaster
        .commit(run, &context.server_id, entries)
        .await?)
}
