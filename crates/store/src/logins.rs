//! The keys of people who sign in through the identity provider.
//!
//! Such a key has the rights that the group rules give its account, and expires when the account
//! lapses. Both are copied into the key's row whenever they change, so that using a login costs no
//! more than using an API key.

use std::collections::BTreeMap;

use sqlx::AnyConnection;
use zeroshot_protocol::audit::AuditEvent;
use zeroshot_protocol::groups::Rights;
use zeroshot_protocol::json;
use zeroshot_protocol::keys::{KeyId, KeyInfo, KeyKind};
use zeroshot_protocol::text::Name;
use zeroshot_protocol::time::Timestamp;

use super::accounts::{self, Person, StoredAccount};
use super::background_tasks::{TaskKind, wake};
use super::columns::flag_column;
use super::error::Error;
use super::keys::{self, StoredKey, UnsavedKey, stored_key};
use super::store::Store;
use super::user_id::UserId;
use super::{group_rules, users};

pub struct NewLogin {
    pub account_id: String,
    pub team: Name,
    pub kind: KeyKind,
    pub id: KeyId,
    /// It is empty for a key that has no secret.
    pub hash: String,
    pub renewable_until: Timestamp,
}

impl Store {
    /// Returns the teams that a person may sign in to.
    pub async fn teams_of(&self, person: &Person) -> Result<Vec<Name>, Error> {
        let rights = rights_of(&mut *self.reader.acquire().await?, person).await?;
        Ok(rights.into_keys().collect())
    }

    /// Returns `None`, and stores nothing, if the account has no rights in the team. The audit entry
    /// gets the user and the new key.
    pub async fn insert_login(
        &self,
        login: NewLogin,
        audit: AuditEvent,
    ) -> Result<Option<KeyInfo>, Error> {
        let mut transaction = self.begin_access_change(audit).await?;
        let Some(account) = accounts::find(&mut transaction, &login.account_id).await? else {
            return Ok(None);
        };
        let person = &account.person;
        let Some(rights) = rights_of(&mut transaction, person)
            .await?
            .remove(&login.team)
        else {
            return Ok(None);
        };
        let user = users::find_or_create_for_account(&mut transaction, &login.team, person).await?;
        let Rights { scopes, grants } = with_forge_account(rights, &user, person);
        let info = KeyInfo {
            id: login.id,
            name: user.name().clone(),
            team: login.team,
            scopes,
            grants,
            created_at: Timestamp::now(),
            expires_at: account.valid_until.min(login.renewable_until),
            last_used_at: None,
            revoked_at: None,
            replaced_by: None,
            kind: login.kind,
            created_by: None,
            renewable_until: Some(login.renewable_until),
            job: None,
        };
        let key = UnsavedKey {
            info,
            hash: login.hash,
        };
        keys::insert(&mut transaction, &user, &key).await?;
        wake(&mut transaction, TaskKind::Account, &login.account_id).await?;
        let event = &mut transaction.event;
        event.team = Some(key.info.team.clone());
        event.actor = Some(key.info.name.clone());
        event.key_id = Some(key.info.id.clone());
        transaction.commit().await?;
        self.task_woken.notify_one();
        Ok(Some(key.info))
    }

    /// Returns the account's keys, in all teams, that work or may be renewed.
    pub async fn logins_of(&self, account_id: &str) -> Result<Vec<StoredKey>, Error> {
        live_logins(&mut *self.reader.acquire().await?, account_id).await
    }
}

/// Brings the rights and the expiry of an account's keys up to date. Returns true if any has ended.
pub(super) async fn update_all(
    transaction: &mut AnyConnection,
    account: &StoredAccount,
) -> Result<bool, Error> {
    let person = &account.person;
    let rights = rights_of(transaction, person).await?;
    let now = Timestamp::now();
    let mut has_ended_any = false;
    for StoredKey { info, user, .. } in live_logins(transaction, &person.account_id()).await? {
        let expires_at = match rights.get(&info.team) {
            Some(rights) => {
                let rights = with_forge_account(rights.clone(), &user, person);
                set_rights(transaction, &info, &rights).await?;
                account.valid_until.min(info.ends_at())
            }
            // The person's triggers go on if they get their rights back.
            None if info.kind == KeyKind::Automation => now,
            None => {
                has_ended_any = true;
                keys::revoke(transaction, &info.id, now).await?;
                continue;
            }
        };
        let update = sqlx::query("UPDATE api_keys SET expires_at = $2 WHERE id = $1");
        update
            .bind(info.id.as_str())
            .bind(expires_at.0)
            .execute(&mut *transaction)
            .await?;
    }
    Ok(has_ended_any)
}

async fn set_rights(
    transaction: &mut AnyConnection,
    key: &KeyInfo,
    rights: &Rights,
) -> Result<(), Error> {
    if key.scopes != rights.scopes || key.grants != rights.grants {
        sqlx::query("UPDATE api_keys SET scopes = $2, grants = $3, changed_at = $4 WHERE id = $1")
            .bind(key.id.as_str())
            .bind(json::to_string(&rights.scopes))
            .bind(json::to_string(&rights.grants))
            .bind(Timestamp::now().0)
            .execute(transaction)
            .await?;
    }
    Ok(())
}

/// A user's name is taken to be their account on the forge, whose approval does not count for their
/// own runs. That must also hold for the provider's name for them, if it differs.
fn with_forge_account(mut rights: Rights, user: &UserId, person: &Person) -> Rights {
    if *user.name() != person.name {
        rights.grants.forge_users.push(person.name.clone());
    }
    rights
}

async fn rights_of(
    connection: &mut AnyConnection,
    person: &Person,
) -> Result<BTreeMap<Name, Rights>, Error> {
    let mut rights = Rights::by_team(&group_rules::all(connection).await?, &person.groups);
    let teams = Vec::from_iter(rights.keys().cloned());
    for team in teams {
        if is_blocked(connection, person, &team).await? {
            rights.remove(&team);
        }
    }
    Ok(rights)
}

/// What is recorded for the person's users in the team comes before what is for the whole account.
async fn is_blocked(
    connection: &mut AnyConnection,
    person: &Person,
    team: &Name,
) -> Result<bool, Error> {
    let query = sqlx::query(
        "SELECT COALESCE((SELECT MAX(is_blocked) FROM users WHERE account = $1 AND team = $2),
             (SELECT is_blocked_everywhere FROM accounts WHERE id = $1), 0) AS is_blocked",
    );
    let query = query.bind(person.account_id()).bind(team.as_str());
    flag_column(&query.fetch_one(connection).await?, "is_blocked")
}

async fn live_logins(
    connection: &mut AnyConnection,
    account_id: &str,
) -> Result<Vec<StoredKey>, Error> {
    let query = sqlx::query(
        "SELECT api_keys.* FROM users JOIN api_keys ON api_keys.team = users.team AND user_id = users.id
         WHERE account = $1 AND kind IN ('browser', 'device', 'automation') AND revoked_at IS NULL
             AND renewable_until > $2",
    );
    let query = query.bind(account_id).bind(Timestamp::now().0);
    query
        .fetch_all(connection)
        .await?
        .iter()
        .map(stored_key)
        .collect()
}
