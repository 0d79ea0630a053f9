//! Holds a run back until the runs before it have succeeded, and fails it if one of them fails.

use std::time::Duration;

use zeroshot_error::{Context, Result};
use zeroshot_ledger::Abort;
use zeroshot_protocol::api::RunLinks;
use zeroshot_protocol::error::Error;
use zeroshot_protocol::ids::RunId;
use zeroshot_protocol::merge_plan::MAX_RUNS;
use zeroshot_protocol::status::{RunHeader, State};
use zeroshot_protocol::time::Timestamp;
use zeroshot_store::{ClaimedTask, RunNumber, StoredRun};

use super::background::Next;
use super::errors::invalid;
use super::state::Service;
use crate::auth::Caller;

/// A run that ends while its dependent is being stored may not wake it. A second look sees that end.
const SECOND_LOOK_DELAY: Duration = Duration::from_secs(2);
/// Nothing wakes a run when the question of one before it is discarded.
const RECHECK_INTERVAL: Duration = Duration::from_secs(60);
/// With the growing delay between attempts, the source has about an hour to answer.
const MAX_SOURCE_FAILURES: u32 = 20;

enum Readiness {
    Ready,
    Waiting,
    /// The run can never start, for this reason.
    Failed(Abort, String),
}

impl Service {
    /// Checks the runs that a new one is to wait for, and returns its links.
    pub(super) async fn links_after(
        &self,
        caller: &Caller,
        mut after: Vec<RunId>,
    ) -> Result<RunLinks, Error> {
        after.sort();
        after.dedup();
        if after.len() > MAX_RUNS {
            return Err(invalid(format!(
                "a run can wait for {MAX_RUNS} others at most"
            )));
        }
        for earlier in &after {
            self.require_target("waiting for another run")?;
            self.find_run(caller, earlier).await?;
        }
        Ok(RunLinks {
            after,
            ..RunLinks::default()
        })
    }

    pub(super) async fn check_dependencies(&self, claimed: &ClaimedTask) -> Result<Next> {
        let id: RunId = claimed
            .task
            .subject
            .parse()
            .ok()
            .context("the task names no run")?;
        let run = self.store.run_of_any_team(&id).await?;
        let Some(run) = run.filter(|run| run.summary.run.status.state() == State::Queued) else {
            self.store.forget_dependencies(&id).await?;
            return Ok(Next::WHEN_WOKEN);
        };
        let now = Timestamp::now();
        let readiness = match run.start_by {
            Some(deadline) if deadline <= now => {
                let message = format!(
                    "the run had not started when its plan expired, at {deadline}; `zeroshot resume` starts it all the same"
                );
                Readiness::Failed(Abort::PlanExpired, message)
            }
            _ if run.summary.is_blocked => self.release_if_ready(&run, claimed.failures).await?,
            _ => Readiness::Ready,
        };
        let delay = match readiness {
            Readiness::Waiting if claimed.was_woken() => SECOND_LOOK_DELAY,
            Readiness::Waiting => RECHECK_INTERVAL,
            Readiness::Ready => {
                self.store.forget_dependencies(&id).await?;
                return Ok(run.start_by.map_or(Next::WHEN_WOKEN, Next::at));
            }
            Readiness::Failed(reason, message) => {
                self.store
                    .abort_unstarted_run(run.number, reason, message)
                    .await?;
                self.scheduler.wake_for_command();
                self.store.forget_dependencies(&id).await?;
                return Ok(Next::WHEN_WOKEN);
            }
        };
        let next = now.plus(delay);
        Ok(Next::at(
            run.start_by.map_or(next, |deadline| deadline.min(next)),
        ))
    }

    async fn release_if_ready(&self, run: &StoredRun, failures: u32) -> Result<Readiness> {
        let readiness = self.readiness(&run.summary.links.after).await?;
        if !matches!(readiness, Readiness::Ready) {
            return Ok(readiness);
        }
        match self.header_with_latest_commit(run.number).await {
            Ok(header) => self.store.release_run(run.number, &header).await?,
            Err(error) if error.kind().is_retryable() && failures < MAX_SOURCE_FAILURES => {
                return Err(error);
            }
            Err(error) => {
                let message =
                    format!("cannot find the latest commit of the run's branch: {error:#}");
                return Ok(Readiness::Failed(Abort::SourceCheckoutUnavailable, message));
            }
        }
        self.scheduler.wake_for_submission();
        Ok(Readiness::Ready)
    }

    async fn readiness(&self, after: &[RunId]) -> Result<Readiness> {
        let mut readiness = Readiness::Ready;
        let mut attempts = self.store.last_attempts(after).await?;
        for id in after {
            let problem = match attempts.remove(id).map(|run| run.summary) {
                None => format!(
                    "the run {id}, which this one waited for, has been deleted; submit this one anew"
                ),
                Some(run) if run.run.status.state() == State::Succeeded => continue,
                Some(run) => match run.run.status.failure_reason() {
                    // An answer continues the run, which may then succeed.
                    Some(reason) if run.question().is_none() => format!(
                        "the run {}, which this one waited for, failed with `{reason}`; resume that run, and then this one",
                        run.id()
                    ),
                    _ => {
                        readiness = Readiness::Waiting;
                        continue;
                    }
                },
            };
            return Ok(Readiness::Failed(Abort::DependencyFailed, problem));
        }
        Ok(readiness)
    }

    /// Returns the run's header, with its branch as that is now. The source of a run on a pull
    /// request is kept, because that run is about one particular change.
    async fn header_with_latest_commit(&self, run: RunNumber) -> Result<RunHeader> {
        let record = self.store.run_record(run).await?;
        let secrets = self.secrets_of(&record);
        let secrets = secrets.context("its secrets were encrypted with another master.key")?;
        let mut header = record.header;
        if let Some(source) = header
            .source
            .as_mut()
            .filter(|source| source.change.is_none())
        {
            let (address, transport) = self.route_to(source, &secrets)?;
            let branch = Some(source.branch.clone());
            let tip = zeroshot_executor::find_tip(address, secrets.git, transport, branch);
            (_, source.revision) = tip.await?;
        }
        Ok(header)
    }
}
