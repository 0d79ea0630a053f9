//! Lists and searches local runs. Each run has its own database, so no single service can do that.

use std::path::Path;

use anyhow::Context;
use serde_json::{Value, json};
use zeroshot_protocol::api::{
    InboxList, Method, RunList, RunSearch, RunSummary, Runs, Search, SearchPage,
};
use zeroshot_protocol::ids::RunId;
use zeroshot_protocol::inbox::{Inbox, InboxItem};
use zeroshot_server::local;

use super::{INBOX_DIRECTORY, LIVE_DIRECTORY, LocalRuns, RUNS_DIRECTORY};
use crate::output;

const DEFAULT_PAGE_SIZE: u32 = 50;

impl LocalRuns {
    /// Answers the calls that are about all runs. Returns `None` for any other.
    pub async fn answer_listing(
        &self,
        method: &str,
        params: Value,
    ) -> anyhow::Result<Option<Value>> {
        Ok(match method {
            RunList::NAME => Some(json!(self.list().await?)),
            RunSearch::NAME => Some(json!(self.search(serde_json::from_value(params)?).await?)),
            InboxList::NAME if params["runId"].is_null() => Some(json!(self.inbox().await?)),
            _ => None,
        })
    }

    /// Reads only the marked runs, so that its time does not grow with the number of old ones.
    async fn inbox(&self) -> anyhow::Result<Inbox> {
        let search = Search::needing_person();
        let mut runs = Vec::new();
        if self.copied_file().is_some() {
            runs = self.find_newest(search, usize::MAX).await?;
        } else {
            // A controller marks its run for the inbox before it removes its other mark.
            let mut ids = self.run_ids_in(LIVE_DIRECTORY)?;
            ids.extend(self.run_ids_in(INBOX_DIRECTORY)?);
            for id in ids.iter().rev() {
                runs.extend(search_or_warn(&self.run_directory(id), &search).await);
            }
        }
        let may_decide = |_: &_, _| self.copied_file().is_none();
        let items = runs
            .iter()
            .flat_map(|run| InboxItem::all_of(run, may_decide));
        Ok(Inbox {
            items: items.collect(),
            has_more: false,
        })
    }

    /// Returns all runs, oldest first, without the sources that the released client would reject.
    async fn list(&self) -> anyhow::Result<Runs> {
        let summaries = self.find_newest(Search::default(), usize::MAX).await?;
        let mut runs: Vec<_> = summaries
            .into_iter()
            .rev()
            .map(|summary| summary.run)
            .collect();
        for run in &mut runs {
            run.header.source.take_if(|source| !source.is_portable());
        }
        Ok(Runs { runs })
    }

    async fn search(&self, search: Search) -> anyhow::Result<SearchPage> {
        let page_size = search.limit.unwrap_or(DEFAULT_PAGE_SIZE).max(1) as usize;
        // One extra run shows whether there is a next page.
        let mut runs = self.find_newest(search, page_size + 1).await?;
        let next = (runs.len() > page_size).then(|| runs[page_size - 1].run.header.run_id.clone());
        runs.truncate(page_size);
        Ok(SearchPage { runs, next })
    }

    /// Returns up to `max_runs` matching runs, newest first. Run ids sort by creation time.
    async fn find_newest(
        &self,
        search: Search,
        max_runs: usize,
    ) -> anyhow::Result<Vec<RunSummary>> {
        if let Some(file) = self.copied_file() {
            let mut runs = local::search(&self.root, &search)
                .await
                .with_context(|| format!("{} is not a run's database", file.display()))?;
            runs.retain(|summary| is_after_previous_page(&search, &summary.run.header.run_id));
            runs.truncate(max_runs);
            return Ok(runs);
        }
        let mut runs = Vec::new();
        for id in self.run_ids_in(RUNS_DIRECTORY)?.into_iter().rev() {
            if runs.len() == max_runs {
                break;
            }
            if !is_after_previous_page(&search, &id) || !matches_id(&search, &id) {
                continue;
            }
            let directory = self.run_directory(&id);
            let search = Search {
                id: Some(id),
                ..search.clone()
            };
            runs.extend(search_or_warn(&directory, &search).await);
        }
        Ok(runs)
    }
}

async fn search_or_warn(directory: &Path, search: &Search) -> Vec<RunSummary> {
    local::search(directory, search)
        .await
        .unwrap_or_else(|error| {
            output::warn(format_args!("zeroshot: leaving out a run: {error:#}"));
            Vec::new()
        })
}

fn is_after_previous_page(search: &Search, id: &RunId) -> bool {
    search
        .after
        .as_ref()
        .is_none_or(|last_shown| id < last_shown)
}

fn matches_id(search: &Search, id: &RunId) -> bool {
    let Some(part) = &search.id else {
        return true;
    };
    id.as_str().starts_with(part.as_str()) || id.as_str().ends_with(part.as_str())
}
