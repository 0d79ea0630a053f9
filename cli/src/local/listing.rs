//! Lists and searches local runs. Each run has its own database, so no single service can do that.

use anyhow::Context;
use serde_json::{Value, json};
use zeroshot_protocol::api::{Method, RunList, RunSearch, RunSummary, Runs, Search, SearchPage};
use zeroshot_protocol::ids::RunId;
use zeroshot_server::local;

use super::{LocalRuns, RUNS_DIRECTORY};
use crate::output;

const DEFAULT_PAGE_SIZE: u32 = 50;

impl LocalRuns {
    /// Answers `run/list` and `run/search`. Returns `None` for any other method.
    pub async fn answer_listing(
        &self,
        method: &str,
        params: Value,
    ) -> anyhow::Result<Option<Value>> {
        Ok(match method {
            RunList::NAME => Some(json!(self.list().await?)),
            RunSearch::NAME => Some(json!(self.search(serde_json::from_value(params)?).await?)),
            _ => None,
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
            match local::search(&directory, &search).await {
                Ok(found) => runs.extend(found),
                Err(error) => output::warn(format_args!("zeroshot: leaving out a run: {error:#}")),
            }
        }
        Ok(runs)
    }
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
