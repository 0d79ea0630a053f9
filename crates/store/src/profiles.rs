//! Stored profiles.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};
use zeroshot_protocol::audit::AuditEvent;
use zeroshot_protocol::environment::Environment;
use zeroshot_protocol::graph::Graph;
use zeroshot_protocol::json;
use zeroshot_protocol::plan::RuntimePlan;
use zeroshot_protocol::profiles::{ProfileInfo, ProfileName};

use super::access_level::AccessLevel;
use super::columns::{json_column, text_column};
use super::error::Error;
use super::owner_scope::OwnerScope;
use super::store::Store;

#[derive(Serialize, Deserialize)]
pub struct ProfileBody {
    pub graph: Graph,
    pub runtime: RuntimePlan,
    pub environment: Option<Environment>,
    pub text: Option<String>,
    /// The access level that the key which wrote the profile had at that time.
    pub author: AccessLevel,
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
    /// If false, the scope's default profile stays as it is.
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
    /// Stores a profile if its precondition holds. A profile that is replaced keeps its id, and
    /// stays the default if it was.
    pub async fn set_profile(
        &self,
        owner_scope: &OwnerScope,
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
        let mut transaction = self.begin_audited_in(&owner_scope.team, audit).await?;
        precondition
            .check(&mut transaction, owner_scope, &name)
            .await?;
        owner_scope
            .check_capacity(&mut transaction, "profiles", name.as_str())
            .await?;
        let text = json::to_string(&body);
        let query = owner_scope.query(
            "INSERT INTO profiles (team, owner, name, id, body) VALUES ($1, $2, $3, $4, $5)
             ON CONFLICT (team, owner, name) DO UPDATE SET body = $5
             RETURNING id, name, is_default",
        );
        let query = query
            .bind(name.as_str())
            .bind(uuid::Uuid::now_v7().to_string());
        let rows = query.bind(&text).fetch_all(&mut *transaction).await?;
        let mut info = profile_info(owner_scope, rows.first().ok_or(sqlx::Error::RowNotFound)?)?;
        if set_default {
            mark_default(&mut transaction, owner_scope, Some(&name)).await?;
            info.is_default = true;
        }
        transaction.commit().await?;
        Ok(StoredProfile {
            info,
            body,
            revision: revision_of(&text),
        })
    }

    pub async fn profiles(&self, owner_scope: &OwnerScope) -> Result<Vec<ProfileInfo>, Error> {
        let query = owner_scope.query(
            "SELECT id, name, is_default FROM profiles WHERE team = $1 AND owner = $2
             ORDER BY name",
        );
        let rows = query.fetch_all(&self.reader).await?;
        rows.iter()
            .map(|row| profile_info(owner_scope, row))
            .collect()
    }

    /// Returns the profile with this name, or the scope's default if `name` is `None`.
    pub async fn profile(
        &self,
        owner_scope: &OwnerScope,
        name: Option<&ProfileName>,
    ) -> Result<Option<StoredProfile>, Error> {
        let query = owner_scope.query(
            "SELECT * FROM profiles
             WHERE team = $1 AND owner = $2 AND (name = $3 OR $3 = '' AND is_default = 1)",
        );
        let row = query
            .bind(name.map_or("", ProfileName::as_str))
            .fetch_optional(&self.reader)
            .await?;
        row.map(|row| {
            Ok(StoredProfile {
                info: profile_info(owner_scope, &row)?,
                body: json_column(&row, "body")?,
                revision: revision_of(row.try_get("body")?),
            })
        })
        .transpose()
    }

    pub async fn set_default_profile(
        &self,
        owner_scope: &OwnerScope,
        name: Option<&ProfileName>,
        audit: AuditEvent,
    ) -> Result<(), Error> {
        let mut transaction = self.begin_audited_in(&owner_scope.team, audit).await?;
        mark_default(&mut transaction, owner_scope, name).await?;
        transaction.commit().await
    }

    pub async fn delete_profile(
        &self,
        owner_scope: &OwnerScope,
        name: &ProfileName,
        audit: AuditEvent,
    ) -> Result<bool, Error> {
        self.delete_item(owner_scope, "profiles", name.as_str(), audit)
            .await
    }
}

impl Precondition {
    async fn check(
        &self,
        transaction: &mut AnyConnection,
        owner_scope: &OwnerScope,
        name: &ProfileName,
    ) -> Result<(), Error> {
        let query = owner_scope
            .query("SELECT body FROM profiles WHERE team = $1 AND owner = $2 AND name = $3");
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
    owner_scope: &OwnerScope,
    name: Option<&ProfileName>,
) -> Result<(), Error> {
    let query = owner_scope.query(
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

fn profile_info(owner_scope: &OwnerScope, row: &AnyRow) -> Result<ProfileInfo, Error> {
    Ok(ProfileInfo {
        id: row.try_get("id")?,
        name: text_column(row, "name")?,
        scope: owner_scope.owner(),
        is_default: row.try_get::<i64, _>("is_default")? == 1,
    })
}
