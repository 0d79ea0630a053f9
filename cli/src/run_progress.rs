//! Shows the progress of a run that was just started, and turns its result into the command's.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::io::{self, IsTerminal};
use std::time::Duration;

use anyhow::bail;
use tokio::sync::Notify;
use zeroshot_protocol::api::{InboxList, Logs, RunGet, RunLogs, RunRef, RunWatch, Watch};
use zeroshot_protocol::ids::RunId;
use zeroshot_protocol::inbox::{InboxParams, RequestKind};
use zeroshot_protocol::status::{RunResult, Status};

use crate::error::{AlreadyReported, CodedError};
use crate::follow::{FollowEnd, Follower};
use crate::output::{self, Output};
use crate::target::Target;
use crate::{format, live_view, request_text, result_text};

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
        print_status_changes(follower, target, run_id, None, output).await?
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

/// Prints each change of status after the cursor, and returns the last one.
pub async fn print_status_changes(
    mut follower: Follower<'_>,
    target: &Target,
    run_id: &RunId,
    after: Option<String>,
    output: Output,
) -> anyhow::Result<Option<Status>> {
    let params_from = |from_cursor| Watch {
        run_id: run_id.clone(),
        from_cursor,
    };
    let mut last_status = None;
    let may_wait = Notify::new();
    let following = follower.follow::<RunWatch>(after, params_from, |event| {
        output.show(&event, |event| format::full_status(&event.status))?;
        // The server repeats the status when the run starts to wait.
        if last_status
            .as_ref()
            .is_none_or(|last| *last == event.status)
        {
            may_wait.notify_one();
        }
        last_status = Some(event.status);
        Ok(())
    });
    tokio::select! {
        end = following => end?,
        never = report_approvals(target, run_id, &may_wait) => match never {},
    };
    Ok(last_status)
}

/// Reports each approval that the run waits for, because its status does not show that.
async fn report_approvals(target: &Target, run_id: &RunId, may_wait: &Notify) -> Infallible {
    let params = InboxParams {
        run_id: Some(run_id.clone()),
    };
    let mut reported = BTreeSet::new();
    loop {
        may_wait.notified().await;
        for item in target
            .call::<InboxList>(&params)
            .await
            .unwrap_or_default()
            .items
        {
            let request = &item.request;
            if request.kind == RequestKind::Approval && reported.insert(request.execution) {
                let lines = [
                    request_text::describe(request),
                    request_text::commands(target, &item),
                ];
                output::warn(lines.concat().join("\n"));
            }
        }
    }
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
        let note = match summary.queue_place {
            Some(position) => format!("The run waits, at place {position} in the queue."),
            None if summary.is_blocked => {
                format!(
                    "The run waits for {}.",
                    format::short_ids(&summary.links.after)
                )
            }
            None => return std::future::pending().await,
        };
        if reported.as_ref() != Some(&note) {
            output::note(reported.insert(note));
        }
    }
}
