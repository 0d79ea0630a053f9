//! Deleting what belongs to runs that finished long ago.

use zeroshot_ledger::LogBatch;
use zeroshot_protocol::ids::RunId;
use zeroshot_protocol::json;
use zeroshot_protocol::time::Timestamp;

use super::commands::DELETE_COMMANDS;
use super::queue::UNFINISHED;
use super::{Error, RunNumber, Store};

/// Small enough that no live run waits long for its commit.
const ROWS_AT_ONCE: u64 = 256;

impl Store {
    /// Discards the runs that finished before `cutoff`.
    pub async fn expire_workspaces(&self, cutoff: Timestamp) -> Result<(), Error> {
        for run in self
            .finished_before(cutoff, "is_discarded = 0 AND successor IS NULL")
            .await?
        {
            self.discard_expired(run).await?;
        }
        Ok(())
    }

    /// Whether a server should still have its folder of the run's snapshots.
    pub async fn keeps_workspace(&self, run: &RunId, cutoff: Timestamp) -> Result<bool, Error> {
        let sql = format!(
            "SELECT number FROM runs WHERE id = $1 AND ({UNFINISHED} OR is_discarded = 0 AND updated_at >= $2)"
        );
        let query = sqlx::query(&sql).bind(run.as_str()).bind(cutoff.0);
        Ok(query.fetch_optional(&self.reader).await?.is_some())
    }

    /// Leaves each of those runs with `notice`, a single record, in place of its log's end.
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

    /// Deletes those runs altogether, and the audit entries from before `cutoff`.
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
        sqlx::query("DELETE FROM spending WHERE day < $1")
            .bind(cutoff.day())
            .execute(&self.writer)
            .await?;
        let old = format!("SELECT id FROM audit WHERE at < $1 ORDER BY id LIMIT {ROWS_AT_ONCE}");
        self.delete_all(&format!("DELETE FROM audit WHERE id IN ({old})"), cutoff.0)
            .await
    }

    async fn finished_before(
        &self,
        cutoff: Timestamp,
        condition: &str,
    ) -> Result<Vec<RunNumber>, Error> {
        let sql = format!(
            "SELECT number FROM runs WHERE NOT {UNFINISHED} AND updated_at < $1 AND {condition} ORDER BY number"
        );
        let numbers = sqlx::query_scalar(&sql)
            .bind(cutoff.0)
            .fetch_all(&self.reader)
            .await?;
        Ok(numbers.into_iter().map(RunNumber).collect())
    }

    async fn delete_entries(&self, run: RunNumber, condition: &str) -> Result<(), Error> {
        let some =
            format!("SELECT seq FROM ledger WHERE run = $1 AND {condition} LIMIT {ROWS_AT_ONCE}");
        self.delete_all(
            &format!("DELETE FROM ledger WHERE run = $1 AND seq IN ({some})"),
            run.0,
        )
        .await
    }

    async fn delete_all(&self, some: &str, parameter: i64) -> Result<(), Error> {
        let delete = || sqlx::query(some).bind(parameter).execute(&self.writer);
        while delete().await?.rows_affected() == ROWS_AT_ONCE {}
        Ok(())
    }
}
