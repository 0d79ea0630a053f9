//! The migrations between format versions, which are compiled into the binary.
//!
//! Migration N brings a database from format N - 1 to format N, with all its ledger entries. A
//! released migration is never edited, because its checksum is stored in every database.

use std::borrow::Cow;

use sqlx::migrate::{Migration, MigrationType, Migrator};
use zeroshot_ledger::FORMAT_VERSION;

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

/// Builds the migrator by hand, because `sqlx::migrate!` would compile sqlx and SQLite a second
/// time for the host.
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
