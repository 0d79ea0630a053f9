//! Background tasks: work that any one server does at a given time, or when it is woken.
//!
//! A task carries no data. Its handler compares the database with the outside world and closes the
//! gap, so running it again does no harm. A wake-up is written in the transaction of the change that
//! calls for it. A claim lasts as long as the server's lease, so a killed server holds nothing up
//! for longer than that.

use serde::Deserialize;
use sqlx::any::{AnyArguments, AnyRow};
use sqlx::query::QueryScalar;
use sqlx::{Any, AnyConnection, Row};
use zeroshot_protocol::time::Timestamp;

use super::columns::{count_column, enum_column};
use super::error::Error;
use super::store::Store;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TaskKind {
    /// Fires a trigger's tick. The subject is the trigger's id.
    Schedule,
    /// Reads a trigger's forge. The subject is the trigger's id.
    Poll,
    /// Posts or updates a status comment. The subject is the comment's id.
    StatusComment,
    /// Sends a receiver its notifications. The subject is the receiver's id.
    Notify,
    /// Releases or fails a run that is blocked or may expire. The subject is the run's id.
    Dependencies,
    /// Asks the identity provider about a person again. The subject is the account's id.
    Account,
    /// Exports a finished run's trace. The subject is the run's id.
    Trace,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct BackgroundTask {
    pub kind: TaskKind,
    pub subject: String,
}

pub struct UpcomingTask {
    pub task: BackgroundTask,
    pub due_at: Timestamp,
    /// Whether its last attempt has failed.
    pub is_failing: bool,
}

pub struct ClaimedTask {
    pub task: BackgroundTask,
    /// The number of attempts that have failed since the last success.
    pub failures: u32,
    wakeups: i64,
}

/// How an attempt at a task has ended.
pub struct TaskOutcome {
    /// When the task is next due. With `None`, it waits for a wake-up.
    pub due_at: Option<Timestamp>,
    /// No wake-up makes the task due before this.
    pub not_before: Timestamp,
    /// The error, if the attempt has failed.
    pub problem: Option<String>,
}

impl TaskKind {
    pub const ALL: [Self; 7] = [
        Self::Schedule,
        Self::Poll,
        Self::StatusComment,
        Self::Notify,
        Self::Dependencies,
        Self::Account,
        Self::Trace,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Schedule => "schedule",
            Self::Poll => "poll",
            Self::StatusComment => "status_comment",
            Self::Notify => "notify",
            Self::Dependencies => "dependencies",
            Self::Account => "account",
            Self::Trace => "trace",
        }
    }
}

impl ClaimedTask {
    /// Returns true if a wake-up has made the task due, and not only the time.
    pub fn was_woken(&self) -> bool {
        self.wakeups > 0
    }
}

impl Store {
    /// Completes when this process has woken a task.
    pub async fn task_woken(&self) {
        self.task_woken.notified().await;
    }

    pub async fn wake_task(&self, kind: TaskKind, subject: &str) -> Result<(), Error> {
        wake(&mut *self.writer.acquire().await?, kind, subject).await?;
        self.task_woken.notify_one();
        Ok(())
    }

