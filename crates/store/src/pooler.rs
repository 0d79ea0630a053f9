//! Detects a connection pooler in front of Postgres that is set up in a way that cannot work.

use sqlx::{AnyConnection, Connection, Executor, Row};

use super::error::Error;

/// How often the server process behind each connection is compared. A busy pooler may hand out
/// different ones by chance.
const COMPARISONS: usize = 3;

/// Fails unless each connection keeps one server process to itself, as `LISTEN` and prepared
/// statements need.
pub(super) async fn check(url: &str) -> Result<(), Error> {
    let mut first = AnyConnection::connect(url).await?;
    let mut second = AnyConnection::connect(url).await?;
    let own_process = server_process(&mut first).await?;
    for _ in 0..COMPARISONS {
        if server_process(&mut second).await? == own_process
            || server_process(&mut first).await? != own_process
        {
            return Err(Error::PoolerSharesSessions);
        }
    }
    first.close().await?;
    Ok(second.close().await?)
}

/// Adds the remedy to PgBouncer's refusal of a parameter that sqlx always sends.
pub(super) fn explain_refusal(error: sqlx::Error) -> Error {
    match &error {
        sqlx::Error::Database(refusal) if refusal.message().contains("extra_float_digits") => {
            Error::PoolerRefusesParameter(error)
        }
        _ => error.into(),
    }
}

async fn server_process(connection: &mut AnyConnection) -> Result<i32, sqlx::Error> {
    // A bare string is sent without preparing a statement.
    let row = connection.fetch_one("SELECT pg_backend_pid()").await?;
    row.try_get(0)
}
