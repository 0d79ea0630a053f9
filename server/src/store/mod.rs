//! All SQL. One code path serves SQLite and Postgres, so it keeps to BIGINT, TEXT and bytes.

mod entry;
mod keys;
mod ledger;
mod queue;
mod runs;

use std::path::Path;
use std::time::Duration;

pub use entry::{Body, Entry};
pub use keys::StoredKey;
pub use ledger::{Head, Selection};
pub use queue::{Duty, Work};
pub use runs::{Definition, NewRun, RunNumber, StoredRun, Submitted};
use serde::de::DeserializeOwned;
use sqlx::any::{AnyPoolOptions, AnyRow};
use sqlx::{AnyPool, Executor, Row};
use zeroshot_protocol::error::{self, Code};
use zeroshot_protocol::json;

const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Database(#[from] sqlx::Error),
    #[error("cannot bring the database's tables up to date")]
    Migration(#[from] sqlx::migrate::MigrateError),
    #[error("the column `{0}` holds something unreadable")]
    Damaged(&'static str, #[source] Box<dyn std::error::Error + Send + Sync>),
    #[error("another writer has changed the run")]
    Overtaken,
    #[error("the URL must start with postgres://")]
    NotPostgres,
}

/// The cause is for the operator, not for a client.
impl From<Error> for error::Error {
    fn from(error: Error) -> Self {
        tracing::error!("the store failed: {:#}", anyhow::Error::from(error));
        Self::new(
            Code::Internal,
            "the target's database failed; try again, or see the target's log",
        )
    }
}

#[derive(Clone)]
pub struct Store {
    reader: AnyPool,
    /// For SQLite, one connection, so that writers queue instead of failing.
    writer: AnyPool,
    /// What a query for the next waiting run ends with.
    skip_locked: &'static str,
}

impl Store {
    pub async fn sqlite(file: &Path) -> Result<Self, Error> {
        let path = url::Url::from_file_path(file)
            .map_err(|()| sqlx::Error::InvalidArgument("a relative path".into()))?;
        let url = format!("sqlite://{}?mode=rwc", path.path());
        let connect = |connections| {
            let pragmas = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL";
            let options = options(connections).test_before_acquire(false);
            options
                .after_connect(move |connection, _| {
                    Box::pin(async move { connection.execute(pragmas).await.map(drop) })
                })
                .connect(&url)
        };
        let writer = connect(1).await?;
        sqlx::migrate!("../migrations/sqlite").run(&writer).await?;
        Ok(Self { reader: connect(4).await?, writer, skip_locked: "" })
    }

    pub async fn postgres(url: &str) -> Result<Self, Error> {
        if !matches!(url.split_once("://"), Some(("postgres" | "postgresql", _))) {
            return Err(Error::NotPostgres);
        }
        // A pool would retry in silence, and then report only that it timed out.
        sqlx::any::install_default_drivers();
        let mut first = <sqlx::AnyConnection as sqlx::Connection>::connect(url).await?;
        sqlx::migrate!("../migrations/postgres").run(&mut first).await?;
        let pool = options(16).connect_lazy(url)?;
        Ok(Self { reader: pool.clone(), writer: pool, skip_locked: "FOR UPDATE SKIP LOCKED" })
    }
}

fn options(connections: u32) -> AnyPoolOptions {
    sqlx::any::install_default_drivers();
    AnyPoolOptions::new().max_connections(connections).acquire_timeout(PATIENCE)
}

fn json_column<T: DeserializeOwned>(row: &AnyRow, column: &'static str) -> Result<T, Error> {
    json::parse_own(row.try_get(column)?).map_err(|error| Error::Damaged(column, error.into()))
}

fn text_column<T>(row: &AnyRow, column: &'static str) -> Result<T, Error>
where
    T: std::str::FromStr<Err = zeroshot_protocol::text::Invalid>,
{
    row.try_get::<&str, _>(column)?.parse().map_err(|error| Error::Damaged(column, Box::new(error)))
}

fn cursor_column(row: &AnyRow) -> Result<zeroshot_protocol::ids::Cursor, Error> {
    Ok(zeroshot_protocol::ids::Cursor(row.try_get::<i64, _>("seq")?.cast_unsigned()))
}
