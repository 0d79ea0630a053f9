//! Stored connections, whose values are sealed.

use serde::{Deserialize, Serialize};
use sqlx::Row;
use sqlx::any::AnyRow;
use zeroshot_protocol::audit::AuditEvent;
use zeroshot_protocol::json;
use zeroshot_protocol::plan::{ConnectionKey, Variable};
use zeroshot_protocol::text::Label;

use super::{Error, OwnerScope, Store, json_column, optional_text_column, text_column};

#[derive(Debug, Clone, PartialEq)]
pub struct StoredConnection {
    pub shelf: OwnerScope,
    pub key: ConnectionKey,
    pub fields: Vec<Variable>,
    /// The name of the key that stored it, unless that was an admin's.
    pub author: Option<Label>,
    pub sealed: Vec<u8>,
}

/// What decides which stored connections a key may use.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Holder {
    Admin,
    Member {
        name: Label,
        granted: Vec<ConnectionKey>,
    },
}

impl Holder {
    /// The key's name, unless it is an admin's.
    pub fn member(&self) -> Option<&Label> {
        match self {
            Self::Admin => None,
            Self::Member { name, .. } => Some(name),
        }
    }

    pub fn may_use(&self, connection: &StoredConnection) -> bool {
        match self {
            Self::Admin => true,
            Self::Member { name, granted } => {
                granted.contains(&connection.key) || connection.author.as_ref() == Some(name)
            }
        }
    }
}

impl StoredConnection {
    /// What its values are sealed for, so that they open in no other row.
    pub fn purpose(&self) -> String {
        json::to_string(&(&self.shelf.team, &self.shelf.user, &self.key))
    }

    pub(super) fn from_row(row: &AnyRow) -> Result<Self, Error> {
        Ok(Self {
            shelf: OwnerScope::from_row(row)?,
            key: text_column(row, "name")?,
            fields: json_column(row, "fields")?,
            author: optional_text_column(row, "author")?,
            sealed: row.try_get("sealed")?,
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
            shelf,
            key,
            fields,
            author,
            sealed,
        } = connection;
        let mut transaction = self.begin_audited_in(&shelf.team, audit).await?;
        shelf
            .check_room(&mut transaction, "connections", key.as_str())
            .await?;
        let query = shelf.query(
            "INSERT INTO connections (team, owner, name, fields, author, sealed)
             VALUES ($1, $2, $3, $4, $5, $6)
             ON CONFLICT (team, owner, name) DO UPDATE SET fields = $4, author = $5, sealed = $6",
        );
        let query = query.bind(key.as_str()).bind(json::to_string(fields));
        let query = query
            .bind(author.as_ref().map_or("", Label::as_str))
            .bind(sealed);
        query.execute(&mut *transaction).await?;
        transaction.commit().await
    }

    /// Those on the shelf, and after a user's, those on the team's.
    pub async fn connections(&self, shelf: &OwnerScope) -> Result<Vec<StoredConnection>, Error> {
        let query = shelf.query(
            "SELECT * FROM connections WHERE team = $1 AND owner IN ($2, '') ORDER BY owner DESC, name",
        );
        query
            .fetch_all(&self.reader)
            .await?
            .iter()
            .map(StoredConnection::from_row)
            .collect()
    }

    pub async fn delete_connection(
        &self,
        shelf: &OwnerScope,
        key: &ConnectionKey,
        audit: AuditEvent,
    ) -> Result<bool, Error> {
        self.take_off(shelf, "connections", key.as_str(), audit)
            .await
    }
}
