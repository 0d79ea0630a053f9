//! Commands: everything that reaches a live run from outside.
//!
//! Whichever server owns the run finds its commands, so they survive a restart and a change of
//! owner. That server deletes a command in the transaction that appends its reply to the ledger. A
//! command has therefore either been answered, or can still be withdrawn without any effect.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use sqlx::AnyConnection;
use sqlx::any::AnyRow;
use zeroshot_ledger::Abort;
use zeroshot_protocol::audit::AuditEvent;
use zeroshot_protocol::ids::{ExecutionId, ObjectId};
use zeroshot_protocol::inbox::{Decide, Person};
use zeroshot_protocol::task::Addition;
use zeroshot_protocol::text::{Label, Name};
use zeroshot_protocol::time::Timestamp;
use zeroshot_protocol::{error, json};

use super::audit;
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
    /// Fails a run that has not started. In all else, it is a stop.
    Abort {
        reason: Abort,
        message: String,
    },
    /// Asks for a patch of the workspace as it is now.
    Preview,
    Steer {
        addition: Addition,
        forge_users: Vec<Label>,
    },
    Decide(HumanVerdict),
}

/// A person's verdict for one execution of an `approve` step.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct HumanVerdict {
    pub execution: ExecutionId,
    pub node: Name,
    pub tree: Option<ObjectId>,
    pub person: Person,
    pub is_approval: bool,
    pub words: Option<String>,
    /// How the person has named the step, without their words. It tells a retry from a new verdict.
    pub selection: Decide,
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
            Self::Stop | Self::Abort { .. } => return "stop".into(),
            Self::Preview => return "preview".into(),
            Self::Steer { addition, .. } => json::to_string(&(&addition.author, &addition.text)),
            Self::Decide(verdict) => json::to_string(verdict),
        };
        hex::encode(Sha256::digest(content))
    }
}

impl Store {
    /// Records a command that is certain to take effect, unless the run has finished or has that
    /// command already.
    pub async fn send_command(
        &self,
        run: RunNumber,
        command: &Command,
        audit: AuditEvent,
    ) -> Result<(), Error> {
        let mut transaction = self.begin_audited(audit).await?;
        self.insert_command(&mut transaction, run, command, None)
            .await?;
        transaction.commit().await
    }

    /// Records a command that the run may refuse. The event is audited when the run accepts it.
    pub async fn send_for_reply(
        &self,
        run: RunNumber,
        command: &Command,
        audit: Option<&AuditEvent>,
    ) -> Result<(), Error> {
        let mut connection = self.writer.acquire().await?;
        self.insert_command(&mut connection, run, command, audit)
            .await
    }

    /// Returns the commands that wait for a reply, oldest first.
    pub async fn unanswered_commands(&self, run: RunNumber) -> Result<Vec<Command>, Error> {
        let sql = "SELECT body FROM commands WHERE run = $1 AND key <> 'stop' ORDER BY issued_at";
        let rows = sqlx::query(sql).bind(run.0).fetch_all(&self.reader).await?;
        rows.iter().map(|row| json_column(row, "body")).collect()
    }

    /// Takes a command back. Returns false if it has been answered.
    pub async fn withdraw_command(&self, run: RunNumber, command: &Command) -> Result<bool, Error> {
        let deleted = delete_command(&mut *self.writer.acquire().await?, run, command).await?;
        Ok(deleted.is_some())
    }

    pub(super) async fn insert_command(
        &self,
        transaction: &mut AnyConnection,
        run: RunNumber,
        command: &Command,
        audit: Option<&AuditEvent>,
    ) -> Result<(), Error> {
        let sql = format!(
            "INSERT INTO commands (run, key, body, issued_at, audit)
             SELECT number, $2, $3, $4, $5 FROM runs WHERE number = $1 AND {UNFINISHED}
             ON CONFLICT DO NOTHING"
        );
        sqlx::query(&sql)
            .bind(run.0)
            .bind(command.key())
            .bind(json::to_string(command))
            .bind(Timestamp::now().0)
            .bind(json::to_string(&audit))
            .execute(&mut *transaction)
            .await?;
        self.notify(transaction, ClusterEvent::Command).await
    }
}

/// Deletes the command that `reply` answers, and audits it if the run has accepted it.
pub(super) async fn settle_command(
    transaction: &mut AnyConnection,
    run: RunNumber,
    reply: &Reply,
) -> Result<(), Error> {
    let Some(row) = delete_command(transaction, run, &reply.command).await? else {
        // A preview changes nothing, so it does no harm after its withdrawal.
        return match reply.command {
            Command::Preview => Ok(()),
            _ => Err(Error::WriteConflict),
        };
    };
    let event: Option<AuditEvent> = json_column(&row, "audit")?;
    if let Some(event) = event.filter(|_| reply.refusal.is_none()) {
        audit::log_event(&event);
        audit::insert(transaction, &audit::new_entry(event)).await?;
    }
    Ok(())
}

/// Returns the command's row, unless the run has no such command.
async fn delete_command(
    connection: &mut AnyConnection,
    run: RunNumber,
    command: &Command,
) -> Result<Option<AnyRow>, Error> {
    let delete = sqlx::query("DELETE FROM commands WHERE run = $1 AND key = $2 RETURNING audit");
    let deleted = delete.bind(run.0).bind(command.key()).fetch_all(connection);
    Ok(deleted.await?.pop())
}
