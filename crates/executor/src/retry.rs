//! Repeats work that failed because Docker was unavailable or the disk was full.
//!
//! A model provider's rate limit is handled elsewhere: see `zeroshot_agents::provider_error`.

use std::time::{Duration, Instant, SystemTime};

use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use zeroshot_host::disk::{SAMPLE_INTERVAL, StorageFull};

use crate::context::RunContext;
use crate::error::RunError;

const MIN_DELAY: Duration = Duration::from_millis(250);
const MAX_DELAY: Duration = Duration::from_secs(10);
/// Work that has gone on for this long has recovered, and a later failure begins a new wait.
const RECOVERY_TIME: Duration = Duration::from_secs(600);
/// Work that did not fit is tried again as soon as the disk has gained this much space.
const MIN_GAINED_BYTES: u64 = 1 << 20;
/// It is also tried again without a gain, since another writer may have filled the disk briefly.
/// That delay grows by this factor, because a full disk stops the jobs of all runs each time.
const BACKOFF_WITHOUT_GAIN: u32 = 30;

/// Repeats `work` until it succeeds, fails permanently, or `cancel` ends the wait.
pub async fn retry<T, Work: Future<Output = Result<T, RunError>>>(
    run: &RunContext,
    cancel: &CancellationToken,
    work: impl Fn() -> Work,
) -> Result<T, RunError> {
    let mut policy = RetryPolicy::new(run, cancel);
    loop {
        match work().await {
            Err(error) if policy.wait_for_retry(&error).await => {}
            result => return result,
        }
    }
}

/// Decides whether and when to repeat one piece of work.
pub struct RetryPolicy<'a> {
    run: &'a RunContext,
    cancel: &'a CancellationToken,
    waiting_since: Option<Instant>,
    attempt_started_at: SystemTime,
    space_at_attempt: u64,
    /// The most free space with which the work has not fitted.
    insufficient_space: u64,
    delay_without_gain: Duration,
}

impl<'a> RetryPolicy<'a> {
    /// The first attempt must start right after this call.
    pub fn new(run: &'a RunContext, cancel: &'a CancellationToken) -> Self {
        Self {
            run,
            cancel,
            waiting_since: None,
            attempt_started_at: SystemTime::now(),
            space_at_attempt: run.machine.disk.available_bytes(),
            insufficient_space: 0,
            delay_without_gain: MIN_DELAY,
        }
    }

    /// Waits and returns true if the work should be tried again.
    pub async fn wait_for_retry(&mut self, error: &RunError) -> bool {
        let cause = &error.cause;
        let disk = &self.run.machine.disk;
        // Whatever failed while the disk was full may have failed because of that.
        let was_full = disk.was_full_since(self.attempt_started_at);
        if was_full {
            self.run.repository.remove_partial_objects();
        }
        let attempt_time = self.attempt_started_at.elapsed().unwrap_or_default();
        if attempt_time > RECOVERY_TIME {
            self.waiting_since = None;
        }
        let waited = self.waiting_since.map(|since| since.elapsed());
        let waited = waited.unwrap_or_default();
        let Some(time_left) = self.run.machine.limits.park_timeout.checked_sub(waited) else {
            return false;
        };
        if !(cause.kind().is_retryable() || was_full) || self.cancel.is_cancelled() {
            return false;
        }
        // The full disk may also be Docker's or the database's, whose free space cannot be watched.
        let is_storage_full = cause.is_caused_by::<StorageFull>();
        if self.waiting_since.is_none() {
            self.waiting_since = Some(Instant::now());
            let warning = if was_full && !is_storage_full {
                format!("Waiting until this is fixed: {StorageFull}: {cause:#}")
            } else {
                format!("Waiting until this is fixed: {cause:#}")
            };
            self.run.events.warn(warning).await;
        }
        let cancel = self.cancel;
        let delay = async {
            if was_full || is_storage_full {
                let _ = timeout(time_left, self.wait_for_space()).await;
            } else {
                sleep((waited / 4).clamp(MIN_DELAY, MAX_DELAY)).await;
            }
        };
        let has_waited = cancel.run_until_cancelled(delay).await.is_some();
        self.attempt_started_at = SystemTime::now();
        self.space_at_attempt = disk.available_bytes();
        has_waited
    }

    async fn wait_for_space(&mut self) {
        let disk = &self.run.machine.disk;
        // The failed attempt has removed what it wrote, so any space missing now went elsewhere.
        let had_space = self.space_at_attempt.min(disk.available_bytes());
        self.insufficient_space = self.insufficient_space.max(had_space);
        let wanted_space = self.insufficient_space.saturating_add(MIN_GAINED_BYTES);
        let started_at = Instant::now();
        let delay_without_gain = self.delay_without_gain;
        self.delay_without_gain = delay_without_gain.saturating_mul(BACKOFF_WITHOUT_GAIN);
        loop {
            sleep(SAMPLE_INTERVAL).await;
            let may_fit = disk.available_bytes() >= wanted_space
                || started_at.elapsed() >= delay_without_gain;
            if may_fit && disk.check_space().is_ok() {
                return;
            }
        }
    }
}
