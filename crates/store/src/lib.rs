//! All SQL. One code path serves SQLite and Postgres, so it keeps to BIGINT, TEXT and bytes.

mod audit;
mod backup;
mod cluster_events;
mod commands;
mod connections;
mod entry;
mod error;
mod keys;
mod latencies;
mod ledger;
mod master_key;
mod ownership;
mod profiles;
mod purge;
mod queue;
mod recovery;
mod retention;
mod runs;
mod search;
mod servers;
mod shelf;
mod spending;
mod teams;
mod versions;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

pub use self::ledger::{Head, Selection};
pub use self::master_key::RECEIPT_KEY;
pub use cluster_events::ClusterEvent;
pub use commands::Command;
pub use connections::{Holder, StoredConnection};
pub use entry::{Body, Entry};
pub use error::{Error, retry};
pub use keys::StoredKey;
pub use profiles::{Precondition, ProfileBody, ProfileWrite, StoredProfile};
pub use queue::{AssignedRun, RunRecord};
pub use runs::{
    Definition, NewRun, Predecessor, ProfileUse, RunNumber, StoredConnectionUse, Submitted,
};
pub use search::{StoredRun, Viewer};
use serde::de::DeserializeOwned;
pub use servers::ServerLease;
pub use shelf::OwnerScope;
pub use spending::Day;
use sqlx::any::{AnyPoolOptions, AnyRow};
use sqlx::migrate::Migrator;
use sqlx::{AnyConnection, AnyPool, Connection, Executor, Row};
use zeroshot_protocol::json;

pub use audit::{log_event, new_entry};
pub use latencies::Latencies;

const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Store {
    reader: AnyPool,
    /// For SQLite, one connection, so that writers queue instead of failing.
    writer: AnyPool,
    dialect: Arc<Dialect>,
    /// Tells this process from any other that uses the database.
    instance: Arc<str>,
    pub latencies: Latencies,
}

/// The little in which the two databases differ.
struct Dialect {
    migrator: Migrator,
    /// The database's clock, in Unix milliseconds.
    now: &'static str,
    skip_locked: &'static str,
    /// Its URL, for a connection that listens.
    postgres: Option<String>,
}

/// A store that was just opened must be given `migrate` or `check_version` first.
impl Store {
    pub async fn sqlite(file: &Path) -> Result<Self, Error> {
        let path = url::Url::from_file_path(file)
            .map_err(|()| sqlx::Error::InvalidArgument("a relative path".into()))?;
        let url = format!("sqlite://{}?mode=rwc", path.path());
        const PRAGMAS: &str = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL";
        try_once(&url, PRAGMAS).await?;
        let connect = |connections| {
            let options = options(connections).test_before_acquire(false);
            options
                .after_connect(|connection, _| {
                    Box::pin(async move { connection.execute(PRAGMAS).await.map(drop) })
                })
                .connect(&url)
        };
        let writer = connect(1).await?;
        let dialect = Dialect {
            migrator: versions::migrator(versions::SQLITE_MIGRATIONS),
            now: "CAST(unixepoch('subsec') * 1000 AS BIGINT)",
            skip_locked: "",
            postgres: None,
        };
        Ok(Self::new(connect(4).await?, writer, dialect))
    }

    pub async fn postgres(url: &str) -> Result<Self, Error> {
        if !matches!(url.split_once("://"), Some(("postgres" | "postgresql", _))) {
            return Err(Error::NotPostgres);
        }
        // A server that freezes in a transaction must not keep its runs locked.
        let settings = "SET idle_in_transaction_session_timeout = '10s'";
        try_once(url, settings).await?;
        let pool = options(16)
            .after_connect(move |connection, _| {
                Box::pin(async move { connection.execute(settings).await.map(drop) })
            })
            .connect_lazy(url)?;
        let dialect = Dialect {
            migrator: versions::migrator(versions::POSTGRES_MIGRATIONS),
            now: "CAST(EXTRACT(EPOCH FROM statement_timestamp()) * 1000 AS BIGINT)",
            skip_locked: "FOR UPDATE SKIP LOCKED",
            postgres: Some(url.into()),
        };
        Ok(Self::new(pool.clone(), pool, dialect))
    }

    fn new(reader: AnyPool, writer: AnyPool, dialect: Dialect) -> Self {
        Self {
            reader,
            writer,
            dialect: Arc::new(dialect),
            instance: uuid::Uuid::new_v4().simple().to_string()[..16].into(),
            latencies: Latencies::default(),
        }
    }

    /// Whether the database is a file in the storage folder.
    pub fn is_sqlite(&self) -> bool {
        self.dialect.postgres.is_none()
    }

    pub async fn ping(&self) -> Result<(), Error> {
        Ok(sqlx::query("SELECT id FROM master_key")
            .execute(&self.reader)
            .await
            .map(drop)?)
    }
}

/// A pool would retry in silence, and then report only that it timed out.
async fn try_once(url: &str, opening: &str) -> Result<(), sqlx::Error> {
    sqlx::any::install_default_drivers();
    let mut connection = AnyConnection::connect(url).await?;
    connection.execute(opening).await?;
    connection.close().await
}

fn options(connections: u32) -> AnyPoolOptions {
    let options = AnyPoolOptions::new()
        .max_connections(connections)
        .acquire_timeout(TIMEOUT);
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
    json::parse_trusted(row.try_get(column)?).map_err(|error| Error::Damaged(column, error.into()))
}

fn text_column<T>(row: &AnyRow, column: &'static str) -> Result<T, Error>
where
    T: std::str::FromStr<Err = zeroshot_protocol::text::InvalidValue>,
{
    row.try_get::<&str, _>(column)?
        .parse()
        .map_err(|error| Error::Damaged(column, Box::new(error)))
}

fn optional_text_column<T>(row: &AnyRow, column: &'static str) -> Result<Option<T>, Error>
where
    T: std::str::FromStr<Err = zeroshot_protocol::text::InvalidValue>,
{
    let text = row
        .try_get::<Option<&str>, _>(column)?
        .filter(|text| !text.is_empty());
    text.map(|_| text_column(row, column)).transpose()
}

fn count_column(row: &AnyRow, column: &'static str) -> Result<u32, Error> {
    Ok(row
        .try_get::<i64, _>(column)?
        .try_into()
        .unwrap_or(u32::MAX))
}

fn cursor_column(row: &AnyRow) -> Result<zeroshot_protocol::ids::Cursor, Error> {
    Ok(zeroshot_protocol::ids::Cursor(
        row.try_get::<i64, _>("seq")?.cast_unsigned(),
    ))
}
