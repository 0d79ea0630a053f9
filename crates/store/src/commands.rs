//! Commands: everything that reaches a live run from outside.
//!
//! A command is written in one transaction with its audit entry. Whichever server owns the run
//! finds it through `assigned_runs`, so it survives a restart and a change of owner.

use serde::{Deserialize, Serialize};
use sqlx::AnyConnection;
use zeroshot_protocol::audit::AuditEvent;
use zeroshot_protocol::json;
use zeroshot_protocol::time::Timestamp;

use super::cluster_events::ClusterEvent;
use super::conditions::UNFINISHED;
use super::error::Error;
use super::run_number::RunNumber;
use super::store::Store;

pub(super) const DELETE_COMMANDS: &str = "DELETE FROM commands WHERE run = $1";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Command {
    Stop,
}

impl Command {
    /// Two commands with the same key are the same command.
    fn key(&self) -> &'static str {
        match self {
            Self::Stop => "stop",
        }
    }
}

impl Store {
    /// Records a command for a run, unless the run has finished or has that command already.
    pub async fn send_command(
        &self,
        run: RunNumber,
        command: Command,
        audit: AuditEvent,
    ) -> Result<(), Error> {
        let mut transaction = self.begin_audited(audit).await?;
        self.insert_command(&mut transaction, run, &command).await?;
        transaction.commit().await
    }

    pub(super) async fn insert_command(
        &self,
        transaction: &mut AnyConnection,
        run: RunNumber,
        command: &Command,
    ) -> Result<(), Error> {
        let sql = format!(
            "INSERT INTO commands (run, key, body, issued_at)
             SELECT number, $2, $3, $4 FROM runs WHERE number = $1 AND {UNFINISHED}
             ON CONFLICT DO NOTHING"
        );
        sqlx::query(&sql)
            .bind(run.0)
            .bind(command.key())
            .bind(json::to_string(command))
            .bind(Timestamp::now().0)
            .execute(&mut *transaction)
            .await?;
        self.notify(transaction, ClusterEvent::Command).await
    }
}
