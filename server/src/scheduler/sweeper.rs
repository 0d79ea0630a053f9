//! Removes the containers and directories of runs that this server does not drive, and secrets and
//! uploads that have expired. It runs beside the scheduler, so a slow removal delays no run.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::time::timeout;
use zeroshot_error::{Error, Result};
use zeroshot_protocol::ids::RunId;
use zeroshot_protocol::time::Timestamp;

use super::context::DriverContext;
use crate::retention::ago;

const INTERVAL: Duration = Duration::from_secs(30);
/// A removal that hangs must not hold up the next sweep for ever.
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(300);
const MAX_UPLOAD_AGE: Duration = Duration::from_secs(3600);
const MAX_CONCURRENT_REMOVALS: usize = 4;

pub async fn sweep_periodically(context: Arc<DriverContext>) -> Infallible {
    loop {
        if let Err(error) = sweep(&context).await {
            tracing::warn!("cannot tidy up yet: {error:#}");
        }
        tokio::time::sleep(INTERVAL).await;
    }
}

async fn sweep(context: &DriverContext) -> Result<()> {
    let store = context.store();
    store.erase_expired_secrets(Timestamp::now()).await?;
    store.expire_uploads(ago(MAX_UPLOAD_AGE)).await?;
    stream::iter(context.executors.list_runs().await?)
        .for_each_concurrent(MAX_CONCURRENT_REMOVALS, |run| async move {
            let removed = timeout(REMOVAL_TIMEOUT, remove_if_orphaned(context, &run)).await;
            let removed = removed.unwrap_or_else(|elapsed| Err(Error::transient(elapsed)));
            if let Err(error) = removed {
                tracing::warn!("cannot remove what is left of run {run} yet: {error:#}");
            }
        })
        .await;
    Ok(())
}

async fn remove_if_orphaned(context: &DriverContext, run: &RunId) -> Result<()> {
    let Ok(_guard) = context.run_lock(run).try_lock_owned() else {
        return Ok(());
    };
    // If the run is claimed after this check, its driver waits for the lock and then rebuilds it.
    let store = context.store();
    let assigned = store.assigned_runs(&context.server_id).await?;
    if assigned.iter().any(|assigned| assigned.id == *run) {
        return Ok(());
    }
    context.executors.remove_run(run).await?;
    // The server that finished a run keeps its snapshots for a while.
    if store.owner(run).await?.as_ref() != Some(&context.server_id) {
        context.executors.remove_snapshots(run).await?;
    }
    Ok(())
}
