//! The team or user that owns a stored connection or profile.

use sqlx::any::{AnyArguments, AnyRow};
use sqlx::query::Query;
use sqlx::{Any, AnyConnection, Row};
use zeroshot_protocol::audit::AuditEvent;
use zeroshot_protocol::teams::Owner;
use zeroshot_protocol::text::{Label, Name};

use super::columns::{optional_text_column, text_column};
use super::error::Error;
use super::store::Store;
use super::user_id::UserId;

/// The limit on a scope's connections, and on its profiles. It keeps a list small enough for the
/// released client.
const MAX_ITEMS: i64 = 256;

/// A team, or one user in it.
#[derive(Debug, Clone, PartialEq)]
pub struct OwnerScope {
    pub team: Name,
    pub user: Option<UserId>,
}

impl OwnerScope {
    pub fn owner(&self) -> Owner {
        if self.user.is_some() {
            Owner::User
        } else {
            Owner::Org
        }
    }

    /// Returns a query with `$1` and `$2` bound to the values of the columns `team` and `owner`.
    pub(super) fn query<'q>(&'q self, sql: &'q str) -> Query<'q, Any, AnyArguments<'q>> {
        sqlx::query(sql)
            .bind(self.team.as_str())
            .bind(self.user.as_ref().map_or("", UserId::as_str))
    }

    pub(super) fn from_row(row: &AnyRow) -> Result<Self, Error> {
        Ok(Self {
            team: text_column(row, "team")?,
            user: optional_text_column(row, "owner")?,
        })
    }

    /// Fails if the scope is full, unless `name` would replace an item.
    pub(super) async fn check_capacity(
        &self,
        transaction: &mut AnyConnection,
        table: &'static str,
        name: &str,
    ) -> Result<(), Error> {
        let sql =
            format!("SELECT COUNT(*) FROM {table} WHERE team = $1 AND owner = $2 AND name <> $3");
        let row = self.query(&sql).bind(name).fetch_one(transaction).await?;
        check_room(row.try_get(0)?, table)
    }
}

/// Fails if a team has too many rules of one kind, unless `name` would replace one.
pub(super) async fn check_team_capacity(
    transaction: &mut AnyConnection,
    table: &'static str,
    team: &Name,
    name: &Label,
) -> Result<(), Error> {
    let sql = format!("SELECT COUNT(*) FROM {table} WHERE team = $1 AND name <> $2");
    let query = sqlx::query_scalar(&sql)
        .bind(team.as_str())
        .bind(name.as_str());
    check_room(query.fetch_one(transaction).await?, table)
}

fn check_room(others: i64, table: &'static str) -> Result<(), Error> {
    if others >= MAX_ITEMS {
        return Err(Error::ScopeFull(MAX_ITEMS, table));
    }
    Ok(())
}

impl Store {
    /// Deletes an item. Returns false, and records nothing, if there was none.
    pub(super) async fn delete_item(
        &self,
        owner_scope: &OwnerScope,
        table: &str,
        name: &str,
        audit: AuditEvent,
    ) -> Result<bool, Error> {
        let mut transaction = self.begin_audited_in(&owner_scope.team, audit).await?;
        let sql = format!("DELETE FROM {table} WHERE team = $1 AND owner = $2 AND name = $3");
        let delete = owner_scope.query(&sql).bind(name);
        if delete.execute(&mut *transaction).await?.rows_affected() == 0 {
            return Ok(false);
        }
        transaction.commit().await?;
        Ok(true)
    }
}
