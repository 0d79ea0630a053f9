//! Records which master key encrypts the database's secrets, and changes that key.

use sqlx::{AnyConnection, Row};
use zeroshot_protocol::audit::AuditEvent;

use super::connections::StoredConnection;
use super::error::Error;
use super::store::Store;

/// The purpose for which the key that signs receipts is encrypted.
pub const RECEIPT_KEY_PURPOSE: &str = "receipt key";

impl Store {
    /// Returns the encrypted key that signs receipts. If there is none yet, `new` is stored.
    pub async fn receipt_key(&self, new: Vec<u8>) -> Result<Vec<u8>, Error> {
        let sql =
            "UPDATE master_key SET receipt_key = COALESCE(receipt_key, $1) RETURNING receipt_key";
        let mut transaction = self.writer.begin().await?;
        let ciphertext = sqlx::query_scalar(sql)
            .bind(new)
            .fetch_one(&mut *transaction)
            .await?;
        transaction.commit().await?;
        Ok(ciphertext)
    }

    pub async fn master_key_digest(&self) -> Result<Option<String>, Error> {
        Ok(sqlx::query_scalar("SELECT digest FROM master_key")
            .fetch_optional(&self.reader)
            .await?)
    }

    /// Changes the key and encrypts all secrets again, in one transaction. Fails if any server
    /// other than `server` is running. `reencrypt` is given each purpose and ciphertext. The audit
    /// entry says how many secrets changed.
    pub async fn change_master_key(
        &self,
        server: &str,
        old_digest: &str,
        new_digest: &str,
        reencrypt: impl Fn(&str, &[u8]) -> Option<Vec<u8>>,
        audit: AuditEvent,
    ) -> Result<(), Error> {
        let mut transaction = self.begin_audited(audit).await?;
        // The digest changes first, because that keeps servers from joining.
        let change = sqlx::query("UPDATE master_key SET digest = $2 WHERE digest = $1");
        let change = change
            .bind(old_digest)
            .bind(new_digest)
            .execute(&mut *transaction)
            .await?;
        let longest_other_lease = self.longest_other_lease(&mut *transaction, server).await?;
        if change.rows_affected() == 0 || !longest_other_lease.is_zero() {
            return Err(Error::OtherServersRunning);
        }
        // A server that was only frozen now exits at its next renewal.
        sqlx::query("UPDATE servers SET instance = ''")
            .execute(&mut *transaction)
            .await?;
        let changed = reencrypt_connections(&mut transaction, &reencrypt).await?
            + reencrypt_run_secrets(&mut transaction, &reencrypt).await?
            + reencrypt_by_id(&mut transaction, "triggers", &reencrypt).await?
            + reencrypt_by_id(&mut transaction, "receivers", &reencrypt).await?
            + reencrypt_by_id(&mut transaction, "accounts", &reencrypt).await?;
        reencrypt_receipt_key(&mut transaction, &reencrypt).await?;
        transaction.event.detail = format!("{changed} secrets");
        transaction.commit().await
    }
}

/// A receipt key that cannot be decrypted is dropped, so that the next start creates a new one.
async fn reencrypt_receipt_key(
    transaction: &mut AnyConnection,
    reencrypt: impl Fn(&str, &[u8]) -> Option<Vec<u8>>,
) -> Result<(), Error> {
    let ciphertext =
        sqlx::query_scalar("SELECT receipt_key FROM master_key WHERE receipt_key IS NOT NULL");
    let ciphertext: Option<Vec<u8>> = ciphertext.fetch_optional(&mut *transaction).await?;
    let change = match ciphertext.and_then(|ciphertext| reencrypt(RECEIPT_KEY_PURPOSE, &ciphertext))
    {
        Some(ciphertext) => sqlx::query("UPDATE master_key SET receipt_key = $1").bind(ciphertext),
        None => sqlx::query("UPDATE master_key SET receipt_key = NULL"),
    };
    Ok(change.execute(transaction).await.map(drop)?)
}

async fn reencrypt_connections(
    transaction: &mut AnyConnection,
    reencrypt: impl Fn(&str, &[u8]) -> Option<Vec<u8>>,
) -> Result<u64, Error> {
    let mut changed = 0;
    let query = sqlx::query("SELECT * FROM connections");
    for row in query.fetch_all(&mut *transaction).await? {
        let connection = StoredConnection::from_row(&row)?;
        if let Some(ciphertext) = reencrypt(&connection.purpose(), &connection.ciphertext) {
            let sql =
                "UPDATE connections SET sealed = $4 WHERE team = $1 AND owner = $2 AND name = $3";
            let query = connection
                .owner_scope
                .query(sql)
                .bind(connection.key.as_str())
                .bind(ciphertext);
            changed += query.execute(&mut *transaction).await?.rows_affected();
        }
    }
    Ok(changed)
}

async fn reencrypt_run_secrets(
    transaction: &mut AnyConnection,
    reencrypt: impl Fn(&str, &[u8]) -> Option<Vec<u8>>,
) -> Result<u64, Error> {
    let mut changed = 0;
    let all = sqlx::query("SELECT id, run, sealed FROM secrets JOIN runs ON number = run");
    for row in all.fetch_all(&mut *transaction).await? {
        if let Some(ciphertext) = reencrypt(row.try_get("id")?, row.try_get("sealed")?) {
            let query = sqlx::query("UPDATE secrets SET sealed = $1 WHERE run = $2");
            let query = query.bind(ciphertext).bind(row.try_get::<i64, _>("run")?);
            changed += query.execute(&mut *transaction).await?.rows_affected();
        }
    }
    Ok(changed)
}

/// Encrypts the column `sealed` again, in a table whose rows use their `id` as the purpose.
async fn reencrypt_by_id(
    transaction: &mut AnyConnection,
    table: &str,
    reencrypt: impl Fn(&str, &[u8]) -> Option<Vec<u8>>,
) -> Result<u64, Error> {
    let mut changed = 0;
    let all = format!("SELECT id, sealed FROM {table}");
    let update = format!("UPDATE {table} SET sealed = $1 WHERE id = $2");
    for row in sqlx::query(&all).fetch_all(&mut *transaction).await? {
        let id: &str = row.try_get("id")?;
        if let Some(ciphertext) = reencrypt(id, row.try_get("sealed")?) {
            let query = sqlx::query(&update).bind(ciphertext).bind(id);
            changed += query.execute(&mut *transaction).await?.rows_affected();
        }
    }
    Ok(changed)
}
