//! Finding runs for a client, who sees only some.

use sqlx::Row;
use sqlx::any::AnyRow;
use zeroshot_protocol::api::{RunSummary, Search};
use zeroshot_protocol::ids::RunId;
use zeroshot_protocol::keys::Grants;
use zeroshot_protocol::location::Location;
use zeroshot_protocol::status::{Parked, Recovery, RunStatus, State, Status};
use zeroshot_protocol::text::{Label, Name};
use zeroshot_protocol::time::Timestamp;

use super::{
    Error, RunNumber, Store, cursor_column, json_column, optional_text_column, text_column,
};

const SUMMARY: &str = "number, heading, seq, status, submitter, submitted_at, updated_at, parked, usage, delivery, requirements, resumed_from, successor, is_discarded";

/// Sees its team's runs, as far as its grants reach. No other run exists for it.
#[derive(Clone, Copy)]
pub struct Viewer<'a> {
    pub team: &'a Name,
    pub grants: &'a Grants,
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
        run.header.source.take_if(|source| !source.is_portable());
        run
    }
}

/// Conditions that must all hold, and the texts that they compare with.
#[derive(Default)]
struct Filter {
    conditions: Vec<String>,
    texts: Vec<String>,
}

impl Filter {
    fn of(Viewer { team, grants }: Viewer) -> Self {
        let locations = grants.repositories.iter().map(Location::as_prefix);
        Self::default()
            .any("team = ?", [team])
            .any("substr(location, 1, length(?)) = ?", locations)
            .any("profile = ?", &grants.profiles)
    }

    fn id_part(mut self, part: Option<String>) -> Self {
        if let Some(part) = part {
            let [start, end] = [1, 2].map(|place| self.texts.len() + place);
            self.conditions.push(format!(
                "number IN (SELECT number FROM runs WHERE id BETWEEN ${start} AND ${start} || '~'
                     UNION SELECT number FROM runs WHERE reversed_id BETWEEN ${end} AND ${end} || '~')"
            ));
            self.texts.extend([part.clone(), reversed(&part)]);
        }
        self
    }

    /// Adds that `condition` holds for one of the texts, if there are any.
    fn any(mut self, condition: &str, texts: impl IntoIterator<Item = impl ToString>) -> Self {
        let choices = texts.into_iter().map(|text| {
            self.texts.push(text.to_string());
            condition.replace('?', &format!("${}", self.texts.len()))
        });
        let choices = choices.collect::<Vec<_>>().join(" OR ");
        self.conditions
            .extend((!choices.is_empty()).then(|| format!("({choices})")));
        self
    }
}

impl Store {
    pub async fn run(&self, viewer: Viewer<'_>, id: &RunId) -> Result<Option<StoredRun>, Error> {
        Ok(self
            .find_runs(Filter::of(viewer).any("id = ?", [id]), "", &[])
            .await?
            .pop())
    }

    /// The `most` newest runs that match the filters of `search` and are older than `before`.
    pub async fn search(
        &self,
        viewer: Viewer<'_>,
        search: &Search,
        before: Option<RunNumber>,
        most: u32,
    ) -> Result<Vec<StoredRun>, Error> {
        let filter = Filter::of(viewer)
            .id_part(search.id.as_ref().map(ToString::to_string))
            .any("state = ?", search.state.map(State::name))
            .any("repository = ?", &search.repository)
            .any("branch = ?", &search.branch)
            .any("submitter = ?", &search.submitter)
            .any(
                "lower_title LIKE ? ESCAPE '!'",
                search.title.as_ref().map(containing),
            );
        let [first, second, third] = [1, 2, 3].map(|place| filter.texts.len() + place);
        let rest = format!(
            "AND number < ${first} AND submitted_at >= ${second} ORDER BY number DESC LIMIT ${third}"
        );
        let before = before.map_or(i64::MAX, |before| before.0);
        let numbers = [before, search.since.unwrap_or_default().0, most.into()];
        self.find_runs(filter, &rest, &numbers).await
    }

    async fn find_runs(
        &self,
        filter: Filter,
        rest: &str,
        numbers: &[i64],
    ) -> Result<Vec<StoredRun>, Error> {
        let _timer = self.latencies.time("find");
        let sql = format!(
            "SELECT {SUMMARY} FROM runs WHERE {} {rest}",
            filter.conditions.join(" AND ")
        );
        let query = filter
            .texts
            .into_iter()
            .fold(sqlx::query(&sql), |query, text| query.bind(text));
        let query = numbers
            .iter()
            .fold(query, |query, number| query.bind(number));
        query
            .fetch_all(&self.reader)
            .await?
            .iter()
            .map(stored_run)
            .collect()
    }
}

pub(super) fn reversed(id: &str) -> String {
    id.chars().rev().collect()
}

/// A LIKE pattern in which the text stays text.
fn containing(text: &Label) -> String {
    let text = text.as_str().to_lowercase();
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
    let summary = RunSummary {
        run,
        submitter: text_column(row, "submitter")?,
        submitted_at: Timestamp(row.try_get("submitted_at")?),
        updated_at: Timestamp(row.try_get("updated_at")?),
        parked,
        usage: json_column(row, "usage")?,
        delivery: json_column(row, "delivery")?,
        queue_place: None,
    };
    Ok(StoredRun {
        number: RunNumber(row.try_get("number")?),
        summary,
    })
}

fn recovery(row: &AnyRow, state: State) -> Result<Option<Recovery>, Error> {
    let resumed_from: Option<RunId> = optional_text_column(row, "resumed_from")?;
    let successor_run_id = optional_text_column(row, "successor")?;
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
