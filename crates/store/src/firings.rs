//! The record of what each trigger has done about a tick, a label or a comment.
//!
//! A firing is committed together with its run, under a key that names its cause. It therefore
//! happens once, however many servers, restarts or webhooks there are.

use std::collections::HashMap;
use std::time::Duration;

use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};
use zeroshot_protocol::audit::AuditEvent;
use zeroshot_protocol::text::Name;
use zeroshot_protocol::time::{DateTime, Timestamp};
use zeroshot_protocol::triggers::{Firing, FiringOutcome};

use super::audit::lock_team;
use super::columns::{enum_column, optional_string_column, optional_text_column};
use super::conditions::UNFINISHED;
use super::error::Error;
use super::runs::NewRun;
use super::status_comments::{self, StatusComment};
use super::store::Store;
use super::triggers::{self, Progress, StoredTrigger};

const KEPT_FIRINGS: u32 = 100;
const HOUR: Duration = Duration::from_secs(3600);
const SELECT: &str =
    "SELECT firings.*, runs.state FROM firings LEFT JOIN runs ON runs.id = firings.run";
const NEWEST_FIRST: &str = "ORDER BY recorded_at DESC, at DESC";

/// A tick, a label or a comment that a trigger acts on.
#[derive(Clone)]
pub struct NewFiring {
    /// Names the cause. Triggers that see the same label or comment give it the same key.
    pub key: String,
    pub at: Timestamp,
    pub cause: String,
    /// The web page of the issue or pull request.
    pub url: Option<String>,
    /// The schedule's next tick, which is stored with the firing.
    pub next_tick: Option<Timestamp>,
}

