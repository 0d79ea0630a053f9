//! The audit log.
//!
//! Every function that changes the store for a caller takes the change's [`AuditEvent`] and commits
//! through [`AuditedTransaction`], so neither is ever stored without the other.

use std::ops::{Deref, DerefMut};

use sqlx::{Any, AnyConnection, Row, Transaction};
use zeroshot_protocol::audit::{AuditEntry, AuditEvent, AuditSearch};
use zeroshot_protocol::error::Code;
use zeroshot_protocol::json;
use zeroshot_protocol::text::{Label, Name};
use zeroshot_protocol::time::Timestamp;

use super::columns::{count_column, json_column};
use super::error::Error;
use super::store::Store;

/// A transaction that writes its audit entry when it commits. Dropping it rolls back.
pub(super) struct AuditedTransaction {
    transaction: Transaction<'static, Any>,
    pub event: AuditEvent,
}

impl AuditedTransaction {
    pub async fn commit(mut self) -> Result<(), Error> {
        let entry = new_entry(self.event);
        insert(&mut self.transaction, &entry).await?;
        self.transaction.commit().await?;
        log_event(&entry.event);
        Ok(())
    }

    /// Commits a routine change that has turned out to need no entry.
    pub async fn commit_without_entry(self) -> Result<(), Error> {
        Ok(self.transaction.commit().await?)
    }
}

impl Deref for AuditedTransaction {
    type Target = AnyConnection;

    fn deref(&self) -> &AnyConnection {
        &self.transaction
    }
}

impl DerefMut for AuditedTransaction {
    fn deref_mut(&mut self) -> &mut AnyConnection {
        &mut self.transaction
    }
}

impl Store {
    pub(super) async fn begin_audited(
        &self,
        event: AuditEvent,
    ) -> Result<AuditedTransaction, Error> {
        Ok(AuditedTransaction {
            transaction: self.writer.begin().await?,
            event,
        })
    }

    /// Begins an audited transaction that locks the team, and fails if the caller's key has been
    /// revoked. Removing a user takes the same lock, so a request that was already under way cannot
    /// add a secret or a run afterwards.
    pub(super) async fn begin_audited_in(
        &self,
        team: &Name,
        event: AuditEvent,
    ) -> Result<AuditedTransaction, Error> {
        let mut transaction = self.begin_audited(event).await?;
        lock_team(&mut transaction, team).await?;
        refuse_revoked_key(transaction).await
    }

    /// Does the same for a change to users, keys or rules. One of these can affect many teams, so
    /// they all share one lock.
    pub(super) async fn begin_access_change(
        &self,
        event: AuditEvent,
    ) -> Result<AuditedTransaction, Error> {
        let mut transaction = self.begin_audited(event).await?;
        lock_access(&mut transaction).await?;
        refuse_revoked_key(transaction).await
    }

    /// Records an action that changes nothing in the database, such as a backup.
    pub async fn record(&self, event: AuditEvent) -> Result<(), Error> {
        self.begin_audited(event).await?.commit().await
    }

    /// Stores entries for refused requests. If an entry is stored already, its count is increased.
    pub async fn add_refusals(&self, entries: &[AuditEntry]) -> Result<(), Error> {
        let mut transaction = self.writer.begin().await?;
        for entry in entries {
            insert(&mut transaction, entry).await?;
        }
        Ok(transaction.commit().await?)
    }

    /// Returns the newest `limit` entries that match the search.
    pub async fn audit_entries(
        &self,
        search: &AuditSearch,
        limit: u32,
    ) -> Result<Vec<AuditEntry>, Error> {
        let team = if search.team.is_some() {
            "team = $1"
        } else {
            "$1 = ''"
        };
        let sql = format!(
            "SELECT id, at, times, body FROM audit
             WHERE {team} AND $2 IN ('', actor) AND is_refusal >= $3 AND id < $4 AND at >= $6
             ORDER BY id DESC LIMIT $5"
        );
        let query = sqlx::query(&sql)
            .bind(search.team.as_ref().map_or("", Name::as_str))
            .bind(search.actor.as_ref().map_or("", Label::as_str))
            .bind(i64::from(search.only_refusals))
            .bind(search.after.as_ref().map_or("z", Label::as_str))
            .bind(i64::from(limit))
            .bind(search.since.unwrap_or_default().0);
        let entry = |row: &sqlx::any::AnyRow| {
            Ok(AuditEntry {
                id: row.try_get("id")?,
                at: Timestamp(row.try_get("at")?),
                event: json_column(row, "body")?,
                count: count_column(row, "times")?,
            })
        };
        let rows = query.fetch_all(&self.reader).await?;
        rows.iter().map(entry).collect()
    }
}

/// Locks the team's row until the transaction ends, and creates the team if it is new.
pub(super) async fn lock_team(transaction: &mut AnyConnection, team: &Name) -> Result<(), Error> {
    let sql =
        "INSERT INTO teams (name) VALUES ($1) ON CONFLICT (name) DO UPDATE SET turn = teams.turn";
    sqlx::query(sql)
        .bind(team.as_str())
        .execute(transaction)
        .await?;
    Ok(())
}

/// Takes the lock of `begin_access_change`, which is that of the one row that every target has.
pub(super) async fn lock_access(transaction: &mut AnyConnection) -> Result<(), Error> {
    sqlx::query("UPDATE master_key SET digest = digest")
        .execute(transaction)
        .await?;
    Ok(())
}

async fn refuse_revoked_key(
    mut transaction: AuditedTransaction,
) -> Result<AuditedTransaction, Error> {
    if let Some(id) = transaction.event.key_id.clone() {
        let query = sqlx::query("SELECT id FROM api_keys WHERE id = $1 AND revoked_at IS NOT NULL");
        if query
            .bind(id.as_str())
            .fetch_optional(&mut *transaction)
            .await?
            .is_some()
        {
            return Err(Error::KeyRevoked);
        }
    }
    Ok(transaction)
}

pub(super) async fn insert(
    transaction: &mut AnyConnection,
    entry: &AuditEntry,
) -> Result<(), Error> {
    let AuditEntry {
        id,
        at,
        event,
        count,
    } = entry;
    sqlx::query(
        "INSERT INTO audit (id, at, team, actor, is_refusal, times, body)
         VALUES ($1, $2, $3, $4, $5, $6, $7)
         ON CONFLICT (id) DO UPDATE SET times = audit.times + $6",
    )
    .bind(id)
    .bind(at.0)
    .bind(event.team.as_ref().map_or("", Name::as_str))
    .bind(event.actor.as_ref().map_or("", Label::as_str))
    .bind(i64::from(event.refusal.is_some()))
    .bind(i64::from(*count))
    .bind(json::to_string(event))
    .execute(transaction)
    .await?;
    Ok(())
}

pub fn new_entry(event: AuditEvent) -> AuditEntry {
    let id = uuid::Uuid::now_v7().simple().to_string();
    AuditEntry {
        id,
        at: Timestamp::now(),
        event,
        count: 1,
    }
}

/// Writes the event to the server's log.
pub fn log_event(event: &AuditEvent) {
    tracing::info!(
        team = event.team.as_ref().map(|team| team.as_str()),
        actor = event.actor.as_ref().map(|actor| actor.as_str()),
        address = event.address.map(tracing::field::display),
        refusal = event.refusal.map(Code::name),
        detail = event.detail,
        "{}",
        event.action,
    );
}
