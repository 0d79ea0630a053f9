//! Has the forge run a failed job once more, so that a flaky job costs no repair round.
//!
//! The forge's own count of attempts says whether a job has been run again. That holds across a
//! restart or a resume, and includes a rerun that a person has started.

use std::collections::BTreeMap;
use std::time::Instant;

use zeroshot_error::Result;
use zeroshot_forge::Check;

use super::ci_report::names;
use super::delivery_turn::DeliveryTurn;
use super::poll_state::{PollState, PolledPullRequest, RerunRequest};

/// A rerun that the forge has accepted must show within this many grace periods.
const START_GRACE_PERIODS: u32 = 5;

/// Asks for the reruns that are due. Returns true if the failures may be outdated by a rerun.
pub async fn rerun_failed(
    delivery_turn: &DeliveryTurn<'_>,
    polled: &PolledPullRequest<'_>,
    failed: &[&Check],
    state: &mut PollState,
) -> Result<bool> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for check in failed {
        if let Some(id) = &check.rerun {
            groups.entry(id).or_default().push(*check);
        }
    }
    let start_timeout = delivery_turn.run.machine.limits.check_grace * START_GRACE_PERIODS;
    let mut must_wait = false;
    for (id, checks) in groups {
        must_wait |= match state.reruns.get(id) {
            Some(RerunRequest::Accepted(at)) => at.elapsed() < start_timeout,
            Some(RerunRequest::Refused) => false,
            None => {
                let request = request(delivery_turn, polled, &checks, state).await?;
                state.reruns.insert(id.clone(), request);
                // A forge also refuses a job that is running again already. The next poll tells.
                true
            }
        };
    }
    Ok(must_wait)
}

/// Asks to run `checks` again. They share one rerun, and there is at least one.
async fn request(
    delivery_turn: &DeliveryTurn<'_>,
    polled: &PolledPullRequest<'_>,
    checks: &[&Check],
    state: &mut PollState,
) -> Result<RerunRequest> {
    let names = names(checks);
    let intent =
        format!("Asking the forge to run {names} once more, in case the failure is flaky.");
    let rerun = polled.forge.rerun(checks[0], &polled.delivery_state.head);
    match delivery_turn.write(intent, rerun).await {
        Ok(()) => Ok(RerunRequest::Accepted(Instant::now())),
        Err(error) if state.should_retry("rerun", &error) => Err(error),
        Err(error) => {
            let message = format!("The forge does not run {names} again: {error:#}.");
            delivery_turn.log(message).await;
            Ok(RerunRequest::Refused)
        }
    }
}
