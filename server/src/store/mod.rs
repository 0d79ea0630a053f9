//! All SQL. One code path serves SQLite and Postgres, so it keeps to BIGINT, TEXT and bytes.

mod entry;
mod keys;
mod ledger;
mod notices;
mod queue;
mod recovery;
mod runs;
mod servers;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

pub use entry::{Body, Entry};
pub use keys::StoredKey;
pub use ledger::{Head, Selection};
pub use notices::Notice;
pub use queue::{Duty, Work};
pub use runs::{Definition, NewRun, Predecessor, RunNumber, StoredRun, Submitted};
use serde::de::DeserializeOwned;
pub use servers::{Member, Stranger};
use sqlx::any::{AnyPoolOptions, AnyRow};
use sqlx::{AnyConnection, AnyPool, Connection, Executor, Row};
use zeroshot_protocol::error::{self, Code};
use zeroshot_protocol::json;

const PATIENCE: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_secs(1);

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
    dialect: Arc<Dialect>,
    /// Tells this process from any other that uses the database.
    instance: Arc<str>,
}

/// The little in which the two databases differ.
struct Dialect {
    /// The database's clock, in Unix milliseconds.
    now: &'static str,
    skip_locked: &'static str,
    /// Its URL, for a connection that listens.
    postgres: Option<String>,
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
        let now = "CAST(unixepoch('subsec') * 1000 AS BIGINT)";
        Ok(Self::new(connect(4).await?, writer, Dialect { now, skip_locked: "", postgres: None }))
    }

    pub async fn postgres(url: &str) -> Result<Self, Error> {
        if !matches!(url.split_once("://"), Some(("postgres" | "postgresql", _))) {
            return Err(Error::NotPostgres);
        }
        // A pool would retry in silence, and then report only that it timed out.
        sqlx::any::install_default_drivers();
        let mut first = AnyConnection::connect(url).await?;
        sqlx::migrate!("../migrations/postgres").run(&mut first).await?;
        // A server that freezes in a transaction must not keep its runs locked.
        let settings = "SET idle_in_transaction_session_timeout = '10s'";
        let pool = options(16)
            .after_connect(move |connection, _| {
                Box::pin(async move { connection.execute(settings).await.map(drop) })
            })
            .connect_lazy(url)?;
        let now = "CAST(EXTRACT(EPOCH FROM statement_timestamp()) * 1000 AS BIGINT)";
        let dialect =
            Dialect { now, skip_locked: "FOR UPDATE SKIP LOCKED", postgres: Some(url.into()) };
        Ok(Self::new(pool.clone(), pool, dialect))
    }

    fn new(reader: AnyPool, writer: AnyPool, dialect: Dialect) -> Self {
        Self {
            reader,
            writer,
            dialect: Arc::new(dialect),
            instance: crate::seal::random_hex::<8>().into(),
        }
    }
}

/// Repeats a call for as long as the database fails, as it does while it restarts or is full.
pub async fn patiently<T, Call>(call: impl Fn() -> Call) -> Result<T, Error>
where
    Call: Future<Output = Result<T, Error>>,
{
    loop {
        match call().await {
            Err(Error::Database(error)) => tracing::warn!("waiting for the database: {error}"),
            done => return done,
        }
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}

fn options(connections: u32) -> AnyPoolOptions {
    sqlx::any::install_default_drivers();
    let options = AnyPoolOptions::new().max_connections(connections).acquire_timeout(PATIENCE);
    // When a full disk makes SQLite roll back by itself, sqlx believes the transaction still open.
    // It would nest later ones in it, and report them committed.
    options.after_release(|connection, _| {
        Box::pin(async move {
            if connection.is_in_transaction() {
                connection.ping().await?;
            }
            Ok(!connection.is_in_transaction())
        })
    })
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
