//! Removing a user: everything that one key name has in a team.

use zeroshot_protocol::audit::AuditEvent;
use zeroshot_protocol::text::{Label, Name};
use zeroshot_protocol::time::Timestamp;

use super::queue::UNFINISHED;
use super::{ClusterEvent, Error, OwnerScope, Store};

impl Store {
    /// Revokes the user's keys, stops their queued and running runs, and deletes their connections,
    /// profiles and runs' secrets, all in one transaction. It adds what it ended to the audit entry.
    pub async fn purge_user(
        &self,
        team: &Name,
        user: &Label,
        audit: AuditEvent,
    ) -> Result<(), Error> {
        let shelf = OwnerScope {
            team: team.clone(),
            user: Some(user.clone()),
        };
        let mut transaction = self.begin_audited_in(team, audit).await?;

        let revoke = shelf.query(
            "UPDATE api_keys SET revoked_at = $3, changed_at = $3
             WHERE team = $1 AND name = $2 AND revoked_at IS NULL",
        );
        let revoked = revoke
            .bind(Timestamp::now().0)
            .execute(&mut *transaction)
            .await?;

        let stop = format!(
            "UPDATE runs SET stop_requested = 1 WHERE team = $1 AND submitter = $2 AND {UNFINISHED}"
        );
        let stopped = shelf.query(&stop).execute(&mut *transaction).await?;

        // A run needs its secrets until it has stopped, to mask them in its last output.
        let runs = "SELECT number FROM runs WHERE team = $1 AND submitter = $2";
        for statement in [
            &format!("UPDATE secrets SET erase_at_end = 1 WHERE run IN ({runs} AND {UNFINISHED})"),
            &format!("DELETE FROM secrets WHERE run IN ({runs} AND NOT {UNFINISHED})"),
            "DELETE FROM connections WHERE team = $1 AND owner = $2",
            "DELETE FROM profiles WHERE team = $1 AND owner = $2",
        ] {
            shelf.query(statement).execute(&mut *transaction).await?;
        }

        self.notify(&mut *transaction, ClusterEvent::Stop).await?;
        transaction.event.detail += &format!(
            ", purged (keys revoked: {}, runs stopped: {})",
            revoked.rows_affected(),
            stopped.rows_affected()
        );
        transaction.commit().await
    }
}
