//! Stored connections. Their values are encrypted, and the store never sees them in the clear.

use sqlx::Row;
use sqlx::any::AnyRow;
use zeroshot_protocol::audit::AuditEvent;
use zeroshot_protocol::json;
use zeroshot_protocol::plan::{ConnectionKey, Variable};

use super::columns::{json_column, optional_text_column, text_column};
use super::error::Error;
use super::owner_scope::OwnerScope;
use super::store::Store;
use super::user_id::UserId;

#[derive(Debug, Clone, PartialEq)]
pub struct StoredConnection {
    pub owner_scope: OwnerScope,
    pub key: ConnectionKey,
    pub fields: Vec<Variable>,
    /// The user who stored the connection, or `None` if an admin stored it.
    pub author: Option<UserId>,
    pub ciphertext: Vec<u8>,
}

impl StoredConnection {
    pub fn is_from_admin(&self) -> bool {
        self.author.is_none()
    }

    /// Returns the purpose for which the values are encrypted, so that they cannot be decrypted as
    /// part of another row.
    pub fn purpose(&self) -> String {
        json::to_string(&(&self.owner_scope.team, &self.owner_scope.user, &self.key))
    }

    pub(super) fn from_row(row: &AnyRow) -> Result<Self, Error> {
        Ok(Self {
            owner_scope: OwnerScope::from_row(row)?,
            key: text_column(row, "name")?,
            fields: json_column(row, "fields")?,
            author: optional_text_column(row, "author")?,
            ciphertext: row.try_get("sealed")?,
        })
    }
}

impl Store {
    pub async fn set_connection(
        &self,
        connection: &StoredConnection,
        audit: AuditEvent,
    ) -> Result<(), Error> {
        let StoredConnection {
            owner_scope,
            key,
            fields,
            author,
            ciphertext,
        } = connection;
        let mut transaction = self.begin_audited_in(&owner_scope.team, audit).await?;
        owner_scope
            .check_capacity(&mut transaction, "connections", key.as_str())
            .await?;
        let query = owner_scope.query(
            "INSERT INTO connections (team, owner, name, fields, author, sealed)
             VALUES ($1, $2, $3, $4, $5, $6)
             ON CONFLICT (team, owner, name) DO UPDATE SET fields = $4, author = $5, sealed = $6",
        );
        let query = query.bind(key.as_str()).bind(json::to_string(fields));
        let query = query
            .bind(author.as_ref().map_or("", UserId::as_str))
            .bind(ciphertext);
        query.execute(&mut *transaction).await?;
        transaction.commit().await
    }

    /// Returns the connections of a scope. A user's connections are followed by those of the team.
    pub async fn connections(
        &self,
        owner_scope: &OwnerScope,
    ) -> Result<Vec<StoredConnection>, Error> {
        let query = owner_scope.query(
            "SELECT * FROM connections WHERE team = $1 AND owner IN ($2, '')
             ORDER BY owner DESC, name",
        );
        let rows = query.fetch_all(&self.reader).await?;
        rows.iter().map(StoredConnection::from_row).collect()
    }

    pub async fn delete_connection(
        &self,
        owner_scope: &OwnerScope,
        key: &ConnectionKey,
        audit: AuditEvent,
    ) -> Result<bool, Error> {
        self.delete_item(owner_scope, "connections", key.as_str(), audit)
            .await
    }
}
