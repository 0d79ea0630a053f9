//! Appending to a run's ledger, and reading it.

use std::time::Duration;

use zeroshot_ledger::Patch;
use zeroshot_ledger::{Decision, Fact, LogBatch, Offsets, RecordedFact, TurnId};
use zeroshot_protocol::ids::{Cursor, ExecutionId};
use zeroshot_protocol::receipt::Envelope;
use zeroshot_protocol::status::{State, Status};
use zeroshot_protocol::time::Timestamp;
use zeroshot_protocol::usage::Amount;

use super::commands::DELETE_COMMANDS;
use super::recovery::ERASE_SECRETS;
use super::{Body, ClusterEvent, Entry, Error, RunNumber, Store, cursor_column, spending};

/// How long a failed run can be resumed without being given its secrets again.
const SECRETS_KEPT: Duration = Duration::from_secs(7 * 24 * 3600);
/// Each number of rows makes a statement for the connection to remember.
const ROWS_PER_INSERT: usize = 16;

/// The end of a ledger.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Head {
    pub cursor: Cursor,
    pub is_finished: bool,
}

/// Which entries a reader wants.
#[derive(Debug, Clone, Copy)]
pub enum Selection {
    Facts,
    FactsAndDecisions,
    Statuses,
    Receipts,
    Logs(Option<ExecutionId>),
    Decisions(Option<ExecutionId>),
    Execution(ExecutionId),
    /// All of an execution but its log.
    Details(ExecutionId),
}

impl Selection {
    pub fn includes(self, body: &Body) -> bool {
        let is_of_kind = matches!(
            (self, body),
            (Self::Facts, Body::Fact(_))
                | (Self::FactsAndDecisions, Body::Fact(_) | Body::Decision(_))
                | (Self::Statuses, Body::Status(_))
                | (Self::Receipts, Body::Receipt(_))
                | (Self::Logs(_), Body::Logs(_))
                | (Self::Decisions(_), Body::Decision(_))
                | (Self::Execution(_), _)
                | (
                    Self::Details(_),
                    Body::Fact(_) | Body::Decision(_) | Body::Artifact(_)
                )
        );
        is_of_kind
            && self
                .execution()
                .is_none_or(|wanted| body.execution() == Some(wanted))
    }

    fn execution(self) -> Option<ExecutionId> {
        match self {
            Self::Facts | Self::FactsAndDecisions | Self::Statuses | Self::Receipts => None,
            Self::Logs(execution) | Self::Decisions(execution) => execution,
            Self::Execution(execution) | Self::Details(execution) => Some(execution),
        }
    }

    fn condition(self) -> &'static str {
        match self {
            Self::Facts => "kind = 'fact'",
            Self::FactsAndDecisions => "kind IN ('fact', 'decision')",
            Self::Statuses => "kind = 'status'",
            Self::Receipts => "kind = 'receipt'",
            Self::Logs(_) => "kind = 'logs'",
            Self::Decisions(_) => "kind = 'decision'",
            Self::Execution(_) => "1 = 1",
            Self::Details(_) => "kind IN ('fact', 'decision', 'exhibit')",
        }
    }
}

