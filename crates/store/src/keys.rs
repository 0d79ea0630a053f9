//! Stored keys: API keys, logins and the keys of CI jobs. Only a hash of each secret is kept.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};
use zeroshot_protocol::audit::AuditEvent;
use zeroshot_protocol::json;
use zeroshot_protocol::keys::{Grants, KeyId, KeyInfo};
use zeroshot_protocol::text::{Label, Name};
use zeroshot_protocol::time::Timestamp;

use super::audit::lock_team;
use super::columns::{
    enum_column, json_column, optional_text_column, optional_time_column, text_column,
};
use super::error::Error;
use super::store::Store;
use super::user_id::UserId;
use super::users;

/// How long a CI job's key lasts after its latest use.
pub const CI_KEY_LIFETIME: Duration = Duration::from_secs(3600);
/// How long the row of a login or of a CI job's key is kept, to tell its holder why it has ended.
const ENDED_LOGIN_RETENTION: Duration = Duration::from_secs(7 * 24 * 3600);

/// A key that is to be stored for the user whom `info` names.
pub struct UnsavedKey {
    pub info: KeyInfo,
    pub hash: String,
}

pub struct StoredKey {
    pub info: KeyInfo,
    pub user: UserId,
    pub hash: String,
}

impl Store {
    /// Adds `new`, and revokes `old` if there is one.
    pub async fn insert_key(
        &self,
        new: &UnsavedKey,
        old: Option<&KeyId>,
        audit: AuditEvent,
    ) -> Result<(), Error> {
        let mut transaction = self.begin_access_change(audit).await?;
        lock_team(&mut transaction, &new.info.team).await?;
        if let Some(old) = old {
            revoke(&mut transaction, old, new.info.created_at).await?;
        }
        insert_by_name(&mut transaction, new).await?;
        transaction.commit().await
    }

    /// Adds `new`, and makes `old` expire by `until`. Returns false, and changes nothing, if `old`
    /// was already revoked or replaced.
    pub async fn replace_key(
        &self,
        old: &KeyId,
        new: &UnsavedKey,
        until: Timestamp,
        audit: AuditEvent,
    ) -> Result<bool, Error> {
        let mut transaction = self.begin_access_change(audit).await?;
        let query = sqlx::query(
            "UPDATE api_keys SET replaced_by = $2, changed_at = $3,
                 expires_at = CASE WHEN expires_at < $4 THEN expires_at ELSE $4 END
             WHERE id = $1 AND replaced_by IS NULL AND revoked_at IS NULL",
        );
        let query = query.bind(old.as_str()).bind(new.info.id.as_str());
        let query = query.bind(new.info.created_at.0).bind(until.0);
        if query.execute(&mut *transaction).await?.rows_affected() == 0 {
            return Ok(false);
        }
        insert_by_name(&mut transaction, new).await?;
        transaction.commit().await?;
        Ok(true)
    }

    pub async fn key(&self, id: &KeyId) -> Result<Option<StoredKey>, Error> {
        let query = sqlx::query("SELECT * FROM api_keys WHERE id = $1").bind(id.as_str());
        let row = query.fetch_optional(&self.reader).await?;
        row.as_ref().map(stored_key).transpose()
    }

    pub async fn key_ids(&self) -> Result<HashSet<KeyId>, Error> {
        let rows = sqlx::query("SELECT id FROM api_keys")
            .fetch_all(&self.reader)
            .await?;
        rows.iter().map(|row| text_column(row, "id")).collect()
    }

    /// Returns the API keys of one team, or of all teams, oldest first.
    pub async fn keys(&self, team: Option<&Name>) -> Result<Vec<KeyInfo>, Error> {
        let query = sqlx::query(
            "SELECT * FROM api_keys WHERE $1 IN ('', team) AND kind = 'api' ORDER BY created_at, id",
        );
        let query = query.bind(team.map_or("", Name::as_str));
        let rows = query.fetch_all(&self.reader).await?;
        rows.iter().map(|row| Ok(stored_key(row)?.info)).collect()
    }

    /// Returns the forge accounts that are recorded on any of the user's keys.
    pub async fn forge_accounts(
        &self,
        team: &Name,
        user: &UserId,
    ) -> Result<BTreeSet<Label>, Error> {
        let query =
            sqlx::query("SELECT DISTINCT grants FROM api_keys WHERE team = $1 AND user_id = $2");
        let query = query.bind(team.as_str()).bind(user.as_str());
        let mut accounts = BTreeSet::new();
        for row in query.fetch_all(&self.reader).await? {
            accounts.extend(json_column::<Grants>(&row, "grants")?.forge_users);
        }
        Ok(accounts)
    }

    /// Revokes a key. A key that is revoked already keeps the time of its first revocation.
    pub async fn revoke_key(
        &self,
        id: &KeyId,
        at: Timestamp,
        audit: AuditEvent,
    ) -> Result<(), Error> {
        let mut transaction = self.begin_audited(audit).await?;
        revoke(&mut transaction, id, at).await?;
        transaction.commit().await
    }