pub enum FiringEffect<'a> {
    Start(&'a NewRun, Box<AuditEvent>),
    /// The firing is to be tried again later, for this reason.
    Wait(&'a str),
    Skip(&'a str),
}

/// What has come of an attempt to record a firing. Only `Stored` has stored it.
#[derive(Debug, PartialEq)]
pub enum Recorded {
    Stored,
    /// The cause has been acted on before.
    Duplicate,
    /// Someone has set, paused or removed the trigger since it was read.
    TriggerChanged,
    /// Another trigger has started a run for the same cause, or the run that the new one was to
    /// continue has got a successor.
    RunConflict,
    HourlyLimitReached,
    /// The schedule's or the previous run, which has this id, has not finished.
    Overlaps(String),
}

impl Store {
    /// Records a firing, with its run and its status comment.
    pub async fn record_firing(
        &self,
        trigger: &StoredTrigger,
        firing: &NewFiring,
        effect: FiringEffect<'_>,
        comment: Option<&StatusComment>,
    ) -> Result<Recorded, Error> {
        let recorded = if let FiringEffect::Start(_, audit) = &effect {
            let audit = AuditEvent::clone(audit);
            let mut transaction = self.begin_audited_in(&trigger.team, audit).await?;
            let recorded = self
                .record_in(&mut transaction, trigger, firing, &effect, comment)
                .await?;
            if recorded == Recorded::Stored {
                transaction.commit().await?;
            }
            recorded
        } else {
            let mut transaction = self.writer.begin().await?;
            lock_team(&mut transaction, &trigger.team).await?;
            let recorded = self
                .record_in(&mut transaction, trigger, firing, &effect, comment)
                .await?;
            transaction.commit().await?;
            recorded
        };
        self.task_woken.notify_one();
        Ok(recorded)
    }

    async fn record_in(
        &self,
        transaction: &mut AnyConnection,
        trigger: &StoredTrigger,
        firing: &NewFiring,
        effect: &FiringEffect<'_>,
        comment: Option<&StatusComment>,
    ) -> Result<Recorded, Error> {
        let current = sqlx::query("SELECT id FROM triggers WHERE id = $1 AND revision = $2");
        let current = current.bind(&trigger.id).bind(trigger.revision);
        if current.fetch_optional(&mut *transaction).await?.is_none() {
            return Ok(Recorded::TriggerChanged);
        }
        let earlier = outcome_of(&mut *transaction, trigger, &firing.key).await?;
        if earlier.is_some_and(|outcome| outcome != FiringOutcome::Waiting) {
            return Ok(Recorded::Duplicate);
        }
        if let FiringEffect::Start(run, _) = effect {
            if run_of_cause(&mut *transaction, &trigger.team, &firing.key)
                .await?
                .is_some()
            {
                return Ok(Recorded::RunConflict);
            }
            if let Some(obstacle) = find_obstacle(transaction, trigger, firing).await? {
                return Ok(obstacle);
            }
            if !self.insert_run_in(transaction, run).await? {
                return Ok(Recorded::RunConflict);
            }
            sqlx::query("UPDATE triggers SET last_lineage = $2 WHERE id = $1")
                .bind(&trigger.id)
                .bind(run.lineage().as_str())
                .execute(&mut *transaction)
                .await?;
        }
        upsert(transaction, trigger, firing, effect).await?;
        if let Some(comment) = comment {
            status_comments::upsert(transaction, comment).await?;
        }
        if let Some(tick) = firing.next_tick {
            triggers::advance(transaction, trigger, Progress::until(tick)).await?;
        }
        delete_old(transaction, trigger).await?;
        Ok(Recorded::Stored)
    }

    /// Returns what a trigger has done about a cause.
    pub async fn firing_outcome(
        &self,
        trigger: &StoredTrigger,
        key: &str,
    ) -> Result<Option<FiringOutcome>, Error> {
        outcome_of(&self.reader, trigger, key).await
    }

    /// Returns the run that any of the team's triggers has started for a cause.
    pub async fn run_of_cause(&self, team: &Name, key: &str) -> Result<Option<String>, Error> {
        run_of_cause(&self.reader, team, key).await
    }

    /// Returns the trigger's firings that wait, oldest first.
    pub async fn waiting_firings(&self, trigger: &StoredTrigger) -> Result<Vec<NewFiring>, Error> {
        let query = sqlx::query(
            "SELECT * FROM firings WHERE trigger_id = $1 AND outcome = 'waiting' ORDER BY at",
        );
        let rows = query.bind(&trigger.id).fetch_all(&self.reader).await?;
        let waiting = |row: &AnyRow| {
            Ok(NewFiring {
                key: row.try_get("key")?,
                at: Timestamp(row.try_get("at")?),
                cause: row.try_get("cause")?,
                url: optional_string_column(row, "url")?,
                next_tick: None,
            })
        };
        rows.iter().map(waiting).collect()
    }

    /// Adds a remark to a firing that has started a run.
    pub async fn annotate_firing(&self, team: &Name, key: &str, remark: &str) -> Result<(), Error> {
        let update = sqlx::query(
            "UPDATE firings SET reason = $3 WHERE team = $1 AND key = $2 AND run <> ''",
        );
        let update = update.bind(team.as_str()).bind(key).bind(remark);
        Ok(update.execute(&self.writer).await.map(drop)?)
    }

    /// Returns a trigger's latest firings, newest first.
    pub async fn firings(&self, trigger: &StoredTrigger) -> Result<Vec<Firing>, Error> {
        let sql = format!("{SELECT} WHERE trigger_id = $1 {NEWEST_FIRST} LIMIT {KEPT_FIRINGS}");
        let query = sqlx::query(&sql).bind(&trigger.id);
        let rows = query.fetch_all(&self.reader).await?;
        rows.iter().map(firing).collect()
    }

    /// Returns the latest firing of each trigger that meets a condition on `$1` and `$2`, by the
    /// trigger's id.
    pub(super) async fn last_firings(
        &self,
        condition: &str,
        team: &Name,
        name: &str,
    ) -> Result<HashMap<String, Firing>, Error> {
        let sql = format!(
            "{SELECT} WHERE (trigger_id, key) IN (
                 SELECT id, (SELECT key FROM firings WHERE trigger_id = triggers.id {NEWEST_FIRST} LIMIT 1)
                 FROM triggers WHERE {condition})"
        );
        let query = sqlx::query(&sql).bind(team.as_str()).bind(name);
        let rows = query.fetch_all(&self.reader).await?;
        let entry = |row: &AnyRow| Ok((row.try_get("trigger_id")?, firing(row)?));
        rows.iter().map(entry).collect()
    }
}

async fn outcome_of<'c>(
    executor: impl sqlx::AnyExecutor<'c>,
    trigger: &StoredTrigger,
    key: &str,
) -> Result<Option<FiringOutcome>, Error> {
    let query = sqlx::query("SELECT outcome FROM firings WHERE trigger_id = $1 AND key = $2");
    let row = query
        .bind(&trigger.id)
        .bind(key)
        .fetch_optional(executor)
        .await?;
    row.map(|row| enum_column(&row, "outcome")).transpose()
}

