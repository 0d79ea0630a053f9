//! Shows a run live on a terminal. Finished executions scroll up, and running ones are redrawn
//! below them.
//!
//! Three loops share one `ExecutionList`: one follows the run's log, one polls its history and
//! summary, and one draws.

mod excerpt;
mod execution_list;
mod screen;
mod summary;

use std::cell::RefCell;
use std::convert::Infallible;
use std::time::Duration;

use zeroshot_client::{self as client, Client};
use zeroshot_protocol::api::{Logs, RunHistory, RunInspect, RunLogs, RunRef};
use zeroshot_protocol::history::HistoryParams;
use zeroshot_protocol::ids::{Cursor, RunId};
use zeroshot_protocol::status::RunResult;

use self::execution_list::ExecutionList;
use self::screen::Screen;
use crate::follow::{FollowEnd, Follower};
use crate::output;
use crate::target::Target;

const FRAME_INTERVAL: Duration = Duration::from_millis(100);
const POLL_INTERVAL: Duration = Duration::from_millis(400);

struct LiveView<'a> {
    target: &'a Target,
    run: RunRef,
    list: RefCell<ExecutionList>,
}

/// Shows the run until it finishes, and returns its result. Returns `None` if the user pressed
/// Ctrl-C. The log is read from `log_cursor` on, or else from its start.
pub async fn show(
    mut follower: Follower<'_>,
    target: &Target,
    run_id: &RunId,
    log_cursor: Option<Cursor>,
) -> anyhow::Result<Option<RunResult>> {
    let view = LiveView {
        target,
        run: RunRef {
            run_id: run_id.clone(),
        },
        list: RefCell::default(),
    };
    let mut screen = Screen::new();
    let params_from = |from_cursor| Logs {
        run_id: run_id.clone(),
        from_cursor,
        execution: None,
    };
    let follow_log =
        follower.follow::<RunLogs>(log_cursor.map(String::from), params_from, |event| {
            view.list.borrow_mut().add_log_event(event);
            Ok(())
        });
    let end = tokio::select! {
        end = follow_log => end,
        never = view.poll_forever() => match never {},
        error = view.draw_until_error(&mut screen) => Err(error),
    };
    let mut final_summary = None;
    if matches!(end, Ok(FollowEnd::Completed)) {
        final_summary = Some(target.call_with_retries::<RunInspect>(&view.run).await?);
        view.poll_last_time().await?;
    }
    let mut list = view.list.into_inner();
    screen.draw_last_frame(&mut list)?;
    end?;
    let Some(run) = final_summary else {
        let watch = target.command_line("watch", run_id);
        output::print_line(format_args!("The run goes on. See it with `{watch}`."))?;
        return Ok(None);
    };
    // Only the log of a copied database can end before its run does.
    let Some(result) = run.run.status.result() else {
        output::print_line("The run had not finished when its file was copied.")?;
        return Ok(None);
    };
    output::print_line(
        summary::render(target, &run, result, list.problems(), &list.waivers).await,
    )?;
    Ok(Some(result.clone()))
}

impl LiveView<'_> {
    async fn draw_until_error(&self, screen: &mut Screen) -> anyhow::Error {
        loop {
            if let Err(error) = screen.draw_frame(&mut self.list.borrow_mut()) {
                return error.into();
            }
            tokio::time::sleep(FRAME_INTERVAL).await;
        }
    }

    async fn poll_forever(&self) -> Infallible {
        let mut connection = None;
        loop {
            // An error only causes a reconnect. The log's follower reports an outage, and ends the
            // view if the outage lasts.
            if self.poll(&mut connection).await.is_err() {
                connection = None;
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    /// Fetches the end of the history. It tries twice, because a local run's controller exits when
    /// the run finishes.
    async fn poll_last_time(&self) -> anyhow::Result<()> {
        if self.poll(&mut None).await.is_ok() {
            return Ok(());
        }
        let result = self.poll(&mut None).await;
        result.map_err(|error| self.target.explain(error))
    }

    /// Fetches the run's summary and its new history, and connects first if necessary.
    async fn poll(&self, connection: &mut Option<Client>) -> Result<(), client::Error> {
        let client = match connection {
            Some(client) => client,
            None => connection.insert(self.target.connect::<RunInspect>(&self.run).await?),
        };
        let summary = client.call::<RunInspect>(&self.run).await?;
        self.list.borrow_mut().set_summary(summary);
        loop {
            let params = HistoryParams {
                run_id: self.run.run_id.clone(),
                after: Some(self.list.borrow().history_cursor()),
            };
            let page = client.call::<RunHistory>(&params).await?;
            let has_more = page.has_more;
            self.list.borrow_mut().add_history(page);
            if !has_more {
                return Ok(());
            }
        }
    }
}
