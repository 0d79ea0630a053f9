//! The format version of a database, and the migrations between versions.
//!
//! Migration N brings a database from format N - 1 to format N, with all its ledger entries. A
//! released migration is never edited, because its checksum is stored in every database.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::path::Path;

use sqlx::migrate::{MigrateError, Migration, MigrationType, Migrator};
use zeroshot_ledger::FORMAT_VERSION;

use super::{Error, Store};

/// The description and the SQL of each migration, in order.
type Migrations = [(&'static str, &'static str); FORMAT_VERSION];

macro_rules! migrations {
    ($database:literal) => {
        [
            ("initial", migrations!($database, "0001_initial")),
            ("format 2", migrations!($database, "0002_format_2")),
        ]
    };
    ($database:literal, $name:literal) => {
        include_str!(concat!(
            "../../../migrations/",
            $database,
            "/",
            $name,
            ".sql"
        ))
    };
}

pub(super) const SQLITE_MIGRATIONS: Migrations = migrations!("sqlite");
pub(super) const POSTGRES_MIGRATIONS: Migrations = migrations!("postgres");

/// This replaces `sqlx::migrate!`, which would compile sqlx and SQLite a second time for the host.
pub(super) fn migrator(migrations: Migrations) -> Migrator {
    let migrations = (1..).zip(migrations).map(|(version, (description, sql))| {
        let kind = MigrationType::Simple;
        Migration::new(version, description.into(), kind, sql.into(), false)
    });
    Migrator {
        migrations: Cow::Owned(migrations.collect()),
        ..Migrator::DEFAULT
    }
}

impl Store {
    /// Creates the tables or brings them up to date. A newer version's tables are not touched.
    ///
    /// The caller must make sure that no process of an older version is using the database.
    pub async fn migrate(&self) -> Result<(), Error> {
        match self.dialect.migrator.run(&self.writer).await {
            Err(MigrateError::VersionMissing(_)) => Err(Error::Newer),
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
            Some(Ordering::Less) => Err(Error::Older),
            Some(Ordering::Equal) => Ok(()),
            Some(Ordering::Greater) => Err(Error::Newer),
        }
    }

    /// Returns true if an earlier version has stored data here, and it is not migrated yet.
    pub async fn is_outdated(&self) -> Result<bool, Error> {
        match self.check_version().await {
            Err(Error::Older) => Ok(true),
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
