//! The durable queue: a run waits until a server makes itself its owner.

use sqlx::Row;
use zeroshot_protocol::ids::Cursor;
use zeroshot_protocol::status::{Heading, Status};
use zeroshot_protocol::text::Name;

use super::{Definition, Error, RunNumber, Store, cursor_column, json_column, text_column};

/// An unfinished run that a server must attend to: its own, or a waiting one that is to be stopped.
#[derive(Debug, PartialEq)]
pub struct Duty {
    pub run: RunNumber,
    pub is_claimed: bool,
    pub is_to_stop: bool,
}

/// What an owner needs to drive a run.
pub struct Work {
    pub team: Name,
    pub heading: Heading,
    pub definition: Definition,
    pub sealed_secrets: Vec<u8>,
    pub head: Cursor,
    pub status: Status,
    pub is_to_stop: bool,
}

impl Store {
    pub async fn has_waiting_runs(&self) -> Result<bool, Error> {
        let query =
            sqlx::query("SELECT number FROM runs WHERE state = 'queued' AND owner IS NULL LIMIT 1");
        Ok(query.fetch_optional(&self.reader).await?.is_some())
    }

    /// Takes the run that has waited longest.
    pub async fn claim_next(&self, owner: &str) -> Result<Option<RunNumber>, Error> {
        let sql = format!(
            "UPDATE runs SET owner = $1 WHERE number = (
                 SELECT number FROM runs WHERE state = 'queued' AND owner IS NULL
                 ORDER BY number LIMIT 1 {}
             ) RETURNING number",
            self.skip_locked
        );
        let claimed = sqlx::query(&sql).bind(owner).fetch_all(&self.writer).await?;
        claimed.first().map(|row| Ok(RunNumber(row.try_get("number")?))).transpose()
    }

    /// Takes one waiting run out of turn. Returns false if it has an owner already.
    pub async fn claim(&self, run: RunNumber, owner: &str) -> Result<bool, Error> {
        let query = sqlx::query("UPDATE runs SET owner = $1 WHERE number = $2 AND owner IS NULL");
        Ok(query.bind(owner).bind(run.0).execute(&self.writer).await?.rows_affected() == 1)
    }

    pub async fn request_stop(&self, run: RunNumber) -> Result<(), Error> {
        let query = sqlx::query("UPDATE runs SET stop_requested = 1 WHERE number = $1");
        Ok(query.bind(run.0).execute(&self.writer).await.map(drop)?)
    }

    pub async fn duties(&self, owner: &str) -> Result<Vec<Duty>, Error> {
        let query = sqlx::query(
            "SELECT number, COALESCE(owner, '') AS owner, stop_requested FROM runs
             WHERE state IN ('queued', 'running') AND (owner = $1 OR owner IS NULL AND stop_requested = 1)
             ORDER BY number",
        );
        let duty = |row: &sqlx::any::AnyRow| {
            Ok(Duty {
                run: RunNumber(row.try_get("number")?),
                is_claimed: row.try_get::<&str, _>("owner")? == owner,
                is_to_stop: row.try_get::<i64, _>("stop_requested")? == 1,
            })
        };
        query.bind(owner).fetch_all(&self.reader).await?.iter().map(duty).collect()
    }

    pub async fn work(&self, run: RunNumber) -> Result<Work, Error> {
        let query = sqlx::query(
            "SELECT team, heading, seq, status, stop_requested, body, secrets
             FROM runs JOIN definitions ON run = number WHERE number = $1",
        );
        let row = query.bind(run.0).fetch_one(&self.reader).await?;
        Ok(Work {
            team: text_column(&row, "team")?,
            heading: json_column(&row, "heading")?,
            definition: json_column(&row, "body")?,
            sealed_secrets: row.try_get("secrets")?,
            head: cursor_column(&row)?,
            status: json_column(&row, "status")?,
            is_to_stop: row.try_get::<i64, _>("stop_requested")? == 1,
        })
    }
}
