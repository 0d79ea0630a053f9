//! Finds runs for a client, among those that the client's key may see.

use std::collections::HashMap;

use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};
use zeroshot_protocol::api::{RunSummary, Search};
use zeroshot_protocol::ids::RunId;
use zeroshot_protocol::json;
use zeroshot_protocol::keys::Grants;
use zeroshot_protocol::location::Location;
use zeroshot_protocol::status::{Parked, Recovery, RunStatus, State, Status};
use zeroshot_protocol::text::Name;
use zeroshot_protocol::time::Timestamp;

use super::columns::{
    cursor_column, flag_column, json_column, optional_text_column, optional_time_column,
    text_column,
};
use super::conditions::{HAS_REQUESTS, UNFINISHED};
use super::error::Error;
use super::run_number::RunNumber;
use super::store::Store;
use super::user_id::UserId;

const SUMMARY_COLUMNS: &str = "number, team, heading, seq, status, submitter, submitted_at, updated_at, \
    parked, usage, delivery, network, requests, requirements, resumed_from, successor, is_discarded, \
    links, is_blocked, ready_at, start_by";

/// The team and grants that limit which runs a query can return. Any other run is reported as not
/// found.
#[derive(Clone, Copy)]
pub struct Viewer<'a> {
    /// `None` stands for all teams.
    pub team: Option<&'a Name>,
    pub grants: &'a Grants,
}

#[derive(Debug, Clone, PartialEq)]
pub struct StoredRun {
    pub number: RunNumber,
    pub summary: RunSummary,
    /// When the run entered the queue. It is `None` if the run is blocked, or ended so.
    pub ready_at: Option<Timestamp>,
    /// When the run is failed if it has not started.
    pub start_by: Option<Timestamp>,
}

impl StoredRun {
    /// Returns the run's status without a source that the released client would refuse.
    pub fn into_portable(self) -> RunStatus {
        let mut run = self.summary.run;
        run.header.source.take_if(|source| !source.is_portable());
        run
    }
}

/// Conditions that must all hold, and the texts that they compare with.
#[derive(Default)]
pub(super) struct Filter {
    pub conditions: Vec<String>,
    pub texts: Vec<String>,
}

impl Filter {
    pub fn visible_to(Viewer { team, grants }: Viewer) -> Self {
        let locations = grants.repositories.iter().map(Location::as_prefix);
        Self::default()
            .any("team = ?", team)
            .any("substr(location, 1, length(?)) = ?", locations)
            .any("profile = ?", &grants.profiles)
    }

    /// Adds the condition that the run's id starts or ends with `part`.
    fn id_prefix_or_suffix(mut self, part: Option<String>) -> Self {
        if let Some(part) = part {
            let start = self.texts.len() + 1;
            let end = start + 1;
            self.conditions.push(format!(
                "number IN (SELECT number FROM runs WHERE id BETWEEN ${start} AND ${start} || '~'
                     UNION SELECT number FROM runs
                     WHERE reversed_id BETWEEN ${end} AND ${end} || '~')"
            ));
            self.texts.extend([part.clone(), reversed(&part)]);
        }
        self
    }

    /// Adds that `condition` holds for at least one of the texts. Without texts, it adds nothing.
    pub fn any(mut self, condition: &str, texts: impl IntoIterator<Item = impl ToString>) -> Self {
        let choices = texts.into_iter().map(|text| {
            self.texts.push(text.to_string());
            condition.replace('?', &format!("${}", self.texts.len()))
        });
        let choices = choices.collect::<Vec<_>>().join(" OR ");
        if !choices.is_empty() {
            self.conditions.push(format!("({choices})"));
        }
        self
    }
}

impl Store {
    pub async fn run(&self, viewer: Viewer<'_>, id: &RunId) -> Result<Option<StoredRun>, Error> {
        let filter = Filter::visible_to(viewer).any("id = ?", [id]);
        Ok(self.find_runs(filter, "", &[]).await?.pop())
    }

