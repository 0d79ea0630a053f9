//! Takes runs from the queue, and starts a driver for each, up to `--max-runs` at a time.
//!
//! A wake-up carries no data. The scheduler compares the store with the drivers that it has, and
//! closes the gap. A restart is therefore just one more wake-up.

mod abandon;
pub mod commands;
mod context;
mod driver;
mod ledger_writer;
mod link;
pub mod log_messages;
mod receipts;
mod supervisor;
mod sweeper;
mod telemetry;

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::MissedTickBehavior;
use zeroshot_store::{self as store, RunNumber, Store};

pub use self::context::DriverContext;
use self::context::{DriverHandle, SlotState};
pub use self::driver::PANIC_MESSAGE;

/// How often the scheduler looks without being woken, as it must after an outage of the database.
const RECONCILE_INTERVAL: Duration = Duration::from_secs(2);

pub struct Scheduler {
    pub context: Arc<DriverContext>,
    max_runs: NonZeroUsize,
    submitted: Notify,
    command_sent: Notify,
}

/// The drivers that are running.
#[derive(Default)]
struct Drivers {
    tasks: JoinSet<()>,
    runs: HashMap<tokio::task::Id, RunNumber>,
    handles: BTreeMap<RunNumber, Arc<DriverHandle>>,
}

impl Scheduler {
    pub fn new(context: DriverContext, max_runs: NonZeroUsize) -> Self {
        Self {
            context: Arc::new(context),
            max_runs,
            submitted: Notify::new(),
            command_sent: Notify::new(),
        }
    }

    pub fn wake_for_submission(&self) {
        self.submitted.notify_one();
    }

    pub fn wake_for_command(&self) {
        self.command_sent.notify_one();
    }

    /// Schedules runs for ever. Dropping the future stops all drivers, but not their jobs.
    pub async fn run(&self) -> Infallible {
        let mut sweeper = JoinSet::new();
        sweeper.spawn(sweeper::sweep_periodically(self.context.clone()));
        let mut drivers = Drivers::default();
        let mut ticks = tokio::time::interval(RECONCILE_INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let needs_reconcile = tokio::select! {
                biased;
                () = self.command_sent.notified() => true,
                Some(()) = drivers.join_next() => false,
                _ = ticks.tick() => true,
                () = self.context.slots_changed.notified() => false,
                () = self.submitted.notified() => false,
            };
            let round = async {
                if needs_reconcile {
                    self.reconcile(&mut drivers).await?;
                }
                self.fill_slots(&mut drivers).await
            };
            if let Err(error) = round.await {
                tracing::error!("the scheduler cannot read its queue: {error}");
            }
        }
    }

    /// Gives every run that this server owns a driver, and passes commands on. A queued run that is
    /// to stop, or that only waits for people, is claimed out of turn, since it needs no slot.
    async fn reconcile(&self, drivers: &mut Drivers) -> Result<(), store::Error> {
        let store = self.context.store();
        let server_id = &self.context.server_id;
        let mut unconfirmed = drivers.handles.clone();
        for assigned in store.assigned_runs(server_id).await? {
            if !assigned.is_claimed && !store.claim(assigned.run, server_id).await? {
                continue;
            }
            unconfirmed.remove(&assigned.run);
            let handle = drivers.ensure_started(assigned.run, &self.context);
            if assigned.has_unanswered_commands {
                handle.has_commands.notify_one();
            }
            if assigned.has_stop_command {
                handle.stop.cancel();
            }
        }
        for handle in unconfirmed.values() {
            handle.recheck_owner.notify_one();
        }
        Ok(())
    }

    /// Claims queued runs while a slot is free. While Docker is down, runs stay in the queue
    /// instead of failing one after another.
    async fn fill_slots(&self, drivers: &mut Drivers) -> Result<(), store::Error> {
        let store = self.context.store();
        while drivers.grant_slots(store, self.max_runs.get()).await?
            && store.has_waiting_runs().await?
            && self.is_runner_available().await
            && let Some(run) = store.claim_next(&self.context.server_id).await?
        {
            drivers.ensure_started(run, &self.context);
        }
        Ok(())
    }

    /// Returns false if Docker is down, or if a command arrives before it has answered.
    async fn is_runner_available(&self) -> bool {
        tokio::select! {
            biased;
            checked = self.context.executors.check() => checked.is_ok(),
            () = self.command_sent.notified() => {
                self.command_sent.notify_one();
                false
            }
        }
    }
}

impl Drivers {
    /// Starts a driver for the run unless it has one.
    fn ensure_started(&mut self, run: RunNumber, context: &Arc<DriverContext>) -> &DriverHandle {
        self.handles.entry(run).or_insert_with(|| {
            let handle = Arc::<DriverHandle>::default();
            let driving = supervisor::drive(context.clone(), run, handle.clone());
            self.runs.insert(self.tasks.spawn(driving).id(), run);
            handle
        })
    }

    /// Gives free slots to started runs before queued ones. Returns true if a slot remains.
    async fn grant_slots(&self, store: &Store, max_runs: usize) -> Result<bool, store::Error> {
        let is_in = |handle: &DriverHandle, state| *handle.slot.lock() == state;
        let mut held = self
            .handles
            .values()
            .filter(|handle| is_in(handle, SlotState::Held))
            .count();
        for (run, handle) in &self.handles {
            if held < max_runs
                && is_in(handle, SlotState::Wanted)
                && store.take_team_slot(*run).await?
            {
                *handle.slot.lock() = SlotState::Held;
                held += 1;
                handle.slot_granted.notify_one();
            }
        }
        Ok(held < max_runs)
    }

    /// Waits for a driver to end. Returns `None` at once if there is none.
    async fn join_next(&mut self) -> Option<()> {
        let task = match self.tasks.join_next_with_id().await? {
            Ok((task, ())) => task,
            Err(error) => error.id(),
        };
        self.handles.remove(&self.runs.remove(&task)?).map(drop)
    }
}

#[cfg(test)]
mod tests;
