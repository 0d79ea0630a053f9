//! Trust rules, and the keys that CI jobs get from them.

use sqlx::AnyConnection;
use zeroshot_protocol::audit::AuditEvent;
use zeroshot_protocol::issuer::Issuer;
use zeroshot_protocol::json;
use zeroshot_protocol::keys::KeyId;
use zeroshot_protocol::text::{Label, Name};
use zeroshot_protocol::time::Timestamp;
use zeroshot_protocol::trust::TrustRule;

use super::columns::{json_column, text_column};
use super::error::Error;
use super::keys::{self, UnsavedKey};
use super::owner_scope::check_team_capacity;
use super::store::Store;
use super::users;

/// How often a client that has lost its reply, or its key, may trade the same token.
const MAX_USES: i64 = 5;

/// The record that keeps an id token from being used twice.
pub struct UsedIdToken {
    pub id: String,
    /// The digest of a secret with which the same client may send the token again, or empty.
    pub retry_digest: String,
    /// When the token is no longer accepted anyway.
    pub expires_at: Timestamp,
}

impl Store {
    /// Returns the rules for one issuer or for all, by team and name.
    pub async fn trust_rules(&self, issuer: Option<&Issuer>) -> Result<Vec<TrustRule>, Error> {
        let query = sqlx::query(
            "SELECT body FROM trust_rules WHERE $1 IN ('', issuer) ORDER BY team, name",
        );
        let query = query.bind(issuer.map_or("", Issuer::as_str));
        let rows = query.fetch_all(&self.reader).await?;
        rows.iter().map(|row| json_column(row, "body")).collect()
    }

    /// Stores a rule. If that changes an earlier one, the keys that jobs have from it are revoked.
    pub async fn set_trust_rule(
        &self,
        rule: &TrustRule,
        creator: &KeyId,
        audit: AuditEvent,
    ) -> Result<(), Error> {
        let mut transaction = self.begin_access_change(audit).await?;
        check_team_capacity(&mut transaction, "trust_rules", &rule.team, &rule.name).await?;
        if !is_current(&mut transaction, rule).await? {
            delete(&mut transaction, &rule.team, &rule.name).await?;
        }
        users::find_or_create(&mut transaction, &rule.team, &rule.name).await?;
        sqlx::query(
            "INSERT INTO trust_rules (team, name, issuer, created_by, body) VALUES ($1, $2, $3, $4, $5)
             ON CONFLICT (team, name) DO UPDATE SET created_by = $4",
        )
        .bind(rule.team.as_str())
        .bind(rule.name.as_str())
        .bind(rule.issuer.as_str())
        .bind(creator.as_str())
        .bind(json::to_string(rule))
        .execute(&mut *transaction)
        .await?;
        transaction.commit().await
    }

    pub async fn delete_trust_rule(
        &self,
        team: &Name,
        name: &Label,
        audit: AuditEvent,
    ) -> Result<(), Error> {
        let mut transaction = self.begin_access_change(audit).await?;
        delete(&mut transaction, team, name).await?;
        transaction.commit().await
    }

    /// Returns the key that has set the rule. The keys of the rule's jobs count as made with it.
    pub async fn creator_of_trust_rule(&self, rule: &TrustRule) -> Result<KeyId, Error> {
        let query = sqlx::query("SELECT created_by FROM trust_rules WHERE team = $1 AND name = $2");
        let query = query.bind(rule.team.as_str()).bind(rule.name.as_str());
        let row = query.fetch_optional(&self.reader).await?;
        text_column(&row.ok_or(Error::TrustRuleChanged)?, "created_by")
    }

    /// Refuses a used token before a key is generated for it, which is slow. `insert_ci_key` checks again.
    pub async fn check_id_token_is_unused(&self, token: &UsedIdToken) -> Result<(), Error> {
        let query = sqlx::query(
            "SELECT id FROM used_id_tokens WHERE id = $1 AND (retry_digest <> $2 OR $2 = '' OR uses >= $3)",
        );
        let query = query
            .bind(&token.id)
            .bind(&token.retry_digest)
            .bind(MAX_USES);
        match query.fetch_optional(&self.reader).await? {
            Some(_) => Err(Error::IdTokenUsed),
            None => Ok(()),
        }
    }

    /// Stores a CI job's key. Fails if the token has been used, or if the rule has just changed.
    pub async fn insert_ci_key(
        &self,
        rule: &TrustRule,
        token: &UsedIdToken,
        key: &UnsavedKey,
        audit: AuditEvent,
    ) -> Result<(), Error> {
        let mut transaction = self.begin_access_change(audit).await?;
        if !is_current(&mut transaction, rule).await? {
            return Err(Error::TrustRuleChanged);
        }
        let recorded = sqlx::query(
            "INSERT INTO used_id_tokens (id, retry_digest, expires_at) VALUES ($1, $2, $3)
             ON CONFLICT (id) DO UPDATE SET uses = used_id_tokens.uses + 1
                 WHERE used_id_tokens.retry_digest = $2 AND $2 <> '' AND used_id_tokens.uses < $4",
        )
        .bind(&token.id)
        .bind(&token.retry_digest)
        .bind(token.expires_at.0)
        .bind(MAX_USES)
        .execute(&mut *transaction)
        .await?;
        if recorded.rows_affected() == 0 {
            return Err(Error::IdTokenUsed);
        }
        keys::insert_by_name(&mut transaction, key).await?;
        transaction.event.key_id = Some(key.info.id.clone());
        transaction.commit().await
    }
}

/// Deletes a rule, and revokes the keys that jobs have from it.
pub(super) async fn delete(
    transaction: &mut AnyConnection,
    team: &Name,
    name: &Label,
) -> Result<(), Error> {
    let statement = |sql| sqlx::query(sql).bind(team.as_str()).bind(name.as_str());
    statement("DELETE FROM trust_rules WHERE team = $1 AND name = $2")
        .execute(&mut *transaction)
        .await?;
    statement(
        "UPDATE api_keys SET revoked_at = $3, changed_at = $3
         WHERE team = $1 AND user_id IN (SELECT id FROM users WHERE team = $1 AND name = $2)
             AND kind = 'ci' AND revoked_at IS NULL AND renewable_until > $3",
    )
    .bind(Timestamp::now().0)
    .execute(transaction)
    .await?;
    Ok(())
}

pub(super) async fn find(
    transaction: &mut AnyConnection,
    team: &Name,
    name: &Label,
) -> Result<Option<TrustRule>, Error> {
    let query = sqlx::query("SELECT body FROM trust_rules WHERE team = $1 AND name = $2");
    let row = query
        .bind(team.as_str())
        .bind(name.as_str())
        .fetch_optional(transaction)
        .await?;
    row.map(|row| json_column(&row, "body")).transpose()
}

async fn is_current(transaction: &mut AnyConnection, rule: &TrustRule) -> Result<bool, Error> {
    Ok(find(transaction, &rule.team, &rule.name).await?.as_ref() == Some(rule))
}
