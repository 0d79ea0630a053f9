//! Shows a run live on a terminal. Finished executions scroll up, and running ones are redrawn
//! below them.
//!
//! Three loops share one `ExecutionList`: one follows the run's log, one polls its history and
//! summary, and one draws. The drawing pauses while the person is asked for a verdict.

mod dialog;
mod execution_list;
mod keyboard;
mod screen;

use std::cell::RefCell;
use std::collections::HashSet;
use std::convert::Infallible;
use std::time::Duration;

use zeroshot_client::{self as client, Client};
use zeroshot_protocol::api::{Logs, RunHistory, RunInspect, RunLogs, RunRef, RunSummary};
use zeroshot_protocol::history::HistoryParams;
use zeroshot_protocol::ids::{Cursor, ExecutionId, RunId};
use zeroshot_protocol::inbox::{Request, RequestKind};
use zeroshot_protocol::status::RunResult;

use self::execution_list::ExecutionList;
use self::screen::Screen;
use crate::follow::{FollowEnd, Follower};
use crate::target::Target;
use crate::{output, result_text};

const FRAME_INTERVAL: Duration = Duration::from_millis(100);
const POLL_INTERVAL: Duration = Duration::from_millis(400);

struct LiveView<'a> {
    target: &'a Target,
    run: RunRef,
    list: RefCell<ExecutionList>,
}

/// Shows the run until it finishes, and returns its result. Returns `None` if the user pressed
/// Ctrl-C. The log is read from `log_cursor` on, or else from its start.
///
/// If the person answers the run's question, the run that goes on is shown next.
pub async fn show(
    follower: Follower<'_>,
    target: &Target,
    run_id: &RunId,
    log_cursor: Option<Cursor>,
) -> anyhow::Result<Option<RunResult>> {
    let mut finished = show_one(follower, target, run_id, log_cursor).await?;
    while let Some(run) = finished.as_ref().filter(|run| !run.requests.is_empty())
        && let Some(successor) = dialog::offer_answer(target, &run.run.header.run_id).await?
    {
        let follower = Follower::new(target)?.retry_first_connection();
        finished = show_one(follower, target, &successor, None).await?;
    }
    Ok(finished.and_then(|run| run.run.status.result().cloned()))
}

/// Returns the run's last summary if it has finished.
async fn show_one(
    mut follower: Follower<'_>,
    target: &Target,
    run_id: &RunId,
    log_cursor: Option<Cursor>,
) -> anyhow::Result<Option<RunSummary>> {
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
    output::print_line(result_text::render(target, &run, result, list.problems()).await)?;
    Ok(Some(run))
}

impl LiveView<'_> {
    async fn draw_until_error(&self, screen: &mut Screen) -> anyhow::Error {
        let mut offered = HashSet::new();
        loop {
            if let Err(error) = self.draw_or_offer(screen, &mut offered).await {
                return error;
            }
            tokio::time::sleep(FRAME_INTERVAL).await;
        }
    }

    /// Draws a frame, unless an approval waits that has not been `offered` to the person.
    async fn draw_or_offer(
        &self,
        screen: &mut Screen,
        offered: &mut HashSet<ExecutionId>,
    ) -> anyhow::Result<()> {
        let is_new = |request: &&Request| {
            request.kind == RequestKind::Approval && !offered.contains(&request.execution)
        };
        let request = self.list.borrow().requests().iter().find(is_new).cloned();
        let waiting =
            request.and_then(|request| Some((request, self.list.borrow().summary()?.clone())));
        let Some((request, run)) = waiting else {
            return Ok(screen.draw_frame(&mut self.list.borrow_mut())?);
        };
        offered.insert(request.execution);
        screen.make_room(&mut self.list.borrow_mut())?;
        let is_settled = async {
            while self.list.borrow().requests().contains(&request) {
                tokio::time::sleep(FRAME_INTERVAL).await;
            }
        };
        tokio::select! {
            biased;
            offered = dialog::offer_approval(self.target, &run, &request) => {
                // The run goes on without this terminal, and so does the view.
                offered.or_else(|error| output::print_line(format_args!("zeroshot: {error:#}")))
            }
            () = is_settled => output::print_line(""),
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
