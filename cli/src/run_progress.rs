//! Shows the progress of a run that was just started, and turns its result into the command's.

use std::convert::Infallible;
use std::io::{self, IsTerminal};
use std::time::Duration;

use anyhow::bail;
use zeroshot_protocol::api::{Logs, RunGet, RunLogs, RunRef, RunWatch, Watch};
use zeroshot_protocol::ids::RunId;
use zeroshot_protocol::status::{RunResult, Status};

use crate::error::{AlreadyReported, CodedError};
use crate::follow::{FollowEnd, Follower};
use crate::output::{self, Output};
use crate::target::Target;
use crate::{format, live_view, result_text};

const QUEUE_POLL_INTERVAL: Duration = Duration::from_secs(2);

/// Follows the run to its end, and returns an error if it fails. A terminal shows the live view,
/// other text output shows the log, and JSON output has each change of status.
pub async fn follow(
    follower: Follower<'_>,
    target: &Target,
    run_id: &RunId,
    output: Output,
) -> anyhow::Result<()> {
    if output.supports_live_view() {
        return match live_view::show(follower, target, run_id, None).await? {
            Some(RunResult::Failed { .. }) => Err(AlreadyReported.into()),
            _ => Ok(()),
        };
    }
    let last_status = if output.is_text {
        print_log(follower, target, run_id).await?
    } else {
        print_status_changes(follower, run_id).await?
    };
    let Some(status) = last_status.filter(Status::is_finished) else {
        return report_interruption(target, run_id, output);
    };
    if output.is_text
        && let Some(result) = status.result()
    {
        // Standard output ends with the run's output, for scripts.
        let summary = target.inspect_run(run_id).await?;
        output::warn(result_text::render(target, &summary, result, &Default::default()).await);
    }
    match status.result() {
        Some(RunResult::Failed { .. }) => {
            let message = format!("the run {}", format::full_status(&status));
            bail!(CodedError::new("run.failed", message))
        }
        Some(RunResult::Succeeded { output: value }) if output.is_text && !value.is_null() => {
            output::print_line(format_args!("{value:#}"))
        }
        _ => Ok(()),
    }
}

/// Prints the run's log. Returns its final status, or `None` if the user pressed Ctrl-C.
async fn print_log(
    mut follower: Follower<'_>,
    target: &Target,
    run_id: &RunId,
) -> anyhow::Result<Option<Status>> {
    let params_from = |from_cursor| Logs {
        run_id: run_id.clone(),
        from_cursor,
        execution: None,
    };
    let print = |event| output::print_line(format::log_line(&event));
    let end = tokio::select! {
        end = follower.follow::<RunLogs>(None, params_from, print) => end?,
        never = report_queue_position(target, run_id) => match never {},
    };
    if end == FollowEnd::Interrupted {
        return Ok(None);
    }
    let run_id = run_id.clone();
    let run = target
        .call_with_retries::<RunGet>(&RunRef { run_id })
        .await?;
    Ok(Some(run.status))
}

/// Prints each change of status as JSON, and returns the last one.
async fn print_status_changes(
    mut follower: Follower<'_>,
    run_id: &RunId,
) -> anyhow::Result<Option<Status>> {
    let params_from = |from_cursor| Watch {
        run_id: run_id.clone(),
        from_cursor,
    };
    let mut last_status = None;
    follower
        .follow::<RunWatch>(None, params_from, |event| {
            output::print_json(&event)?;
            last_status = Some(event.status);
            Ok(())
        })
        .await?;
    Ok(last_status)
}

fn report_interruption(target: &Target, run_id: &RunId, output: Output) -> anyhow::Result<()> {
    let watch = target.command_line("watch", run_id);
    let message = format!("The run goes on. See it with `{watch}`.");
    // A script that uses `--text` relies on exit status 0 meaning that the run succeeded.
    if output.is_text && !io::stdout().is_terminal() {
        bail!(CodedError::new("run.interrupted", message));
    }
    output::note(message);
    Ok(())
}

/// Reports each change of the run's position in the queue, because a queued run has no log yet.
async fn report_queue_position(target: &Target, run_id: &RunId) -> Infallible {
    let mut reported = None;
    loop {
        tokio::time::sleep(QUEUE_POLL_INTERVAL).await;
        let Ok(summary) = target.inspect_run(run_id).await else {
            continue;
        };
        let Some(position) = summary.queue_place else {
            return std::future::pending().await;
        };
        if reported != Some(position) {
            reported = Some(position);
            output::note(format_args!(
                "The run waits, at place {position} in the queue."
            ));
        }
    }
}
