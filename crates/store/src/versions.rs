//! The version of the database's tables.

use sqlx::Row;
use sqlx::migrate::MigrateError;

use super::{Error, Store};

impl Store {
    /// Creates the tables or brings them up to date. A newer version's are not touched.
    pub async fn migrate(&self) -> Result<(), Error> {
        self.dialect
            .migrator
            .run(&self.writer)
            .await
            .map_err(|error| match error {
                MigrateError::VersionMissing(_) => Error::Newer,
                error => error.into(),
            })
    }

    /// For a command that works beside a server, and must not change the tables under it.
    pub async fn check_version(&self) -> Result<(), Error> {
        let query = sqlx::query("SELECT MAX(version) AS version FROM _sqlx_migrations");
        let found: Option<i64> = query.fetch_one(&self.reader).await?.try_get("version")?;
        match found.cmp(
            &self
                .dialect
                .migrator
                .iter()
                .map(|migration| migration.version)
                .max(),
        ) {
            std::cmp::Ordering::Less => Err(Error::Older),
            std::cmp::Ordering::Equal => Ok(()),
            std::cmp::Ordering::Greater => Err(Error::Newer),
        }
    }
}
