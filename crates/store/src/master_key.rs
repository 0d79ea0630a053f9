//! Which key the database's secrets are sealed under, and changing it.

use sqlx::{AnyConnection, Row};
use zeroshot_protocol::audit::AuditEvent;

use super::{Error, Store, StoredConnection};

/// What the key that signs receipts is sealed for.
pub const RECEIPT_KEY: &str = "receipt key";

impl Store {
    /// The sealed key that signs receipts, which is `new` unless there is one.
    pub async fn receipt_key(&self, new: Vec<u8>) -> Result<Vec<u8>, Error> {
        let sql =
            "UPDATE master_key SET receipt_key = COALESCE(receipt_key, $1) RETURNING receipt_key";
        let mut transaction = self.writer.begin().await?;
        let sealed = sqlx::query_scalar(sql)
            .bind(new)
            .fetch_one(&mut *transaction)
            .await?;
        transaction.commit().await?;
        Ok(sealed)
    }

    pub async fn master_key_digest(&self) -> Result<Option<String>, Error> {
        Ok(sqlx::query_scalar("SELECT digest FROM master_key")
            .fetch_optional(&self.reader)
            .await?)
    }

    /// Changes the key and all secrets in one transaction, while no server but `server` is alive.
    /// `reseal` is given a purpose and what is sealed for it. The audit entry says how many changed.
    pub async fn change_master_key(
        &self,
        server: &str,
        [old_digest, new_digest]: [&str; 2],
        reseal: impl Fn(&str, &[u8]) -> Option<Vec<u8>>,
        audit: AuditEvent,
    ) -> Result<(), Error> {
        let mut transaction = self.begin_audited(audit).await?;
        // First, since it keeps servers from joining.
        let change = sqlx::query("UPDATE master_key SET digest = $2 WHERE digest = $1");
        let change = change
            .bind(old_digest)
            .bind(new_digest)
            .execute(&mut *transaction)
            .await?;
        if change.rows_affected() == 0
            || !self
                .others_lease(&mut *transaction, server)
                .await?
                .is_zero()
        {
            return Err(Error::OthersAlive);
        }
        // One that was only frozen ends at its next renewal.
        sqlx::query("UPDATE servers SET instance = ''")
            .execute(&mut *transaction)
            .await?;
        let changed = reseal_connections(&mut transaction, &reseal).await?
            + reseal_runs(&mut transaction, &reseal).await?;
        reseal_receipt_key(&mut transaction, &reseal).await?;
        transaction.event.detail = format!("{changed} secrets");
        transaction.commit().await
    }
}

/// One that cannot be opened is dropped, so that the next start makes another.
async fn reseal_receipt_key(
    transaction: &mut AnyConnection,
    reseal: impl Fn(&str, &[u8]) -> Option<Vec<u8>>,
) -> Result<(), Error> {
    let sealed =
        sqlx::query_scalar("SELECT receipt_key FROM master_key WHERE receipt_key IS NOT NULL");
    let sealed: Option<Vec<u8>> = sealed.fetch_optional(&mut *transaction).await?;
    let change = match sealed.and_then(|sealed| reseal(RECEIPT_KEY, &sealed)) {
        Some(sealed) => sqlx::query("UPDATE master_key SET receipt_key = $1").bind(sealed),
        None => sqlx::query("UPDATE master_key SET receipt_key = NULL"),
    };
    Ok(change.execute(transaction).await.map(drop)?)
}

async fn reseal_connections(
    transaction: &mut AnyConnection,
    reseal: impl Fn(&str, &[u8]) -> Option<Vec<u8>>,
) -> Result<u64, Error> {
    let mut changed = 0;
    for row in sqlx::query("SELECT * FROM connections")
        .fetch_all(&mut *transaction)
        .await?
    {
        let connection = StoredConnection::from_row(&row)?;
        if let Some(sealed) = reseal(&connection.purpose(), &connection.sealed) {
            let sql =
                "UPDATE connections SET sealed = $4 WHERE team = $1 AND owner = $2 AND name = $3";
            let query = connection
                .shelf
                .query(sql)
                .bind(connection.key.as_str())
                .bind(sealed);
            changed += query.execute(&mut *transaction).await?.rows_affected();
        }
    }
    Ok(changed)
}

async fn reseal_runs(
    transaction: &mut AnyConnection,
    reseal: impl Fn(&str, &[u8]) -> Option<Vec<u8>>,
) -> Result<u64, Error> {
    let mut changed = 0;
    let all = sqlx::query("SELECT id, run, sealed FROM secrets JOIN runs ON number = run");
    for row in all.fetch_all(&mut *transaction).await? {
        if let Some(sealed) = reseal(row.try_get("id")?, row.try_get("sealed")?) {
            let query = sqlx::query("UPDATE secrets SET sealed = $1 WHERE run = $2");
            let query = query.bind(sealed).bind(row.try_get::<i64, _>("run")?);
            changed += query.execute(&mut *transaction).await?.rows_affected();
        }
    }
    Ok(changed)
}