    /// Returns the keys that were revoked, rotated or given other rights at or after `since`.
    pub async fn keys_changed_since(&self, since: Timestamp) -> Result<Vec<KeyInfo>, Error> {
        let query = sqlx::query("SELECT * FROM api_keys WHERE changed_at >= $1").bind(since.0);
        let rows = query.fetch_all(&self.reader).await?;
        rows.iter().map(|row| Ok(stored_key(row)?.info)).collect()
    }

    /// Records a key's use, which renews it if it is a CI job's.
    pub async fn record_key_use(&self, id: &KeyId, at: Timestamp) -> Result<(), Error> {
        let query = sqlx::query(
            "UPDATE api_keys SET last_used_at = $2, expires_at = CASE WHEN kind <> 'ci' THEN expires_at
                 WHEN renewable_until < $3 THEN renewable_until ELSE $3 END
             WHERE id = $1",
        );
        let query = query
            .bind(id.as_str())
            .bind(at.0)
            .bind(at.plus(CI_KEY_LIFETIME).0);
        query.execute(&self.writer).await?;
        Ok(())
    }

    /// Deletes the logins and CI keys that have long ended, except those with which other keys or
    /// rules were made. Also forgets the id tokens that have expired.
    pub async fn delete_ended_keys(&self) -> Result<(), Error> {
        let now = Timestamp::now();
        sqlx::query(
            "DELETE FROM api_keys WHERE renewable_until < $1
                 AND id NOT IN (SELECT created_by FROM api_keys UNION SELECT created_by FROM trust_rules
                     UNION SELECT created_by FROM group_rules)",
        )
        .bind(now.minus(ENDED_LOGIN_RETENTION).0)
        .execute(&self.writer)
        .await?;
        let delete = sqlx::query("DELETE FROM used_id_tokens WHERE expires_at < $1");
        delete.bind(now.0).execute(&self.writer).await?;
        Ok(())
    }
}

pub(super) async fn all(transaction: &mut AnyConnection) -> Result<Vec<StoredKey>, Error> {
    let query = sqlx::query("SELECT * FROM api_keys ORDER BY created_at, id");
    query
        .fetch_all(transaction)
        .await?
        .iter()
        .map(stored_key)
        .collect()
}

pub(super) async fn revoke(
    transaction: &mut AnyConnection,
    id: &KeyId,
    at: Timestamp,
) -> Result<(), Error> {
    let query = sqlx::query(
        "UPDATE api_keys SET revoked_at = $1, changed_at = $1 WHERE id = $2 AND revoked_at IS NULL",
    );
    let query = query.bind(at.0).bind(id.as_str());
    query.execute(transaction).await?;
    Ok(())
}

pub(super) async fn insert_by_name(
    transaction: &mut AnyConnection,
    key: &UnsavedKey,
) -> Result<(), Error> {
    let user = users::find_or_create(transaction, &key.info.team, &key.info.name).await?;
    insert(transaction, &user, key).await
}

pub(super) async fn insert(
    transaction: &mut AnyConnection,
    user: &UserId,
    UnsavedKey { info, hash }: &UnsavedKey,
) -> Result<(), Error> {
    sqlx::query(
        "INSERT INTO api_keys (id, team, user_id, scopes, grants, hash, created_at, expires_at, kind,
             created_by, job, renewable_until)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, NULLIF($12, 0))",
    )
    .bind(info.id.as_str())
    .bind(info.team.as_str())
    .bind(user.as_str())
    .bind(json::to_string(&info.scopes))
    .bind(json::to_string(&info.grants))
    .bind(hash)
    .bind(info.created_at.0)
    .bind(info.expires_at.0)
    .bind(info.kind.name())
    .bind(info.created_by.as_ref().map_or("", KeyId::as_str))
    .bind(json::to_string(&info.job))
    .bind(info.renewable_until.unwrap_or_default().0)
    .execute(transaction)
    .await?;
    Ok(())
}

pub(super) fn stored_key(row: &AnyRow) -> Result<StoredKey, Error> {
    let user: UserId = text_column(row, "user_id")?;
    let info = KeyInfo {
        id: text_column(row, "id")?,
        name: user.name().clone(),
        team: text_column(row, "team")?,
        scopes: json_column(row, "scopes")?,
        grants: json_column(row, "grants")?,
        created_at: Timestamp(row.try_get("created_at")?),
        expires_at: Timestamp(row.try_get("expires_at")?),
        last_used_at: optional_time_column(row, "last_used_at")?,
        revoked_at: optional_time_column(row, "revoked_at")?,
        replaced_by: optional_text_column(row, "replaced_by")?,
        kind: enum_column(row, "kind")?,
        created_by: optional_text_column(row, "created_by")?,
        renewable_until: optional_time_column(row, "renewable_until")?,
        job: json_column(row, "job")?,
    };
    let hash = row.try_get("hash")?;
    Ok(StoredKey { info, user, hash })
}