async fn run_of_cause<'c>(
    executor: impl sqlx::AnyExecutor<'c>,
    team: &Name,
    key: &str,
) -> Result<Option<String>, Error> {
    let query =
        sqlx::query_scalar("SELECT run FROM firings WHERE team = $1 AND key = $2 AND run <> ''");
    Ok(query
        .bind(team.as_str())
        .bind(key)
        .fetch_optional(executor)
        .await?)
}

/// Returns what keeps the firing from starting a run, if anything.
async fn find_obstacle(
    transaction: &mut AnyConnection,
    trigger: &StoredTrigger,
    firing: &NewFiring,
) -> Result<Option<Recorded>, Error> {
    let (lineages, subject) = match &firing.url {
        Some(url) => (
            "SELECT lineage FROM status_comments WHERE team = $1 AND url = $2",
            url,
        ),
        None => (
            "SELECT last_lineage FROM triggers WHERE id = $2",
            &trigger.id,
        ),
    };
    let going =
        format!("SELECT id FROM runs WHERE team = $1 AND {UNFINISHED} AND lineage IN ({lineages})");
    let going = sqlx::query_scalar(&going)
        .bind(trigger.team.as_str())
        .bind(subject);
    if let Some(run) = going.fetch_optional(&mut *transaction).await? {
        return Ok(Some(Recorded::Overlaps(run)));
    }
    let started = sqlx::query_scalar(
        "SELECT COUNT(*) FROM firings WHERE trigger_id = $1 AND recorded_at > $2 AND run <> ''",
    );
    let started = started
        .bind(&trigger.id)
        .bind(Timestamp::now().minus(HOUR).0);
    let started: i64 = started.fetch_one(transaction).await?;
    let limit = i64::from(trigger.definition.max_runs_per_hour.get());
    Ok((started >= limit).then_some(Recorded::HourlyLimitReached))
}

async fn upsert(
    transaction: &mut AnyConnection,
    trigger: &StoredTrigger,
    firing: &NewFiring,
    effect: &FiringEffect<'_>,
) -> Result<(), Error> {
    let (outcome, reason, run) = match effect {
        FiringEffect::Start(run, _) => {
            let outcome = match run.predecessor {
                Some(_) => FiringOutcome::Continued,
                None => FiringOutcome::Started,
            };
            (outcome, "", run.header.run_id.as_str())
        }
        FiringEffect::Wait(reason) => (FiringOutcome::Waiting, *reason, ""),
        FiringEffect::Skip(reason) => (FiringOutcome::Skipped, *reason, ""),
    };
    sqlx::query(
        "INSERT INTO firings (team, key, trigger_id, at, cause, url, recorded_at, outcome, reason, run)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)
         ON CONFLICT (trigger_id, key) DO UPDATE
             SET recorded_at = $7, outcome = $8, reason = $9, run = $10",
    )
    .bind(trigger.team.as_str())
    .bind(&firing.key)
    .bind(&trigger.id)
    .bind(firing.at.0)
    .bind(&firing.cause)
    .bind(firing.url.as_deref().unwrap_or_default())
    .bind(Timestamp::now().0)
    .bind(outcome.name())
    .bind(reason)
    .bind(run)
    .execute(transaction)
    .await?;
    Ok(())
}

/// Deletes the firings that are no longer shown, do not count towards the hourly limit, and whose
/// causes the trigger will not see again.
async fn delete_old(transaction: &mut AnyConnection, trigger: &StoredTrigger) -> Result<(), Error> {
    let sql = format!(
        "DELETE FROM firings
         WHERE trigger_id = $1 AND outcome <> 'waiting' AND recorded_at < $2 AND at < $3
             AND recorded_at <= (SELECT recorded_at FROM firings WHERE trigger_id = $1
                 ORDER BY recorded_at DESC LIMIT 1 OFFSET {KEPT_FIRINGS})"
    );
    sqlx::query(&sql)
        .bind(&trigger.id)
        .bind(Timestamp::now().minus(HOUR).0)
        .bind(trigger.progress.handled_until.0)
        .execute(transaction)
        .await?;
    Ok(())
}

fn firing(row: &AnyRow) -> Result<Firing, Error> {
    let has_run = row.try_get::<Option<&str>, _>("state")?.is_some();
    Ok(Firing {
        at: DateTime(Timestamp(row.try_get("at")?)),
        cause: row.try_get("cause")?,
        url: optional_string_column(row, "url")?,
        outcome: enum_column(row, "outcome")?,
        reason: optional_string_column(row, "reason")?,
        run_id: optional_text_column(row, "run")?,
        run_state: has_run.then(|| enum_column(row, "state")).transpose()?,
    })
}