impl Store {
    /// Commits all of the entries or none. It is refused unless `owner` has the run and the first
    /// entry follows the ledger's end.
    pub async fn append(
        &self,
        run: RunNumber,
        owner: &str,
        entries: &[Entry],
    ) -> Result<(), Error> {
        let (Some(first), Some(last)) = (entries.first(), entries.last()) else {
            return Ok(());
        };
        let _timer = self.latencies.time("append");
        let mut transaction = self.writer.begin().await?;
        let moved = sqlx::query(
            "UPDATE runs SET seq = $1, log_bytes = log_bytes + $5
             WHERE number = $2 AND seq = $3 AND owner = $4",
        )
        .bind(last.cursor.0.cast_signed())
        .bind(run.0)
        .bind(first.start().0.cast_signed())
        .bind(owner)
        .bind(
            entries
                .iter()
                .map(|entry| entry.body.log_bytes())
                .sum::<u64>()
                .cast_signed(),
        )
        .execute(&mut *transaction)
        .await?;
        if moved.rows_affected() != 1 {
            return Err(Error::Overtaken);
        }
        let rows: Vec<_> = entries
            .iter()
            .map(|entry| (entry, entry.body.kind_and_json()))
            .collect();
        for rows in rows.chunks(ROWS_PER_INSERT) {
            let values = (0..rows.len()).map(|row| {
                let [seq, at, kind, execution, body] = [2, 3, 4, 5, 6].map(|place| 5 * row + place);
                format!("($1, ${seq}, ${at}, ${kind}, ${execution}, ${body})")
            });
            let values = values.collect::<Vec<_>>().join(", ");
            let insert =
                format!("INSERT INTO ledger (run, seq, at, kind, execution, body) VALUES {values}");
            let insert = rows.iter().fold(
                sqlx::query(&insert).bind(run.0),
                |insert, (entry, (kind, body))| {
                    insert
                        .bind(entry.cursor.0.cast_signed())
                        .bind(entry.at.0)
                        .bind(*kind)
                        .bind(column(entry.body.execution()))
                        .bind(body.as_str())
                },
            );
            insert.execute(&mut *transaction).await?;
        }
        for (entry, (kind, body)) in rows {
            match &entry.body {
                Body::Status(status) => {
                    keep_status(&mut transaction, run, status, &body, entry.at).await?
                }
                Body::Parked(_) | Body::Usage(_) | Body::Delivery(_) => {
                    let keep = format!("UPDATE runs SET {kind} = $1 WHERE number = $2");
                    sqlx::query(&keep)
                        .bind(&body)
                        .bind(run.0)
                        .execute(&mut *transaction)
                        .await?;
                }
                Body::Decision(Decision::Charge { tokens, known_cost }) => {
                    let added = Amount {
                        tokens: tokens.total(),
                        known_cost_usd: *known_cost,
                    };
                    spending::charge(&mut transaction, run, entry.at, added).await?;
                }
                _ => {}
            }
        }
        self.notify(&mut *transaction, ClusterEvent::Ledger(run))
            .await?;
        Ok(transaction.commit().await?)
    }

    /// Returns each of a run's facts with the decisions that were stored for it.
    pub async fn history(&self, run: RunNumber) -> Result<Vec<RecordedFact>, Error> {
        let selection = Selection::FactsAndDecisions;
        let mut history: Vec<RecordedFact> = Vec::new();
        for entry in self
            .select(run, selection, Cursor(0), "ORDER BY seq")
            .await?
        {
            match (entry.body, history.last_mut()) {
                (Body::Decision(decision), Some(cause)) => cause.decisions.push(decision),
                (Body::Fact(fact), _) => history.push(RecordedFact {
                    at: entry.at,
                    fact,
                    decisions: Vec::new(),
                }),
                _ => {}
            }
        }
        Ok(history)
    }

    /// Returns the latest status, waits, usage and delivery that were stored by the time `at`.
    pub async fn summaries_at(&self, run: RunNumber, at: Timestamp) -> Result<Vec<Body>, Error> {
        let mut summaries = Vec::new();
        for kind in ["status", "parked", "usage", "delivery"] {
            let query = sqlx::query(
                "SELECT seq, at, kind, body FROM ledger WHERE run = $1 AND kind = $2 AND at <= $3
                 ORDER BY seq DESC LIMIT 1",
            );
            let query = query.bind(run.0).bind(kind).bind(at.0);
            if let Some(row) = query.fetch_optional(&self.reader).await? {
                summaries.push(Entry::from_row(&row)?.body);
            }
        }
        Ok(summaries)
    }

    pub async fn head(&self, run: RunNumber) -> Result<Head, Error> {
        let query = sqlx::query("SELECT seq, state FROM runs WHERE number = $1").bind(run.0);
        let row = query.fetch_one(&self.reader).await?;
        let state: &str = sqlx::Row::try_get(&row, "state")?;
        let is_finished = [State::Succeeded, State::Failed]
            .map(State::name)
            .contains(&state);
        Ok(Head {
            cursor: cursor_column(&row)?,
            is_finished,
        })
    }

