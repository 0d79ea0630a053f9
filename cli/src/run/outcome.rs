//! Follows a run that was just submitted, and ends as it does.

use std::convert::Infallible;
use std::io::{self, IsTerminal};
use std::time::Duration;

use anyhow::ensure;
use zeroshot_protocol::api::{Logs, RunGet, RunInspect, RunLogs, RunRef, RunWatch, Watch};
use zeroshot_protocol::status::{RunResult, Status};

use crate::failure::{Coded, Reported};
use crate::follow::Follower;
use crate::output::{self, Output};
use crate::targets::Target;
use crate::view;

const QUEUE_INTERVAL: Duration = Duration::from_secs(2);

/// People see a live view, or with no terminal the log. Programs get the changes of status.
pub async fn follow(
    mut follower: Follower<'_>,
    target: &Target,
    run: RunRef,
    output: Output,
) -> anyhow::Result<()> {
    let run_id = &run.run_id;
    let mut last: Option<Status> = None;
    if output.is_live() {
        return match view::show(follower, target, run_id, None).await? {
            Some(RunResult::Failed { .. }) => Err(Reported.into()),
            _ => Ok(()),
        };
    }
    if output.is_for_people {
        let params = |from_cursor| Logs {
            run_id: run_id.clone(),
            from_cursor,
            execution: None,
        };
        let logs = follower
            .follow::<RunLogs>(None, params, |event| output::line(output::log_line(&event)));
        let has_ended = tokio::select! {
            followed = logs => followed?,
            never = show_place(target, &run) => match never {},
        };
        if has_ended {
            last = Some(target.call_until_answered::<RunGet>(&run).await?.status);
        }
    } else {
        let params = |from_cursor| Watch {
            run_id: run_id.clone(),
            from_cursor,
        };
        let followed = follower.follow::<RunWatch>(None, params, |event| {
            output.show(&event, |_| String::new())?;
            last = Some(event.status);
            Ok(())
        });
        followed.await?;
    }
    match last
        .as_ref()
        .and_then(|status| Some((status, status.result()?)))
    {
        Some((status, RunResult::Failed { .. })) => {
            Err(Coded("run.failed", format!("the run {}", output::in_full(status))).into())
        }
        Some((_, RunResult::Succeeded { output: value }))
            if output.is_for_people && !value.is_null() =>
        {
            output::line(format_args!("{value:#}"))
        }
        Some(_) => Ok(()),
        None => {
            let words = format!(
                "The run goes on. See it with `{}`.",
                target.command("watch", run_id)
            );
            // `--text` in a script, where 0 must mean that the run succeeded.
            ensure!(
                !output.is_for_people || io::stdout().is_terminal(),
                Coded("run.interrupted", words)
            );
            output::note(words);
            Ok(())
        }
    }
}

/// A run that waits has no log yet.
async fn show_place(target: &Target, run: &RunRef) -> Infallible {
    let mut shown = None;
    loop {
        tokio::time::sleep(QUEUE_INTERVAL).await;
        match target
            .call::<RunInspect>(run)
            .await
            .map(|run| run.queue_place)
        {
            Ok(None) => return std::future::pending().await,
            Ok(Some(place)) if shown.replace(place) != Some(place) => {
                output::note(format_args!("It waits, at place {place} in the queue."))
            }
            _ => {}
        }
    }
}
