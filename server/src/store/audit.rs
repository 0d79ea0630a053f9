//! The audit log.

use sqlx::Row;
use zeroshot_protocol::audit::{AuditEntry, AuditSearch};
use zeroshot_protocol::json;
use zeroshot_protocol::text::{Label, Name};
use zeroshot_protocol::time::Timestamp;

use super::{Error, Store, count_column, json_column};

impl Store {
    /// An entry that is there already has its count added to.
    pub async fn add_to_audit(&self, entries: &[AuditEntry]) -> Result<(), Error> {
        let mut transaction = self.writer.begin().await?;
        for AuditEntry { id, at, event, count } in entries {
            sqlx::query(
                "INSERT INTO audit (id, at, team, actor, is_refusal, times, body)
                 VALUES ($1, $2, $3, $4, $5, $6, $7)
                 ON CONFLICT (id) DO UPDATE SET times = audit.times + $6",
            )
            .bind(id)
            .bind(at.0)
            .bind(event.team.as_ref().map_or("", Name::as_str))
            .bind(event.actor.as_ref().map_or("", Label::as_str))
            .bind(i64::from(event.refusal.is_some()))
            .bind(i64::from(*count))
            .bind(json::to_string(event))
            .execute(&mut *transaction)
            .await?;
        }
        Ok(transaction.commit().await?)
    }

    /// The `most` newest entries that match.
    pub async fn audit(&self, search: &AuditSearch, most: u32) -> Result<Vec<AuditEntry>, Error> {
        let team = if search.team.is_some() { "team = $1" } else { "$1 = ''" };
        let sql = format!(
            "SELECT id, at, times, body FROM audit
             WHERE {team} AND $2 IN ('', actor) AND is_refusal >= $3 AND id < $4
             ORDER BY id DESC LIMIT $5"
        );
        let query = sqlx::query(&sql)
            .bind(search.team.as_ref().map_or("", Name::as_str))
            .bind(search.actor.as_ref().map_or("", Label::as_str))
            .bind(i64::from(search.only_refusals))
            .bind(search.after.as_ref().map_or("z", Label::as_str))
            .bind(i64::from(most));
        let entry = |row: &sqlx::any::AnyRow| {
            Ok(AuditEntry {
                id: row.try_get("id")?,
                at: Timestamp(row.try_get("at")?),
                event: json_column(row, "body")?,
                count: count_column(row, "times")?,
            })
        };
        query.fetch_all(&self.reader).await?.iter().map(entry).collect()
    }
}
