//! Delivers a run's work: pushes it, opens a pull request, waits for CI and merges.
//!
//! The logic is the same for every forge. Delivery polls, and each poll reads the current state
//! before it writes anything, so a poll that a crash or a lost reply interrupts can be repeated. A
//! step that must be on record first, such as a push, ends the turn, and the next turn continues.
//!
//! | Module | What it decides |
//! | --- | --- |
//! | `preflight`, `forge_preflight` | Whether the run could deliver, before its first node |
//! | `head_branch` | Which branch and pull request are the run's own |
//! | `commit`, `messages` | Who the commit is by, and what it and the pull request say |
//! | `conventions` | How those texts follow the repository's style and template |
//! | `hooks` | Whether the user's own Git hooks allow a local push |
//! | `branch` | What to push, and how to merge other people's commits into the work |
//! | `catch_up` | Which commits a follow-up merges before it starts |
//! | `pull_request` | Whether the pull request is ready, must wait, or goes back for repair |
//! | `description`, `pull_request_options` | Which text, labels and reviewers it gets |
//! | `ci`, `rerun`, `ci_report` | Whether CI is green, what runs again, and what a repair is told |
//! | `feedback` | Which review comments go back to the run |
//! | `approvals`, `merge`, `merge_queue` | Whether to merge, and how |
//! | `fence` | Whether this server may still write for the run |
//! | `wind_up` | What to undo when the run ends in the middle of a delivery |

mod approvals;
mod branch;
mod catch_up;
mod ci;
mod ci_report;
mod comment;
mod commit;
mod conventions;
mod delivery_turn;
mod description;
mod feedback;
mod fence;
mod forge_preflight;
mod head_branch;
mod hooks;
mod merge;
mod merge_queue;
mod messages;
mod poll_state;
mod preflight;
mod pull_request;
mod pull_request_options;
mod rerun;
mod sanitize;
mod test_summary;
mod wind_up;

use std::time::{Duration, Instant, SystemTime};

use tokio::time::{sleep, timeout};
use zeroshot_error::Result;
use zeroshot_ledger::{Fact, Outcome, Report};
use zeroshot_protocol::ending::NodeError;
use zeroshot_protocol::graph::{Delivery, Executable};
use zeroshot_protocol::text::single_line;
use zeroshot_protocol::time::Timestamp;

pub use self::catch_up::catch_up;
pub use self::comment::{MARKER, STATUS_MARKER};
pub use self::conventions::prompt_section as conventions_prompt;
use self::delivery_turn::{DeliveryTurn, PollOutcome};
use self::poll_state::PollState;
pub use self::preflight::preflight;
pub use self::sanitize::quote_all;
pub use self::wind_up::wind_up;
use crate::api::PullRequestMetadata;
use crate::error::TurnError;
use crate::nodes::{ActiveTurn, NodeJobs};

const MAX_POLL_DELAY: Duration = Duration::from_secs(60);
/// A server that was down past the deadline still gets this long to find out what has happened.
const LAST_POLL_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a write that is in flight may take after a stop. `force-stop` waits longer than this.
const STOP_GRACE: Duration = Duration::from_secs(15);
const MAX_REASON_BYTES: usize = 512;

/// Runs one turn of a delivery node. It fails only for lack of disk space or of a sandbox, which
/// the caller waits for.
///
/// If the turn is cancelled during a write, that write may still finish and be recorded.
pub async fn execute(
    nodes: &NodeJobs,
    active: &mut ActiveTurn,
    node: &Executable,
    metadata: &PullRequestMetadata,
) -> Result<Report, TurnError> {
    let turn = &active.turn.clone();
    let cancel = &active.cancel.clone();
    let delivery_turn = DeliveryTurn::new(&nodes.run, turn, node, metadata, cancel).await?;
    if delivery_turn.delivery != Delivery::Comment && delivery_turn.pushed().is_none() {
        let hooks_report = hooks::run(nodes, active, &delivery_turn).await;
        active.turn.timeout = turn.timeout;
        if let Some(report) = hooks_report? {
            return Ok(report);
        }
    }
    let mut polling = std::pin::pin!(poll_until_done(&delivery_turn));
    if let Some(report) = cancel.run_until_cancelled(&mut polling).await {
        return Ok(report?);
    }
    if delivery_turn.fence.is_write_in_flight() {
        if let Ok(report) = timeout(STOP_GRACE, polling).await {
            return Ok(report?);
        }
        let warning = "The remote has not answered the last write, which may still take effect.";
        delivery_turn.log(warning).await;
    }
    Ok(Outcome::Cancelled.into())
}

