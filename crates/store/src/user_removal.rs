//! Removes a user with everything that belongs to them, in one transaction.

use std::collections::{HashMap, HashSet};

use sqlx::{AnyConnection, Row};
use zeroshot_protocol::audit::AuditEvent;
use zeroshot_protocol::keys::{KeyId, KeyKind};
use zeroshot_protocol::text::Name;
use zeroshot_protocol::time::Timestamp;
use zeroshot_protocol::trust::RuleRef;
use zeroshot_protocol::users::Removal;

use super::audit::lock_team;
use super::columns::text_column;
use super::commands::Command;
use super::conditions::UNFINISHED;
use super::error::Error;
use super::keys::{self, StoredKey};
use super::owner_scope::OwnerScope;
use super::run_number::RunNumber;
use super::store::Store;
use super::user_id::UserId;
use super::{trust_rules, users};

const USERS_RUNS: &str = "FROM runs WHERE team = $1 AND submitter = $2";

pub struct UserRemoval<'a> {
    pub team: &'a Name,
    pub user: &'a UserId,
    /// The key that asks for the removal. It is kept, unless it is the user's own.
    pub remover: &'a KeyId,
    /// Whether the remover takes over what the user has made for others.
    pub hand_over: bool,
    /// Whether the user's account is also kept out of the teams that it has no user in.
    pub blocks_account: bool,
    pub is_dry_run: bool,
}

impl Store {
    /// Returns what has ended. The audit entry gets the counts.
    pub async fn remove_user(
        &self,
        removal: UserRemoval<'_>,
        audit: AuditEvent,
    ) -> Result<Removal, Error> {
        let scope = OwnerScope {
            team: removal.team.clone(),
            user: Some(removal.user.clone()),
        };
        let mut transaction = self.begin_access_change(audit).await?;
        lock_team(&mut transaction, removal.team).await?;
        let ended = list_what_ends(&mut transaction, &scope, &removal).await?;
        if removal.is_dry_run {
            return Ok(ended);
        }
        self.stop_users_runs(&mut transaction, &scope).await?;
        delete_belongings(&mut transaction, &scope).await?;
        if ended.has_trust_rule {
            trust_rules::delete(&mut transaction, removal.team, removal.user.name()).await?;
        }
        if removal.blocks_account {
            block_account(&mut transaction, &scope).await?;
        }
        if removal.hand_over {
            hand_over(&mut transaction, &scope, removal.remover).await?;
        } else {
            end_what_was_made(&mut transaction, &ended).await?;
        }
        transaction.event.detail += &format!(
            " (keys revoked: {}, runs stopped: {}, keys and trust rules for others {}: {})",
            ended.keys.len(),
            ended.runs.len(),
            if removal.hand_over {
                "handed over"
            } else {
                "ended"
            },
            ended.keys_for_others.len() + ended.trust_rules_for_others.len(),
        );
        transaction.commit().await?;
        Ok(ended)
    }

    async fn stop_users_runs(
        &self,
        transaction: &mut AnyConnection,
        scope: &OwnerScope,
    ) -> Result<(), Error> {
        let unfinished = format!("SELECT number {USERS_RUNS} AND {UNFINISHED}");
        for row in scope
            .query(&unfinished)
            .fetch_all(&mut *transaction)
            .await?
        {
            let run = RunNumber(row.try_get("number")?);
            self.insert_command(transaction, run, &Command::Stop, None)
                .await?;
        }
        Ok(())
    }
}

async fn list_what_ends(
    transaction: &mut AnyConnection,
    scope: &OwnerScope,
    removal: &UserRemoval<'_>,
) -> Result<Removal, Error> {
    let (own, others): (Vec<_>, Vec<_>) = keys::all(transaction)
        .await?
        .into_iter()
        .partition(|key| key.info.team == *removal.team && key.user == *removal.user);
    let made = made_with(&own, &others, removal.remover);
    let makers: HashSet<_> = own
        .iter()
        .chain(made.clone())
        .map(|key| &key.info.id)
        .collect();
    let name = removal.user.name();
    // A rule has only a name, which may be a later user's by now.
    let has_name =
        users::find(transaction, removal.team, name).await?.as_ref() == Some(removal.user);
    let has_trust_rule = has_name
        && trust_rules::find(transaction, removal.team, name)
            .await?
            .is_some();
    let mut trust_rules_for_others = rules_made_with(transaction, "trust_rules", &makers).await?;
    trust_rules_for_others.retain(|rule| {
        !has_trust_rule || rule.name != *name || rule.team.as_ref() != Some(removal.team)
    });
    let live = |keys: Vec<&StoredKey>| {
        let keys = keys.into_iter().map(|key| key.info.clone());
        Vec::from_iter(keys.filter(|key| key.is_live() && key.kind != KeyKind::Automation))
    };
    let runs = format!("SELECT id {USERS_RUNS} AND {UNFINISHED} ORDER BY number");
    let runs = scope.query(&runs).fetch_all(&mut *transaction).await?;
    Ok(Removal {
        name: removal.user.name().clone(),
        team: removal.team.clone(),
        keys: live(own.iter().collect()),
        keys_for_others: live(made),
        trust_rules_for_others,
        group_rules: rules_made_with(transaction, "group_rules", &makers).await?,
        has_trust_rule,
        runs: runs
            .iter()
            .map(|row| text_column(row, "id"))
            .collect::<Result<_, _>>()?,
        triggers: names_in(transaction, scope, "triggers").await?,
        connections: names_in(transaction, scope, "connections").await?,
        profiles: names_in(transaction, scope, "profiles").await?,
        receivers: names_in(transaction, scope, "receivers").await?,
    })
}

