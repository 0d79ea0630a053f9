//! Pages through the history of a run's executions, as recorded in its ledger.

use std::sync::Arc;

use zeroshot_protocol::api::RunHistory;
use zeroshot_protocol::error::Error;
use zeroshot_protocol::history::{History, HistoryParams};
use zeroshot_protocol::json::{self, MAX_BYTES};
use zeroshot_store::{Body, Selection};

use super::state::Service;
use crate::auth::Authorized;

const PAGE_SIZE: usize = 128;

impl Service {
    pub async fn history(
        self: Arc<Self>,
        caller: Authorized<RunHistory>,
        HistoryParams { run_id, after }: HistoryParams,
    ) -> Result<History, Error> {
        let run = self.find_run(&caller, &run_id).await?.number;
        let next = after.unwrap_or_default();
        let entries = self
            .store
            .entries(run, Selection::Decisions(None), next, PAGE_SIZE as u32)
            .await?;
        let mut page = History {
            events: Vec::new(),
            next,
            has_more: entries.len() == PAGE_SIZE,
        };
        let mut bytes = 0;
        for entry in entries {
            if bytes > MAX_BYTES {
                return Ok(History {
                    has_more: true,
                    ..page
                });
            }
            page.next = entry.cursor;
            if let Body::Decision(decision) = entry.body {
                let event = decision.into_history_event(entry.at);
                bytes += json::to_string(&event).len();
                page.events.extend(event);
            }
        }
        Ok(page)
    }
}
