//! Finds, lists and stops runs.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use zeroshot_protocol::api::{
    EmptyParams, MAX_RESPONSE_BYTES, RunForce, RunGet, RunInspect, RunList, RunRef, RunSearch,
    RunSummary, Runs, Search, SearchPage,
};
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::ids::RunId;
use zeroshot_protocol::json;
use zeroshot_protocol::status::RunStatus;
use zeroshot_store::{Command, Selection, StoredRun, Viewer};

use super::pagination::page_size;
use super::state::Service;
use crate::audit;
use crate::auth::{Authorized, Caller};

const MAX_PAGE_SIZE: u32 = 200;
/// The bytes to reserve for the JSON around a list of runs.
const ENVELOPE_BYTES: usize = 256;
/// This must be less than the 30 seconds after which the released client gives up.
const STOP_TIMEOUT: Duration = Duration::from_secs(20);

impl Service {
    pub async fn status(
        self: Arc<Self>,
        caller: Authorized<RunGet>,
        run: RunRef,
    ) -> Result<RunStatus, Error> {
        Ok(self.find_run(&caller, &run.run_id).await?.into_portable())
    }

    pub async fn inspect(
        self: Arc<Self>,
        caller: Authorized<RunInspect>,
        run: RunRef,
    ) -> Result<RunSummary, Error> {
        let mut found = self
            .find_run_for(caller.widest_viewer(), &run.run_id)
            .await?;
        self.store
            .set_queue_positions(std::slice::from_mut(&mut found))
            .await?;
        Ok(found.summary)
    }

    pub async fn list(
        self: Arc<Self>,
        caller: Authorized<RunList>,
        _: EmptyParams,
    ) -> Result<Runs, Error> {
        match self.newest_that_fit(&caller, MAX_RESPONSE_BYTES).await? {
            (runs, true) => Ok(runs),
            (_, false) => Err(Error::new(
                Code::ResponseTooLarge,
                "the runs do not fit in one answer; page through them with `run/search`",
            )),
        }
    }

    /// Returns as many of the newest runs as fit in `max_bytes`, oldest first, and whether those
    /// are all runs.
    pub async fn newest_that_fit(
        &self,
        caller: &Authorized<RunList>,
        max_bytes: usize,
    ) -> Result<(Runs, bool), Error> {
        let max_bytes = max_bytes - ENVELOPE_BYTES;
        let mut runs = Vec::new();
        let mut room = max_bytes;
        let mut before = None;
        let mut is_complete = true;
        'pages: loop {
            let page = self
                .store
                .search(caller.viewer(), &Search::default(), before, MAX_PAGE_SIZE)
                .await?;
            let is_last = page.len() < MAX_PAGE_SIZE as usize;
            for run in page {
                before = Some(run.number);
                let run = run.into_portable();
                let bytes = json::to_string(&run).len() + 1;
                is_complete &= bytes <= room;
                if bytes <= room {
                    room -= bytes;
                    runs.push(run);
                } else if bytes <= max_bytes {
                    // Only a run that could never fit is skipped, so that it hides no others.
                    break 'pages;
                }
            }
            if is_last {
                break;
            }
        }
        runs.reverse();
        Ok((Runs { runs }, is_complete))
    }

    pub async fn search(
        self: Arc<Self>,
        caller: Authorized<RunSearch>,
        search: Search,
    ) -> Result<SearchPage, Error> {
        let limit = page_size(search.limit, MAX_PAGE_SIZE)?;
        let mut viewer = caller.viewer();
        if search.all_teams || search.team.is_some() {
            viewer.team = self.team_to_read(&caller, search.team.as_ref()).await?;
        }
        let no_page = || {
            Error::new(
                Code::CursorInvalid,
                "`after` must be the `next` of an earlier page",
            )
        };
        let before = match &search.after {
            Some(after) => {
                let run = self.store.run(viewer, after).await?;
                Some(run.ok_or_else(no_page)?.number)
            }
            None => None,
        };
        let mut found = self
            .store
            .search(viewer, &search, before, limit + 1)
            .await?;
        self.store.set_queue_positions(&mut found).await?;
        let count = found.len();
        let mut bytes = ENVELOPE_BYTES;
        let mut runs = Vec::new();
        for run in found.into_iter().take(limit as usize) {
            bytes += json::to_string(&run.summary).len() + 1;
            if bytes > MAX_RESPONSE_BYTES && !runs.is_empty() {
                break;
            }
            runs.push(run.summary);
        }
        let next = runs
            .last()
            .filter(|_| runs.len() < count)
            .map(|last| last.run.header.run_id.clone());
        Ok(SearchPage { runs, next })
    }

    pub async fn force(
        self: Arc<Self>,
        caller: Authorized<RunForce>,
        run: RunRef,
    ) -> Result<RunStatus, Error> {
        let viewer = caller.widest_viewer();
        let found = self.find_run_for(viewer, &run.run_id).await?;
        if found.summary.run.status.is_finished() {
            return Ok(found.into_portable());
        }
        let team = found.summary.team.as_ref().unwrap_or(caller.team());
        let event = audit::change_in(team, &caller, &run.run_id);
        self.store
            .send_command(found.number, &Command::Stop, event)
            .await?;
        self.scheduler.wake_for_command();
        self.wait_for_stop([&found]).await;
        Ok(self
            .find_run_for(viewer, &run.run_id)
            .await?
            .into_portable())
    }

    /// Waits for runs that have been sent a stop. They stop even if this wait times out.
    pub(super) async fn wait_for_stop(&self, runs: impl IntoIterator<Item = &StoredRun>) {
        let watch = |run: &StoredRun| {
            let cursor = run.summary.run.at_cursor;
            let mut statuses = self
                .broadcaster
                .read(run.number, Selection::Statuses, cursor);
            async move { while let Ok(Some(_)) = statuses.next().await {} }
        };
        let finished = join_all(runs.into_iter().map(watch));
        let _ = tokio::time::timeout(STOP_TIMEOUT, finished).await;
    }

    /// Returns a run that the caller may see. Any other run is reported as not found.
    pub(super) async fn find_run(&self, caller: &Caller, id: &RunId) -> Result<StoredRun, Error> {
        self.find_run_for(caller.viewer(), id).await
    }

    async fn find_run_for(&self, viewer: Viewer<'_>, id: &RunId) -> Result<StoredRun, Error> {
        self.store.run(viewer, id).await?.ok_or_else(|| {
            Error::new(
                Code::NotFound,
                format!("there is no run {id}; `zeroshot list` shows the ids"),
            )
        })
    }
}
