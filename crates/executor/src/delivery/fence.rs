//! Guards writes to the remote or the forge, which no database transaction can cover.
//!
//! Each write is logged first, and starts only while this server owns the run.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use zeroshot_error::{Error, Result};
use zeroshot_protocol::ids::ExecutionId;

use crate::context::RunContext;

/// After a longer wait for the database, what the delivery has read from the forge may be outdated.
const CONFIRMATION_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct WriteFence {
    /// A forge may be asked to merge at every poll, and the log says so only once.
    last_intent: Mutex<String>,
    /// Set from the start of a write until the end of its poll, which reports what the write did.
    is_in_flight: AtomicBool,
}

impl WriteFence {
    /// Logs `intent`, and fails unless the write may start now.
    pub async fn begin_write(
        &self,
        run: &RunContext,
        execution: ExecutionId,
        intent: String,
        cancel: &CancellationToken,
    ) -> Result<()> {
        let is_logged = *self.last_intent.lock() == intent;
        let log_intent = async {
            if !is_logged {
                run.events.log_execution(execution, intent.clone()).await;
                *self.last_intent.lock() = intent;
            }
        };
        confirm_ownership(run, log_intent, false).await?;
        if cancel.is_cancelled() {
            return Err(not_confirmed());
        }
        self.is_in_flight.store(true, Ordering::Relaxed);
        Ok(())
    }

    pub fn is_write_in_flight(&self) -> bool {
        self.is_in_flight.load(Ordering::Relaxed)
    }

    pub fn end_poll(&self) {
        self.is_in_flight.store(false, Ordering::Relaxed);
    }
}

/// Awaits `log_intent`, and fails unless that is committed and this server still holds its lease.
pub async fn confirm_ownership(
    run: &RunContext,
    log_intent: impl Future<Output = ()>,
    even_if_ending: bool,
) -> Result<()> {
    let confirmation = async {
        log_intent.await;
        let asked_at = Instant::now();
        let lease_left = run.driver.confirm_ownership(even_if_ending).await;
        lease_left.is_some_and(|lease_left| asked_at.elapsed() < lease_left)
    };
    match timeout(CONFIRMATION_TIMEOUT, confirmation).await {
        Ok(true) => Ok(()),
        Ok(false) | Err(_) => Err(not_confirmed()),
    }
}

fn not_confirmed() -> Error {
    Error::transient("this server cannot confirm that it may still write for the run")
}
