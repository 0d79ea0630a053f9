//! Appends to a run's ledger, and reads it.

use std::time::Duration;

use sqlx::AnyConnection;
use zeroshot_ledger::{Decision, Fact, LogBatch, Offsets, Patch, RecordedFact, TurnId};
use zeroshot_protocol::ids::{Cursor, ExecutionId};
use zeroshot_protocol::json;
use zeroshot_protocol::receipt::Envelope;
use zeroshot_protocol::status::{State, Status};
use zeroshot_protocol::time::Timestamp;
use zeroshot_protocol::usage::Amount;

use super::announcements::announce;
use super::cluster_events::ClusterEvent;
use super::columns::cursor_column;
use super::commands::{Command, DELETE_COMMANDS, Reply, settle_command};
use super::entry::{Body, Entry};
use super::error::Error;
use super::recovery::ERASE_SECRETS;
use super::run_number::RunNumber;
use super::store::Store;
use super::{costs, spending};

/// How long a failed run can be resumed without being given its secrets again.
const SECRETS_RETENTION: Duration = Duration::from_secs(7 * 24 * 3600);
/// The connection caches one prepared statement for each number of rows, so this is kept small.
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
    Replies,
    Patches,
    Logs(Option<ExecutionId>),
    Decisions(Option<ExecutionId>),
    Execution(ExecutionId),
    /// Everything about an execution except its log.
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
                | (Self::Replies, Body::Reply(_))
                | (Self::Patches, Body::Patch(_))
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
            Self::Facts
            | Self::FactsAndDecisions
            | Self::Statuses
            | Self::Receipts
            | Self::Replies
            | Self::Patches => None,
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
            Self::Replies => "kind = 'reply'",
            Self::Patches => "kind = 'patch'",
            Self::Logs(_) => "kind = 'logs'",
            Self::Decisions(_) => "kind = 'decision'",
            Self::Execution(_) => "1 = 1",
            Self::Details(_) => "kind IN ('fact', 'decision', 'exhibit')",
        }
    }
}

