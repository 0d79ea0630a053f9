//! How servers on one Postgres wake each other. A notice says only where to look.

use std::convert::Infallible;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use sqlx::postgres::PgListener;
use tokio::time::{sleep, timeout};
use zeroshot_protocol::json;

use super::{Error, RunNumber, Store};

const CHANNEL: &str = "zeroshot";
const RETRY_PAUSE: Duration = Duration::from_millis(500);

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Notice {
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
        notice: Notice,
    ) -> Result<(), Error> {
        if self.dialect.postgres.is_some() {
            let query = sqlx::query("SELECT 1 FROM pg_notify($1, $2)").bind(CHANNEL);
            query.bind(json::to_string(&(&*self.instance, notice))).execute(through).await?;
        }
        Ok(())
    }

    /// Gives `hear` the notices of other servers. Each server's lease renewals make a pulse, so
    /// after `silence` the connection is taken for dead.
    pub async fn listen(&self, silence: Duration, hear: impl Fn(Notice)) -> Infallible {
        let Some(url) = &self.dialect.postgres else {
            return std::future::pending().await;
        };
        loop {
            if let Err(error) = self.listen_once(url, silence, &hear).await {
                tracing::debug!("listening to the database again: {error}");
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    async fn listen_once(
        &self,
        url: &str,
        silence: Duration,
        hear: impl Fn(Notice),
    ) -> anyhow::Result<()> {
        let mut listener = timeout(silence, PgListener::connect(url)).await??;
        timeout(silence, listener.listen(CHANNEL)).await??;
        hear(Notice::Gap);
        while let Some(heard) = timeout(silence, listener.try_recv()).await?? {
            match json::parse_own::<(String, Notice)>(heard.payload()) {
                Ok((sender, _)) if sender == *self.instance => {}
                parsed => hear(parsed.map_or(Notice::Gap, |(_, notice)| notice)),
            }
        }
        Ok(())
    }
}
