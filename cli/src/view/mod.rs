//! A run on a terminal: what has ended scrolls away, and what is going on is redrawn below it.

mod board;
mod ending;

use std::cell::RefCell;
use std::io::Write;
use std::time::Duration;

use console::Term;
use zeroshot_client::{self as client, Client};
use zeroshot_protocol::api::{Logs, RunHistory, RunInspect, RunLogs, RunRef, RunSummary};
use zeroshot_protocol::history::HistoryParams;
use zeroshot_protocol::ids::{Cursor, RunId};
use zeroshot_protocol::status::RunResult;

use self::board::Board;
use crate::follow::Follower;
use crate::output;
use crate::targets::Target;

const FRAME: Duration = Duration::from_millis(100);
const POLL: Duration = Duration::from_millis(400);

/// Returns the result, unless the user has detached. The log is read `from` there on.
pub async fn show(
    mut follower: Follower<'_>,
    target: &Target,
    run: &RunId,
    from: Option<Cursor>,
) -> anyhow::Result<Option<RunResult>> {
    let (board, mut screen) = (
        RefCell::new(Board::default()),
        Screen {
            term: Term::stdout(),
            live_lines: 0,
        },
    );
    let params = |from_cursor| Logs {
        run_id: run.clone(),
        from_cursor,
        execution: None,
    };
    let logs = follower.follow::<RunLogs>(from.map(String::from), params, |event| {
        board.borrow_mut().on_line(event);
        Ok(())
    });
    let polling = async {
        let mut client = None;
        loop {
            // The log's follower tells of an outage, and ends this if it lasts.
            if catch_up(target, run, &mut client, &board).await.is_err() {
                client = None;
            }
            tokio::time::sleep(POLL).await;
        }
    };
    let drawing = async {
        loop {
            screen.draw(&mut board.borrow_mut(), true)?;
            tokio::time::sleep(FRAME).await;
        }
    };
    let has_ended = tokio::select! {
        followed = logs => followed,
        never = polling => never,
        error = drawing => error,
    };
    let last = match has_ended {
        Ok(true) => Some(
            target
                .call_until_answered::<RunInspect>(&RunRef {
                    run_id: run.clone(),
                })
                .await?,
        ),
        _ => None,
    };
    if last.is_some() && catch_up(target, run, &mut None, &board).await.is_err() {
        catch_up(target, run, &mut None, &board)
            .await
            .map_err(|error| target.explain(error))?;
    }
    screen.draw(&mut board.borrow_mut(), false)?;
    has_ended?;
    match last
        .as_ref()
        .and_then(|last| Some((last, last.run.status.result()?)))
    {
        Some((last, result)) => {
            output::line(ending::words(target, last, result, board.into_inner().complaints).await)
                .map(|()| Some(result.clone()))
        }
        None if last.is_some() => {
            output::line("The run had not finished when its file was copied.").map(|()| None)
        }
        None => output::line(format_args!(
            "The run goes on. See it with `{}`.",
            target.command("watch", run)
        ))
        .map(|()| None),
    }
}

async fn catch_up(
    target: &Target,
    run: &RunId,
    kept: &mut Option<Client>,
    board: &RefCell<Board>,
) -> Result<(), client::Error> {
    let which = RunRef {
        run_id: run.clone(),
    };
    let client = match kept {
        Some(client) => client,
        None => kept.insert(target.connect::<RunInspect>(&which).await?),
    };
    let summary: RunSummary = client.call::<RunInspect>(&which).await?;
    board.borrow_mut().summary = Some(summary);
    loop {
        let after = Some(board.borrow().cursor);
        let page = client
            .call::<RunHistory>(&HistoryParams {
                run_id: run.clone(),
                after,
            })
            .await?;
        let mut board = board.borrow_mut();
        board.cursor = page.next;
        page.events.into_iter().for_each(|event| board.note(event));
        if !page.has_more {
            return Ok(());
        }
    }
}

struct Screen {
    term: Term,
    live_lines: usize,
}

impl Screen {
    /// In one write, so that it does not flicker.
    fn draw(&mut self, board: &mut Board, is_live: bool) -> anyhow::Result<()> {
        let (rows, columns) = self.term.size();
        let up = if self.live_lines > 0 {
            format!("\x1b[{}A", self.live_lines)
        } else {
            String::new()
        };
        let live = if is_live {
            board.live(usize::from(rows).saturating_sub(2))
        } else {
            Vec::new()
        };
        self.live_lines = live.len();
        let fitted = live.iter().map(|line| {
            console::truncate_str(line, usize::from(columns).saturating_sub(1).max(1), "…")
                .into_owned()
        });
        let lines: String = std::mem::take(&mut board.settled)
            .into_iter()
            .chain(fitted)
            .map(|line| line + "\n")
            .collect();
        Ok(self
            .term
            .write_all(format!("\r{up}\x1b[J{lines}").as_bytes())?)
    }
}
