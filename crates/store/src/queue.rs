//! The durable queue: a run waits until a server makes itself its owner.

use sqlx::Row;
use zeroshot_protocol::ids::{Cursor, RunId};
use zeroshot_protocol::status::{Parked, RunHeader, Status};
use zeroshot_protocol::text::{Label, Name};

use super::commands::HAS_STOP_COMMAND;
use super::{
    Command, Definition, Error, RunNumber, Store, StoredRun, cursor_column, json_column, teams,
    text_column,
};

// Spelt as in the indexes of these names.
pub(super) const UNFINISHED: &str = "state IN ('queued', 'running')";
pub(super) const WAITING: &str = "state IN ('queued', 'running') AND owner IS NULL";
pub(super) const CLAIMED: &str = "state IN ('queued', 'running') AND owner IS NOT NULL";

/// An unfinished run that a server must attend to: its own, or a waiting one that is to be stopped.
#[derive(Debug, PartialEq)]
pub struct AssignedRun {
    pub run: RunNumber,
    pub id: RunId,
    pub is_claimed: bool,
    pub commands: Vec<Command>,
}

/// What it takes to drive a run, or to resume it.
pub struct RunRecord {
    pub team: Name,
    pub submitter: Label,
    pub header: RunHeader,
    pub definition: Definition,
    pub sealed_secrets: Option<Vec<u8>>,
    pub lineage: RunId,
    pub owner: Option<String>,
    pub head: Cursor,
    pub log_bytes: u64,
    pub status: Status,
    pub parked: Vec<Parked>,
    pub is_to_stop: bool,
    /// Whether it was unfinished in the backup that it comes from.
    pub is_restored: bool,
}

impl Store {
    pub async fn has_waiting_runs(&self) -> Result<bool, Error> {
        let sql = format!("SELECT number FROM runs WHERE {WAITING} LIMIT 1");
        Ok(sqlx::query(&sql)
            .fetch_optional(&self.reader)
            .await?
            .is_some())
    }

    /// Takes the oldest waiting run of the team whose turn it is, unless `owner` is draining or
    /// its lease has run out.
    pub async fn claim_next(&self, owner: &str) -> Result<Option<RunNumber>, Error> {
        let _timer = self.latencies.time("claim");
        for team in self.teams().await? {
            if team.queued > 0
                && team.running < team.max_running
                && let Some(run) = self.claim_for(&team.name, owner).await?
            {
                return Ok(Some(run));
            }
        }
        Ok(None)
    }

    async fn claim_for(&self, team: &Name, owner: &str) -> Result<Option<RunNumber>, Error> {
        let mut transaction = self.writer.begin().await?;
        // This also locks the team, so that two servers cannot both take its last place.
        sqlx::query("UPDATE teams SET turn = (SELECT MAX(turn) + 1 FROM teams) WHERE name = $1")
            .bind(team.as_str())
            .execute(&mut *transaction)
            .await?;
        let (now, skip_locked) = (self.dialect.now, self.dialect.skip_locked);
        let sql = format!(
            "UPDATE runs SET owner = $1
             WHERE EXISTS (SELECT 1 FROM servers WHERE id = $1 AND is_draining = 0 AND {now} - renewed_at < lease)
                 AND (SELECT COUNT(*) FROM runs WHERE team = $2 AND {CLAIMED})
                     < (SELECT max_running FROM teams WHERE name = $2)
                 AND number = (
                     SELECT number FROM runs WHERE team = $2 AND {WAITING} ORDER BY number LIMIT 1 {skip_locked})
             RETURNING number"
        );
        let claim = sqlx::query_scalar(&sql).bind(owner).bind(team.as_str());
        let claimed = claim
            .fetch_all(&mut *transaction)
            .await?
            .pop()
            .map(RunNumber);
        if claimed.is_some() {
            transaction.commit().await?;
        }
        Ok(claimed)
    }

