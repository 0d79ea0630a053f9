//! Lets the servers that share a Postgres database wake each other. An event only says what to read
//! again.

use std::convert::Infallible;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use sqlx::postgres::PgListener;
use tokio::time::{sleep, timeout};
use zeroshot_protocol::json;

use super::error::Error;
use super::run_number::RunNumber;
use super::store::Store;

const CHANNEL: &str = "zeroshot";
const RETRY_DELAY: Duration = Duration::from_millis(500);

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum ClusterEvent {
    /// A run has entered the queue.
    Queue,
    /// A run has a new command.
    Command,
    /// This run's ledger has grown.
    Ledger(RunNumber),
    /// Shows a listener that its database connection still works.
    Heartbeat,
    /// Any number of events may have been missed.
    Resync,
}

impl Store {
    /// Sends an event to the other servers. In a transaction, the event is sent on commit.
    pub(super) async fn notify<'c>(
        &self,
        executor: impl sqlx::AnyExecutor<'c>,
        event: ClusterEvent,
    ) -> Result<(), Error> {
        if self.dialect.postgres_url.is_some() {
            sqlx::query("SELECT 1 FROM pg_notify($1, $2)")
                .bind(CHANNEL)
                .bind(json::to_string(&(&*self.instance, event)))
                .execute(executor)
                .await?;
        }
        Ok(())
    }

    /// Calls `on_event` with the events of other servers, for ever. Each lease renewal sends a
    /// heartbeat, so a connection that is silent for `idle_timeout` is replaced.
    pub async fn listen(
        &self,
        idle_timeout: Duration,
        on_event: impl Fn(ClusterEvent),
    ) -> Infallible {
        let Some(url) = &self.dialect.postgres_url else {
            return std::future::pending().await;
        };
        loop {
            if let Err(error) = self.listen_once(url, idle_timeout, &on_event).await {
                tracing::debug!("listening to the database again: {error}");
            }
            sleep(RETRY_DELAY).await;
        }
    }

    async fn listen_once(
        &self,
        url: &str,
        idle_timeout: Duration,
        on_event: impl Fn(ClusterEvent),
    ) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
        let mut listener = timeout(idle_timeout, PgListener::connect(url)).await??;
        timeout(idle_timeout, listener.listen(CHANNEL)).await??;
        on_event(ClusterEvent::Resync);
        while let Some(notification) = timeout(idle_timeout, listener.try_recv()).await?? {
            match json::parse_trusted::<(String, ClusterEvent)>(notification.payload()) {
                Ok((sender, _)) if sender == *self.instance => {}
                Ok((_, event)) => on_event(event),
                Err(_) => on_event(ClusterEvent::Resync),
            }
        }
        Ok(())
    }
}
