//! The rules that give the identity provider's groups their rights.

use sqlx::AnyConnection;
use zeroshot_protocol::audit::AuditEvent;
use zeroshot_protocol::groups::GroupRule;
use zeroshot_protocol::json;
use zeroshot_protocol::keys::KeyId;
use zeroshot_protocol::text::{Label, Name};

use super::columns::json_column;
use super::error::Error;
use super::owner_scope::check_team_capacity;
use super::store::Store;
use super::{accounts, logins};

impl Store {
    /// Returns the rules of all teams, by team and name.
    pub async fn group_rules(&self) -> Result<Vec<GroupRule>, Error> {
        all(&mut *self.reader.acquire().await?).await
    }

    pub async fn set_group_rule(
        &self,
        rule: &GroupRule,
        creator: &KeyId,
        audit: AuditEvent,
    ) -> Result<(), Error> {
        let mut transaction = self.begin_access_change(audit).await?;
        check_team_capacity(&mut transaction, "group_rules", &rule.team, &rule.name).await?;
        sqlx::query(
            "INSERT INTO group_rules (team, name, body, created_by) VALUES ($1, $2, $3, $4)
             ON CONFLICT (team, name) DO UPDATE SET body = $3, created_by = $4",
        )
        .bind(rule.team.as_str())
        .bind(rule.name.as_str())
        .bind(json::to_string(rule))
        .bind(creator.as_str())
        .execute(&mut *transaction)
        .await?;
        update_members(&mut transaction, &rule.name).await?;
        transaction.commit().await
    }

    pub async fn delete_group_rule(
        &self,
        team: &Name,
        name: &Label,
        audit: AuditEvent,
    ) -> Result<(), Error> {
        let mut transaction = self.begin_access_change(audit).await?;
        sqlx::query("DELETE FROM group_rules WHERE team = $1 AND name = $2")
            .bind(team.as_str())
            .bind(name.as_str())
            .execute(&mut *transaction)
            .await?;
        update_members(&mut transaction, name).await?;
        transaction.commit().await
    }
}

pub(super) async fn all(connection: &mut AnyConnection) -> Result<Vec<GroupRule>, Error> {
    let query = sqlx::query("SELECT body FROM group_rules ORDER BY team, name");
    let rows = query.fetch_all(connection).await?;
    rows.iter().map(|row| json_column(row, "body")).collect()
}

async fn update_members(transaction: &mut AnyConnection, group: &Label) -> Result<(), Error> {
    for account in accounts::members_of(transaction, group).await? {
        logins::update_all(transaction, &account).await?;
    }
    Ok(())
}
