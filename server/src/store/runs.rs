//! Storing runs and finding them. Every look-up by a client names its team.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sqlx::Row;
use sqlx::any::AnyRow;
use zeroshot_engine::check::Admitted;
use zeroshot_engine::run::Inheritance;
use zeroshot_protocol::api::{RunSummary, Search};
use zeroshot_protocol::ids::RunId;
use zeroshot_protocol::json;
use zeroshot_protocol::status::{Heading, Parked, Recovery, RunStatus, State, Status};
use zeroshot_protocol::submission::{Environment, requirements};
use zeroshot_protocol::text::{Label, Name};
use zeroshot_protocol::time::Timestamp;

use super::recovery::ERASE_SECRETS;
use super::{Error, Notice, Store, cursor_column, json_column, text_column};

const SUMMARY: &str = "number, heading, seq, status, submitter, submitted_at, updated_at, parked, requirements, resumed_from, successor, is_discarded";

/// A run's place in the order of submission. Clients never see it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RunNumber(pub(super) i64);

/// What a run is, beside its heading and its ledger.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Definition {
    pub admitted: Arc<Admitted>,
    pub environment: Environment,
    pub inheritance: Inheritance,
}

pub struct NewRun {
    pub team: Name,
    pub submitter: Label,
    pub submission_key: Label,
    /// Tells a repeated submission from another one under the same key.
    pub digest: String,
    pub heading: Heading,
    pub definition: Definition,
    pub sealed_secrets: Vec<u8>,
    pub predecessor: Option<Predecessor>,
}

/// The run that a new one continues.
pub struct Predecessor {
    pub id: RunId,
    pub lineage: RunId,
}

#[derive(Debug, Clone, PartialEq)]
pub struct StoredRun {
    pub number: RunNumber,
    pub summary: RunSummary,
}

impl StoredRun {
    /// Its status, as the methods that the released client calls give it.
    pub fn into_portable(self) -> RunStatus {
        let mut run = self.summary.run;
        run.heading.source.take_if(|source| !source.is_portable());
        run
    }
}

/// The run that holds a submission key.
#[derive(Debug, PartialEq)]
pub struct Submitted {
    pub run_id: RunId,
    pub digest: String,
}

impl Store {
    /// Queues the run, durably. Returns false, and stores nothing, if its id or key is taken or its
    /// predecessor cannot be resumed.
    pub async fn insert_run(&self, run: &NewRun) -> Result<bool, Error> {
        let (id, source) = (&run.heading.run_id, run.heading.source.as_ref());
        let Definition { admitted, environment, .. } = &run.definition;
        let mut transaction = self.writer.begin().await?;
        let inserted = sqlx::query(
            "INSERT INTO runs (id, team, submitter, submission_key, digest, heading, requirements,
                 lower_title, repository, branch, submitted_at, updated_at, status, lineage, resumed_from)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $11, $12, $13, NULLIF($14, ''))
             ON CONFLICT DO NOTHING RETURNING number",
        )
        .bind(id.as_str())
        .bind(run.team.as_str())
        .bind(run.submitter.as_str())
        .bind(run.submission_key.as_str())
        .bind(&run.digest)
        .bind(json::to_string(&run.heading))
        .bind(json::to_string(&requirements(admitted.plan(), Some(environment), source)))
        .bind(run.heading.title.as_str().to_lowercase())
        .bind(source.map_or("", |source| source.repository.as_str()))
        .bind(source.map_or("", |source| source.branch.as_str()))
        .bind(Timestamp::now().0)
        .bind(json::to_string(&Status::Admitted))
        .bind(run.predecessor.as_ref().map_or(id, |earlier| &earlier.lineage).as_str())
        .bind(run.predecessor.as_ref().map_or("", |earlier| earlier.id.as_str()))
        .fetch_all(&mut *transaction)
        .await?;
        let Some(number) =
            inserted.first().map(|row| row.try_get::<i64, _>("number")).transpose()?
        else {
            return Ok(false);
        };
        if let Some(earlier) = &run.predecessor
            && !succeed(&mut transaction, &earlier.id, id).await?
        {
            return Ok(false);
        }
        let definition = sqlx::query("INSERT INTO definitions (run, body) VALUES ($1, $2)");
        definition
            .bind(number)
            .bind(json::to_string(&run.definition))
            .execute(&mut *transaction)
            .await?;
        let secrets = sqlx::query("INSERT INTO secrets (run, sealed) VALUES ($1, $2)");
        secrets.bind(number).bind(&run.sealed_secrets).execute(&mut *transaction).await?;
        self.notify(&mut *transaction, Notice::Queue).await?;
        transaction.commit().await?;
        Ok(true)
    }

    /// The server that drives a run, or drove it last.
    pub async fn owner(&self, id: &RunId) -> Result<Option<String>, Error> {
        let row = sqlx::query("SELECT owner FROM runs WHERE id = $1")
            .bind(id.as_str())
            .fetch_optional(&self.reader)
            .await?;
        Ok(row.map(|row| row.try_get("owner")).transpose()?.flatten())
    }

    pub async fn submitted(&self, team: &Name, key: &Label) -> Result<Option<Submitted>, Error> {
        let query =
            sqlx::query("SELECT id, digest FROM runs WHERE team = $1 AND submission_key = $2");
        let row = query.bind(team.as_str()).bind(key.as_str()).fetch_optional(&self.reader).await?;
        row.map(|row| {
            Ok(Submitted { run_id: text_column(&row, "id")?, digest: row.try_get("digest")? })
        })
        .transpose()
    }

    pub async fn run(&self, team: &Name, id: &RunId) -> Result<Option<StoredRun>, Error> {
        let sql = format!("SELECT {SUMMARY} FROM runs WHERE id = $1 AND team = $2");
        let query = sqlx::query(&sql).bind(id.as_str()).bind(team.as_str());
        query.fetch_optional(&self.reader).await?.as_ref().map(stored_run).transpose()
    }

    /// The `most` newest runs that match the filters of `search` and are older than `before`.
    pub async fn search(
        &self,
        team: &Name,
        search: &Search,
        before: Option<RunNumber>,
        most: u32,
    ) -> Result<Vec<StoredRun>, Error> {
        let filters = [
            ("state = ?", search.state.map(|state| state.name().to_owned())),
            ("repository = ?", search.repository.as_ref().map(ToString::to_string)),
            ("branch = ?", search.branch.as_ref().map(ToString::to_string)),
            ("submitter = ?", search.submitter.as_ref().map(ToString::to_string)),
            ("lower_title LIKE ? ESCAPE '!'", search.title.as_ref().map(containing)),
        ];
        let filters: Vec<_> =
            filters.into_iter().filter_map(|(sql, value)| Some((sql, value?))).collect();
        let conditions =
            filters.iter().zip(5..).map(|((sql, _), place)| sql.replace('?', &format!("${place}")));
        let conditions: String = conditions.map(|condition| format!(" AND {condition}")).collect();
        let sql = format!(
            "SELECT {SUMMARY} FROM runs WHERE team = $1 AND number < $2 AND submitted_at >= $3{conditions}
             ORDER BY number DESC LIMIT $4"
        );
        let query = sqlx::query(&sql)
            .bind(team.as_str())
            .bind(before.map_or(i64::MAX, |before| before.0))
            .bind(search.since.unwrap_or_default().0)
            .bind(i64::from(most));
        let query = filters.into_iter().fold(query, |query, (_, value)| query.bind(value));
        query.fetch_all(&self.reader).await?.iter().map(stored_run).collect()
    }
}

