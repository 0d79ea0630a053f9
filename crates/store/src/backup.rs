//! Copies the durable data of one store to another. A backup is such a copy in a SQLite file, so a
//! backup of either database can be restored into either.

use futures_util::TryStreamExt;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Column, Executor, Row, ValueRef};
use zeroshot_protocol::audit::AuditEvent;

use super::commands::Command;
use super::conditions::UNFINISHED;
use super::error::Error;
use super::run_number::RunNumber;
use super::store::Store;

/// Every table except `devices`, `servers` and `uploads`, in an order that satisfies their foreign keys.
const TABLES: [&str; 28] = [
    "master_key",
    "teams",
    "learned_hosts",
    "users",
    "api_keys",
    "accounts",
    "group_rules",
    "trust_rules",
    "used_id_tokens",
    "connections",
    "profiles",
    "audit",
    "runs",
    "definitions",
    "commands",
    "secrets",
    "ledger",
    "spending",
    "costs",
    "packs",
    "dependencies",
    "plans",
    "triggers",
    "firings",
    "status_comments",
    "receivers",
    "notifications",
    "background_tasks",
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

    /// Copies a consistent snapshot of `other`. The copy's unfinished runs are marked to be ended,
    /// because their originals may have been stopped or delivered since.
    async fn copy_tables(&self, other: &Store, to: &mut AnyConnection) -> Result<(), Error> {
        let mut from = other.reader.begin().await?;
        if other.dialect.postgres_url.is_some() {
            from.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY")
                .await?;
            from.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
                .await?;
        }
        for table in TABLES {
            let all = format!("SELECT * FROM {table}");
            let first_row = to.fetch_optional(&*format!("{all} LIMIT 1")).await?;
            if first_row.is_some() {
                return Err(Error::NotEmpty);
            }
            let mut rows = from.fetch(&*all);
            while let Some(row) = rows.try_next().await? {
                insert(to, table, &row).await?;
            }
        }
        self.mark_restored(to).await?;
        if self.dialect.postgres_url.is_some() {
            to.execute(
                "SELECT setval(pg_get_serial_sequence('runs', 'number'), MAX(number)) FROM runs",
            )
            .await?;
        }
        Ok(())
    }

    /// Treats the unfinished runs as restored if this Postgres database has been loaded from a
    /// dump.
    pub async fn detect_restored_dump(&self) -> Result<(), Error> {
        if self.is_sqlite() {
            return Ok(());
        }
        let oid = "CAST(CAST(CAST('runs' AS regclass) AS oid) AS BIGINT)";
        let update =
            format!("UPDATE database_identity SET runs_oid = {oid} WHERE runs_oid <> {oid}");
        let mut transaction = self.writer.begin().await?;
        if transaction.execute(&*update).await?.rows_affected() > 0 {
            self.mark_restored(&mut transaction).await?;
        }
        Ok(transaction.commit().await?)
    }

    /// Marks each unfinished run to be ended by the next server, so that it waits for `resume`.
    /// Triggers are paused, since they would fire again for all that their originals have handled.
    async fn mark_restored(&self, transaction: &mut AnyConnection) -> Result<(), Error> {
        transaction
            .execute("UPDATE triggers SET is_paused = 1")
            .await?;
        transaction
            .execute("DELETE FROM background_tasks WHERE kind = 'status_comment'")
            .await?;
        let mark = format!(
            "UPDATE runs SET owner = NULL, is_restored = 1 WHERE {UNFINISHED} RETURNING number"
        );
        let runs: Vec<i64> = sqlx::query_scalar(&mark)
            .fetch_all(&mut *transaction)
            .await?;
        for run in runs {
            self.insert_command(transaction, RunNumber(run), &Command::Stop, None)
                .await?;
        }
        Ok(())
    }
}

async fn insert(to: &mut AnyConnection, table: &str, row: &AnyRow) -> Result<(), Error> {
    // Nulls are left out. A null has no type that both databases accept, and is the default of
    // every nullable column.
    let names = row.columns().iter().map(Column::name);
    let names: Vec<_> = names
        .filter(|name| row.try_get_raw(*name).is_ok_and(|value| !value.is_null()))
        .collect();
    let placeholders: Vec<_> = (1..=names.len()).map(|index| format!("${index}")).collect();
    let sql = format!(
        "INSERT INTO {table} ({}) VALUES ({})",
        names.join(", "),
        placeholders.join(", ")
    );
    let mut query = sqlx::query(&sql);
    for name in names {
        query = if let Ok(number) = row.try_get::<i64, _>(name) {
            query.bind(number)
        } else if let Ok(text) = row.try_get::<&str, _>(name) {
            query.bind(text)
        } else if let Ok(sum) = row.try_get::<f64, _>(name) {
            query.bind(sum)
        } else {
            query.bind(row.try_get::<&[u8], _>(name)?)
        };
    }
    Ok(query.execute(to).await.map(drop)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_backup_covers_every_durable_table() {
        let directory = tempfile::tempdir().unwrap();
        let store = Store::sqlite(&directory.path().join("test.sqlite"))
            .await
            .unwrap();
        store.migrate().await.unwrap();
        let names = "SELECT name FROM sqlite_master WHERE type = 'table' ORDER BY name";
        let mut left_out: Vec<String> = sqlx::query_scalar(names)
            .fetch_all(&store.reader)
            .await
            .unwrap();
        left_out.retain(|name| !TABLES.contains(&name.as_str()));
        assert_eq!(
            left_out,
            [
                "_sqlx_migrations",
                "devices",
                "servers",
                "sqlite_sequence",
                "uploads"
            ]
        );
    }
}