impl Store {
    /// Commits all of the entries or none. Fails with `Error::WriteConflict` unless `owner` owns
    /// the run and the first entry directly follows the ledger's head. It fails in the same way if
    /// a reply's command has been withdrawn.
    pub async fn append(
        &self,
        run: RunNumber,
        owner: &str,
        entries: &[Entry],
    ) -> Result<(), Error> {
        let (Some(first), Some(last)) = (entries.first(), entries.last()) else {
            return Ok(());
        };
        let _timer = self.latencies.start_timer("append");
        let mut transaction = self.writer.begin().await?;
        let log_bytes: u64 = entries.iter().map(|entry| entry.body.log_bytes()).sum();
        let moved = sqlx::query(
            "UPDATE runs SET seq = $1, log_bytes = log_bytes + $5
             WHERE number = $2 AND seq = $3 AND owner = $4",
        )
        .bind(last.cursor.0.cast_signed())
        .bind(run.0)
        .bind(first.start().0.cast_signed())
        .bind(owner)
        .bind(log_bytes.cast_signed())
        .execute(&mut *transaction)
        .await?;
        if moved.rows_affected() != 1 {
            return Err(Error::WriteConflict);
        }
        let rows: Vec<_> = entries
            .iter()
            .map(|entry| (entry, entry.body.kind_and_json()))
            .collect();
        for rows in rows.chunks(ROWS_PER_INSERT) {
            let values = (0..rows.len()).map(|row| {
                let [seq, at, kind, execution, body] =
                    [2, 3, 4, 5, 6].map(|offset| 5 * row + offset);
                format!("($1, ${seq}, ${at}, ${kind}, ${execution}, ${body})")
            });
            let values = values.collect::<Vec<_>>().join(", ");
            let insert =
                format!("INSERT INTO ledger (run, seq, at, kind, execution, body) VALUES {values}");
            let mut insert = sqlx::query(&insert).bind(run.0);
            for (entry, (kind, body)) in rows {
                insert = insert
                    .bind(entry.cursor.0.cast_signed())
                    .bind(entry.at.0)
                    .bind(*kind)
                    .bind(execution_column(entry.body.execution()))
                    .bind(body.as_str());
            }
            insert.execute(&mut *transaction).await?;
        }
        for (entry, (kind, body)) in rows {
            match &entry.body {
                Body::Status(status) => {
                    update_status(&mut transaction, run, status, &body, entry.at).await?
                }
                Body::Parked(_) | Body::Usage(_) | Body::Delivery(_) | Body::Network(_) => {
                    let update = format!("UPDATE runs SET {kind} = $1 WHERE number = $2");
                    sqlx::query(&update)
                        .bind(&body)
                        .bind(run.0)
                        .execute(&mut *transaction)
                        .await?;
                }
                Body::Requests(requests) => {
                    sqlx::query("UPDATE runs SET requests = $1, is_idle = $2, has_team_slot = has_team_slot * (1 - $2)
                         WHERE number = $3")
                        .bind(json::to_string(&requests.items))
                        .bind(i64::from(requests.is_idle))
                        .bind(run.0)
                        .execute(&mut *transaction)
                        .await?;
                }
                Body::Reply(reply) => settle_command(&mut transaction, run, reply).await?,
                Body::Decision(Decision::Charge {
                    tokens,
                    known_cost,
                    change,
                }) => {
                    let added = Amount {
                        tokens: tokens.total(),
                        known_cost_usd: *known_cost,
                    };
                    spending::charge(&mut transaction, run, entry.at, added).await?;
                    if let Some(change) = change {
                        costs::add(&mut transaction, run, added.tokens, change).await?;
                    }
                }
                _ => {}
            }
        }
        let has_woken_task = announce(&mut transaction, run, entries).await?;
        self.notify(&mut *transaction, ClusterEvent::Ledger(run))
            .await?;
        transaction.commit().await?;
        if has_woken_task {
            self.task_woken.notify_one();
        }
        Ok(())
    }

    /// Returns each of a run's facts with the decisions that were stored for it.
    pub async fn history(&self, run: RunNumber) -> Result<Vec<RecordedFact>, Error> {
        let selection = Selection::FactsAndDecisions;
        let mut history: Vec<RecordedFact> = Vec::new();
        let entries = self
            .select(run, selection, Cursor(0), "ORDER BY seq")
            .await?;
        for entry in entries {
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

    /// Returns the first `limit` selected entries that end after the cursor `after`.
    pub async fn entries(
        &self,
        run: RunNumber,
        selection: Selection,
        after: Cursor,
        limit: u32,
    ) -> Result<Vec<Entry>, Error> {
        self.select(
            run,
            selection,
            after,
            &format!("ORDER BY seq LIMIT {limit}"),
        )
        .await
    }

    /// Returns the receipt of the run's latest delivery.
    pub async fn receipt(&self, run: RunNumber) -> Result<Option<Envelope>, Error> {
        match self.last_body(run, Selection::Receipts).await? {
            Some(Body::Receipt(receipt)) => Ok(Some(receipt)),
            _ => Ok(None),
        }
    }

    /// Returns a finished run's patch, which is recorded in its last fact.
    pub async fn patch(&self, run: RunNumber) -> Result<Option<Patch>, Error> {
        match self.last_body(run, Selection::Facts).await? {
            Some(Body::Fact(Fact::CleanedUp { patch, .. })) => Ok(patch),
            _ => Ok(None),
        }
    }

    /// Returns the patches that were stored before the run finished, oldest first.
    pub async fn interim_patches(&self, run: RunNumber) -> Result<Vec<Patch>, Error> {
        let entries = self
            .entries(run, Selection::Patches, Cursor(0), u32::MAX)
            .await?;
        let patches = entries.into_iter().filter_map(|entry| match entry.body {
            Body::Patch(patch) => Some(patch),
            _ => None,
        });
        Ok(patches.collect())
    }

    /// Returns the commands that the run has carried out, oldest first.
    pub async fn accepted_commands(&self, run: RunNumber) -> Result<Vec<Command>, Error> {
        let entries = self
            .entries(run, Selection::Replies, Cursor(0), u32::MAX)
            .await?;
        let commands = entries.into_iter().filter_map(|entry| match entry.body {
            Body::Reply(Reply {
                command,
                refusal: None,
            }) => Some(command),
            _ => None,
        });
        Ok(commands.collect())
    }

    /// Returns how much of a turn's output is in the log.
    pub async fn logged_offsets(&self, run: RunNumber, turn: TurnId) -> Result<Offsets, Error> {
        // The engine's own messages, about a cancellation or discarded edits, may follow the turn's
        // last output.
        let selection = Selection::Logs(Some(turn.execution));
        let last = self
            .select(run, selection, Cursor(0), "ORDER BY seq DESC LIMIT 32")
            .await?;
        let offsets = last.into_iter().find_map(|entry| match entry.body {
            Body::Logs(LogBatch {
                logged_up_to: Some((id, offsets)),
                ..
            }) if id == turn => Some(offsets),
            _ => None,
        });
        Ok(offsets.unwrap_or_default())
    }

    async fn last_body(&self, run: RunNumber, selection: Selection) -> Result<Option<Body>, Error> {
        let order = "ORDER BY seq DESC LIMIT 1";
        let mut entries = self.select(run, selection, Cursor(0), order).await?;
        Ok(entries.pop().map(|entry| entry.body))
    }

    async fn select(
        &self,
        run: RunNumber,
        selection: Selection,
        after: Cursor,
        order: &str,
    ) -> Result<Vec<Entry>, Error> {
        let _timer = self.latencies.start_timer("read");
        let sql = format!(
            "SELECT seq, at, kind, body FROM ledger
             WHERE run = $1 AND seq > $2 AND {} AND ($3 < 0 OR execution = $3) {order}",
            selection.condition()
        );
        let execution = selection
            .execution()
            .map_or(-1, |execution| execution_column(Some(execution)));
        let query = sqlx::query(&sql)
            .bind(run.0)
            .bind(after.0.cast_signed())
            .bind(execution);
        let rows = query.fetch_all(&self.reader).await?;
        rows.iter().map(Entry::from_row).collect()
    }
}

/// Copies a status to the run's row. For a finished run, this also deletes its commands, and erases
/// its secrets or sets when they expire.
async fn update_status(
    transaction: &mut AnyConnection,
    run: RunNumber,
    status: &Status,
    text: &str,
    at: Timestamp,
) -> Result<(), Error> {
    let update =
        sqlx::query("UPDATE runs SET state = $1, status = $2, updated_at = $3 WHERE number = $4");
    update
        .bind(status.state().name())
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
                .bind(at.plus(SECRETS_RETENTION).0)
        }
    };
    Ok(secrets.execute(transaction).await.map(drop)?)
}

/// Returns the value of the `execution` column, in which 0 stands for the run as a whole.
fn execution_column(execution: Option<ExecutionId>) -> i64 {
    execution.map_or(0, |execution| execution.0.into())
}
