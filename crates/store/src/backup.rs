//! Copying all that lasts from one store to another. A backup is such a copy in a SQLite file, so
//! either database can be restored from either.

use futures_util::TryStreamExt;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Column, Executor, Row, ValueRef};
use zeroshot_protocol::audit::AuditEvent;

use super::queue::UNFINISHED;
use super::{Error, Store};

/// All but `servers`, in an order that satisfies their references.
const TABLES: [&str; 12] = [
    "master_key",
    "teams",
    "api_keys",
    "connections",
    "profiles",
    "audit",
    "runs",
    "definitions",
    "secrets",
    "ledger",
    "spending",
    "packs",
];

impl Store {
    /// Fills this empty store with a backup of `other`, which may be in use.
    pub async fn copy_from(&self, other: &Store) -> Result<(), Error> {
        let mut transaction = self.writer.begin().await?;
        self.copy_tables(other, &mut transaction).await?;
        Ok(transaction.commit().await?)
    }

    /// Fills this empty store from a backup.
    pub async fn restore_from(&self, backup: &Store, audit: AuditEvent) -> Result<(), Error> {
        let mut transaction = self.begin_audited(audit).await?;
        self.copy_tables(backup, &mut transaction).await?;
        transaction.commit().await
    }

    /// Copies one moment of `other`. The copy's unfinished runs are marked to be ended, since their
    /// originals may have been stopped or delivered since.
    async fn copy_tables(&self, other: &Store, to: &mut AnyConnection) -> Result<(), Error> {
        let mut from = other.reader.begin().await?;
        if other.dialect.postgres.is_some() {
            from.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY")
                .await?;
            from.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
                .await?;
        }
        for table in TABLES {
            let all = format!("SELECT * FROM {table}");
            if to
                .fetch_optional(&*format!("{all} LIMIT 1"))
                .await?
                .is_some()
            {
                return Err(Error::NotEmpty);
            }
            let mut rows = from.fetch(&*all);
            while let Some(row) = rows.try_next().await? {
                insert(to, table, &row).await?;
            }
        }
        let mark = "UPDATE runs SET owner = NULL, stop_requested = 1, is_restored = 1";
        to.execute(&*format!("{mark} WHERE {UNFINISHED}")).await?;
        if self.dialect.postgres.is_some() {
            to.execute(
                "SELECT setval(pg_get_serial_sequence('runs', 'number'), MAX(number)) FROM runs",
            )
            .await?;
        }
        Ok(())
    }

    /// Leaves a SQLite store whole in its one file.
    pub async fn close(self) -> Result<(), Error> {
        self.reader.close().await;
        self.make_whole().await?;
        self.leave().await;
        Ok(())
    }

    pub async fn leave(self) {
        self.reader.close().await;
        self.writer.close().await;
    }

    /// Moves all of a SQLite store into its main file.
    pub async fn make_whole(&self) -> Result<(), Error> {
        Ok(self
            .writer
            .execute("PRAGMA wal_checkpoint(TRUNCATE)")
            .await
            .map(drop)?)
    }
}

async fn insert(to: &mut AnyConnection, table: &str, row: &AnyRow) -> Result<(), Error> {
    // A null has no type that both databases would agree on, and is every such column's default.
    let names = row.columns().iter().map(Column::name);
    let names: Vec<_> = names
        .filter(|name| row.try_get_raw(*name).is_ok_and(|value| !value.is_null()))
        .collect();
    let places: Vec<_> = (1..=names.len()).map(|place| format!("${place}")).collect();
    let sql = format!(
        "INSERT INTO {table} ({}) VALUES ({})",
        names.join(", "),
        places.join(", ")
    );
    let mut query = sqlx::query(&sql);
    for name in names {
        query = match (row.try_get::<i64, _>(name), row.try_get::<&str, _>(name)) {
            (Ok(number), _) => query.bind(number),
            (_, Ok(text)) => query.bind(text),
            _ => query.bind(row.try_get::<&[u8], _>(name)?),
        };
    }
    Ok(query.execute(to).await.map(drop)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn no_table_is_left_out() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::sqlite(&folder.path().join("test.sqlite"))
            .await
            .unwrap();
        store.migrate().await.unwrap();
        let names = "SELECT name FROM sqlite_master WHERE type = 'table' ORDER BY name";
        let mut left_out: Vec<String> = sqlx::query_scalar(names)
            .fetch_all(&store.reader)
            .await
            .unwrap();
        left_out.retain(|name| !TABLES.contains(&name.as_str()));
        assert_eq!(left_out, ["_sqlx_migrations", "servers", "sqlite_sequence"]);
    }
}
