//! The notifications that have not arrived yet. Each is written with the change that it reports.

use sqlx::{AnyConnection, Row};
use zeroshot_protocol::json;
use zeroshot_protocol::notifications::{Notification, RunEvent, SendFailure};
use zeroshot_protocol::time::{DateTime, Timestamp};

use super::background_tasks::{TaskKind, wake};
use super::columns::{count_column, json_column, text_column};
use super::error::Error;
use super::receivers::{ReceiverSettings, StoredReceiver};
use super::run_number::RunNumber;
use super::search;
use super::store::Store;

const DELETE_ONE: &str = "DELETE FROM notifications WHERE id = $1";
const DELETE_ALL: &str = "DELETE FROM notifications WHERE receiver = $1";

pub struct PendingNotification {
    /// The id that the receiver sees, which is the same for every attempt.
    pub id: String,
    pub due_at: Timestamp,
    /// The number of attempts that have failed.
    pub attempts: u32,
    pub notification: Notification,
}

/// What has come of an attempt to send a notification.
pub enum SendOutcome {
    Arrived,
    RetryAt(Timestamp, SendFailure),
    GivenUp(SendFailure),
    /// The receiver wants no more notifications, or may get no more.
    Gone(SendFailure),
}

impl Store {
    /// Returns the receiver's notification that is due first.
    pub async fn next_notification(
        &self,
        receiver: &str,
    ) -> Result<Option<PendingNotification>, Error> {
        let query = sqlx::query(
            "SELECT * FROM notifications WHERE receiver = $1 ORDER BY due_at, id LIMIT 1",
        );
        let Some(row) = query.bind(receiver).fetch_optional(&self.reader).await? else {
            return Ok(None);
        };
        Ok(Some(PendingNotification {
            id: row.try_get("id")?,
            due_at: Timestamp(row.try_get("due_at")?),
            attempts: count_column(&row, "attempts")?,
            notification: json_column(&row, "body")?,
        }))
    }

    /// Records an attempt to send the notification `id`, which need not be a stored one. A failure
    /// does not count if the receiver has been set again meanwhile.
    pub async fn record_attempt(
        &self,
        receiver: &StoredReceiver,
        id: &str,
        outcome: &SendOutcome,
    ) -> Result<(), Error> {
        let mut transaction = self.writer.begin().await?;
        let record = match outcome {
            SendOutcome::Arrived => {
                sqlx::query("UPDATE receivers SET last_success_at = $2 WHERE id = $1")
                    .bind(&receiver.id)
                    .bind(Timestamp::now().0)
            }
            SendOutcome::RetryAt(_, failure)
            | SendOutcome::GivenUp(failure)
            | SendOutcome::Gone(failure) => sqlx::query(
                "UPDATE receivers SET last_failure = $2, is_disabled = is_disabled | $3
                 WHERE id = $1 AND sealed = $4",
            )
            .bind(&receiver.id)
            .bind(json::to_string(failure))
            .bind(i64::from(matches!(outcome, SendOutcome::Gone(_))))
            .bind(&receiver.ciphertext),
        };
        if record.execute(&mut *transaction).await?.rows_affected() == 0 {
            return Ok(());
        }
        let settle = match outcome {
            SendOutcome::Arrived | SendOutcome::GivenUp(_) => sqlx::query(DELETE_ONE).bind(id),
            SendOutcome::RetryAt(time, _) => sqlx::query(
                "UPDATE notifications SET due_at = $2, attempts = attempts + 1 WHERE id = $1",
            )
            .bind(id)
            .bind(time.0),
            SendOutcome::Gone(_) => sqlx::query(DELETE_ALL).bind(&receiver.id),
        };
        let settled = settle.execute(&mut *transaction).await?.rows_affected();
        if matches!(outcome, SendOutcome::GivenUp(_) | SendOutcome::Gone(_)) {
            sqlx::query("UPDATE receivers SET dropped = dropped + $2 WHERE id = $1")
                .bind(&receiver.id)
                .bind(settled.cast_signed())
                .execute(&mut *transaction)
                .await?;
        }
        Ok(transaction.commit().await?)
    }

    pub async fn delete_notification(&self, id: &str) -> Result<(), Error> {
        let delete = sqlx::query(DELETE_ONE).bind(id);
        Ok(delete.execute(&self.writer).await.map(drop)?)
    }

    pub async fn delete_notifications(&self, receiver: &str) -> Result<(), Error> {
        let delete = sqlx::query(DELETE_ALL).bind(receiver);
        Ok(delete.execute(&self.writer).await.map(drop)?)
    }
}

/// Writes a notification for each receiver that wants the event. Returns true if there is one.
pub(super) async fn enqueue(
    transaction: &mut AnyConnection,
    run: RunNumber,
    event: RunEvent,
    at: Timestamp,
) -> Result<bool, Error> {
    let receivers = sqlx::query(
        "SELECT receivers.id, receivers.team, body FROM receivers JOIN runs USING (team)
         WHERE number = $1 AND receivers.owner IN ('', submitter) AND is_disabled = 0 ORDER BY 1",
    );
    let receivers = receivers.bind(run.0).fetch_all(&mut *transaction).await?;
    if receivers.is_empty() {
        return Ok(false);
    }
    let summary = search::by_number(transaction, run).await?.summary;
    // A question ends the run as a failure, but is first of all something for a person to do.
    let events = match event {
        RunEvent::Failed if summary.question().is_some() => vec![RunEvent::Waiting, event],
        _ => vec![event],
    };
    for row in receivers {
        let settings: ReceiverSettings = json_column(&row, "body")?;
        let Some(event) = events.iter().find(|event| settings.on.contains(event)) else {
            continue;
        };
        let receiver: &str = row.try_get("id")?;
        let team = text_column(&row, "team")?;
        let notification = Notification::new(*event, DateTime(at), team, &summary);
        sqlx::query(
            "INSERT INTO notifications (id, receiver, due_at, body) VALUES ($1, $2, $3, $4)",
        )
        .bind(format!("msg_{}", uuid::Uuid::now_v7().simple()))
        .bind(receiver)
        .bind(at.0)
        .bind(json::to_string(&notification))
        .execute(&mut *transaction)
        .await?;
        wake(transaction, TaskKind::Notify, receiver).await?;
    }
    Ok(true)
}
