//! Stops a run in containers that uses more than its share of the disk.
//!
//! Quotas need a particular file system and root, so the run's files are measured instead.

use std::sync::Arc;
use std::time::{Duration, Instant};

use zeroshot_error::{Error, Result};
use zeroshot_host::directories;
use zeroshot_ledger::Abort;
use zeroshot_protocol::plan::Size;
use zeroshot_sandbox::Containers;

use crate::context::RunContext;
use crate::error::RunError;
use crate::snapshots::capture;

/// A run is measured again before it could have passed its limit at this speed. Most runs end
/// before their first measurement.
const FAST_WRITE_BYTES_PER_SECOND: f64 = (1 << 30) as f64;
const MIN_INTERVAL: Duration = Duration::from_millis(500);
/// The wait is at least this many times as long as the last measurement took.
const REST_FACTOR: u32 = 5;
/// The edits of a step that the limit has stopped are kept up to this fraction of the limit.
const KEPT_EDITS_DIVISOR: u64 = 10;

/// Watches the run until it ends, or has passed its limit.
pub async fn enforce(run: Arc<RunContext>) {
    let Some(containers) = run.sandbox().containers() else {
        return;
    };
    let limit = run.machine.limits.max_run_disk_bytes;
    let limit = limit.unwrap_or_else(|| default_limit(run.spec.plan.size));
    let watch = async {
        let mut used = 0;
        let mut rest = MIN_INTERVAL;
        while used <= limit {
            let headroom = (limit - used) as f64 / FAST_WRITE_BYTES_PER_SECOND;
            tokio::time::sleep(rest.max(Duration::from_secs_f64(headroom))).await;
            let started = Instant::now();
            match measure(&run, containers).await {
                Ok(bytes) => used = bytes,
                Err(error) => tracing::debug!("cannot measure the run's files: {error:#}"),
            }
            rest = MIN_INTERVAL.max(started.elapsed() * REST_FACTOR);
        }
        used
    };
    if let Some(used) = run.ending.run_until_cancelled(watch).await {
        run.passed_disk_limit.get_or_init(|| limit);
        let more_room = match run.machine.limits.max_run_disk_bytes {
            Some(_) => "have the operator raise `--max-run-disk`",
            None => "give the process a larger `size`",
        };
        let cause = Error::permanent(format!(
            "the run uses {} MiB of disk, and its limit is {} MiB; resume it with a process that \
             writes less, or {more_room}. If a finished step made the files, resume with \
             `--from-checkpoint` from before that step",
            used.div_ceil(1 << 20),
            limit.div_ceil(1 << 20)
        ));
        let reason = Abort::DiskLimit;
        run.events.abort(RunError { reason, cause }).await;
    }
}

/// Returns the size of the workspace's latest edits, if they have helped the run past its limit.
/// Storing them would take that space again, and a resumed run would start over the limit.
pub async fn oversized_edits(run: &RunContext) -> Option<u64> {
    let limit = *run.passed_disk_limit.get()?;
    let (workspace, index) = (run.workspace(), run.paths.index());
    let edits = run.repository.edits(&workspace, &index);
    let edits = capture::with_timeout(&workspace, edits).await.ok()?;
    let files = edits.iter().map(|edit| workspace.join(edit));
    let sizes = files.filter_map(|file| Some(file.symlink_metadata().ok()?.len()));
    let bytes = sizes.fold(0, u64::saturating_add);
    (bytes > limit / KEPT_EDITS_DIVISOR).then_some(bytes)
}

fn default_limit(size: Size) -> u64 {
    let gibibytes = match size {
        Size::Small => 20,
        Size::Medium => 40,
        Size::Large => 80,
    };
    gibibytes << 30
}

async fn measure(run: &RunContext, containers: &dyn Containers) -> Result<u64> {
    let own = directories::disk_usage(vec![run.paths.root.clone()]).await?;
    Ok(own + containers.disk_usage(&run.spec.run).await?)
}