/// Gives a resumable run its one successor, which has its secrets from now on.
async fn succeed(
    transaction: &mut sqlx::AnyConnection,
    run: &RunId,
    successor: &RunId,
) -> Result<bool, Error> {
    let query = sqlx::query(
        "UPDATE runs SET successor = $1
         WHERE id = $2 AND state = 'failed' AND successor IS NULL AND is_discarded = 0 RETURNING number",
    );
    let Some(row) =
        query.bind(successor.as_str()).bind(run.as_str()).fetch_all(&mut *transaction).await?.pop()
    else {
        return Ok(false);
    };
    sqlx::query(ERASE_SECRETS).bind(row.try_get::<i64, _>("number")?).execute(transaction).await?;
    Ok(true)
}

/// A LIKE pattern in which the text stays text.
fn containing(text: &Label) -> String {
    let text = text.as_str().to_lowercase();
    format!("%{}%", text.replace('!', "!!").replace('%', "!%").replace('_', "!_"))
}

fn stored_run(row: &AnyRow) -> Result<StoredRun, Error> {
    let status: Status = json_column(row, "status")?;
    let run = RunStatus {
        heading: json_column(row, "heading")?,
        at_cursor: cursor_column(row)?,
        workspace_recovery: recovery(row, status.state())?,
        status,
    };
    let mut parked: Vec<Parked> = json_column(row, "parked")?;
    parked.retain(|parked| parked.until > Timestamp::now());
    let summary = RunSummary {
        run,
        submitter: text_column(row, "submitter")?,
        submitted_at: Timestamp(row.try_get("submitted_at")?),
        updated_at: Timestamp(row.try_get("updated_at")?),
        parked,
    };
    Ok(StoredRun { number: RunNumber(row.try_get("number")?), summary })
}

fn recovery(row: &AnyRow, state: State) -> Result<Option<Recovery>, Error> {
    let id = |column| {
        row.try_get::<Option<&str>, _>(column)?.map(|_| text_column(row, column)).transpose()
    };
    let (resumed_from, successor_run_id): (Option<RunId>, _) =
        (id("resumed_from")?, id("successor")?);
    if state != State::Failed && resumed_from.is_none() {
        return Ok(None);
    }
    let recoverable = state == State::Failed
        && successor_run_id.is_none()
        && row.try_get::<i64, _>("is_discarded")? == 0;
    let connection_requirements =
        recoverable.then(|| json_column(row, "requirements")).transpose()?;
    Ok(Some(Recovery { recoverable, connection_requirements, resumed_from, successor_run_id }))
}
