//! Waiting out a Docker engine that is away, or a disk that is full.

use std::time::{Duration, Instant, SystemTime};

use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::RunExecutor;
use crate::halt::Halt;
use zeroshot_host::disk::{self, SAMPLE_INTERVAL, StorageFull};

const MIN_DELAY: Duration = Duration::from_millis(250);
const MAX_DELAY: Duration = Duration::from_secs(10);
/// Work that did not fit is tried again as soon as the disk has gained this much.
const MIN_GAINED_BYTES: u64 = 1 << 20;
/// It is tried again without a gain too, since another writer may have filled the disk for a moment.
/// That wait grows fast, because each time that the disk fills, all runs' processes are stopped.
const BACKOFF_WITHOUT_GAIN: u32 = 30;

pub struct Patience<'a> {
    site: &'a RunExecutor,
    cancel: &'a CancellationToken,
    since: Option<Instant>,
    attempt_started_at: SystemTime,
    room_at_attempt: u64,
    /// The most room with which the work has not fitted.
    insufficient_room: u64,
    pause_without_gain: Duration,
}

impl<'a> Patience<'a> {
    /// The first attempt must start right after this.
    pub fn new(site: &'a RunExecutor, cancel: &'a CancellationToken) -> Self {
        Self {
            site,
            cancel,
            since: None,
            attempt_started_at: SystemTime::now(),
            room_at_attempt: site.runner.disk.room(),
            insufficient_room: 0,
            pause_without_gain: MIN_DELAY,
        }
    }

    /// Pauses and returns true if the work should be tried again.
    pub async fn waits_out(&mut self, halt: &Halt) -> bool {
        let disk = &self.site.runner.disk;
        // Whatever failed while the disk was full may have failed because of that.
        let was_full = disk.was_full_since(self.attempt_started_at);
        if was_full {
            disk::remove_partial_objects(&self.site.repository.folder);
        }
        let waited = self.since.map_or(Duration::ZERO, |since| since.elapsed());
        let Some(time_left) = self.site.runner.limits.park.checked_sub(waited) else {
            return false;
        };
        if !(halt.may_pass || was_full) || self.cancel.is_cancelled() {
            return false;
        }
        let is_named = halt.cause.is::<StorageFull>();
        if self.since.is_none() {
            self.since = Some(Instant::now());
            let blame = if was_full && !is_named {
                format!("{StorageFull}: ")
            } else {
                String::new()
            };
            self.site
                .feed
                .warn(format!(
                    "Waiting until this is mended: {blame}{:#}",
                    halt.cause
                ))
                .await;
        }
        let cancel = self.cancel;
        let pause = async {
            match was_full || is_named {
                true => _ = timeout(time_left, self.wait_for_room()).await,
                false => sleep((waited / 4).clamp(MIN_DELAY, MAX_DELAY)).await,
            }
        };
        let is_cancelled = cancel.run_until_cancelled(pause).await.is_none();
        self.attempt_started_at = SystemTime::now();
        self.room_at_attempt = disk.room();
        !is_cancelled
    }

    async fn wait_for_room(&mut self) {
        let disk = &self.site.runner.disk;
        // The failed attempt has removed what it wrote, so any room that is missing now went elsewhere.
        self.insufficient_room = self
            .insufficient_room
            .max(self.room_at_attempt.min(disk.room()));
        let wanted_room = self.insufficient_room.saturating_add(MIN_GAINED_BYTES);
        let started_at = Instant::now();
        let pause_without_gain = self.pause_without_gain;
        self.pause_without_gain = pause_without_gain.saturating_mul(BACKOFF_WITHOUT_GAIN);
        loop {
            sleep(SAMPLE_INTERVAL).await;
            let may_fit = disk.room() >= wanted_room || started_at.elapsed() >= pause_without_gain;
            if may_fit && disk.check_room().is_ok() {
                return;
            }
        }
    }
}

impl RunExecutor {
    /// Does work that is safe to repeat, until it succeeds, fails for good, or the run is ending.
    pub(super) async fn patiently<T, Work>(&self, work: impl Fn() -> Work) -> Result<T, Halt>
    where
        Work: Future<Output = Result<T, Halt>>,
    {
        self.retry_until(&self.ending, work).await
    }

    /// Does work that is safe to repeat, until it succeeds, fails for good, or `cancel` ends the wait.
    pub(super) async fn retry_until<T, Work>(
        &self,
        cancel: &CancellationToken,
        work: impl Fn() -> Work,
    ) -> Result<T, Halt>
    where
        Work: Future<Output = Result<T, Halt>>,
    {
        let mut patience = Patience::new(self, cancel);
        loop {
            match work().await {
                Err(halt) if patience.waits_out(&halt).await => {}
                done => return done,
            }
        }
    }
}
