//! Checks whether the server can take runs.

use std::time::{Duration, Instant};

use serde::Serialize;
use tokio::sync::Mutex;
use tokio::time::timeout;
use zeroshot_executor::ExecutorFactory;

use crate::service::Service;

const CHECK_TIMEOUT: Duration = Duration::from_secs(2);
/// The probe needs no key, so one result is reused for this long.
const CACHE_LIFETIME: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Serialize)]
pub struct Readiness {
    store: bool,
    runner: bool,
    disk: bool,
}

#[derive(Default)]
pub struct ReadinessCache(Mutex<Option<(Instant, Readiness)>>);

impl Readiness {
    pub fn is_ready(self) -> bool {
        self.store && self.runner && self.disk
    }
}

impl ReadinessCache {
    pub async fn check(&self, service: &Service) -> Readiness {
        let mut latest = self.0.lock().await;
        if let Some((checked_at, readiness)) = *latest
            && checked_at.elapsed() < CACHE_LIFETIME
        {
            return readiness;
        }
        let (store, runner) = tokio::join!(
            timeout(CHECK_TIMEOUT, service.store.ping()),
            timeout(CHECK_TIMEOUT, service.machine.check())
        );
        let readiness = Readiness {
            store: matches!(store, Ok(Ok(()))),
            runner: matches!(runner, Ok(Ok(()))),
            disk: service.machine.has_space(),
        };
        *latest = Some((Instant::now(), readiness));
        readiness
    }
}
