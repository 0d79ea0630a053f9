//! Writes to the remote or the forge, which no database transaction can cover.
//!
//! Each write is logged first, starts only while this server owns the run, and is given time to
//! finish when the run is stopped.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::ensure;
use parking_lot::Mutex;
use tokio::time::timeout;
use zeroshot_ledger::{Outcome, Report};

use super::Courier;
use zeroshot_forge::TransientError;

/// After a longer wait for the database, what the delivery has read from the forge may be outdated.
const MAX_CONFIRMATION_WAIT: Duration = Duration::from_secs(10);
/// It is under the time for which `force-stop` waits.
const STOP_GRACE: Duration = Duration::from_secs(15);

#[derive(Default)]
pub(super) struct Writes {
    /// A forge may be asked to merge at every poll, and the log says so only once.
    last_intent: Mutex<String>,
    /// Set from the start of a write until the end of its poll, which reports what the write did.
    is_in_flight: AtomicBool,
}

impl Writes {
    pub(super) fn end_poll(&self) {
        self.is_in_flight.store(false, Ordering::Relaxed);
    }
}

impl Courier<'_> {
    /// Commits `intent` to the run's log, confirms that this server holds the run, and then writes.
    pub(super) async fn write<T>(
        &self,
        intent: String,
        write: impl Future<Output = anyhow::Result<T>>,
    ) -> anyhow::Result<T> {
        let feed = &self.site.feed;
        let earlier = std::mem::replace(&mut *self.writes.last_intent.lock(), intent.clone());
        let confirmation = async {
            if earlier != intent {
                feed.remark(self.turn.id.execution, intent).await;
            }
            feed.confirm_ownership().await
        };
        let lease_end = timeout(MAX_CONFIRMATION_WAIT, confirmation)
            .await
            .ok()
            .flatten();
        ensure!(
            lease_end.is_some_and(|end| Instant::now() < end) && !self.cancel.is_cancelled(),
            TransientError::soon("this server cannot confirm that it may still write for the run")
        );
        self.writes.is_in_flight.store(true, Ordering::Relaxed);
        write.await
    }

    /// Delivers until it is cancelled. A write that is in flight then may still finish and be recorded.
    pub(super) async fn carry_out_until_cancelled(&self) -> anyhow::Result<Report> {
        let mut delivery = std::pin::pin!(self.carry_out());
        if let Some(report) = self.cancel.run_until_cancelled(&mut delivery).await {
            return report;
        }
        if self.writes.is_in_flight.load(Ordering::Relaxed) {
            if let Ok(report) = timeout(STOP_GRACE, delivery).await {
                return report;
            }
            let warning =
                "The remote has not answered the last write, which may still take effect.";
            self.site
                .feed
                .remark(self.turn.id.execution, warning.into())
                .await;
        }
        Ok(Outcome::Cancelled.into())
    }
}
