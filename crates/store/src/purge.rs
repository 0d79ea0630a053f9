//! Removes a user, which means everything that belongs to one key name in a team.

use sqlx::Row;
use zeroshot_protocol::audit::AuditEvent;
use zeroshot_protocol::text::{Label, Name};
use zeroshot_protocol::time::Timestamp;

use super::commands::Command;
use super::conditions::UNFINISHED;
use super::error::Error;
use super::owner_scope::OwnerScope;
use super::run_number::RunNumber;
use super::store::Store;

impl Store {
    /// Revokes the user's keys, stops their queued and running runs, and deletes their connections,
    /// profiles, triggers, receivers and runs' secrets, all in one transaction. The audit entry gets
    /// the counts.
    pub async fn purge_user(
        &self,
        team: &Name,
        user: &Label,
        audit: AuditEvent,
    ) -> Result<(), Error> {
        let owner_scope = OwnerScope {
            team: team.clone(),
            user: Some(user.clone()),
        };
        let mut transaction = self.begin_audited_in(team, audit).await?;

        let revoke = owner_scope.query(
            "UPDATE api_keys SET revoked_at = $3, changed_at = $3
             WHERE team = $1 AND name = $2 AND revoked_at IS NULL",
        );
        let revoked = revoke
            .bind(Timestamp::now().0)
            .execute(&mut *transaction)
            .await?;

        let runs = "SELECT number FROM runs WHERE team = $1 AND submitter = $2";
        let unfinished = format!("{runs} AND {UNFINISHED}");
        let stopped = owner_scope
            .query(&unfinished)
            .fetch_all(&mut *transaction)
            .await?;
        for row in &stopped {
            let run = RunNumber(row.try_get("number")?);
            self.insert_command(&mut transaction, run, &Command::Stop, None)
                .await?;
        }

        // A run needs its secrets until it has stopped, to mask them in its last output.
        for statement in [
            &format!("UPDATE secrets SET erase_at_end = 1 WHERE run IN ({unfinished})"),
            &format!("DELETE FROM secrets WHERE run IN ({runs} AND NOT {UNFINISHED})"),
            "DELETE FROM connections WHERE team = $1 AND owner = $2",
            "DELETE FROM profiles WHERE team = $1 AND owner = $2",
            "DELETE FROM receivers WHERE team = $1 AND owner = $2",
            "DELETE FROM firings
             WHERE trigger_id IN (SELECT id FROM triggers WHERE team = $1 AND owner = $2)",
            "DELETE FROM triggers WHERE team = $1 AND owner = $2",
        ] {
            owner_scope
                .query(statement)
                .execute(&mut *transaction)
                .await?;
        }

        transaction.event.detail += &format!(
            ", purged (keys revoked: {}, runs stopped: {})",
            revoked.rows_affected(),
            stopped.len()
        );
        transaction.commit().await
    }
}