async fn poll_until_done(delivery_turn: &DeliveryTurn<'_>) -> Result<Report> {
    let run = delivery_turn.run;
    let limits = run.machine.limits;
    let allowed = delivery_turn
        .turn
        .timeout
        .unwrap_or(limits.delivery_timeout);
    let deadline = delivery_turn.turn.reached_at.plus(allowed);
    let mut state = PollState::default();
    let mut reported_reason = String::new();
    let mut unchanged_since = Instant::now();
    loop {
        let time_left = deadline.since(Timestamp::now());
        let poll_timeout = time_left.max(LAST_POLL_TIMEOUT.min(allowed));
        let started_at = SystemTime::now();
        let polled = timeout(poll_timeout, poll(delivery_turn, &mut state)).await;
        let polled = polled.unwrap_or(Ok(PollOutcome::Wait("the remote gives no answer".into())));
        delivery_turn.fence.end_poll();
        let needs_person = matches!(polled, Ok(PollOutcome::WaitForPerson(_)));
        let (reason, min_delay) = match polled {
            Ok(PollOutcome::Done(report)) => return Ok(*report),
            _ if delivery_turn.cancel.is_cancelled() => return Ok(Outcome::Cancelled.into()),
            Ok(PollOutcome::Wait(reason) | PollOutcome::WaitForPerson(reason)) => {
                (reason, Duration::ZERO)
            }
            Err(error) if error.is_disk_full() || run.machine.disk.was_full_since(started_at) => {
                return Err(error);
            }
            // A write that got no reply may yet take effect, and the next poll must see that.
            Err(error) if error.is_transient() => {
                let delay = error.retry_after().max(limits.check_grace / 4);
                (error.root_cause().to_string(), delay)
            }
            Err(error) => {
                let error = forge_preflight::explain_expiry(run, error);
                return Ok(Outcome::failed(NodeError::Crash, format!("{error:#}")).into());
            }
        };
        let reason = single_line(&run.events.redact(&reason), MAX_REASON_BYTES);
        let time_left = deadline.since(Timestamp::now());
        if time_left <= min_delay {
            let message = format!(
                "the delivery timed out after {}: {reason}; run `zeroshot resume` to keep waiting",
                humantime::format_duration(allowed)
            );
            return Ok(Outcome::failed(NodeError::Timeout, message).into());
        }
        if reason != reported_reason {
            reported_reason = reason.clone();
            unchanged_since = Instant::now();
            let waiting = Fact::WaitingForForge {
                execution: delivery_turn.turn.id.execution,
                reason,
                until: deadline,
                needs_person,
            };
            run.events.emit_fact(waiting).await;
        }
        // The longer nothing changes, the less often the forge is asked.
        let delay = (unchanged_since.elapsed() / 10)
            .max(limits.check_grace / 12)
            .min(MAX_POLL_DELAY);
        sleep(delay.max(min_delay).min(time_left)).await;
    }
}

/// Takes the next step that the record calls for.
async fn poll(delivery_turn: &DeliveryTurn<'_>, state: &mut PollState) -> Result<PollOutcome> {
    if delivery_turn.delivery == Delivery::Comment {
        return comment::post(delivery_turn).await;
    }
    let Some(pushed) = delivery_turn.pushed() else {
        return Ok(branch::push(delivery_turn).await?.into());
    };
    match pushed.pull {
        None => pull_request::open(delivery_turn, pushed).await,
        Some(number) => pull_request::poll(delivery_turn, number, pushed, state).await,
    }
}
