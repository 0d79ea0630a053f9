//! Takes runs from the queue and drives them, so many at a time.
//!
//! A wake-up carries no data: the pool compares the store with what it is driving and closes the
//! gap. So a restart is one more wake-up.

mod driver;
mod journal;
mod narration;

use std::collections::HashMap;
use std::convert::Infallible;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use zeroshot_runner::Runner;

use crate::hub::Hub;
use crate::seal::Sealer;
use crate::store::{self, RunNumber};

/// How soon the pool looks again without being woken, as after an outage of the store or Docker.
const REVIEW_INTERVAL: Duration = Duration::from_secs(2);

pub struct Pool {
    pub runner: Arc<Runner>,
    crew: Arc<Crew>,
    max_runs: NonZeroUsize,
    submitted: Notify,
    stop_requested: Notify,
}

/// What every driver needs.
struct Crew {
    server_id: String,
    hub: Hub,
    runner: Arc<Runner>,
    sealer: Sealer,
}

#[derive(Default)]
struct Drivers {
    tasks: JoinSet<()>,
    runs: HashMap<tokio::task::Id, RunNumber>,
    stops: HashMap<RunNumber, CancellationToken>,
}

impl Pool {
    pub fn new(
        server_id: String,
        max_runs: NonZeroUsize,
        hub: Hub,
        runner: Arc<Runner>,
        sealer: Sealer,
    ) -> Self {
        let crew = Arc::new(Crew { server_id, hub, runner: runner.clone(), sealer });
        Self { runner, crew, max_runs, submitted: Notify::new(), stop_requested: Notify::new() }
    }

    pub fn notice_submission(&self) {
        self.submitted.notify_one();
    }

    pub fn notice_stop(&self) {
        self.stop_requested.notify_one();
    }

    pub async fn run(&self) -> Infallible {
        let mut drivers = Drivers::default();
        let mut review = tokio::time::interval(REVIEW_INTERVAL);
        review.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            let attended = tokio::select! {
                biased;
                _ = review.tick() => self.attend_to_duties(&mut drivers).await,
                () = self.stop_requested.notified() => self.attend_to_duties(&mut drivers).await,
                Some(()) = drivers.next_ended() => Ok(()),
                () = self.submitted.notified() => Ok(()),
            };
            if let Err(error) = async { attended.and(self.fill(&mut drivers).await) }.await {
                tracing::error!("the pool cannot read its queue: {error}");
            }
        }
    }

    /// Drives every run that is ours, and stops those that are to be stopped. A waiting run needs
    /// no free place for that.
    async fn attend_to_duties(&self, drivers: &mut Drivers) -> Result<(), store::Error> {
        let (store, server_id) = (&self.crew.hub.store, &self.crew.server_id);
        for duty in store.duties(server_id).await? {
            if duty.is_claimed || store.claim(duty.run, server_id).await? {
                let stop = drivers.ensure(duty.run, &self.crew);
                if duty.is_to_stop {
                    stop.cancel();
                }
            }
        }
        Ok(())
    }

    /// While Docker is down, runs stay in the queue instead of failing one after another.
    async fn fill(&self, drivers: &mut Drivers) -> Result<(), store::Error> {
        let store = &self.crew.hub.store;
        while drivers.stops.len() < self.max_runs.get()
            && store.has_waiting_runs().await?
            && self.runner.check().await.is_ok()
            && let Some(run) = store.claim_next(&self.crew.server_id).await?
        {
            drivers.ensure(run, &self.crew);
        }
        Ok(())
    }
}

impl Drivers {
    /// Starts a driver for the run unless it has one, and returns what stops the run.
    fn ensure(&mut self, run: RunNumber, crew: &Arc<Crew>) -> &CancellationToken {
        self.stops.entry(run).or_insert_with(|| {
            let stop = CancellationToken::new();
            let task = self.tasks.spawn(driver::drive(crew.clone(), run, stop.clone()));
            self.runs.insert(task.id(), run);
            stop
        })
    }

    async fn next_ended(&mut self) -> Option<()> {
        let task =
            self.tasks.join_next_with_id().await?.map_or_else(|error| error.id(), |(id, ())| id);
        self.stops.remove(&self.runs.remove(&task)?).map(drop)
    }
}
