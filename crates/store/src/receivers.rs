//! The receivers to which notifications are sent.

use serde::{Deserialize, Serialize};
use sqlx::Row;
use sqlx::any::AnyRow;
use zeroshot_protocol::audit::AuditEvent;
use zeroshot_protocol::json;
use zeroshot_protocol::keys::KeyId;
use zeroshot_protocol::notifications::{NotificationFormat, Receiver, RunEvent};
use zeroshot_protocol::text::ShortName;
use zeroshot_protocol::time::DateTime;

use super::background_tasks::{TaskKind, wake};
use super::columns::{count_column, flag_column, json_column, optional_time_column, text_column};
use super::error::Error;
use super::owner_scope::OwnerScope;
use super::store::Store;

const SELECT: &str = "SELECT receivers.*,
    (SELECT COUNT(*) FROM notifications WHERE receiver = receivers.id) AS pending FROM receivers";

/// The part of a receiver's settings that is not secret.
#[derive(Serialize, Deserialize)]
pub struct ReceiverSettings {
    pub origin: String,
    pub on: Vec<RunEvent>,
    pub format: NotificationFormat,
    /// Whether an admin gave the URL, which may then be on a private network.
    pub is_from_admin: bool,
    /// The key that set the receiver. It is `None` on a target without keys.
    pub key_id: Option<KeyId>,
}

pub struct StoredReceiver {
    pub id: String,
    pub info: Receiver,
    pub is_from_admin: bool,
    pub key_id: Option<KeyId>,
    /// The URL and the signing secrets, encrypted with `id` as the purpose.
    pub ciphertext: Vec<u8>,
}

impl Store {
    /// Stores a receiver. To replace one, `id` must be its id. What it has not had yet is then sent
    /// at once.
    pub async fn set_receiver(
        &self,
        owner_scope: &OwnerScope,
        name: &ShortName,
        id: &str,
        settings: &ReceiverSettings,
        ciphertext: &[u8],
        audit: AuditEvent,
    ) -> Result<(), Error> {
        let mut transaction = self.begin_audited_in(&owner_scope.team, audit).await?;
        owner_scope
            .check_capacity(&mut transaction, "receivers", name.as_str())
            .await?;
        let upsert = owner_scope.query(
            "INSERT INTO receivers (team, owner, name, id, body, sealed)
             VALUES ($1, $2, $3, $4, $5, $6)
             ON CONFLICT (team, owner, name) DO UPDATE
                 SET id = $4, body = $5, sealed = $6, is_disabled = 0",
        );
        upsert
            .bind(name.as_str())
            .bind(id)
            .bind(json::to_string(settings))
            .bind(ciphertext)
            .execute(&mut *transaction)
            .await?;
        for statement in [
            "UPDATE notifications SET due_at = 0 WHERE receiver = $1",
            "UPDATE background_tasks SET not_before = 0 WHERE kind = 'notify' AND subject = $1",
        ] {
            sqlx::query(statement)
                .bind(id)
                .execute(&mut *transaction)
                .await?;
        }
        wake(&mut transaction, TaskKind::Notify, id).await?;
        transaction.commit().await?;
        self.task_woken.notify_one();
        Ok(())
    }

    /// Returns the receivers of a user and of their team.
    pub async fn receivers(&self, user: &OwnerScope) -> Result<Vec<StoredReceiver>, Error> {
        let sql = format!("{SELECT} WHERE team = $1 AND owner IN ('', $2) ORDER BY owner, name");
        let rows = user.query(&sql).fetch_all(&self.reader).await?;
        rows.iter().map(stored_receiver).collect()
    }

    pub async fn receiver(&self, id: &str) -> Result<Option<StoredReceiver>, Error> {
        let sql = format!("{SELECT} WHERE id = $1");
        let query = sqlx::query(&sql).bind(id);
        let row = query.fetch_optional(&self.reader).await?;
        row.as_ref().map(stored_receiver).transpose()
    }

    /// Deletes a receiver. Its background task then deletes the notifications that are left.
    pub async fn delete_receiver(
        &self,
        owner_scope: &OwnerScope,
        name: &ShortName,
        audit: AuditEvent,
    ) -> Result<bool, Error> {
        self.delete_item(owner_scope, "receivers", name.as_str(), audit)
            .await
    }
}

fn stored_receiver(row: &AnyRow) -> Result<StoredReceiver, Error> {
    let settings: ReceiverSettings = json_column(row, "body")?;
    Ok(StoredReceiver {
        id: row.try_get("id")?,
        info: Receiver {
            name: text_column(row, "name")?,
            scope: OwnerScope::from_row(row)?.owner(),
            origin: settings.origin,
            on: settings.on,
            format: settings.format,
            is_disabled: flag_column(row, "is_disabled")?,
            pending: count_column(row, "pending")?,
            dropped: count_column(row, "dropped")?,
            last_success_at: optional_time_column(row, "last_success_at")?.map(DateTime),
            last_failure: json_column(row, "last_failure")?,
        },
        is_from_admin: settings.is_from_admin,
        key_id: settings.key_id,
        ciphertext: row.try_get("sealed")?,
    })
}