    /// Returns a run for the server's own use.
    pub async fn run_of_any_team(&self, id: &RunId) -> Result<Option<StoredRun>, Error> {
        let filter = Filter::default().any("id = ?", [id]);
        Ok(self.find_runs(filter, "", &[]).await?.pop())
    }

    /// Returns the last of the runs that have taken over from `id`, or that run itself.
    pub async fn last_successor(&self, id: &RunId) -> Result<Option<StoredRun>, Error> {
        self.end_of_chain(id, "1 = 1").await
    }

    /// Returns, for each of the runs, the one that decides whether it has succeeded: that run
    /// itself, or if it has failed, the latest attempt to finish it.
    pub async fn last_attempts<'a>(
        &self,
        ids: impl IntoIterator<Item = &'a RunId>,
    ) -> Result<HashMap<RunId, StoredRun>, Error> {
        let filter = Filter::default().any("id = ?", ids);
        let mut attempts = HashMap::new();
        if filter.texts.is_empty() {
            return Ok(attempts);
        }
        for run in self.find_runs(filter, "", &[]).await? {
            let id = run.summary.id().clone();
            let has_failed = run.summary.run.status.state() == State::Failed;
            let later = match run.summary.successor {
                Some(_) if has_failed => self.end_of_chain(&id, "chain.state = 'failed'").await?,
                _ => None,
            };
            attempts.insert(id, later.unwrap_or(run));
        }
        Ok(attempts)
    }

    /// Follows the successors from the run `id` for as long as `condition` holds.
    async fn end_of_chain(&self, id: &RunId, condition: &str) -> Result<Option<StoredRun>, Error> {
        let last = format!(
            "number = (WITH RECURSIVE chain (number, successor, state) AS (
                 SELECT number, successor, state FROM runs WHERE id = ?
                 UNION ALL SELECT runs.number, runs.successor, runs.state
                     FROM runs JOIN chain ON runs.id = chain.successor WHERE {condition}
             ) SELECT MAX(number) FROM chain)"
        );
        let filter = Filter::default().any(&last, [id]);
        Ok(self.find_runs(filter, "", &[]).await?.pop())
    }

    /// Returns the newest `limit` runs that match `search` and are older than `before`.
    pub async fn search(
        &self,
        viewer: Viewer<'_>,
        search: &Search,
        before: Option<RunNumber>,
        limit: u32,
    ) -> Result<Vec<StoredRun>, Error> {
        let submitters = match &search.submitter {
            Some(name) => self.user_ids_named(name).await?,
            None => Vec::new(),
        };
        let mut filter = Filter::visible_to(viewer)
            .id_prefix_or_suffix(search.id.as_ref().map(ToString::to_string))
            .any("state = ?", search.state.map(State::name))
            .any("repository = ?", &search.repository)
            .any("branch = ?", &search.branch)
            .any("submitter = ?", submitters)
            .any(
                "lower_title LIKE ? ESCAPE '!'",
                search
                    .title
                    .as_ref()
                    .map(|title| contains_pattern(&title.as_str().to_lowercase())),
            )
            .any(
                "delivery LIKE ? ESCAPE '!'",
                search.pull_request.as_deref().map(pull_request_pattern),
            );
        filter
            .conditions
            .extend(search.needs_person.then(|| HAS_REQUESTS.into()));
        filter.conditions.extend(
            search
                .is_blocked
                .map(|wanted| format!("(is_blocked = 1 AND state = 'queued') = {wanted}")),
        );
        if viewer.team.is_none() && matches!(search.state, Some(State::Queued | State::Running)) {
            // Only a partial index finds these runs without knowing their team.
            filter.conditions.push(UNFINISHED.into());
        }
        let [first, second, third] = [1, 2, 3].map(|offset| filter.texts.len() + offset);
        let rest = format!(
            "AND number < ${first} AND submitted_at >= ${second}
             ORDER BY number DESC LIMIT ${third}"
        );
        let before = before.map_or(i64::MAX, |before| before.0);
        let numbers = [before, search.since.unwrap_or_default().0, limit.into()];
        self.find_runs(filter, &rest, &numbers).await
    }

    async fn find_runs(
        &self,
        filter: Filter,
        rest: &str,
        numbers: &[i64],
    ) -> Result<Vec<StoredRun>, Error> {
        let _timer = self.latencies.start_timer("find");
        let sql = format!(
            "SELECT {SUMMARY_COLUMNS} FROM runs WHERE {} {rest}",
            if filter.conditions.is_empty() {
                "1 = 1".into()
            } else {
                filter.conditions.join(" AND ")
            }
        );
        let mut query = sqlx::query(&sql);
        for text in filter.texts {
            query = query.bind(text);
        }
        for number in numbers {
            query = query.bind(number);
        }
        let rows = query.fetch_all(&self.reader).await?;
        rows.iter().map(stored_run).collect()
    }
}

