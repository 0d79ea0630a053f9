//! How servers on one Postgres wake each other. A notice says only where to look.

use std::convert::Infallible;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use sqlx::postgres::PgListener;
use tokio::time::{sleep, timeout};
use zeroshot_protocol::json;

use super::{Error, RunNumber, Store};

const CHANNEL: &str = "zeroshot";
const RETRY_DELAY: Duration = Duration::from_millis(500);

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum ClusterEvent {
    Queue,
    Stop,
    Ledger(RunNumber),
    /// Shows a listener that its connection still works.
    Pulse,
    /// Any number of the others may have been missed.
    Gap,
}

impl Store {
    /// In a transaction, it goes out with the commit.
    pub(super) async fn notify<'c>(
        &self,
        through: impl sqlx::AnyExecutor<'c>,
        notice: ClusterEvent,
    ) -> Result<(), Error> {
        if self.dialect.postgres.is_some() {
            let query = sqlx::query("SELECT 1 FROM pg_notify($1, $2)").bind(CHANNEL);
            query
                .bind(json::to_string(&(&*self.instance, notice)))
                .execute(through)
                .await?;
        }
        Ok(())
    }

    /// Gives `on_line` the notices of other servers. Each server's lease renewals make a pulse, so
    /// after `silence` the connection is taken for dead.
    pub async fn listen(&self, silence: Duration, on_line: impl Fn(ClusterEvent)) -> Infallible {
        let Some(url) = &self.dialect.postgres else {
            return std::future::pending().await;
        };
        loop {
            if let Err(error) = self.listen_once(url, silence, &on_line).await {
                tracing::debug!("listening to the database again: {error}");
            }
            sleep(RETRY_DELAY).await;
        }
    }

    async fn listen_once(
        &self,
        url: &str,
        silence: Duration,
        on_line: impl Fn(ClusterEvent),
    ) -> anyhow::Result<()> {
        let mut listener = timeout(silence, PgListener::connect(url)).await??;
        timeout(silence, listener.listen(CHANNEL)).await??;
        on_line(ClusterEvent::Gap);
        while let Some(handled_comments) = timeout(silence, listener.try_recv()).await?? {
            match json::parse_own::<(String, ClusterEvent)>(handled_comments.payload()) {
                Ok((sender, _)) if sender == *self.instance => {}
                parsed => on_line(parsed.map_or(ClusterEvent::Gap, |(_, notice)| notice)),
            }
        }
        Ok(())
    }
}
