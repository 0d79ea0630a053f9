//! Loads a run and drives it, again and again until it has finished.
//!
//! A driver holds nothing that the ledger and the run's directory do not. So when anything fails,
//! the driver is thrown away and the run is loaded again, exactly as after a restart of the server.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tracing::{Instrument, Span, field};
use zeroshot_error::{Error, Result};
use zeroshot_store::RunNumber;

use super::abandon::abandon;
use super::context::{DriverContext, DriverHandle};
use super::driver::{Driver, DriverExit, PANIC_MESSAGE};

const MIN_RETRY_DELAY: Duration = Duration::from_millis(250);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(4);
/// A run fails once its driver has met this many permanent errors in a row.
const MAX_FAILURES: u32 = 3;
/// A driver that has run for this long has recovered from the errors before it.
const RECOVERY_TIME: Duration = Duration::from_secs(600);

/// Returns when the run has finished, or is no longer this server's.
pub(super) async fn drive(context: Arc<DriverContext>, run: RunNumber, handle: Arc<DriverHandle>) {
    let mut failures = 0;
    let mut delay = MIN_RETRY_DELAY;
    loop {
        // The span has the highest level, so that no log filter leaves a line without its run.
        let span = tracing::error_span!("run", run_id = field::Empty, team = field::Empty);
        let started_at = Instant::now();
        let driving = AssertUnwindSafe(load_and_run(&context, run, &handle)).catch_unwind();
        let error = match driving.instrument(span.clone()).await {
            Ok(Ok(DriverExit::Done)) => return,
            Ok(Ok(DriverExit::Reload)) => continue,
            Ok(Err(error)) => error,
            Err(_) => Error::permanent(PANIC_MESSAGE),
        };
        tracing::error!(parent: &span, "driving failed: {error:#}");
        if started_at.elapsed() > RECOVERY_TIME {
            failures = 0;
            delay = MIN_RETRY_DELAY;
        }
        if !error.kind().is_retryable() {
            failures += 1;
        }
        if failures >= MAX_FAILURES {
            let abandoned = abandon(&context, run, &error).instrument(span.clone());
            match abandoned.await {
                Ok(()) => return,
                Err(error) => tracing::error!(parent: &span, "cannot fail the run yet: {error:#}"),
            }
        }
        tokio::time::sleep(delay).await;
        delay = (delay * 2).min(MAX_RETRY_DELAY);
    }
}

async fn load_and_run(
    context: &Arc<DriverContext>,
    run: RunNumber,
    handle: &DriverHandle,
) -> Result<DriverExit> {
    let record = context.store().run_record(run).await?;
    let id = &record.header.run_id;
    Span::current()
        .record("run_id", id.as_str())
        .record("team", record.team.as_str());
    let _files = context.run_lock(id).lock_owned().await;
    if record.owner.as_ref() != Some(&context.server_id) {
        tracing::warn!("the run was taken from this server; ending what it has here");
        let removed = context.executors.remove_run(id).await;
        if let Err(error) = removed.and(context.executors.remove_snapshots(id).await) {
            tracing::warn!("the sweeper will remove what is left of the run: {error:#}");
        }
        return Ok(DriverExit::Done);
    }
    // The reply to the commit that ended the run may have been lost.
    if record.status.is_finished() {
        return Ok(DriverExit::Done);
    }
    let mut driver = Driver::load(context, run, &record).await?;
    drop(record);
    let exit = driver.run(handle).await;
    driver.shutdown().await;
    exit
}