pub(super) async fn by_number(
    transaction: &mut AnyConnection,
    run: RunNumber,
) -> Result<StoredRun, Error> {
    let sql = format!("SELECT {SUMMARY_COLUMNS} FROM runs WHERE number = $1");
    stored_run(&sqlx::query(&sql).bind(run.0).fetch_one(transaction).await?)
}

pub(super) fn reversed(id: &str) -> String {
    id.chars().rev().collect()
}

fn pull_request_pattern(url: &str) -> String {
    contains_pattern(&format!("\"pullRequest\":{}", json::to_string(&url)))
}

/// Returns a LIKE pattern that matches any value containing `text`, with wildcards escaped.
fn contains_pattern(text: &str) -> String {
    format!(
        "%{}%",
        text.replace('!', "!!")
            .replace('%', "!%")
            .replace('_', "!_")
    )
}

fn stored_run(row: &AnyRow) -> Result<StoredRun, Error> {
    let status: Status = json_column(row, "status")?;
    let run = RunStatus {
        header: json_column(row, "heading")?,
        at_cursor: cursor_column(row)?,
        workspace_recovery: recovery(row, status.state())?,
        status,
    };
    let mut parked: Vec<Parked> = json_column(row, "parked")?;
    parked.retain(|parked| parked.until > Timestamp::now());
    let is_blocked = flag_column(row, "is_blocked")?;
    let summary = RunSummary {
        is_blocked: is_blocked && run.status == Status::Admitted,
        links: json_column(row, "links")?,
        run,
        team: Some(text_column(row, "team")?),
        submitter: text_column::<UserId>(row, "submitter")?.name().clone(),
        submitted_at: Timestamp(row.try_get("submitted_at")?),
        updated_at: Timestamp(row.try_get("updated_at")?),
        parked,
        requests: json_column(row, "requests")?,
        successor: optional_text_column(row, "successor")?,
        usage: json_column(row, "usage")?,
        delivery: json_column(row, "delivery")?,
        network: json_column(row, "network")?,
        queue_place: None,
    };
    let ready_at = optional_time_column(row, "ready_at")?.unwrap_or(summary.submitted_at);
    Ok(StoredRun {
        number: RunNumber(row.try_get("number")?),
        summary,
        ready_at: (!is_blocked).then_some(ready_at),
        start_by: optional_time_column(row, "start_by")?,
    })
}

fn recovery(row: &AnyRow, state: State) -> Result<Option<Recovery>, Error> {
    let resumed_from: Option<RunId> = optional_text_column(row, "resumed_from")?;
    // The released client knows only of failed runs that have a successor.
    let successor_run_id =
        optional_text_column(row, "successor")?.filter(|_| state == State::Failed);
    if state != State::Failed && resumed_from.is_none() {
        return Ok(None);
    }
    let recoverable = state == State::Failed
        && successor_run_id.is_none()
        && row.try_get::<i64, _>("is_discarded")? == 0;
    let connection_requirements = recoverable
        .then(|| json_column(row, "requirements"))
        .transpose()?;
    Ok(Some(Recovery {
        recoverable,
        connection_requirements,
        resumed_from,
        successor_run_id,
    }))
}
