//! Checks the format version of a database, and migrates it.

use std::cmp::Ordering;
use std::path::Path;

use sqlx::migrate::MigrateError;
use zeroshot_ledger::FORMAT_VERSION;

use super::error::Error;
use super::store::Store;

impl Store {
    /// Creates the tables or brings them up to date. A newer version's tables are not touched.
    ///
    /// The caller must make sure that no process of an older version is using the database.
    pub async fn migrate(&self) -> Result<(), Error> {
        match self.dialect.migrator.run(&self.writer).await {
            Err(MigrateError::VersionMissing(_)) => Err(Error::FormatTooNew),
            migrated => Ok(migrated?),
        }
    }

    /// Fails unless the database has the current format, and never changes it.
    pub async fn check_version(&self) -> Result<(), Error> {
        let version: Option<i64> = sqlx::query_scalar("SELECT MAX(version) FROM _sqlx_migrations")
            .fetch_one(&self.reader)
            .await?;
        match version.map(|version| version.cmp(&(FORMAT_VERSION as i64))) {
            None => Err(Error::Database(sqlx::Error::RowNotFound)),
            Some(Ordering::Less) => Err(Error::FormatTooOld),
            Some(Ordering::Equal) => Ok(()),
            Some(Ordering::Greater) => Err(Error::FormatTooNew),
        }
    }

    /// Returns true if an earlier version has stored data here, and it is not migrated yet.
    pub async fn is_outdated(&self) -> Result<bool, Error> {
        match self.check_version().await {
            Err(Error::FormatTooOld) => Ok(true),
            Err(error) if error.is_retryable() => Err(error),
            // A new database has no tables, and `migrate` reports a newer one.
            _ => Ok(false),
        }
    }

    /// Writes a consistent copy of a SQLite database, of any format, to a new file.
    pub async fn copy_to_file(&self, file: &Path) -> Result<(), Error> {
        let copy = sqlx::query("VACUUM INTO $1").bind(file.display().to_string());
        copy.execute(&self.reader).await?;
        Ok(())
    }
}
