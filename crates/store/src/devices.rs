//! The command lines that wait for a person to confirm their login.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use sqlx::Row;
use zeroshot_protocol::audit::AuditEvent;
use zeroshot_protocol::json;
use zeroshot_protocol::login::{Device, PollRefusal, SLOW_DOWN_SECONDS};
use zeroshot_protocol::text::Name;
use zeroshot_protocol::time::Timestamp;

use super::columns::json_column;
use super::error::Error;
use super::store::Store;

/// A poll may come this much too early, since the network can delay the one before it.
const POLL_TOLERANCE_MILLISECONDS: i64 = 500;

pub struct NewDevice {
    pub id: String,
    pub user_code: String,
    pub device: Device,
    pub expires_at: Timestamp,
    pub poll_interval: Duration,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DeviceDecision {
    Approved(DeviceApproval),
    Refused,
}

#[derive(Serialize, Deserialize)]
pub struct DeviceApproval {
    pub account_id: String,
    pub team: Name,
}

impl Store {
    pub async fn insert_device(&self, new: &NewDevice) -> Result<(), Error> {
        let expire = sqlx::query("DELETE FROM devices WHERE expires_at < $1");
        expire
            .bind(Timestamp::now().0)
            .execute(&self.writer)
            .await?;
        sqlx::query(
            "INSERT INTO devices (id, user_code, body, expires_at, poll_interval) VALUES ($1, $2, $3, $4, $5)",
        )
        .bind(&new.id)
        .bind(&new.user_code)
        .bind(json::to_string(&new.device))
        .bind(new.expires_at.0)
        .bind(Timestamp(0).plus(new.poll_interval).0)
        .execute(&self.writer)
        .await?;
        Ok(())
    }

    /// Returns the device that shows this code, if it still waits for a decision.
    pub async fn waiting_device(&self, user_code: &str) -> Result<Option<Device>, Error> {
        let query = sqlx::query(
            "SELECT body FROM devices WHERE user_code = $1 AND expires_at > $2 AND decision = 'null'",
        );
        let query = query.bind(user_code).bind(Timestamp::now().0);
        let row = query.fetch_optional(&self.reader).await?;
        row.map(|row| json_column(&row, "body")).transpose()
    }

    /// Returns false if someone has decided already.
    pub async fn decide_device(
        &self,
        user_code: &str,
        decision: &DeviceDecision,
        audit: AuditEvent,
    ) -> Result<bool, Error> {
        let mut transaction = self.begin_access_change(audit).await?;
        let update = sqlx::query(
            "UPDATE devices SET decision = $2 WHERE user_code = $1 AND decision = 'null'",
        );
        let update = update.bind(user_code).bind(json::to_string(decision));
        if update.execute(&mut *transaction).await?.rows_affected() == 0 {
            return Ok(false);
        }
        transaction.commit().await?;
        Ok(true)
    }

    /// Records a device's poll. An approval is returned to one poll only.
    pub async fn poll_device(
        &self,
        id: &str,
    ) -> Result<Result<DeviceApproval, PollRefusal>, Error> {
        let now = Timestamp::now().0;
        let query = sqlx::query("SELECT * FROM devices WHERE id = $1 AND expires_at > $2");
        let Some(row) = query
            .bind(id)
            .bind(now)
            .fetch_optional(&self.reader)
            .await?
        else {
            return Ok(Err(PollRefusal::ExpiredToken));
        };
        let interval: i64 = row.try_get("poll_interval")?;
        let is_early =
            now - row.try_get::<i64, _>("polled_at")? < interval - POLL_TOLERANCE_MILLISECONDS;
        let (refusal, interval) = match json_column(&row, "decision")? {
            Some(DeviceDecision::Refused) => return Ok(Err(PollRefusal::AccessDenied)),
            Some(DeviceDecision::Approved(approval)) => {
                let delete = sqlx::query("DELETE FROM devices WHERE id = $1").bind(id);
                let is_first = delete.execute(&self.writer).await?.rows_affected() == 1;
                return Ok(is_first
                    .then_some(approval)
                    .ok_or(PollRefusal::ExpiredToken));
            }
            None if is_early => (
                PollRefusal::SlowDown,
                interval + SLOW_DOWN_SECONDS.cast_signed() * 1000,
            ),
            None => (PollRefusal::AuthorizationPending, interval),
        };
        let update =
            sqlx::query("UPDATE devices SET polled_at = $2, poll_interval = $3 WHERE id = $1");
        update
            .bind(id)
            .bind(now)
            .bind(interval)
            .execute(&self.writer)
            .await?;
        Ok(Err(refusal))
    }
}
