//! Opens and closes the pools of connections to SQLite or Postgres.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use sqlx::any::AnyPoolOptions;
use sqlx::migrate::Migrator;
use sqlx::{AnyConnection, AnyPool, Connection, Executor};
use tokio::sync::Notify;

use super::error::Error;
use super::latencies::Latencies;
use super::{migrations, pooler};

const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(10);

/// A handle to the database. After opening one, call `migrate` or `check_version` first.
#[derive(Clone)]
pub struct Store {
    pub(super) reader: AnyPool,
    /// For SQLite, this pool has one connection, so that writers queue instead of failing.
    pub(super) writer: AnyPool,
    pub(super) dialect: Arc<Dialect>,
    /// A random id that distinguishes this process from any other that uses the database.
    pub(super) instance: Arc<str>,
    /// Notified after this process has committed a wake-up for a background task.
    pub(super) task_woken: Arc<Notify>,
    pub latencies: Latencies,
}

/// The differences between SQLite and Postgres.
pub(super) struct Dialect {
    pub migrator: Migrator,
    /// The SQL expression for the database's clock, in Unix milliseconds.
    pub now: &'static str,
    pub skip_locked: &'static str,
    /// The URL for the connection that listens for cluster events. It is `None` for SQLite.
    pub postgres_url: Option<String>,
}

impl Store {
    pub async fn sqlite(file: &Path) -> Result<Self, Error> {
        let path = url::Url::from_file_path(file)
            .map_err(|()| sqlx::Error::InvalidArgument("a relative path".into()))?;
        let url = format!("sqlite://{}?mode=rwc", path.path());
        const PRAGMAS: &str = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL";
        test_connection(&url, PRAGMAS).await?;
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
            migrator: migrations::migrator(migrations::SQLITE_MIGRATIONS),
            now: "CAST(unixepoch('subsec') * 1000 AS BIGINT)",
            skip_locked: "",
            postgres_url: None,
        };
        Ok(Self::new(connect(4).await?, writer, dialect))
    }

    pub async fn postgres(url: &str) -> Result<Self, Error> {
        if !matches!(url.split_once("://"), Some(("postgres" | "postgresql", _))) {
            return Err(Error::NotPostgres);
        }
        // A server that freezes in a transaction must not keep its runs locked.
        let settings = "SET idle_in_transaction_session_timeout = '10s'";
        test_connection(url, settings)
            .await
            .map_err(pooler::explain_refusal)?;
        pooler::check(url).await?;
        let pool = options(16)
            .after_connect(move |connection, _| {
                Box::pin(async move { connection.execute(settings).await.map(drop) })
            })
            .connect_lazy(url)?;
        let dialect = Dialect {
            migrator: migrations::migrator(migrations::POSTGRES_MIGRATIONS),
            now: "CAST(EXTRACT(EPOCH FROM statement_timestamp()) * 1000 AS BIGINT)",
            skip_locked: "FOR UPDATE SKIP LOCKED",
            postgres_url: Some(url.into()),
        };
        Ok(Self::new(pool.clone(), pool, dialect))
    }

    fn new(reader: AnyPool, writer: AnyPool, dialect: Dialect) -> Self {
        Self {
            reader,
            writer,
            dialect: Arc::new(dialect),
            instance: uuid::Uuid::new_v4().simple().to_string()[..16].into(),
            task_woken: Arc::default(),
            latencies: Latencies::default(),
        }
    }

    /// Returns true if the database is a file in the storage directory.
    pub fn is_sqlite(&self) -> bool {
        self.dialect.postgres_url.is_none()
    }

    pub async fn ping(&self) -> Result<(), Error> {
        let query = sqlx::query("SELECT id FROM master_key");
        query.execute(&self.reader).await?;
        Ok(())
    }

    /// Closes the store, and leaves all of a SQLite database in its main file.
    pub async fn close(self) -> Result<(), Error> {
        self.reader.close().await;
        self.checkpoint_wal().await?;
        self.disconnect().await;
        Ok(())
    }

    /// Closes the store's connections without a checkpoint.
    pub async fn disconnect(self) {
        self.reader.close().await;
        self.writer.close().await;
    }

    /// Moves SQLite's write-ahead log into the main database file.
    pub async fn checkpoint_wal(&self) -> Result<(), Error> {
        self.writer
            .execute("PRAGMA wal_checkpoint(TRUNCATE)")
            .await?;
        Ok(())
    }
}

/// Connects once, to report why the database cannot be reached. A pool would retry silently, and
/// then report only that it timed out.
async fn test_connection(url: &str, setup_sql: &str) -> Result<(), sqlx::Error> {
    sqlx::any::install_default_drivers();
    let mut connection = AnyConnection::connect(url).await?;
    connection.execute(setup_sql).await?;
    connection.close().await
}

fn options(connections: u32) -> AnyPoolOptions {
    let options = AnyPoolOptions::new()
        .max_connections(connections)
        .acquire_timeout(ACQUIRE_TIMEOUT);
    // When a full disk makes SQLite roll back by itself, sqlx believes that the transaction is
    // still open. It would nest later transactions in that one, and report them as committed.
    options.after_release(|connection, _| {
        Box::pin(async move {
            if connection.is_in_transaction() {
                connection.ping().await?;
            }
            Ok(!connection.is_in_transaction())
        })
    })
}
