//! Stored profiles.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};
use zeroshot_protocol::audit::AuditEvent;
use zeroshot_protocol::graph::Graph;
use zeroshot_protocol::json;
use zeroshot_protocol::plan::RuntimePlan;
use zeroshot_protocol::profiles::{ProfileInfo, ProfileName};
use zeroshot_protocol::submission::Environment;

use super::{Error, Holder, OwnerScope, Store, json_column, text_column};

#[derive(Serialize, Deserialize)]
pub struct ProfileBody {
    pub graph: Graph,
    pub runtime: RuntimePlan,
    pub environment: Option<Environment>,
    pub text: Option<String>,
    /// The rights of the key that wrote it, at that time.
    pub author: Holder,
}

pub struct StoredProfile {
    pub info: ProfileInfo,
    pub body: ProfileBody,
    /// A digest of the stored body, which changes with every edit.
    pub revision: String,
}

pub struct ProfileWrite {
    pub name: ProfileName,
    pub body: ProfileBody,
    /// If false, the shelf's default stays as it is.
    pub set_default: bool,
    pub precondition: Precondition,
}

/// What must be true of the stored profile for a write to replace it.
pub enum Precondition {
    None,
    Absent,
    Revision(String),
}

impl Store {
    /// Stores a profile if its precondition holds. One that is replaced keeps its id, and stays the
    /// default.
    pub async fn set_profile(
        &self,
        shelf: &OwnerScope,
        write: ProfileWrite,
        audit: AuditEvent,
    ) -> Result<StoredProfile, Error> {
        let ProfileWrite {
            name,
            body,
            set_default,
            precondition,
        } = write;
        // The team's lock keeps other writers out between the comparison and the write.
        let mut transaction = self.begin_audited_in(&shelf.team, audit).await?;
        precondition.check(&mut transaction, shelf, &name).await?;
        shelf
            .check_room(&mut transaction, "profiles", name.as_str())
            .await?;
        let text = json::to_string(&body);
        let query = shelf.query(
            "INSERT INTO profiles (team, owner, name, id, body) VALUES ($1, $2, $3, $4, $5)
             ON CONFLICT (team, owner, name) DO UPDATE SET body = $5 RETURNING id, name, is_default",
        );
        let query = query
            .bind(name.as_str())
            .bind(uuid::Uuid::now_v7().to_string());
        let rows = query.bind(&text).fetch_all(&mut *transaction).await?;
        let mut info = info(shelf, rows.first().ok_or(sqlx::Error::RowNotFound)?)?;
        if set_default {
            mark_default(&mut transaction, shelf, Some(&name)).await?;
            info.is_default = true;
        }
        transaction.commit().await?;
        Ok(StoredProfile {
            info,
            body,
            revision: revision_of(&text),
        })
    }

    pub async fn profiles(&self, shelf: &OwnerScope) -> Result<Vec<ProfileInfo>, Error> {
        let query = shelf.query(
            "SELECT id, name, is_default FROM profiles WHERE team = $1 AND owner = $2 ORDER BY name",
        );
        query
            .fetch_all(&self.reader)
            .await?
            .iter()
            .map(|row| info(shelf, row))
            .collect()
    }

    /// The profile of this name, or without one the default.
    pub async fn profile(
        &self,
        shelf: &OwnerScope,
        name: Option<&ProfileName>,
    ) -> Result<Option<StoredProfile>, Error> {
        let query = shelf.query(
            "SELECT * FROM profiles
             WHERE team = $1 AND owner = $2 AND (name = $3 OR $3 = '' AND is_default = 1)",
        );
        let row = query
            .bind(name.map_or("", ProfileName::as_str))
            .fetch_optional(&self.reader)
            .await?;
        row.map(|row| {
            Ok(StoredProfile {
                info: info(shelf, &row)?,
                body: json_column(&row, "body")?,
                revision: revision_of(row.try_get("body")?),
            })
        })
        .transpose()
    }

    pub async fn set_default_profile(
        &self,
        shelf: &OwnerScope,
        name: Option<&ProfileName>,
        audit: AuditEvent,
    ) -> Result<(), Error> {
        let mut transaction = self.begin_audited_in(&shelf.team, audit).await?;
        mark_default(&mut transaction, shelf, name).await?;
        transaction.commit().await
    }

    pub async fn delete_profile(
        &self,
        shelf: &OwnerScope,
        name: &ProfileName,
        audit: AuditEvent,
    ) -> Result<bool, Error> {
        self.take_off(shelf, "profiles", name.as_str(), audit).await
    }
}

impl Precondition {
    async fn check(
        &self,
        transaction: &mut AnyConnection,
        shelf: &OwnerScope,
        name: &ProfileName,
    ) -> Result<(), Error> {
        let query =
            shelf.query("SELECT body FROM profiles WHERE team = $1 AND owner = $2 AND name = $3");
        let row = query
            .bind(name.as_str())
            .fetch_optional(transaction)
            .await?;
        let current = row
            .map(|row| row.try_get("body").map(revision_of))
            .transpose()?;
        match self {
            Self::Absent if current.is_some() => Err(Error::ProfileExists(name.clone())),
            Self::Revision(expected) if current.as_ref() != Some(expected) => {
                Err(Error::ProfileChanged(name.clone()))
            }
            _ => Ok(()),
        }
    }
}

async fn mark_default(
    transaction: &mut AnyConnection,
    shelf: &OwnerScope,
    name: Option<&ProfileName>,
) -> Result<(), Error> {
    let query = shelf.query(
        "UPDATE profiles SET is_default = CASE WHEN name = $3 THEN 1 ELSE 0 END
         WHERE team = $1 AND owner = $2",
    );
    query
        .bind(name.map_or("", ProfileName::as_str))
        .execute(transaction)
        .await?;
    Ok(())
}

fn revision_of(body: &str) -> String {
    hex::encode(Sha256::digest(body))
}

fn info(shelf: &OwnerScope, row: &AnyRow) -> Result<ProfileInfo, Error> {
    Ok(ProfileInfo {
        id: row.try_get("id")?,
        name: text_column(row, "name")?,
        scope: shelf.owner(),
        is_default: row.try_get::<i64, _>("is_default")? == 1,
    })
}
