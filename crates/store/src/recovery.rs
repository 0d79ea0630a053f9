//! The data that lets a run go on elsewhere or later: its Git packs and its secrets.

use sqlx::{AnyConnection, Row};
use zeroshot_protocol::audit::AuditEvent;
use zeroshot_protocol::ids::{ObjectId, RunId};
use zeroshot_protocol::time::Timestamp;

use super::columns::text_column;
use super::error::Error;
use super::run_number::RunNumber;
use super::store::Store;

pub(super) const ERASE_SECRETS: &str = "DELETE FROM secrets WHERE run = $1";

impl Store {
    /// Stores one part of a pack. Any server may do so, because a pack is named by its content and
    /// is used only once a fact refers to it.
    pub async fn put_pack_part(
        &self,
        lineage: &RunId,
        pack: &ObjectId,
        part: i64,
        bytes: &[u8],
    ) -> Result<(), Error> {
        let query = sqlx::query(
            "INSERT INTO packs (lineage, id, part, bytes) VALUES ($1, $2, $3, $4)
             ON CONFLICT DO NOTHING",
        );
        let query = query
            .bind(lineage.as_str())
            .bind(pack.as_str())
            .bind(part)
            .bind(bytes);
        Ok(query.execute(&self.writer).await.map(drop)?)
    }

    pub async fn pack_part(
        &self,
        lineage: &RunId,
        pack: &ObjectId,
        part: i64,
    ) -> Result<Option<Vec<u8>>, Error> {
        let query =
            sqlx::query("SELECT bytes FROM packs WHERE lineage = $1 AND id = $2 AND part = $3");
        let row = query
            .bind(lineage.as_str())
            .bind(pack.as_str())
            .bind(part)
            .fetch_optional(&self.reader)
            .await?;
        Ok(row.map(|row| row.try_get("bytes")).transpose()?)
    }

    /// Returns the first run in this run's chain of resumes.
    pub async fn lineage(&self, run: RunNumber) -> Result<RunId, Error> {
        let query = sqlx::query("SELECT lineage FROM runs WHERE number = $1").bind(run.0);
        text_column(&query.fetch_one(&self.reader).await?, "lineage")
    }

    /// Returns true if the run's packs are deleted. They are shared by its chain of resumes, so the
    /// last run in that chain decides.
    pub async fn is_discarded(&self, run: RunNumber) -> Result<bool, Error> {
        let query = sqlx::query(
            "WITH RECURSIVE chain (successor, is_discarded) AS (
                 SELECT successor, is_discarded FROM runs WHERE number = $1
                 UNION ALL SELECT runs.successor, runs.is_discarded
                     FROM runs JOIN chain ON runs.id = chain.successor
             ) SELECT is_discarded FROM chain WHERE successor IS NULL AND is_discarded = 0",
        );
        let row = query.bind(run.0).fetch_optional(&self.reader).await?;
        Ok(row.is_none())
    }

    /// Deletes a finished run's packs and secrets. Returns false if that was done before, or if a
    /// successor has taken them over.
    pub async fn discard(&self, run: RunNumber, audit: AuditEvent) -> Result<bool, Error> {
        let mut transaction = self.begin_audited(audit).await?;
        let discarded = delete_workspace(&mut transaction, run).await?;
        if discarded {
            transaction.commit().await?;
        }
        Ok(discarded)
    }

    /// Discards a run because of its age. No caller asked for that, so there is no audit entry.
    pub(super) async fn discard_expired(&self, run: RunNumber) -> Result<(), Error> {
        let mut transaction = self.writer.begin().await?;
        delete_workspace(&mut transaction, run).await?;
        Ok(transaction.commit().await?)
    }

    pub async fn erase_expired_secrets(&self, now: Timestamp) -> Result<(), Error> {
        let query = sqlx::query("DELETE FROM secrets WHERE expires_at <= $1");
        query.bind(now.0).execute(&self.writer).await?;
        Ok(())
    }
}

async fn delete_workspace(transaction: &mut AnyConnection, run: RunNumber) -> Result<bool, Error> {
    let mark = "UPDATE runs SET is_discarded = 1, requests = '[]'
        WHERE number = $1 AND state IN ('succeeded', 'failed') AND is_discarded = 0
            AND successor IS NULL";
    let mark = sqlx::query(mark).bind(run.0);
    if mark.execute(&mut *transaction).await?.rows_affected() == 0 {
        return Ok(false);
    }
    for delete in [
        "DELETE FROM packs WHERE lineage = (SELECT lineage FROM runs WHERE number = $1)",
        ERASE_SECRETS,
    ] {
        sqlx::query(delete)
            .bind(run.0)
            .execute(&mut *transaction)
            .await?;
    }
    Ok(true)
}
