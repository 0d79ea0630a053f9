//! Fires a schedule's ticks.

use zeroshot_error::{Error, Result};
use zeroshot_protocol::ids::RunId;
use zeroshot_protocol::time::Timestamp;
use zeroshot_protocol::triggers::Timing;
use zeroshot_store::{ClaimedTask, NewFiring, Progress, StoredTrigger};

use super::firing::Start;
use crate::auth::Caller;
use crate::service::background::Next;
use crate::service::errors::classify;
use crate::service::state::Service;

/// Stands for the next tick of a schedule that has none.
const NEVER: Timestamp = Timestamp(i64::MAX);

/// What a tick has done.
pub(super) enum TickOutcome {
    Started(RunId),
    Skipped(String),
}

impl Service {
    /// Fires the latest tick that is due. After an outage, the ticks before it are only recorded.
    pub(in crate::service) async fn fire_due_tick(&self, claimed: &ClaimedTask) -> Result<Next> {
        let Some((trigger, Timing::Schedule(schedule))) = self.active_trigger(claimed).await?
        else {
            return Ok(Next::WHEN_WOKEN);
        };
        let due = trigger.progress.resume_from;
        let now = Timestamp::now();
        if now < due {
            return Ok(Next::at(due));
        }
        let latest = schedule.latest(due, now);
        if due < latest {
            let reason = format!(
                "this tick and any others before {latest} were missed, because no server was \
                 running or the run could not be started"
            );
            self.skip_firing(&trigger, &tick(&trigger, due, latest), &reason)
                .await?;
        }
        let next = schedule.after(latest).unwrap_or(NEVER);
        self.fire_tick(&trigger, &tick(&trigger, latest, next), None)
            .await?;
        // The firing has stored this, unless the tick was a repeat because the clock was set back.
        self.store
            .advance_trigger(&trigger, Progress::until(next))
            .await?;
        Ok(Next::at(next))
    }

    /// Starts a schedule's run, or records why not. `by_hand` is whoever has asked for it, if anyone.
    pub(super) async fn fire_tick(
        &self,
        trigger: &StoredTrigger,
        firing: &NewFiring,
        by_hand: Option<&Caller>,
    ) -> Result<TickOutcome> {
        let attempt = async {
            let owner = self.trigger_owner(trigger.key_id.as_ref()).await?;
            let task = self
                .scheduled_task(&owner, trigger)
                .await
                .map_err(classify)?;
            let run = self.admit_triggered_run(&owner, trigger, task, &firing.key);
            let run = run.await.map_err(classify)?;
            let caller = by_hand.unwrap_or(&owner);
            let start = self
                .start_triggered_run(caller, trigger, firing, &run, None)
                .await?;
            Ok::<_, Error>((start, run.header.run_id))
        };
        let reason = match attempt.await {
            Ok((Start::Started, run)) => return Ok(TickOutcome::Started(run)),
            Ok((Start::Superseded, _)) => {
                return Ok(TickOutcome::Skipped(
                    "the trigger has just been changed".into(),
                ));
            }
            Ok((Start::Overlaps(reason), _)) => reason,
            Err(error) if error.kind().is_retryable() => return Err(error),
            Err(error) => format!("{error:#}"),
        };
        self.skip_firing(trigger, firing, &reason).await?;
        Ok(TickOutcome::Skipped(reason))
    }
}

fn tick(trigger: &StoredTrigger, at: Timestamp, next: Timestamp) -> NewFiring {
    NewFiring {
        key: format!("tick {} {}", trigger.id, at.0),
        at,
        cause: "its schedule was due".into(),
        url: None,
        next_tick: Some(next),
    }
}
