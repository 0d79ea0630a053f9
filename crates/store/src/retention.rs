//! Deletes the data of runs that finished long ago.

use zeroshot_ledger::LogBatch;
use zeroshot_protocol::ids::RunId;
use zeroshot_protocol::json;
use zeroshot_protocol::time::Timestamp;

use super::commands::DELETE_COMMANDS;
use super::conditions::UNFINISHED;
use super::error::Error;
use super::run_number::RunNumber;
use super::store::Store;

/// A deletion is split into small batches, so that no live run waits long for its commit.
const DELETE_BATCH_ROWS: u64 = 256;

impl Store {
    /// Discards the runs that finished before `cutoff`.
    pub async fn expire_workspaces(&self, cutoff: Timestamp) -> Result<(), Error> {
        let condition = "is_discarded = 0 AND successor IS NULL";
        for run in self.finished_before(cutoff, condition).await? {
            self.discard_expired(run).await?;
        }
        Ok(())
    }

    /// Returns true if a server should still keep its directory of the run's snapshots.
    pub async fn keeps_workspace(&self, run: &RunId, cutoff: Timestamp) -> Result<bool, Error> {
        let sql = format!(
            "SELECT number FROM runs
             WHERE id = $1 AND ({UNFINISHED} OR is_discarded = 0 AND updated_at >= $2)"
        );
        let query = sqlx::query(&sql).bind(run.as_str()).bind(cutoff.0);
        Ok(query.fetch_optional(&self.reader).await?.is_some())
    }

    /// Deletes the logs and artifacts of runs that finished before `cutoff`. Each log's last entry
    /// is replaced with `notice`, which must be a single record.
    pub async fn expire_logs(&self, cutoff: Timestamp, notice: &LogBatch) -> Result<(), Error> {
        const LAST: &str = "(SELECT MAX(seq) FROM ledger WHERE run = $1 AND kind = 'logs')";
        for run in self.finished_before(cutoff, "is_log_deleted = 0").await? {
            let replace = format!(
                "UPDATE ledger SET body = $2, execution = 0 WHERE run = $1 AND seq = {LAST}"
            );
            sqlx::query(&replace)
                .bind(run.0)
                .bind(json::to_string(notice))
                .execute(&self.writer)
                .await?;
            self.delete_entries(
                run,
                &format!("(kind = 'logs' AND seq < {LAST} OR kind = 'exhibit')"),
            )
            .await?;
            let mark = sqlx::query("UPDATE runs SET is_log_deleted = 1 WHERE number = $1");
            mark.bind(run.0).execute(&self.writer).await?;
        }
        Ok(())
    }

    /// Deletes the runs that finished before `cutoff`, and the spending and audit entries from
    /// before then.
    pub async fn expire_records(&self, cutoff: Timestamp) -> Result<(), Error> {
        for run in self.finished_before(cutoff, "1 = 1").await? {
            self.discard_expired(run).await?;
            self.delete_entries(run, "1 = 1").await?;
            let mut transaction = self.writer.begin().await?;
            for delete in [
                DELETE_COMMANDS,
                "DELETE FROM definitions WHERE run = $1",
                "DELETE FROM runs WHERE number = $1",
            ] {
                sqlx::query(delete)
                    .bind(run.0)
                    .execute(&mut *transaction)
                    .await?;
            }
            transaction.commit().await?;
        }
        for delete in [
            "DELETE FROM plans WHERE NOT EXISTS (SELECT 1 FROM runs WHERE runs.id = first_run)",
            "DELETE FROM status_comments WHERE lineage <> ''
                 AND NOT EXISTS (SELECT 1 FROM runs WHERE runs.id = status_comments.lineage)",
        ] {
            sqlx::query(delete).execute(&self.writer).await?;
        }
        for delete in [
            "DELETE FROM spending WHERE day < $1",
            "DELETE FROM costs WHERE day < $1",
        ] {
            sqlx::query(delete)
                .bind(cutoff.day())
                .execute(&self.writer)
                .await?;
        }
        let old =
            format!("SELECT id FROM audit WHERE at < $1 ORDER BY id LIMIT {DELETE_BATCH_ROWS}");
        self.delete_in_batches(&format!("DELETE FROM audit WHERE id IN ({old})"), cutoff.0)
            .await
    }

    async fn finished_before(
        &self,
        cutoff: Timestamp,
        condition: &str,
    ) -> Result<Vec<RunNumber>, Error> {
        let sql = format!(
            "SELECT number FROM runs WHERE NOT {UNFINISHED} AND updated_at < $1 AND {condition}
             ORDER BY number"
        );
        let numbers = sqlx::query_scalar(&sql)
            .bind(cutoff.0)
            .fetch_all(&self.reader)
            .await?;
        Ok(numbers.into_iter().map(RunNumber).collect())
    }

    async fn delete_entries(&self, run: RunNumber, condition: &str) -> Result<(), Error> {
        let batch_sql = format!(
            "SELECT seq FROM ledger WHERE run = $1 AND {condition} LIMIT {DELETE_BATCH_ROWS}"
        );
        self.delete_in_batches(
            &format!("DELETE FROM ledger WHERE run = $1 AND seq IN ({batch_sql})"),
            run.0,
        )
        .await
    }

    async fn delete_in_batches(&self, batch_sql: &str, parameter: i64) -> Result<(), Error> {
        let delete = || sqlx::query(batch_sql).bind(parameter).execute(&self.writer);
        while delete().await?.rows_affected() == DELETE_BATCH_ROWS {}
        Ok(())
    }
}
