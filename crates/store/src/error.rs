//! The store's errors, and the retrying of those that are transient.

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use zeroshot_error::{Classified, ErrorKind};
use zeroshot_protocol::error::{self, Code};
use zeroshot_protocol::profiles::ProfileName;
use zeroshot_protocol::text::ShortName;

const MIN_RETRY_DELAY: Duration = Duration::from_millis(250);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Database(#[from] sqlx::Error),
    #[error("cannot migrate the database to the current format")]
    Migration(#[from] sqlx::migrate::MigrateError),
    #[error("cannot parse the value in the column `{0}`")]
    CorruptColumn(
        &'static str,
        #[source] Box<dyn std::error::Error + Send + Sync>,
    ),
    /// The run belongs to another server by now, or its ledger has grown since it was read.
    #[error("another writer has changed the run")]
    WriteConflict,
    #[error("the database URL must start with postgres://")]
    NotPostgres,
    #[error(
        "the connection pooler refuses a parameter; in PgBouncer, set \
         `ignore_startup_parameters = extra_float_digits`"
    )]
    PoolerRefusesParameter(#[source] sqlx::Error),
    #[error(
        "a connection pooler shares the database's sessions between clients; put it in session \
         mode, or connect to Postgres directly"
    )]
    PoolerSharesSessions,
    #[error(
        "a newer version of Zeroshot wrote this database, so it was left unchanged; use that \
         version, or restore a backup from before the upgrade"
    )]
    FormatTooNew,
    #[error(
        "the database has an older format; back it up with the version that wrote it, and then \
         run `zeroshot target serve` to migrate it"
    )]
    FormatTooOld,
    #[error(
        "the database is in use; restore into a new one, or with SQLite into a new `--storage`"
    )]
    NotEmpty,
    #[error("other servers are using the database; stop those servers first")]
    OtherServersRunning,
    #[error(
        "the team has reached its limit of {0} queued runs; try again later, or ask an admin to \
         raise the limit"
    )]
    QueueFull(i64),
    #[error("this scope has reached its limit of {0} {name}; delete one first", name = .1.replace('_', " "))]
    ScopeFull(i64, &'static str),
    #[error("the API key was revoked; ask an admin for a new one")]
    KeyRevoked,
    #[error("the profile `{0}` already exists; choose another name")]
    ProfileExists(ProfileName),
    #[error(
        "the profile `{0}` was changed or deleted since you read it; read it again, and reapply \
         your edit"
    )]
    ProfileChanged(ProfileName),
    #[error("someone else has just changed the trigger `{0}`; look at it, and try again")]
    TriggerChanged(ShortName),
    #[error("the trust rule has just been changed; run the job again")]
    TrustRuleChanged,
    #[error(
        "the id token has been used before; each token works once, so keep the job's state \
         directory between its commands, or get a new token"
    )]
    IdTokenUsed,
}

impl From<Error> for error::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::QueueFull(_) => Self::new(Code::QueueLimit, error),
            Error::ScopeFull(..) | Error::TriggerChanged(_) => {
                Self::new(Code::RequestInvalid, error)
            }
            Error::TrustRuleChanged | Error::IdTokenUsed => Self::new(Code::IdTokenRefused, error),
            Error::KeyRevoked => Self::new(Code::KeyRevoked, error),
            Error::ProfileExists(_) | Error::ProfileChanged(_) => {
                Self::new(Code::ProfileConflict, error)
            }
            // The cause is for the operator, not for a client.
            _ => {
                tracing::error!("the store failed: {:#}", zeroshot_error::Error::from(error));
                let message = "the target's database failed; try again, or see the target's log";
                Self::new(Code::Internal, message)
            }
        }
    }
}

impl Classified for Error {
    fn error_kind(&self) -> ErrorKind {
        use sqlx::Error as Sql;
        match self {
            Self::Database(Sql::Database(error)) => kind_of_code(&error.code().unwrap_or_default()),
            Self::Database(
                Sql::RowNotFound
                | Sql::ColumnNotFound(_)
                | Sql::ColumnDecode { .. }
                | Sql::Decode(_),
            ) => ErrorKind::Permanent,
            Self::Database(_) => ErrorKind::Transient,
            Self::KeyRevoked => ErrorKind::Denied,
            _ => ErrorKind::Permanent,
        }
    }
}

impl Error {
    /// Returns true if the same call may succeed later, as when the database restarts or is full.
    pub fn is_retryable(&self) -> bool {
        self.error_kind().is_retryable()
    }

    pub fn is_disk_full(&self) -> bool {
        self.error_kind() == ErrorKind::DiskFull
    }
}

/// Classifies an error code of either database. An unknown code is treated as an outage.
fn kind_of_code(code: &str) -> ErrorKind {
    // A Postgres code has five characters, of which the first two are the class.
    if code.len() == 5 {
        return match &code.as_bytes()[..2] {
            _ if code == "53100" => ErrorKind::DiskFull,
            // Unsupported feature, bad data, constraint, bad statement, size limit and corruption.
            b"0A" | b"22" | b"23" | b"42" | b"54" | b"XX" => ErrorKind::Permanent,
            _ => ErrorKind::Transient,
        };
    }
    // A SQLite code is a number, whose low byte is the primary code.
    match code.parse::<u32>().map(|extended| extended & 0xff) {
        Ok(13) => ErrorKind::DiskFull,
        // ERROR, CORRUPT, TOOBIG, CONSTRAINT, MISMATCH, MISUSE, RANGE and NOTADB.
        Ok(1 | 11 | 18..=21 | 25 | 26) => ErrorKind::Permanent,
        _ => ErrorKind::Transient,
    }
}

/// Repeats a call for as long as the database is unavailable or full.
pub async fn retry<T, Call>(call: impl FnMut() -> Call) -> Result<T, Error>
where
    Call: Future<Output = Result<T, Error>>,
{
    let backoff = ExponentialBuilder::new()
        .with_min_delay(MIN_RETRY_DELAY)
        .with_max_delay(MAX_RETRY_DELAY)
        .with_jitter()
        .without_max_times();
    call.retry(backoff)
        .when(Error::is_retryable)
        .notify(|error, _| tracing::warn!("waiting for the database: {error}"))
        .await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn corruption_and_bad_statements_are_not_retried() {
        for (code, kind) in [
            ("11", ErrorKind::Permanent),
            ("267", ErrorKind::Permanent),
            ("XX001", ErrorKind::Permanent),
            ("42703", ErrorKind::Permanent),
            ("13", ErrorKind::DiskFull),
            ("53100", ErrorKind::DiskFull),
            ("5", ErrorKind::Transient),
            ("778", ErrorKind::Transient),
            ("57P01", ErrorKind::Transient),
            ("40001", ErrorKind::Transient),
        ] {
            assert_eq!(kind_of_code(code), kind, "{code}");
        }
    }
}
