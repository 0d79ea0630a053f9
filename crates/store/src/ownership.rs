//! Checks that a server owns a run, without reading the run's definition or ledger.

use std::time::Duration;

use sqlx::Row;
use zeroshot_protocol::ids::{Cursor, RunId};

use super::columns::{cursor_column, text_column};
use super::conditions::{HAS_STOP_COMMAND, UNFINISHED};
use super::error::Error;
use super::run_number::RunNumber;
use super::store::Store;

/// An unfinished run that a server owns.
pub struct OwnedRun {
    pub id: RunId,
    pub head: Cursor,
    pub has_stop_command: bool,
    /// How much of the server's lease was left when the query ran, on the database's clock.
    pub lease_left: Duration,
}

impl Store {
    /// Returns `None` if the run has finished, or does not belong to this process as the server
    /// `owner`.
    pub async fn owned_run(&self, run: RunNumber, owner: &str) -> Result<Option<OwnedRun>, Error> {
        let sql = format!(
            "SELECT runs.id, seq, renewed_at + lease - {} AS lease_left,
                 CASE WHEN {HAS_STOP_COMMAND} THEN 1 ELSE 0 END AS is_to_stop
             FROM runs JOIN servers ON servers.id = owner
             WHERE number = $1 AND owner = $2 AND instance = $3 AND {UNFINISHED}",
            self.dialect.now
        );
        let query = sqlx::query(&sql)
            .bind(run.0)
            .bind(owner)
            .bind(&*self.instance);
        let Some(row) = query.fetch_optional(&self.reader).await? else {
            return Ok(None);
        };
        let lease_left: i64 = row.try_get("lease_left")?;
        Ok(Some(OwnedRun {
            id: text_column(&row, "id")?,
            head: cursor_column(&row)?,
            has_stop_command: row.try_get::<i64, _>("is_to_stop")? == 1,
            lease_left: Duration::from_millis(lease_left.try_into().unwrap_or(0)),
        }))
    }
}
