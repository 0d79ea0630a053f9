//! Stored API keys. Only a hash of each secret is kept.

use std::collections::HashSet;

use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};
use zeroshot_protocol::audit::AuditEvent;
use zeroshot_protocol::json;
use zeroshot_protocol::keys::{KeyId, KeyInfo};
use zeroshot_protocol::text::Name;
use zeroshot_protocol::time::Timestamp;

use super::columns::{json_column, optional_text_column, optional_time_column, text_column};
use super::error::Error;
use super::store::Store;

pub struct StoredKey {
    pub info: KeyInfo,
    pub hash: String,
}

impl Store {
    pub async fn insert_key(&self, key: &StoredKey, audit: AuditEvent) -> Result<(), Error> {
        let mut transaction = self.begin_audited_in(&key.info.team, audit).await?;
        insert(&mut transaction, key).await?;
        transaction.commit().await
    }

    /// Adds `new` and revokes `old`, if there is one.
    pub async fn reset_key(
        &self,
        old: Option<&KeyId>,
        new: &StoredKey,
        audit: AuditEvent,
    ) -> Result<(), Error> {
        let mut transaction = self.begin_audited_in(&new.info.team, audit).await?;
        if let Some(old) = old {
            revoke(&mut transaction, old, new.info.created_at).await?;
        }
        insert(&mut transaction, new).await?;
        transaction.commit().await
    }

    /// Adds `new`, and makes `old` expire by `until`. Returns false, and changes nothing, if `old`
    /// was already revoked or replaced.
    pub async fn replace_key(
        &self,
        old: &KeyId,
        new: &StoredKey,
        until: Timestamp,
        audit: AuditEvent,
    ) -> Result<bool, Error> {
        let mut transaction = self.begin_audited_in(&new.info.team, audit).await?;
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
        insert(&mut transaction, new).await?;
        transaction.commit().await?;
        Ok(true)
    }

    pub async fn key(&self, id: &KeyId) -> Result<Option<StoredKey>, Error> {
        let query = sqlx::query("SELECT * FROM api_keys WHERE id = $1").bind(id.as_str());
        let row = query.fetch_optional(&self.reader).await?;
        row.map(|row| {
            Ok(StoredKey {
                info: key_info(&row)?,
                hash: row.try_get("hash")?,
            })
        })
        .transpose()
    }

    pub async fn key_ids(&self) -> Result<HashSet<KeyId>, Error> {
        let rows = sqlx::query("SELECT id FROM api_keys")
            .fetch_all(&self.reader)
            .await?;
        rows.iter().map(|row| text_column(row, "id")).collect()
    }

    /// Returns the keys of one team, or of all teams, oldest first.
    pub async fn keys(&self, team: Option<&Name>) -> Result<Vec<KeyInfo>, Error> {
        let query =
            sqlx::query("SELECT * FROM api_keys WHERE $1 IN ('', team) ORDER BY created_at, id");
        let query = query.bind(team.map_or("", Name::as_str));
        let rows = query.fetch_all(&self.reader).await?;
        rows.iter().map(key_info).collect()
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

    /// Returns the keys that were revoked or rotated at or after `since`.
    pub async fn keys_changed_since(&self, since: Timestamp) -> Result<Vec<KeyInfo>, Error> {
        let query = sqlx::query("SELECT * FROM api_keys WHERE changed_at >= $1").bind(since.0);
        let rows = query.fetch_all(&self.reader).await?;
        rows.iter().map(key_info).collect()
    }

    pub async fn record_key_use(&self, id: &KeyId, at: Timestamp) -> Result<(), Error> {
        let query = sqlx::query("UPDATE api_keys SET last_used_at = $1 WHERE id = $2");
        let query = query.bind(at.0).bind(id.as_str());
        query.execute(&self.writer).await?;
        Ok(())
    }
}

async fn revoke(transaction: &mut AnyConnection, id: &KeyId, at: Timestamp) -> Result<(), Error> {
    let query = sqlx::query(
        "UPDATE api_keys SET revoked_at = $1, changed_at = $1 WHERE id = $2 AND revoked_at IS NULL",
    );
    let query = query.bind(at.0).bind(id.as_str());
    query.execute(transaction).await?;
    Ok(())
}

async fn insert(transaction: &mut AnyConnection, key: &StoredKey) -> Result<(), Error> {
    let StoredKey { info, hash } = key;
    sqlx::query(
        "INSERT INTO api_keys (id, team, name, scopes, grants, hash, created_at, expires_at)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8)",
    )
    .bind(info.id.as_str())
    .bind(info.team.as_str())
    .bind(info.name.as_str())
    .bind(json::to_string(&info.scopes))
    .bind(json::to_string(&info.grants))
    .bind(hash)
    .bind(info.created_at.0)
    .bind(info.expires_at.0)
    .execute(transaction)
    .await?;
    Ok(())
}

fn key_info(row: &AnyRow) -> Result<KeyInfo, Error> {
    Ok(KeyInfo {
        id: text_column(row, "id")?,
        name: text_column(row, "name")?,
        team: text_column(row, "team")?,
        scopes: json_column(row, "scopes")?,
        grants: json_column(row, "grants")?,
        created_at: Timestamp(row.try_get("created_at")?),
        expires_at: Timestamp(row.try_get("expires_at")?),
        last_used_at: optional_time_column(row, "last_used_at")?,
        revoked_at: optional_time_column(row, "revoked_at")?,
        replaced_by: optional_text_column(row, "replaced_by")?,
    })
}
