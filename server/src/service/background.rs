//! Runs the store's background tasks as they fall due.
//!
//! Each task runs on one server at a time, and beside other tasks. One that fails is tried again after
//! a delay that grows, and under a limit of its own, so that a dead forge cannot crowd out the others.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use zeroshot_error::{Error, Result};
use zeroshot_protocol::text::single_line;
use zeroshot_protocol::time::Timestamp;
use zeroshot_store::{
    self as store, BackgroundTask, ClaimedTask, TaskKind, TaskOutcome, UpcomingTask,
};

use super::state::Service;
use crate::scheduler::PANIC_MESSAGE;

/// How often the server looks without being woken, for the tasks of a server that has died.
const SCAN_INTERVAL: Duration = Duration::from_secs(2);
/// How soon the server looks again after a task has ended. Tasks that end together share one look.
const RESCAN_DELAY: Duration = Duration::from_millis(25);
/// The most tasks of one kind that a server runs at once, not counting those that are failing.
const MAX_RUNNING: usize = 32;
/// Sending is mostly waiting, and one team's dead receivers must not use up the limit.
const MAX_RUNNING_RECEIVERS: usize = 1024;
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(15 * 60);
const MAX_PROBLEM_BYTES: usize = 1024;

/// When a task is next to run.
pub(super) struct Next {
    /// With `None`, the task runs again only when it is woken.
    pub at: Option<Timestamp>,
    /// How long even a wake-up must wait.
    pub pause: Duration,
}

impl Next {
    pub const WHEN_WOKEN: Self = Self {
        at: None,
        pause: Duration::ZERO,
    };

    pub fn at(time: Timestamp) -> Self {
        Self {
            at: Some(time),
            pause: Duration::ZERO,
        }
    }

    pub fn after(delay: Duration) -> Self {
        Self::at(Timestamp::now().plus(delay))
    }

    /// Returns a time up to a twelfth sooner than `interval` from now. Tasks that repeat then fall
    /// due in groups, which costs an idle server far less than waking for each one.
    pub fn repeat_every(interval: Duration) -> Self {
        let step = Timestamp(0).plus(interval / 12).0.max(1);
        let due = Timestamp::now().plus(interval).0;
        Self::at(Timestamp(due - due % step))
    }
}

/// The tasks that this server is running.
#[derive(Default)]
struct Running {
    attempts: JoinSet<()>,
    tasks: HashMap<tokio::task::Id, UpcomingTask>,
}

impl Service {
    pub async fn run_background_tasks(self: Arc<Self>) -> Infallible {
        let mut running = Running::default();
        loop {
            let delay = self
                .start_due_tasks(&mut running)
                .await
                .unwrap_or_else(|error| {
                    tracing::error!("cannot read the background tasks: {error}");
                    SCAN_INTERVAL
                });
            let mut next_scan = Instant::now() + delay;
            loop {
                tokio::select! {
                    () = sleep_until(next_scan) => break,
                    () = self.store.task_woken() => break,
                    Some(ended) = running.attempts.join_next_with_id() => {
                        running.tasks.remove(&ended.map_or_else(|error| error.id(), |(id, ())| id));
                        next_scan = next_scan.min(Instant::now() + RESCAN_DELAY);
                    }
                }
            }
        }
    }

    /// Starts the tasks that are due, and returns the time until it should look again.
    async fn start_due_tasks(
        self: &Arc<Self>,
        running: &mut Running,
    ) -> Result<Duration, store::Error> {
        let until = Timestamp::now().plus(SCAN_INTERVAL);
        let upcoming = self.store.upcoming_tasks(until, limit_of).await?;
        let started: HashSet<_> = running.tasks.values().map(|one| one.task.clone()).collect();
        let mut counts = HashMap::<_, usize>::new();
        for one in running.tasks.values() {
            *counts.entry((one.task.kind, one.is_failing)).or_default() += 1;
        }
        let mut delay = SCAN_INTERVAL;
        for one in upcoming {
            let count = counts.entry((one.task.kind, one.is_failing)).or_default();
            if started.contains(&one.task) || *count >= limit_of(one.task.kind) {
                continue;
            }
            let wait = one.due_at.since(Timestamp::now());
            if wait.is_zero() {
                *count += 1;
                let attempt = running
                    .attempts
                    .spawn(self.clone().attempt(one.task.clone()));
                running.tasks.insert(attempt.id(), one);
            } else {
                delay = delay.min(wait);
            }
        }
        Ok(delay)
    }

    async fn attempt(self: Arc<Self>, task: BackgroundTask) {
        let attempt = async {
            let Some(claimed) = self.store.claim_task(task).await? else {
                return Ok(());
            };
            let outcome = outcome_of(&claimed, self.handle_guarded(&claimed).await);
            store::retry(|| self.store.finish_task(&claimed, &outcome)).await
        };
        if let Err(error) = attempt.await {
            tracing::error!("cannot record a background task: {error}");
            // The task is still due, and would otherwise be started again at once.
            sleep(SCAN_INTERVAL).await;
        }
    }

    /// Runs the task's handler, and turns a hang or a panic into an error.
    async fn handle_guarded(&self, claimed: &ClaimedTask) -> Result<Next> {
        let handler = match claimed.task.kind {
            TaskKind::Schedule => self.fire_due_tick(claimed).boxed(),
            TaskKind::Poll => self.poll_forge(claimed).boxed(),
            TaskKind::StatusComment => self.update_status_comment(claimed).boxed(),
            TaskKind::Notify => self.send_notifications(claimed).boxed(),
            TaskKind::Dependencies => self.check_dependencies(claimed).boxed(),
            TaskKind::Account => self.recheck_account(claimed).boxed(),
            TaskKind::Trace => self.export_trace(claimed).boxed(),
        };
        match timeout(ATTEMPT_TIMEOUT, AssertUnwindSafe(handler).catch_unwind()).await {
            Ok(Ok(result)) => result,
            Ok(Err(_)) => Err(Error::permanent(PANIC_MESSAGE)),
            Err(_) => Err(Error::transient("the attempt did not end in 15 minutes")),
        }
    }
}

fn limit_of(kind: TaskKind) -> usize {
    match kind {
        TaskKind::Notify => MAX_RUNNING_RECEIVERS,
        _ => MAX_RUNNING,
    }
}

fn max_retry_delay(kind: TaskKind) -> Duration {
    match kind {
        // People may be locked out until this succeeds.
        TaskKind::Account => Duration::from_secs(30),
        _ => Duration::from_secs(5 * 60),
    }
}

fn outcome_of(claimed: &ClaimedTask, result: Result<Next>) -> TaskOutcome {
    let (next, problem) = match result {
        Ok(next) => (next, None),
        Err(error) => {
            let BackgroundTask { kind, subject } = &claimed.task;
            tracing::warn!(
                kind = kind.name(),
                subject,
                "a background task failed: {error:#}"
            );
            let seconds = 2_u64.saturating_pow(claimed.failures);
            let next = Next {
                pause: error.retry_after(),
                ..Next::after(Duration::from_secs(seconds).min(max_retry_delay(*kind)))
            };
            (
                next,
                Some(single_line(&format!("{error:#}"), MAX_PROBLEM_BYTES)),
            )
        }
    };
    TaskOutcome {
        due_at: next.at,
        not_before: Timestamp::now().plus(next.pause),
        problem,
    }
}
