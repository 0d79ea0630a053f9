//! Waiting out a Docker engine that is away, or a disk that is full.

use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

use super::Site;

use crate::halt::Halt;

const PAUSES: (Duration, Duration) = (Duration::from_millis(250), Duration::from_secs(10));

pub struct Patience<'a> {
    site: &'a Site,
    cancel: &'a CancellationToken,
    since: Option<Instant>,
}

impl<'a> Patience<'a> {
    pub fn new(site: &'a Site, cancel: &'a CancellationToken) -> Self {
        Self { site, cancel, since: None }
    }

    /// Pauses and returns true if the work should be tried again.
    pub async fn waits_out(&mut self, halt: &Halt) -> bool {
        let waited = self.since.map(|since| since.elapsed());
        if !halt.may_pass || waited > Some(self.site.runner.limits.park) {
            return false;
        }
        if self.since.is_none() {
            self.since = Some(Instant::now());
            self.site.feed.warn(format!("Waiting until this is mended: {:#}", halt.cause)).await;
        }
        let pause = tokio::time::sleep((waited.unwrap_or_default() / 4).clamp(PAUSES.0, PAUSES.1));
        self.cancel.run_until_cancelled(pause).await.is_some()
    }
}

impl Site {
    /// Does work that is safe to repeat, until it succeeds, fails for good, or the run is ending.
    pub(super) async fn patiently<T, Work>(&self, work: impl Fn() -> Work) -> Result<T, Halt>
    where
        Work: Future<Output = Result<T, Halt>>,
    {
        let mut patience = Patience::new(self, &self.ending);
        loop {
            match work().await {
                Err(halt) if patience.waits_out(&halt).await => {}
                done => return done,
            }
        }
    }
}
