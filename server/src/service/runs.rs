//! Finding and stopping runs.

use std::sync::Arc;
use std::time::Duration;

use zeroshot_protocol::api::{
    EmptyParams, MAX_RESPONSE_BYTES, RunForce, RunGet, RunInspect, RunList, RunRef, RunSearch,
    RunSummary, Runs, Search, SearchPage,
};
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::ids::RunId;
use zeroshot_protocol::json;
use zeroshot_protocol::status::RunStatus;

use super::{Service, page_size};
use crate::audit;
use crate::auth::{Authorized, Caller};
use zeroshot_store::{Command, Selection, StoredRun};

const MAX_PAGE: u32 = 200;
/// Room for what goes around a list of runs.
const ENVELOPE_BYTES: usize = 256;
/// Under the 30 seconds after which the released client gives up.
const STOP_TIMEOUT: Duration = Duration::from_secs(20);

impl Service {
    pub async fn status(
        self: Arc<Self>,
        caller: Authorized<RunGet>,
        run: RunRef,
    ) -> Result<RunStatus, Error> {
        Ok(self.find(&caller, &run.run_id).await?.into_portable())
    }

    pub async fn inspect(
        self: Arc<Self>,
        caller: Authorized<RunInspect>,
        run: RunRef,
    ) -> Result<RunSummary, Error> {
        let mut found = self.find(&caller, &run.run_id).await?;
        self.store
            .add_places(caller.team(), std::slice::from_mut(&mut found))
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

    /// As many of the newest runs as fit, oldest first, and whether that is all of them.
    pub async fn newest_that_fit(
        &self,
        caller: &Authorized<RunList>,
        max_bytes: usize,
    ) -> Result<(Runs, bool), Error> {
        let max_bytes = max_bytes - ENVELOPE_BYTES;
        let (mut runs, mut room, mut before, mut is_whole) = (Vec::new(), max_bytes, None, true);
        'pages: loop {
            let page = self
                .store
                .search(caller.viewer(), &Search::default(), before, MAX_PAGE)
                .await?;
            let is_last = page.len() < MAX_PAGE as usize;
            for run in page {
                before = Some(run.number);
                let run = run.into_portable();
                let bytes = json::to_string(&run).len() + 1;
                is_whole &= bytes <= room;
                if bytes <= room {
                    room -= bytes;
                    runs.push(run);
                } else if bytes <= max_bytes {
                    // Only a run that could never fit is passed over, so that it hides no others.
                    break 'pages;
                }
            }
            if is_last {
                break;
            }
        }
        runs.reverse();
        Ok((Runs { runs }, is_whole))
    }

    pub async fn search(
        self: Arc<Self>,
        caller: Authorized<RunSearch>,
        search: Search,
    ) -> Result<SearchPage, Error> {
        let limit = page_size(search.limit, MAX_PAGE)?;
        let no_page = || {
            Error::new(
                Code::CursorInvalid,
                "`after` must be the `next` of an earlier page",
            )
        };
        let before = match &search.after {
            Some(after) => Some(
                self.store
                    .run(caller.viewer(), after)
                    .await?
                    .ok_or_else(no_page)?
                    .number,
            ),
            None => None,
        };
        let mut found = self
            .store
            .search(caller.viewer(), &search, before, limit + 1)
            .await?;
        self.store.add_places(caller.team(), &mut found).await?;
        let (count, mut bytes) = (found.len(), ENVELOPE_BYTES);
        let runs = found
            .into_iter()
            .take(limit as usize)
            .map(|run| run.summary);
        let runs = runs.enumerate().take_while(|(index, run)| {
            bytes += json::to_string(run).len() + 1;
            *index == 0 || bytes <= MAX_RESPONSE_BYTES
        });
        let runs: Vec<_> = runs.map(|(_, run)| run).collect();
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
        let found = self.find(&caller, &run.run_id).await?;
        if found.summary.run.status.is_finished() {
            return Ok(found.into_portable());
        }
        self.store
            .send_command(
                found.number,
                Command::Stop,
                audit::change(&caller, &run.run_id),
            )
            .await?;
        self.scheduler.wake_for_command();
        let mut statuses = self.broadcaster.read(
            found.number,
            Selection::Statuses,
            found.summary.run.at_cursor,
        );
        let finished = async { while let Ok(Some(_)) = statuses.next().await {} };
        // The stop is on record, so it happens whether or not this wait sees it.
        let _ = tokio::time::timeout(STOP_TIMEOUT, finished).await;
        Ok(self.find(&caller, &run.run_id).await?.into_portable())
    }

    pub(super) async fn find(&self, caller: &Caller, id: &RunId) -> Result<StoredRun, Error> {
        self.store.run(caller.viewer(), id).await?.ok_or_else(|| {
            Error::new(
                Code::NotFound,
                format!("there is no run {id}; `zeroshot list` shows the ids"),
            )
        })
    }
}
