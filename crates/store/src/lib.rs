//! All SQL. One code path serves SQLite and Postgres, so it keeps to BIGINT, TEXT and bytes.

mod audit;
mod backup;
mod connections;
mod entry;
mod keys;
mod latencies;
mod ledger;
mod master_key;
mod notices;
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
pub use connections::{Holder, StoredConnection};
pub use entry::{Body, Entry};
pub use keys::StoredKey;
pub use notices::ClusterEvent;
pub use profiles::{Precondition, ProfileBody, ProfileWrite, StoredProfile};
pub use queue::{AssignedRun, RunRecord};
pub use runs::{Definition, NewRun, Predecessor, ProfileUse, RunNumber, Submitted, Taken};
pub use search::{StoredRun, Viewer};
use serde::de::DeserializeOwned;
pub use servers::ServerLease;
pub use shelf::OwnerScope;
pub use spending::Day;
use sqlx::any::{AnyPoolOptions, AnyRow};
use sqlx::migrate::Migrator;
use sqlx::{AnyConnection, AnyPool, Connection, Executor, Row};
use zeroshot_protocol::error::{self, Code};
use zeroshot_protocol::json;
use zeroshot_protocol::profiles::ProfileName;

pub use audit::{log_event, new_entry};
pub use latencies::Latencies;

const TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_DELAY: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Database(#[from] sqlx::Error),
    #[error("cannot bring the database's tables up to date")]
    Migration(#[from] sqlx::migrate::MigrateError),
    #[error("the column `{0}` holds something unreadable")]
    Damaged(
        &'static str,
        #[source] Box<dyn std::error::Error + Send + Sync>,
    ),
    #[error("another writer has changed the run")]
    Overtaken,
    #[error("the URL must start with postgres://")]
    NotPostgres,
    #[error(
        "a newer version of Zeroshot wrote this database, so it is left untouched; use that version, \
         or restore a backup from before the upgrade"
    )]
    Newer,
    #[error("the database is not at this version yet; `zeroshot target serve` brings it there")]
    Older,
    #[error(
        "the database is in use; restore into a new one, or with SQLite into a new `--storage`"
    )]
    NotEmpty,
    #[error("other servers are using the database; stop those servers first")]
    OthersAlive,
    #[error(
        "the team has reached its limit of {0} waiting runs; try again later, or have it raised"
    )]
    QueueFull(i64),
    #[error("this scope has reached its limit of {0} {1}; delete one first")]
    ShelfFull(i64, &'static str),
    #[error("the API key was revoked; ask an admin for a new one")]
    KeyRevoked,
    #[error("there is a profile `{0}` already; choose another name")]
    ProfileExists(ProfileName),
    #[error(
        "the profile `{0}` was changed or deleted since you read it; read it again, and reapply \
         your edit"
    )]
    ProfileChanged(ProfileName),
}

impl From<Error> for error::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::QueueFull(_) => Self::new(Code::QueueLimit, error),
            Error::ShelfFull(..) => Self::new(Code::RequestInvalid, error),
            Error::KeyRevoked => Self::new(Code::KeyRevoked, error),
            Error::ProfileExists(_) | Error::ProfileChanged(_) => {
                Self::new(Code::ProfileConflict, error)
            }
            // The cause is for the operator, not for a client.
            _ => {
                tracing::error!("the store failed: {:#}", anyhow::Error::from(error));
                let message = "the target's database failed; try again, or see the target's log";
                Self::new(Code::Internal, message)
            }
        }
    }
}

impl Error {
    /// Whether the same call may succeed later, as when the database restarts or is full.
    pub fn is_transient(&self) -> bool {
        use sqlx::Error as Sql;
        match self {
            Self::Database(Sql::Database(error)) => error.kind() == sqlx::error::ErrorKind::Other,
            Self::Database(Sql::RowNotFound | Sql::ColumnDecode { .. } | Sql::Decode(_)) => false,
            Self::Database(_) => true,
            _ => false,
        }
    }

    pub fn is_disk_full(&self) -> bool {
        let Self::Database(sqlx::Error::Database(error)) = self else {
            return false;
        };
        // These are SQLite's `SQLITE_FULL` and Postgres's `disk_full`.
        matches!(error.code().as_deref(), Some("13" | "53100"))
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
            migrator: sqlx::migrate!("../../migrations/sqlite"),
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
            migrator: sqlx::migrate!("../../migrations/postgres"),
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

/// Repeats a call for as long as the database fails, as it does while it restarts or is full.
pub async fn patiently<T, Call>(call: impl Fn() -> Call) -> Result<T, Error>
where
    Call: Future<Output = Result<T, Error>>,
{
    loop {
        match call().await {
            Err(error) if error.is_transient() => {
                tracing::warn!("waiting for the database: {error}")
            }
            done => return done,
        }
        tokio::time::sleep(RETRY_DELAY).await;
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
    json::parse_own(row.try_get(column)?).map_err(|error| Error::Damaged(column, error.into()))
}

fn text_column<T>(row: &AnyRow, column: &'static str) -> Result<T, Error>
where
    T: std::str::FromStr<Err = zeroshot_protocol::text::Invalid>,
{
    row.try_get::<&str, _>(column)?
        .parse()
        .map_err(|error| Error::Damaged(column, Box::new(error)))
}

fn optional_text_column<T>(row: &AnyRow, column: &'static str) -> Result<Option<T>, Error>
where
    T: std::str::FromStr<Err = zeroshot_protocol::text::Invalid>,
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
