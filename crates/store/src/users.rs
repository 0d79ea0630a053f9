//! Creates and lists users. A removed user's row is kept, so that their id is never used again.

use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};
use zeroshot_protocol::audit::AuditEvent;
use zeroshot_protocol::text::{Label, Name};
use zeroshot_protocol::time::Timestamp;
use zeroshot_protocol::users::User;

use super::accounts::Person;
use super::columns::{count_column, flag_column, json_column, optional_time_column, text_column};
use super::error::Error;
use super::store::Store;
use super::user_id::UserId;

pub struct StoredUser {
    pub id: UserId,
    pub info: User,
    /// Whether the account is kept out of the teams that it has no user in.
    pub is_account_blocked: bool,
}

impl Store {
    /// Returns the present and the blocked users, by team and name. Each filter may be absent.
    pub async fn users(
        &self,
        team: Option<&Name>,
        name: Option<&Label>,
    ) -> Result<Vec<StoredUser>, Error> {
        let keys = "FROM api_keys WHERE api_keys.team = users.team AND user_id = users.id";
        let valid = "revoked_at IS NULL AND expires_at > $3";
        let sql = format!(
            "SELECT team, users.id, created_at, is_blocked, COALESCE(body, 'null') AS person,
                 COALESCE(is_blocked_everywhere, 0) AS is_account_blocked,
                 (SELECT COUNT(*) {keys} AND {valid} AND kind = 'api') AS keys,
                 (SELECT COUNT(*) {keys} AND {valid} AND kind NOT IN ('api', 'automation')) AS logins,
                 (SELECT MAX(last_used_at) {keys}) AS last_active_at
             FROM users LEFT JOIN accounts ON accounts.id = account
             WHERE $1 IN ('', team) AND $2 IN ('', name) AND (removed_at IS NULL OR is_blocked = 1)
             ORDER BY team, name, created_at"
        );
        let query = sqlx::query(&sql)
            .bind(team.map_or("", Name::as_str))
            .bind(name.map_or("", Label::as_str))
            .bind(Timestamp::now().0);
        query
            .fetch_all(&self.reader)
            .await?
            .iter()
            .map(stored_user)
            .collect()
    }

    /// Returns the ids of all who have or had this name, in any team.
    pub(super) async fn user_ids_named(&self, name: &Label) -> Result<Vec<String>, Error> {
        // The caller of a target without keys has no row.
        let sql = "SELECT id FROM users WHERE name = $1 UNION SELECT $1";
        Ok(sqlx::query_scalar(sql)
            .bind(name.as_str())
            .fetch_all(&self.reader)
            .await?)
    }

    /// Lets the account of a removed user sign in to their team again, and with `everywhere` also
    /// to teams that it has no user in.
    pub async fn unblock_user(
        &self,
        team: &Name,
        user: &UserId,
        everywhere: bool,
        audit: AuditEvent,
    ) -> Result<(), Error> {
        let mut transaction = self.begin_access_change(audit).await?;
        let mut statements = vec!["UPDATE users SET is_blocked = 0 WHERE team = $1 AND id = $2"];
        statements.extend(everywhere.then_some(
            "UPDATE accounts SET is_blocked_everywhere = 0 WHERE id = (SELECT account FROM users WHERE team = $1 AND id = $2)",
        ));
        for statement in statements {
            let query = sqlx::query(statement)
                .bind(team.as_str())
                .bind(user.as_str());
            query.execute(&mut *transaction).await?;
        }
        transaction.commit().await
    }
}

/// Returns the team's user of this name, who is created if there is none.
pub(super) async fn find_or_create(
    transaction: &mut AnyConnection,
    team: &Name,
    name: &Label,
) -> Result<UserId, Error> {
    match find(transaction, team, name).await? {
        Some(user) => Ok(user),
        None => create(transaction, team, name, "").await,
    }
}

/// Returns the user that an account has in the team, who is created if there is none. An account is
/// never joined to a user by name, since people can often choose their names at the provider. If
/// the name is taken, or has been another account's, the new user's has a number added.
pub(super) async fn find_or_create_for_account(
    transaction: &mut AnyConnection,
    team: &Name,
    person: &Person,
) -> Result<UserId, Error> {
    let account = person.account_id();
    let query =
        sqlx::query("SELECT id FROM users WHERE team = $1 AND account = $2 AND removed_at IS NULL");
    let query = query.bind(team.as_str()).bind(&account);
    if let Some(row) = query.fetch_optional(&mut *transaction).await? {
        return text_column(&row, "id");
    }
    let mut name = person.name.clone();
    let mut number = 1;
    while is_taken(transaction, team, &name, &account).await? {
        number += 1;
        let numbered = format!("{:.200}-{number}", person.name);
        name = numbered
            .parse()
            .expect("a shortened name with a number is a name");
    }
    create(transaction, team, &name, &account).await
}

/// An `approve` step may still name a removed person, so their name never passes to another account.
async fn is_taken(
    transaction: &mut AnyConnection,
    team: &Name,
    name: &Label,
    account: &str,
) -> Result<bool, Error> {
    let query = sqlx::query(
        "SELECT id FROM users WHERE team = $1 AND name = $2 AND (removed_at IS NULL OR account NOT IN ('', $3))",
    );
    let query = query.bind(team.as_str()).bind(name.as_str()).bind(account);
    Ok(query.fetch_optional(transaction).await?.is_some())
}

pub(super) async fn find(
    transaction: &mut AnyConnection,
    team: &Name,
    name: &Label,
) -> Result<Option<UserId>, Error> {
    let query =
        sqlx::query("SELECT id FROM users WHERE team = $1 AND name = $2 AND removed_at IS NULL");
    let query = query.bind(team.as_str()).bind(name.as_str());
    let row = query.fetch_optional(transaction).await?;
    row.map(|row| text_column(&row, "id")).transpose()
}

async fn create(
    transaction: &mut AnyConnection,
    team: &Name,
    name: &Label,
    account: &str,
) -> Result<UserId, Error> {
    let predecessors = sqlx::query("SELECT id FROM users WHERE team = $1 AND name = $2")
        .bind(team.as_str())
        .bind(name.as_str())
        .fetch_all(&mut *transaction)
        .await?;
    let id = UserId::after(name.clone(), predecessors.len());
    sqlx::query(
        "INSERT INTO users (team, id, name, created_at, account) VALUES ($1, $2, $3, $4, $5)",
    )
    .bind(team.as_str())
    .bind(id.as_str())
    .bind(name.as_str())
    .bind(Timestamp::now().0)
    .bind(account)
    .execute(transaction)
    .await?;
    Ok(id)
}

fn stored_user(row: &AnyRow) -> Result<StoredUser, Error> {
    let id: UserId = text_column(row, "id")?;
    let person: Option<Person> = json_column(row, "person")?;
    let info = User {
        name: id.name().clone(),
        team: text_column(row, "team")?,
        created_at: Timestamp(row.try_get("created_at")?),
        account: person.map(|person| person.account),
        keys: count_column(row, "keys")?,
        logins: count_column(row, "logins")?,
        last_active_at: optional_time_column(row, "last_active_at")?,
        is_blocked: flag_column(row, "is_blocked")?,
    };
    Ok(StoredUser {
        id,
        info,
        is_account_blocked: flag_column(row, "is_account_blocked")?,
    })
}
