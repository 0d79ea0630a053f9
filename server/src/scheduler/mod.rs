//! Takes runs from the queue and drives them, so many at a time.
//!
//! A wake-up carries no data: the pool compares the store with what it is driving and closes the
//! gap. So a restart is one more wake-up.

mod abandon;
mod driver;
mod ledger_writer;
pub mod narration;
mod receipts;
mod vault;

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior};
use tokio_util::sync::CancellationToken;
use zeroshot_executor::ExecutorFactory;
use zeroshot_protocol::receipt::ReceiptSigner;
use zeroshot_protocol::time::Timestamp;

use crate::broadcaster::LedgerBroadcaster;
use crate::seal::SecretCipher;
use zeroshot_store::{self as store, AssignedRun, RunNumber};

/// How soon the pool looks again without being woken, as after an outage of the store or Docker.
const REVIEW_INTERVAL: Duration = Duration::from_secs(2);
const SWEEP_INTERVAL: Duration = Duration::from_secs(30);

pub struct Scheduler {
    pub context: Arc<DriverContext>,
    max_runs: NonZeroUsize,
    submitted: Notify,
    stop_requested: Notify,
}

/// What every driver needs.
pub struct DriverContext {
    pub server_id: String,
    pub broadcaster: LedgerBroadcaster,
    pub runner: Arc<ExecutorFactory>,
    pub cipher: SecretCipher,
    pub receipt_signer: ReceiptSigner,
    pub max_log_bytes: u64,
    /// A run has given up its place, or wants one again.
    pub places_changed: Notify,
}

/// How the pool reaches one driver.
#[derive(Default)]
struct Line {
    stop: CancellationToken,
    /// The run may be another server's by now.
    doubt: Notify,
    place: Mutex<Place>,
    granted: Notify,
}

/// A run's place among `--max-runs`.
#[derive(Default, Clone, Copy, PartialEq)]
enum Place {
    #[default]
    Held,
    None,
    Wanted,
}

#[derive(Default)]
struct Drivers {
    tasks: JoinSet<()>,
    runs: HashMap<tokio::task::Id, RunNumber>,
    lines: BTreeMap<RunNumber, Arc<Line>>,
}

impl Scheduler {
    pub fn new(context: DriverContext, max_runs: NonZeroUsize) -> Self {
        Self {
            context: Arc::new(context),
            max_runs,
            submitted: Notify::new(),
            stop_requested: Notify::new(),
        }
    }

    pub fn notice_submission(&self) {
        self.submitted.notify_one();
    }

    pub fn notice_stop(&self) {
        self.stop_requested.notify_one();
    }

    pub async fn run(&self) -> Infallible {
        let (mut drivers, mut next_sweep) = (Drivers::default(), Instant::now());
        let mut review = tokio::time::interval(REVIEW_INTERVAL);
        review.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let needs_review = tokio::select! {
                biased;
                _ = review.tick() => true,
                () = self.stop_requested.notified() => true,
                Some(()) = drivers.next_ended() => false,
                () = self.context.places_changed.notified() => false,
                () = self.submitted.notified() => false,
            };
            let round = async {
                if needs_review {
                    let duties = self.attend_to_duties(&mut drivers).await?;
                    if next_sweep <= Instant::now() {
                        self.sweep(&duties).await.unwrap_or_else(|error| {
                            tracing::warn!("cannot tidy up yet: {error:#}")
                        });
                        next_sweep = Instant::now() + SWEEP_INTERVAL;
                    }
                }
                self.fill(&mut drivers).await
            };
            if let Err(error) = round.await {
                tracing::error!("the pool cannot read its queue: {error}");
            }
        }
    }

    /// Drives every run that is ours and no other, and stops those that are to be stopped. A
    /// waiting run needs no free place for that.
    async fn attend_to_duties(
        &self,
        drivers: &mut Drivers,
    ) -> Result<Vec<AssignedRun>, store::Error> {
        let (store, server_id) = (&self.context.broadcaster.store, &self.context.server_id);
        let duties = store.duties(server_id).await?;
        let mut doubtful = drivers.lines.clone();
        for duty in &duties {
            if duty.is_claimed || store.claim(duty.run, server_id).await? {
                doubtful.remove(&duty.run);
                let line = drivers.ensure(duty.run, &self.context);
                if duty.is_to_stop {
                    line.stop.cancel();
                }
            }
        }
        doubtful.values().for_each(|line| line.doubt.notify_one());
        Ok(duties)
    }

    /// Removes the containers and folders of runs that are not ours, and secrets past their time.
    /// Nothing is claimed meanwhile, so `duties` stays true.
    async fn sweep(&self, duties: &[AssignedRun]) -> anyhow::Result<()> {
        let DriverContext {
            broadcaster,
            runner,
            server_id,
            ..
        } = &*self.context;
        broadcaster
            .store
            .erase_expired_secrets(Timestamp::now())
            .await?;
        let mut orphans = runner.present_runs().await?;
        duties.iter().for_each(|duty| _ = orphans.remove(&duty.id));
        for run in orphans {
            runner.clear(&run).await?;
            if broadcaster.store.owner(&run).await?.as_ref() != Some(server_id) {
                runner.remove_snapshots(&run).await?;
            }
        }
        Ok(())
    }

    /// While Docker is down, runs stay in the queue instead of failing one after another.
    async fn fill(&self, drivers: &mut Drivers) -> Result<(), store::Error> {
        let store = &self.context.broadcaster.store;
        while drivers.grant_places(self.max_runs.get())
            && store.has_waiting_runs().await?
            && self.context.runner.check().await.is_ok()
            && let Some(run) = store.claim_next(&self.context.server_id).await?
        {
            drivers.ensure(run, &self.context);
        }
        Ok(())
    }
}

impl Drivers {
    /// Starts a driver for the run unless it has one.
    fn ensure(&mut self, run: RunNumber, context: &Arc<DriverContext>) -> &Line {
        self.lines.entry(run).or_insert_with(|| {
            let line = Arc::<Line>::default();
            let task = self
                .tasks
                .spawn(driver::drive(context.clone(), run, line.clone()));
            self.runs.insert(task.id(), run);
            line
        })
    }

    /// Runs that have had a place come before the queue. Says whether a place is still free.
    fn grant_places(&self, most: usize) -> bool {
        let mut held = self
            .lines
            .values()
            .filter(|line| *line.place.lock() == Place::Held)
            .count();
        for line in self.lines.values() {
            let mut place = line.place.lock();
            if held < most && *place == Place::Wanted {
                (*place, held) = (Place::Held, held + 1);
                line.granted.notify_one();
            }
        }
        held < most
    }

    async fn next_ended(&mut self) -> Option<()> {
        let task = self
            .tasks
            .join_next_with_id()
            .await?
            .map_or_else(|error| error.id(), |(id, ())| id);
        self.lines.remove(&self.runs.remove(&task)?).map(drop)
    }
}
