//! Fails a run that cannot be driven. This needs neither its definition nor the engine.

use std::sync::Arc;

use zeroshot_error::{Error, Result};
use zeroshot_executor::{ExecutorEvent, InterruptedDelivery};
use zeroshot_ledger::{Abort, EngineReason};
use zeroshot_protocol::graph::Delivery;
use zeroshot_protocol::status::{Diagnostic, FailureContext, RunResult, Status};
use zeroshot_protocol::text::single_line;
use zeroshot_protocol::time::Timestamp;
use zeroshot_store::{Body, Entry, RunNumber};

use super::context::DriverContext;
use super::link::{self, Message};
use super::log_messages;

/// The released client refuses a longer message.
const MAX_MESSAGE_BYTES: usize = 1024;

/// Stops the run's processes and records its failure, unless it is no longer this server's.
pub async fn abandon(context: &Arc<DriverContext>, run: RunNumber, cause: &Error) -> Result<()> {
    let Some(owned) = context.store().owned_run(run, &context.server_id).await? else {
        return Ok(());
    };
    let _files = context.run_lock(&owned.id).lock_owned().await;
    let mut bodies = leave_merge_queue(context, run).await.unwrap_or_default();
    if let Err(error) = context.executors.remove_run(&owned.id).await {
        tracing::warn!("the sweeper will remove what is left of the run: {error:#}");
    }
    let reason = if owned.has_stop_command {
        EngineReason::ForceStopped.name()
    } else {
        Abort::RuntimeFailed.reason()
    };
    let message =
        format!("the target cannot go on with this run; resume it, or submit it anew: {cause:#}");
    let primary = Diagnostic {
        message: single_line(&message, MAX_MESSAGE_BYTES),
        execution: None,
    };
    let result = RunResult::Failed {
        reason,
        context: Some(FailureContext {
            primary: Some(primary),
            recorded: Vec::new(),
        }),
    };
    let at = Timestamp::now();
    let (level, text) = log_messages::describe_result(&result);
    bodies.extend([
        Body::Logs(log_messages::engine_message(at, level, text)),
        Body::Parked(Vec::new()),
        Body::Requests(Default::default()),
        Body::Status(Status::Finished {
            terminal_result: result,
            metadata: None,
        }),
    ]);
    let entries = Entry::sequence(owned.head, at, bodies);
    let committed = context.broadcaster.commit(run, &context.server_id, entries);
    Ok(committed.await?)
}

/// Takes the run's pull request out of its merge queue, and returns the lines for the log. That is
/// possible only if the run's definition and secrets can still be read.
async fn leave_merge_queue(context: &Arc<DriverContext>, run: RunNumber) -> Option<Vec<Body>> {
    let store = context.store();
    let record = store.run_record(run).await.ok()?;
    let merge = record
        .definition
        .admitted
        .graph()
        .executables()
        .find(|node| matches!(node.worker.delivery(), Some(Delivery::Merge(_))))
        .filter(|_| !record.is_from_backup)?;
    let secrets = link::decrypt_secrets(context, &record)?;
    let (executor, mut messages) = link::connect(context, &record, secrets, None).ok()?;
    let delivery = InterruptedDelivery {
        node: merge.name.clone(),
        input: serde_json::Value::Null,
        pull: None,
        may_be_queued: true,
    };
    // The executor is dropped with this future, which closes the channel.
    let winding_up = async move { executor.wind_up_delivery(delivery).await };
    let mut bodies = Vec::new();
    let answering = async {
        while let Some(message) = messages.recv().await {
            match message {
                Message::Event(ExecutorEvent::Logs(batch)) => bodies.push(Body::Logs(batch)),
                Message::Event(_) | Message::Command(_) | Message::BudgetCheck(_) => {}
                Message::OwnershipCheck(check) => {
                    if let Ok(Some(owned)) = store.owned_run(run, &context.server_id).await {
                        let _ = check.lease_left.send(owned.lease_left);
                    }
                }
            }
        }
    };
    tokio::join!(winding_up, answering);
    Some(bodies)
}