    /// Gives those of the team's `runs` that wait their places in the queue.
    pub async fn add_places(&self, team: &Name, runs: &mut [StoredRun]) -> Result<(), Error> {
        if runs
            .iter()
            .all(|run| run.summary.run.status != Status::Admitted)
        {
            return Ok(());
        }
        let sql = format!("SELECT number FROM runs WHERE team = $1 AND {WAITING} ORDER BY number");
        let waiting: Vec<i64> = sqlx::query_scalar(&sql)
            .bind(team.as_str())
            .fetch_all(&self.reader)
            .await?;
        let teams = self.teams().await?;
        for run in runs {
            let ahead = waiting.binary_search(&run.number.0).ok();
            run.summary.queue_place = ahead.map(|ahead| teams::place(&teams, team, ahead as u32));
        }
        Ok(())
    }

    /// Takes one waiting run out of turn. Returns false if it has an owner already.
    pub async fn claim(&self, run: RunNumber, owner: &str) -> Result<bool, Error> {
        let query = sqlx::query("UPDATE runs SET owner = $1 WHERE number = $2 AND owner IS NULL");
        Ok(query
            .bind(owner)
            .bind(run.0)
            .execute(&self.writer)
            .await?
            .rows_affected()
            == 1)
    }

    /// Lists the unfinished runs that `owner` has, and the waiting runs that have a command.
    pub async fn assigned_runs(&self, owner: &str) -> Result<Vec<AssignedRun>, Error> {
        let sql = format!(
            "SELECT number, id, owner, body FROM runs LEFT JOIN commands ON run = number
             WHERE {UNFINISHED} AND (owner = $1 OR owner IS NULL AND body IS NOT NULL)
             ORDER BY number, issued_at"
        );
        let mut runs: Vec<AssignedRun> = Vec::new();
        for row in sqlx::query(&sql)
            .bind(owner)
            .fetch_all(&self.reader)
            .await?
        {
            let run = RunNumber(row.try_get("number")?);
            if runs.last().is_none_or(|last| last.run != run) {
                runs.push(AssignedRun {
                    run,
                    id: text_column(&row, "id")?,
                    is_claimed: row.try_get::<Option<&str>, _>("owner")?.is_some(),
                    commands: Vec::new(),
                });
            }
            if let Some(assigned) = runs.last_mut()
                && row.try_get::<Option<&str>, _>("body")?.is_some()
            {
                assigned.commands.push(json_column(&row, "body")?);
            }
        }
        Ok(runs)
    }

    pub async fn run_record(&self, run: RunNumber) -> Result<RunRecord, Error> {
        let sql = format!(
            "SELECT team, submitter, heading, lineage, owner, seq, log_bytes, status, parked,
                 is_restored, body, sealed, CASE WHEN {HAS_STOP_COMMAND} THEN 1 ELSE 0 END AS is_to_stop
             FROM runs JOIN definitions ON definitions.run = number
                 LEFT JOIN secrets ON secrets.run = number
             WHERE number = $1"
        );
        let row = sqlx::query(&sql)
            .bind(run.0)
            .fetch_one(&self.reader)
            .await?;
        Ok(RunRecord {
            team: text_column(&row, "team")?,
            submitter: text_column(&row, "submitter")?,
            header: json_column(&row, "heading")?,
            definition: json_column(&row, "body")?,
            sealed_secrets: row.try_get("sealed")?,
            lineage: text_column(&row, "lineage")?,
            owner: row.try_get("owner")?,
            head: cursor_column(&row)?,
            log_bytes: row.try_get::<i64, _>("log_bytes")?.cast_unsigned(),
            status: json_column(&row, "status")?,
            parked: json_column(&row, "parked")?,
            is_restored: row.try_get::<i64, _>("is_restored")? == 1,
            is_to_stop: row.try_get::<i64, _>("is_to_stop")? == 1,
        })
    }
}