    /// Returns the earliest tasks that are due by `until` and that no other living server has
    /// claimed. The limit applies to each kind, and apart from that to its failing tasks.
    pub async fn upcoming_tasks(
        &self,
        until: Timestamp,
        limit_of: impl Fn(TaskKind) -> usize,
    ) -> Result<Vec<UpcomingTask>, Error> {
        let is_free = self.task_is_free();
        let selects = TaskKind::ALL.into_iter().flat_map(|kind| {
            ["failures = 0", "failures > 0"].map(|failures| {
                format!(
                    "SELECT * FROM (SELECT kind, subject, due_at, failures FROM background_tasks
                         WHERE kind = '{}' AND due_at <= $2 AND {failures} AND {is_free}
                         ORDER BY due_at LIMIT {}) AS tasks",
                    kind.name(),
                    limit_of(kind)
                )
            })
        });
        let sql = Vec::from_iter(selects).join(" UNION ALL ");
        let query = sqlx::query(&sql).bind(&*self.instance).bind(until.0);
        let upcoming = |row: &AnyRow| {
            Ok(UpcomingTask {
                task: BackgroundTask {
                    kind: enum_column(row, "kind")?,
                    subject: row.try_get("subject")?,
                },
                due_at: Timestamp(row.try_get("due_at")?),
                is_failing: count_column(row, "failures")? > 0,
            })
        };
        query
            .fetch_all(&self.reader)
            .await?
            .iter()
            .map(upcoming)
            .collect()
    }

    /// Returns `None` if the task is no longer due, or if another server has claimed it.
    pub async fn claim_task(&self, task: BackgroundTask) -> Result<Option<ClaimedTask>, Error> {
        let sql = format!(
            "UPDATE background_tasks SET claimed_by = $1
             WHERE kind = $2 AND subject = $3 AND due_at <= $4 AND {}
             RETURNING wakeups, failures",
            self.task_is_free()
        );
        let query = sqlx::query(&sql)
            .bind(&*self.instance)
            .bind(task.kind.name())
            .bind(&task.subject)
            .bind(Timestamp::now().0);
        let Some(row) = query.fetch_all(&self.writer).await?.pop() else {
            return Ok(None);
        };
        Ok(Some(ClaimedTask {
            task,
            failures: count_column(&row, "failures")?,
            wakeups: row.try_get("wakeups")?,
        }))
    }

    /// Gives up a claim. A task that was woken during the attempt stays due.
    pub async fn finish_task(
        &self,
        claimed: &ClaimedTask,
        outcome: &TaskOutcome,
    ) -> Result<(), Error> {
        let statement = |sql| {
            sqlx::query(sql)
                .bind(&*self.instance)
                .bind(claimed.task.kind.name())
                .bind(&claimed.task.subject)
                .bind(claimed.wakeups)
        };
        if outcome.due_at.is_none() {
            let delete = statement(
                "DELETE FROM background_tasks
                 WHERE claimed_by = $1 AND kind = $2 AND subject = $3 AND wakeups = $4",
            );
            if delete.execute(&self.writer).await?.rows_affected() == 1 {
                return Ok(());
            }
        }
        let update = statement(
            "UPDATE background_tasks SET claimed_by = '', wakeups = wakeups - $4, not_before = $5,
                 due_at = CASE WHEN wakeups > $4 THEN $5 ELSE $6 END, problem = $7,
                 failures = CASE WHEN $7 = '' THEN 0 ELSE failures + 1 END
             WHERE claimed_by = $1 AND kind = $2 AND subject = $3",
        );
        update
            .bind(outcome.not_before.0)
            .bind(outcome.due_at.unwrap_or_default().max(outcome.not_before).0)
            .bind(outcome.problem.as_deref().unwrap_or_default())
            .execute(&self.writer)
            .await?;
        Ok(())
    }

    /// Returns the SQL condition that no living server but `$1` has claimed a task. A server's own
    /// claim counts as free, because the reply to it may have been lost.
    fn task_is_free(&self) -> String {
        format!(
            "(claimed_by IN ('', $1) OR NOT EXISTS (SELECT 1 FROM servers
                 WHERE instance = claimed_by AND {} - renewed_at < lease))",
            self.dialect.now
        )
    }
}

/// Makes a task due. After the commit, the caller notifies `Store::task_woken`.
pub(super) async fn wake(
    transaction: &mut AnyConnection,
    kind: TaskKind,
    subject: &str,
) -> Result<(), Error> {
    let query = sqlx::query(
        "INSERT INTO background_tasks (kind, subject, due_at) VALUES ($1, $2, $3)
         ON CONFLICT (kind, subject) DO UPDATE SET wakeups = background_tasks.wakeups + 1,
             due_at = CASE WHEN background_tasks.not_before > $3 THEN background_tasks.not_before
                 WHEN background_tasks.due_at > $3 THEN $3 ELSE background_tasks.due_at END",
    );
    let query = query.bind(kind.name()).bind(subject);
    query.bind(Timestamp::now().0).execute(transaction).await?;
    Ok(())
}

/// Wakes a task for each subject that the query selects. Returns true if there is one.
pub(super) async fn wake_all<'q>(
    transaction: &mut AnyConnection,
    kind: TaskKind,
    subjects: QueryScalar<'q, Any, String, AnyArguments<'q>>,
) -> Result<bool, Error> {
    let subjects = subjects.fetch_all(&mut *transaction).await?;
    for subject in &subjects {
        wake(transaction, kind, subject).await?;
    }
    Ok(!subjects.is_empty())
}
