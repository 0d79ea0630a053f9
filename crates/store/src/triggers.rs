//! Stored triggers, and how far each has got.

use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};
use zeroshot_protocol::audit::AuditEvent;
use zeroshot_protocol::json;
use zeroshot_protocol::keys::KeyId;
use zeroshot_protocol::text::{Name, ShortName};
use zeroshot_protocol::time::Timestamp;
use zeroshot_protocol::triggers::{Firing, TriggerDefinition};

use super::background_tasks::{TaskKind, wake};
use super::columns::{
    flag_column, json_column, optional_string_column, optional_text_column, text_column,
};
use super::error::Error;
use super::status_comments::wake_questions;
use super::store::Store;
use super::user_id::UserId;

/// The limit on a team's triggers. It keeps their list within one response.
const MAX_TRIGGERS: i64 = 2000;

#[derive(Clone)]
pub struct StoredTrigger {
    pub id: String,
    pub team: Name,
    pub name: ShortName,
    pub owner: UserId,
    /// The key that set the trigger. It is `None` on a target without keys.
    pub key_id: Option<KeyId>,
    pub definition: TriggerDefinition,
    /// The webhook's secret, encrypted with `id` as the purpose.
    pub ciphertext: Vec<u8>,
    pub is_paused: bool,
    /// Grows with each change that a person makes.
    pub revision: i64,
    pub progress: Progress,
}

/// How far a trigger has got. For a label or a mention, the times are on the forge's clock.
#[derive(Clone, Copy)]
pub struct Progress {
    /// The next tick, or the time from which the next poll lists the changed issues.
    pub resume_from: Timestamp,
    /// No tick, label or comment from before this time can fire any more.
    pub handled_until: Timestamp,
}

/// A trigger, with what a list shows about its work.
pub struct TriggerOverview {
    pub trigger: StoredTrigger,
    /// The error of the last attempt to fire or poll, if that has failed.
    pub problem: Option<String>,
    pub last_firing: Option<Firing>,
}

impl Progress {
    /// Returns the progress of a trigger that has handled all that came before `time`.
    pub fn until(time: Timestamp) -> Self {
        Self {
            resume_from: time,
            handled_until: time,
        }
    }
}

impl StoredTrigger {
    pub fn task_kind(&self) -> TaskKind {
        if self.definition.on.is_schedule() {
            TaskKind::Schedule
        } else {
            TaskKind::Poll
        }
    }
}