/// Returns those of `others` that were made with one of `own`, directly or in several steps. The
/// user may know each of their secrets. The key `spared` is left out, with all that it has made.
fn made_with<'a>(own: &[StoredKey], others: &'a [StoredKey], spared: &KeyId) -> Vec<&'a StoredKey> {
    let mut by_creator = HashMap::<_, Vec<_>>::new();
    for key in others.iter().filter(|key| key.info.id != *spared) {
        by_creator
            .entry(key.info.created_by.clone())
            .or_default()
            .push(key);
    }
    let mut creators = Vec::from_iter(own.iter().map(|key| key.info.id.clone()));
    let mut made = Vec::new();
    while let Some(creator) = creators.pop() {
        for key in by_creator.remove(&Some(creator)).unwrap_or_default() {
            creators.push(key.info.id.clone());
            made.push(key);
        }
    }
    made.sort_by_key(|key| key.info.created_at);
    made
}

async fn rules_made_with(
    transaction: &mut AnyConnection,
    table: &str,
    keys: &HashSet<&KeyId>,
) -> Result<Vec<RuleRef>, Error> {
    let sql = format!("SELECT team, name, created_by FROM {table} ORDER BY team, name");
    let mut rules = Vec::new();
    for row in sqlx::query(&sql).fetch_all(transaction).await? {
        if keys.contains(&text_column::<KeyId>(&row, "created_by")?) {
            rules.push(RuleRef {
                name: text_column(&row, "name")?,
                team: Some(text_column(&row, "team")?),
            });
        }
    }
    Ok(rules)
}

async fn names_in(
    transaction: &mut AnyConnection,
    scope: &OwnerScope,
    table: &str,
) -> Result<Vec<String>, Error> {
    let sql = format!("SELECT name FROM {table} WHERE team = $1 AND owner = $2 ORDER BY name");
    let rows = scope.query(&sql).fetch_all(transaction).await?;
    rows.iter().map(|row| Ok(row.try_get("name")?)).collect()
}

async fn delete_belongings(
    transaction: &mut AnyConnection,
    scope: &OwnerScope,
) -> Result<(), Error> {
    for statement in [
        "UPDATE api_keys SET revoked_at = $3, changed_at = $3
         WHERE team = $1 AND user_id = $2 AND revoked_at IS NULL",
        "UPDATE users SET removed_at = $3, is_blocked = CASE account WHEN '' THEN 0 ELSE 1 END
         WHERE team = $1 AND id = $2 AND removed_at IS NULL",
    ] {
        let query = scope.query(statement).bind(Timestamp::now().0);
        query.execute(&mut *transaction).await?;
    }
    let runs = format!("SELECT number {USERS_RUNS}");
    for statement in [
        // A run needs its secrets until it has stopped, to mask them in its last output.
        &format!("UPDATE secrets SET erase_at_end = 1 WHERE run IN ({runs} AND {UNFINISHED})"),
        &format!("DELETE FROM secrets WHERE run IN ({runs} AND NOT {UNFINISHED})"),
        "DELETE FROM connections WHERE team = $1 AND owner = $2",
        "DELETE FROM profiles WHERE team = $1 AND owner = $2",
        "DELETE FROM receivers WHERE team = $1 AND owner = $2",
        "DELETE FROM firings
         WHERE trigger_id IN (SELECT id FROM triggers WHERE team = $1 AND owner = $2)",
        "DELETE FROM triggers WHERE team = $1 AND owner = $2",
    ] {
        scope.query(statement).execute(&mut *transaction).await?;
    }
    Ok(())
}

/// Also blocks the account again in the teams that it was once removed from, and then allowed.
async fn block_account(transaction: &mut AnyConnection, scope: &OwnerScope) -> Result<(), Error> {
    let account = "(SELECT account FROM users WHERE team = $1 AND id = $2 AND account <> '')";
    for statement in [
        format!("UPDATE accounts SET is_blocked_everywhere = 1 WHERE id = {account}"),
        format!(
            "UPDATE users SET is_blocked = 1 WHERE account = {account} AND removed_at IS NOT NULL
                 AND NOT EXISTS (SELECT 1 FROM users AS later WHERE later.account = users.account
                     AND later.team = users.team AND later.created_at > users.created_at)"
        ),
    ] {
        scope.query(&statement).execute(&mut *transaction).await?;
    }
    Ok(())
}

async fn hand_over(
    transaction: &mut AnyConnection,
    scope: &OwnerScope,
    heir: &KeyId,
) -> Result<(), Error> {
    for table in ["api_keys", "trust_rules", "group_rules"] {
        let sql = format!(
            "UPDATE {table} SET created_by = $3
             WHERE created_by IN (SELECT id FROM api_keys WHERE team = $1 AND user_id = $2)"
        );
        scope
            .query(&sql)
            .bind(heir.as_str())
            .execute(&mut *transaction)
            .await?;
    }
    Ok(())
}

async fn end_what_was_made(transaction: &mut AnyConnection, ended: &Removal) -> Result<(), Error> {
    for key in &ended.keys_for_others {
        keys::revoke(transaction, &key.id, Timestamp::now()).await?;
    }
    for RuleRef { name, team } in &ended.trust_rules_for_others {
        trust_rules::delete(transaction, team.as_ref().unwrap_or(&ended.team), name).await?;
    }
    Ok(())
}
