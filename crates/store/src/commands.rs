//! Commands: everything that reaches a live run from outside.
//!
//! Whichever server owns the run finds its commands, so they survive a restart and a change of
//! owner. That server deletes a command in the transaction that appends its reply to the ledger. A
//! command has therefore either been answered, or can still be withdrawn without any effect.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use sqlx::AnyConnection;
use zeroshot_protocol::audit::AuditEvent;
use zeroshot_protocol::ids::{ExecutionId, ObjectId};
use zeroshot_protocol::inbox::Person;
use zeroshot_protocol::task::Addition;
use zeroshot_protocol::text::{Label, Name};
use zeroshot_protocol::time::Timestamp;
use zeroshot_protocol::{error, json};

use super::cluster_events::ClusterEvent;
use super::columns::json_column;
use super::conditions::UNFINISHED;
use super::error::Error;
use super::run_number::RunNumber;
use super::store::Store;

pub(super) const DELETE_COMMANDS: &str = "DELETE FROM commands WHERE run = $1";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Command {
    /// It gets no reply, and stays until the run has finished.
    Stop,
    /// Asks for a patch of the workspace as it is now.
    Preview,
    Steer {
        addition: Addition,
        forge_users: Vec<Label>,
    },
    Decide(PersonsVerdict),
}

/// A person's verdict for one execution of an `approve` step.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PersonsVerdict {
    pub execution: ExecutionId,
    pub node: Name,
    pub tree: Option<ObjectId>,
    pub person: Person,
    pub is_approval: bool,
    pub words: Option<String>,
}

/// What a run has done with a command.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    pub command: Command,
    pub refusal: Option<error::Error>,
}

impl Command {
    /// Two commands with the same key are the same command.
    pub fn key(&self) -> String {
        let content = match self {
            Self::Stop => return "stop".into(),
            Self::Preview => return "preview".into(),
            Self::Steer { addition, .. } => json::to_string(&(&addition.author, &addition.text)),
            Self::Decide(verdict) => json::to_string(verdict),
        };
        format!("{:x}", Sha256::digest(content))
    }
}

impl Store {
    /// Records a command for a run, unless the run has finished or has that command already. Only a
    /// command that changes nothing comes without an audit event.
    pub async fn send_command(
        &self,
        run: RunNumber,
        command: &Command,
        audit: Option<AuditEvent>,
    ) -> Result<(), Error> {
        let Some(audit) = audit else {
            let mut connection = self.writer.acquire().await?;
            return self.insert_command(&mut connection, run, command).await;
        };
        let mut transaction = self.begin_audited(audit).await?;
        self.insert_command(&mut transaction, run, command).await?;
        transaction.commit().await
    }

    /// Returns the commands that wait for a reply, oldest first.
    pub async fn unanswered_commands(&self, run: RunNumber) -> Result<Vec<Command>, Error> {
        let sql = "SELECT body FROM commands WHERE run = $1 AND key <> 'stop' ORDER BY issued_at";
        let rows = sqlx::query(sql).bind(run.0).fetch_all(&self.reader).await?;
        rows.iter().map(|row| json_column(row, "body")).collect()
    }

    /// Takes a command back. Returns false if it has been answered.
    pub async fn withdraw_command(&self, run: RunNumber, command: &Command) -> Result<bool, Error> {
        delete_command(&mut *self.writer.acquire().await?, run, command).await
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

/// Returns false if the run has no such command.
pub(super) async fn delete_command(
    connection: &mut AnyConnection,
    run: RunNumber,
    command: &Command,
) -> Result<bool, Error> {
    let delete = sqlx::query("DELETE FROM commands WHERE run = $1 AND key = $2");
    let deleted = delete.bind(run.0).bind(command.key()).execute(connection);
    Ok(deleted.await?.rows_affected() == 1)
}
