//! Runs that wait for other runs, or that expire if they have not started in time.

use sqlx::AnyConnection;
use zeroshot_ledger::Abort;
use zeroshot_protocol::ids::RunId;
use zeroshot_protocol::json;
use zeroshot_protocol::status::RunHeader;
use zeroshot_protocol::time::Timestamp;

use super::background_tasks::{TaskKind, wake};
use super::cluster_events::ClusterEvent;
use super::commands::Command;
use super::conditions::HAS_STOP_COMMAND;
use super::error::Error;
use super::run_number::RunNumber;
use super::runs::NewRun;
use super::store::Store;

const IS_UNSTARTED: &str = "state = 'queued' AND owner IS NULL";

impl Store {
    /// Lets a blocked run enter the queue, unless it is to stop. `header` has the commit that the
    /// run now starts from.
    pub async fn release_run(&self, run: RunNumber, header: &RunHeader) -> Result<(), Error> {
        let sql = format!(
            "UPDATE runs SET is_blocked = 0, ready_at = $2, heading = $3
             WHERE number = $1 AND is_blocked = 1 AND {IS_UNSTARTED} AND NOT {HAS_STOP_COMMAND}"
        );
        sqlx::query(&sql)
            .bind(run.0)
            .bind(Timestamp::now().0)
            .bind(json::to_string(header))
            .execute(&self.writer)
            .await?;
        self.notify(&self.writer, ClusterEvent::Queue).await
    }

    /// Has a run fail, unless a server has taken it from the queue.
    pub async fn abort_unstarted_run(
        &self,
        run: RunNumber,
        reason: Abort,
        message: String,
    ) -> Result<(), Error> {
        let mut transaction = self.writer.begin().await?;
        // Blocking the run keeps any server from starting it before it has seen the command.
        let block = format!("UPDATE runs SET is_blocked = 1 WHERE number = $1 AND {IS_UNSTARTED}");
        let blocked = sqlx::query(&block).bind(run.0);
        if blocked.execute(&mut *transaction).await?.rows_affected() == 1 {
            let command = Command::Abort { reason, message };
            self.insert_command(&mut transaction, run, &command, None)
                .await?;
        }
        Ok(transaction.commit().await?)
    }

    /// Stops waking the run's background task when other runs end.
    pub async fn forget_dependencies(&self, run: &RunId) -> Result<(), Error> {
        let delete = sqlx::query("DELETE FROM dependencies WHERE blocked_run = $1");
        delete.bind(run.as_str()).execute(&self.writer).await?;
        Ok(())
    }
}

/// Creates a new run's background task, and has the ends of the runs before it wake that.
pub(super) async fn watch(transaction: &mut AnyConnection, run: &NewRun) -> Result<(), Error> {
    let id = run.header.run_id.as_str();
    for earlier in &run.links.after {
        let insert = sqlx::query(
            "INSERT INTO dependencies (lineage, blocked_run)
             SELECT lineage, $1 FROM runs WHERE id = $2 ON CONFLICT DO NOTHING",
        );
        let insert = insert.bind(id).bind(earlier.as_str());
        insert.execute(&mut *transaction).await?;
    }
    wake(transaction, TaskKind::Dependencies, id).await
}