    /// The first `most` selected entries that reach past `after`.
    pub async fn entries(
        &self,
        run: RunNumber,
        selection: Selection,
        after: Cursor,
        most: u32,
    ) -> Result<Vec<Entry>, Error> {
        self.select(run, selection, after, &format!("ORDER BY seq LIMIT {most}"))
            .await
    }

    /// That of the run's latest delivery.
    pub async fn receipt(&self, run: RunNumber) -> Result<Option<Envelope>, Error> {
        let mut last = self
            .select(
                run,
                Selection::Receipts,
                Cursor(0),
                "ORDER BY seq DESC LIMIT 1",
            )
            .await?;
        Ok(last.pop().and_then(|entry| {
            if let Body::Receipt(receipt) = entry.body {
                Some(receipt)
            } else {
                None
            }
        }))
    }

    /// It is in a finished run's last fact.
    pub async fn patch(&self, run: RunNumber) -> Result<Option<Patch>, Error> {
        let mut last = self
            .select(
                run,
                Selection::Facts,
                Cursor(0),
                "ORDER BY seq DESC LIMIT 1",
            )
            .await?;
        Ok(last.pop().and_then(|entry| {
            if let Body::Fact(Fact::CleanedUp { patch }) = entry.body {
                patch
            } else {
                None
            }
        }))
    }

    /// How much of a turn's output is in the log.
    pub async fn logged(&self, run: RunNumber, turn: TurnId) -> Result<Offsets, Error> {
        // The engine's own words, on a cancellation or discarded edits, may follow its last output.
        let selection = Selection::Logs(Some(turn.execution));
        let last = self
            .select(run, selection, Cursor(0), "ORDER BY seq DESC LIMIT 32")
            .await?;
        let offsets = last.into_iter().find_map(|entry| match entry.body {
            Body::Logs(LogBatch {
                read: Some((id, offsets)),
                ..
            }) if id == turn => Some(offsets),
            _ => None,
        });
        Ok(offsets.unwrap_or_default())
    }

    async fn select(
        &self,
        run: RunNumber,
        selection: Selection,
        after: Cursor,
        order: &str,
    ) -> Result<Vec<Entry>, Error> {
        let _timer = self.latencies.time("read");
        let sql = format!(
            "SELECT seq, at, kind, body FROM ledger
             WHERE run = $1 AND seq > $2 AND {} AND ($3 < 0 OR execution = $3) {order}",
            selection.condition()
        );
        let execution = selection
            .execution()
            .map_or(-1, |execution| column(Some(execution)));
        let query = sqlx::query(&sql)
            .bind(run.0)
            .bind(after.0.cast_signed())
            .bind(execution);
        query
            .fetch_all(&self.reader)
            .await?
            .iter()
            .map(Entry::from_row)
            .collect()
    }
}

async fn keep_status(
    transaction: &mut sqlx::AnyConnection,
    run: RunNumber,
    status: &Status,
    text: &str,
    at: Timestamp,
) -> Result<(), Error> {
    let keep =
        sqlx::query("UPDATE runs SET state = $1, status = $2, updated_at = $3 WHERE number = $4");
    keep.bind(status.state().name())
        .bind(text)
        .bind(at.0)
        .bind(run.0)
        .execute(&mut *transaction)
        .await?;
    if status.is_finished() {
        let delete = sqlx::query(DELETE_COMMANDS).bind(run.0);
        delete.execute(&mut *transaction).await?;
    }
    let secrets = match status.state() {
        State::Queued | State::Running => return Ok(()),
        State::Succeeded => sqlx::query(ERASE_SECRETS).bind(run.0),
        State::Failed => {
            let erase = sqlx::query("DELETE FROM secrets WHERE run = $1 AND erase_at_end = 1");
            erase.bind(run.0).execute(&mut *transaction).await?;
            sqlx::query("UPDATE secrets SET expires_at = $2 WHERE run = $1")
                .bind(run.0)
                .bind(at.plus(SECRETS_KEPT).0)
        }
    };
    Ok(secrets.execute(transaction).await.map(drop)?)
}

fn column(execution: Option<ExecutionId>) -> i64 {
    execution.map_or(0, |execution| execution.0.into())
}
