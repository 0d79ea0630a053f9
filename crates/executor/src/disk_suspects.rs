//! Finds the run that keeps filling the disk, so that it fails alone.
//!
//! A full disk stops every run's jobs, and a node that is lost too often fails. Runs that have been
//! stopped twice in a row therefore take turns, and only the one at fault is stopped again.

use std::collections::HashMap;
use std::time::SystemTime;

use tokio::sync::{Mutex, MutexGuard};
use zeroshot_protocol::ids::RunId;

#[derive(Default)]
pub struct DiskSuspects {
    losses: parking_lot::Mutex<HashMap<RunId, Losses>>,
    /// Held by the one suspect whose job may run.
    one_at_a_time: Mutex<()>,
}

struct Losses {
    first_at: SystemTime,
    is_repeated: bool,
}

impl DiskSuspects {
    /// Records that a full disk has stopped a job which started at that time.
    pub fn record_loss(&self, run: &RunId, started_at: SystemTime) {
        let first = Losses {
            first_at: SystemTime::now(),
            is_repeated: false,
        };
        let mut all = self.losses.lock();
        let losses = all.entry(run.clone()).or_insert(first);
        // Jobs that ran side by side were stopped by the same event.
        losses.is_repeated |= started_at > losses.first_at;
    }

    pub fn forget(&self, run: &RunId) {
        self.losses.lock().remove(run);
    }

    /// Waits for the run's turn if it is a suspect. The guard must be held until its job has ended.
    pub async fn wait_to_run_alone(&self, run: &RunId) -> Option<MutexGuard<'_, ()>> {
        let is_suspect = || {
            self.losses
                .lock()
                .get(run)
                .is_some_and(|losses| losses.is_repeated)
        };
        if !is_suspect() {
            return None;
        }
        Some(self.one_at_a_time.lock().await).filter(|_| is_suspect())
    }
}