impl Store {
    /// Stores a new trigger, or a changed copy of one that was read from here. Fails if someone has
    /// changed or removed that meanwhile. A new trigger has the revision 0.
    pub async fn save_trigger(
        &self,
        trigger: &StoredTrigger,
        audit: AuditEvent,
    ) -> Result<(), Error> {
        let mut transaction = self.begin_audited_in(&trigger.team, audit).await?;
        let sql = if trigger.revision == 0 {
            check_capacity(&mut transaction, &trigger.team).await?;
            "INSERT INTO triggers (id, team, name, owner, key_id, body, sealed, is_paused, revision,
                 resume_from, handled_until)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9 + 1, $10, $11) ON CONFLICT DO NOTHING"
        } else {
            "UPDATE triggers SET owner = $4, key_id = $5, body = $6, sealed = $7, is_paused = $8,
                 revision = $9 + 1, resume_from = $10, handled_until = $11
             WHERE id = $1 AND team = $2 AND name = $3 AND revision = $9"
        };
        let saved = sqlx::query(sql)
            .bind(&trigger.id)
            .bind(trigger.team.as_str())
            .bind(trigger.name.as_str())
            .bind(trigger.owner.as_str())
            .bind(trigger.key_id.as_ref().map_or("", KeyId::as_str))
            .bind(json::to_string(&trigger.definition))
            .bind(&trigger.ciphertext)
            .bind(i64::from(trigger.is_paused))
            .bind(trigger.revision)
            .bind(trigger.progress.resume_from.0)
            .bind(trigger.progress.handled_until.0)
            .execute(&mut *transaction)
            .await?;
        if saved.rows_affected() == 0 {
            return Err(Error::TriggerChanged(trigger.name.clone()));
        }
        wake(&mut transaction, trigger.task_kind(), &trigger.id).await?;
        wake_questions(&mut transaction, trigger).await?;
        transaction.commit().await?;
        self.task_woken.notify_one();
        Ok(())
    }

    pub async fn trigger(&self, id: &str) -> Result<Option<StoredTrigger>, Error> {
        let query = sqlx::query("SELECT * FROM triggers WHERE id = $1").bind(id);
        let row = query.fetch_optional(&self.reader).await?;
        row.as_ref().map(stored_trigger).transpose()
    }

    /// Returns the team's triggers by name, or only the one that is called `name`.
    pub async fn triggers(
        &self,
        team: &Name,
        name: Option<&ShortName>,
    ) -> Result<Vec<TriggerOverview>, Error> {
        let is_wanted = match name {
            Some(_) => "triggers.team = $1 AND name = $2",
            None => "triggers.team = $1 AND $2 = ''",
        };
        let sql = format!(
            "SELECT triggers.*, (SELECT MAX(problem) FROM background_tasks
                 WHERE kind IN ('schedule', 'poll') AND subject = triggers.id) AS problem
             FROM triggers WHERE {is_wanted} ORDER BY name"
        );
        let name = name.map_or("", ShortName::as_str);
        let query = sqlx::query(&sql).bind(team.as_str()).bind(name);
        let rows = query.fetch_all(&self.reader).await?;
        let mut last_firings = self.last_firings(is_wanted, team, name).await?;
        let overview = |row| {
            let trigger = stored_trigger(row)?;
            Ok(TriggerOverview {
                problem: optional_string_column(row, "problem")?,
                last_firing: last_firings.remove(&trigger.id),
                trigger,
            })
        };
        rows.iter().map(overview).collect()
    }

    /// Moves each of a trigger's times forward, and never back, unless the trigger has changed.
    pub async fn advance_trigger(
        &self,
        trigger: &StoredTrigger,
        progress: Progress,
    ) -> Result<(), Error> {
        advance(&mut *self.writer.acquire().await?, trigger, progress).await
    }

    /// Deletes a trigger and its firings. Returns false if it is gone already.
    pub async fn delete_trigger(
        &self,
        trigger: &StoredTrigger,
        audit: AuditEvent,
    ) -> Result<bool, Error> {
        let mut transaction = self.begin_audited_in(&trigger.team, audit).await?;
        let mut deleted = 0;
        for sql in [
            "DELETE FROM firings WHERE trigger_id = $1",
            "DELETE FROM triggers WHERE id = $1",
        ] {
            let delete = sqlx::query(sql).bind(&trigger.id);
            deleted += delete.execute(&mut *transaction).await?.rows_affected();
        }
        if deleted > 0 {
            wake_questions(&mut transaction, trigger).await?;
            transaction.commit().await?;
        }
        Ok(deleted > 0)
    }
}

pub(super) async fn advance(
    transaction: &mut AnyConnection,
    trigger: &StoredTrigger,
    progress: Progress,
) -> Result<(), Error> {
    sqlx::query(
        "UPDATE triggers SET resume_from = CASE WHEN resume_from < $3 THEN $3 ELSE resume_from END,
             handled_until = CASE WHEN handled_until < $4 THEN $4 ELSE handled_until END
         WHERE id = $1 AND revision = $2 AND (resume_from < $3 OR handled_until < $4)",
    )
    .bind(&trigger.id)
    .bind(trigger.revision)
    .bind(progress.resume_from.0)
    .bind(progress.handled_until.0)
    .execute(transaction)
    .await?;
    Ok(())
}

async fn check_capacity(transaction: &mut AnyConnection, team: &Name) -> Result<(), Error> {
    let count = sqlx::query_scalar("SELECT COUNT(*) FROM triggers WHERE team = $1");
    let count: i64 = count.bind(team.as_str()).fetch_one(transaction).await?;
    if count >= MAX_TRIGGERS {
        return Err(Error::ScopeFull(MAX_TRIGGERS, "triggers"));
    }
    Ok(())
}

fn stored_trigger(row: &AnyRow) -> Result<StoredTrigger, Error> {
    Ok(StoredTrigger {
        id: row.try_get("id")?,
        team: text_column(row, "team")?,
        name: text_column(row, "name")?,
        owner: text_column(row, "owner")?,
        key_id: optional_text_column(row, "key_id")?,
        definition: json_column(row, "body")?,
        ciphertext: row.try_get("sealed")?,
        is_paused: flag_column(row, "is_paused")?,
        revision: row.try_get("revision")?,
        progress: Progress {
            handled_until: Timestamp(row.try_get("handled_until")?),
            resume_from: Timestamp(row.try_get("resume_from")?),
        },
    })
}
