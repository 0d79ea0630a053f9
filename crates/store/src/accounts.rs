//! The accounts of people who sign in through the identity provider.

use serde::{Deserialize, Serialize};
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};
use zeroshot_protocol::audit::AuditEvent;
use zeroshot_protocol::json;
use zeroshot_protocol::text::{Label, Name};
use zeroshot_protocol::time::Timestamp;
use zeroshot_protocol::users::Account;

use super::audit::lock_access;
use super::columns::json_column;
use super::error::Error;
use super::logins;
use super::store::Store;
use super::user_id::UserId;

/// What the provider has last said about a person.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Person {
    pub account: Account,
    pub name: Label,
    pub groups: Vec<String>,
}

pub struct StoredAccount {
    pub person: Person,
    /// The provider's refresh token, encrypted for the account's id. It is empty if there is none.
    pub ciphertext: Vec<u8>,
    pub checked_at: Timestamp,
    /// When the account's logins lapse, unless the provider answers for it again.
    pub valid_until: Timestamp,
}

impl Person {
    pub fn account_id(&self) -> String {
        json::to_string(&(&self.account.issuer, &self.account.subject))
    }
}

impl Store {
    pub async fn account(&self, id: &str) -> Result<Option<StoredAccount>, Error> {
        find(&mut *self.reader.acquire().await?, id).await
    }

    /// Returns the id of the user's account, if they have one.
    pub async fn account_id_of(&self, team: &Name, user: &UserId) -> Result<Option<String>, Error> {
        let sql = "SELECT account FROM users WHERE team = $1 AND id = $2 AND account <> ''";
        let query = sqlx::query_scalar(sql)
            .bind(team.as_str())
            .bind(user.as_str());
        Ok(query.fetch_optional(&self.reader).await?)
    }

    /// Replaces the account's token, unless the person has signed in since `account` was read.
    pub async fn save_refresh_token(
        &self,
        account: &StoredAccount,
        ciphertext: Vec<u8>,
    ) -> Result<(), Error> {
        sqlx::query("UPDATE accounts SET sealed = $3 WHERE id = $1 AND checked_at = $2")
            .bind(account.person.account_id())
            .bind(account.checked_at.0)
            .bind(ciphertext)
            .execute(&self.writer)
            .await?;
        Ok(())
    }

    /// Stores what the provider has said, and applies it to the account's logins.
    ///
    /// A periodic check gives `last_checked_at`. It then changes nothing if the person has signed in
    /// since, because that has brought a newer refresh token. `on_loss` is recorded if logins end.
    pub async fn save_account(
        &self,
        account: &StoredAccount,
        last_checked_at: Option<Timestamp>,
        on_loss: AuditEvent,
    ) -> Result<(), Error> {
        let mut transaction = self.begin_audited(on_loss).await?;
        lock_access(&mut transaction).await?;
        let saved = sqlx::query(
            "INSERT INTO accounts (id, body, sealed, checked_at, valid_until) VALUES ($1, $2, $3, $4, $5)
             ON CONFLICT (id) DO UPDATE SET body = $2, sealed = $3, checked_at = $4, valid_until = $5
                 WHERE $6 IN (0, accounts.checked_at)",
        )
        .bind(account.person.account_id())
        .bind(json::to_string(&account.person))
        .bind(&account.ciphertext)
        .bind(account.checked_at.0)
        .bind(account.valid_until.0)
        .bind(last_checked_at.unwrap_or_default().0)
        .execute(&mut *transaction)
        .await?;
        if saved.rows_affected() == 1 && logins::update_all(&mut transaction, account).await? {
            return transaction.commit().await;
        }
        transaction.commit_without_entry().await
    }
}

pub(super) async fn find(
    connection: &mut AnyConnection,
    id: &str,
) -> Result<Option<StoredAccount>, Error> {
    let query = sqlx::query("SELECT * FROM accounts WHERE id = $1").bind(id);
    let row = query.fetch_optional(connection).await?;
    row.as_ref().map(stored_account).transpose()
}

/// Returns the accounts whose logins work, and that are in the group.
pub(super) async fn members_of(
    transaction: &mut AnyConnection,
    group: &Label,
) -> Result<Vec<StoredAccount>, Error> {
    let query = sqlx::query("SELECT * FROM accounts WHERE valid_until > $1");
    let rows = query
        .bind(Timestamp::now().0)
        .fetch_all(transaction)
        .await?;
    let mut accounts: Vec<_> = rows.iter().map(stored_account).collect::<Result<_, _>>()?;
    accounts.retain(|account| {
        account
            .person
            .groups
            .iter()
            .any(|name| name == group.as_str())
    });
    Ok(accounts)
}

fn stored_account(row: &AnyRow) -> Result<StoredAccount, Error> {
    Ok(StoredAccount {
        person: json_column(row, "body")?,
        ciphertext: row.try_get("sealed")?,
        checked_at: Timestamp(row.try_get("checked_at")?),
        valid_until: Timestamp(row.try_get("valid_until")?),
    })
}
