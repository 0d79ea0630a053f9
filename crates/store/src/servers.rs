//! Server leases. A server keeps its runs for as long as it renews its lease, on the database's
//! clock.

use std::time::Duration;

use sqlx::Row;
use sqlx::any::AnyRow;
use zeroshot_protocol::audit::AuditEvent;
use zeroshot_protocol::json;
use zeroshot_protocol::servers::{ServerInfo, ServerReport, ServerState};
use zeroshot_protocol::time::Timestamp;

use super::cluster_events::ClusterEvent;
use super::columns::{count_column, flag_column, json_column};
use super::conditions::UNFINISHED;
use super::error::Error;
use super::store::Store;

/// How long a server that is offline and has no runs is still listed.
const LISTED_MILLISECONDS: i64 = 7 * 24 * 3600 * 1000;

pub struct ServerLease {
    pub id: String,
    pub master_key_digest: String,
    pub duration: Duration,
}

impl Store {
    /// Registers this process as the server `lease.id`, replacing any earlier process. Returns
    /// false, and changes nothing, if the database is used with another master key.
    pub async fn join(&self, lease: &ServerLease) -> Result<bool, Error> {
        let mut transaction = self.writer.begin().await?;
        let same_key = sqlx::query(
            "INSERT INTO master_key (id, digest) VALUES (1, $1)
             ON CONFLICT (id) DO UPDATE SET id = 1 WHERE master_key.digest = $1",
        );
        let same_key = same_key
            .bind(&lease.master_key_digest)
            .execute(&mut *transaction)
            .await?;
        if same_key.rows_affected() == 0 {
            return Ok(false);
        }
        let now = self.dialect.now;
        let sql = format!(
            "INSERT INTO servers (id, instance, lease, renewed_at, steady_since, is_draining)
             VALUES ($1, $2, $3, {now}, {now}, 0)
             ON CONFLICT (id) DO UPDATE SET instance = $2, lease = $3,
                 renewed_at = {now}, steady_since = {now}, is_draining = 0"
        );
        let millis = i64::try_from(lease.duration.as_millis()).unwrap_or(i64::MAX);
        let query = sqlx::query(&sql)
            .bind(&lease.id)
            .bind(&*self.instance)
            .bind(millis);
        query.execute(&mut *transaction).await?;
        transaction.commit().await?;
        Ok(true)
    }

    /// Returns how long it takes until every server but `id` has lost its lease, if none renews.
    pub async fn time_until_alone(&self, id: &str) -> Result<Duration, Error> {
        self.longest_other_lease(&self.reader, id).await
    }

    pub(super) async fn longest_other_lease<'c>(
        &self,
        executor: impl sqlx::AnyExecutor<'c>,
        id: &str,
    ) -> Result<Duration, Error> {
        let now = self.dialect.now;
        let sql = format!(
            "SELECT COALESCE(MAX(renewed_at + lease), 0) - {now} FROM servers WHERE id <> $1"
        );
        let left: i64 = sqlx::query_scalar(&sql)
            .bind(id)
            .fetch_one(executor)
            .await?;
        Ok(Duration::from_millis(left.try_into().unwrap_or(0)))
    }

    /// Returns false if another process has joined under this id since.
    pub async fn renew_lease(&self, id: &str) -> Result<bool, Error> {
        let now = self.dialect.now;
        let sql = format!(
            "UPDATE servers SET renewed_at = {now},
                 steady_since = CASE WHEN {now} - renewed_at > lease / 2
                     THEN {now} ELSE steady_since END
             WHERE id = $1 AND instance = $2"
        );
        let renewed = sqlx::query(&sql)
            .bind(id)
            .bind(&*self.instance)
            .execute(&self.writer)
            .await?;
        self.notify(&self.writer, ClusterEvent::Heartbeat).await?;
        Ok(renewed.rows_affected() == 1)
    }

    /// Puts the runs of servers whose lease has expired back in the queue, and returns their
    /// number.
    ///
    /// The server `observer` may do so only if it has itself reached the database steadily for a
    /// whole lease period. After an outage of the database, every owner therefore has time to
    /// renew.
    pub async fn requeue_orphaned_runs(&self, observer: &str) -> Result<u64, Error> {
        let now = self.dialect.now;
        let skip_locked = self.dialect.skip_locked;
        let sql = format!(
            "UPDATE runs SET owner = NULL WHERE number IN (
                 SELECT number FROM runs WHERE {UNFINISHED} AND owner IN (
                     SELECT expired.id FROM servers expired, servers observer
                     WHERE observer.id = $1 AND {now} - observer.renewed_at < observer.lease / 2
                         AND {now} - observer.steady_since > expired.lease
                         AND {now} - expired.renewed_at > expired.lease
                 ) {skip_locked})"
        );
        let requeued = sqlx::query(&sql)
            .bind(observer)
            .execute(&self.writer)
            .await?
            .rows_affected();
        if requeued > 0 {
            self.notify(&self.writer, ClusterEvent::Queue).await?;
        }
        Ok(requeued)
    }

    /// Stops the server from claiming runs until it is started again.
    pub async fn drain(&self, id: &str, audit: AuditEvent) -> Result<(), Error> {
        let mut transaction = self.begin_audited(audit).await?;
        let drain = sqlx::query("UPDATE servers SET is_draining = 1 WHERE id = $1");
        drain.bind(id).execute(&mut *transaction).await?;
        transaction.commit().await
    }

    pub async fn save_server_report(&self, id: &str, report: &ServerReport) -> Result<(), Error> {
        let update = sqlx::query("UPDATE servers SET report = $2 WHERE id = $1");
        update
            .bind(id)
            .bind(json::to_string(report))
            .execute(&self.writer)
            .await?;
        Ok(())
    }

    /// Returns the servers that have been seen lately, or that still have runs.
    pub async fn servers(&self) -> Result<Vec<ServerInfo>, Error> {
        let sql = format!(
            "SELECT * FROM (SELECT servers.*, {} - renewed_at AS silence,
                     (SELECT COUNT(*) FROM runs WHERE {UNFINISHED} AND owner = servers.id) AS running
                 FROM servers) AS known
             WHERE running > 0 OR silence < {LISTED_MILLISECONDS} ORDER BY id",
            self.dialect.now
        );
        sqlx::query(&sql)
            .fetch_all(&self.reader)
            .await?
            .iter()
            .map(server_info)
            .collect()
    }

    pub async fn database_bytes(&self) -> Result<u64, Error> {
        let sql = if self.is_sqlite() {
            "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        } else {
            "SELECT pg_database_size(current_database())"
        };
        let bytes: i64 = sqlx::query_scalar(sql).fetch_one(&self.reader).await?;
        Ok(bytes.cast_unsigned())
    }

    /// Returns whether the server's lease holds, or `None` if it has never used this database.
    pub async fn is_alive(&self, id: &str) -> Result<Option<bool>, Error> {
        let sql = format!(
            "SELECT renewed_at + lease - {} AS time_left FROM servers WHERE id = $1",
            self.dialect.now
        );
        let row = sqlx::query(&sql)
            .bind(id)
            .fetch_optional(&self.reader)
            .await?;
        row.map(|row| Ok(row.try_get::<i64, _>("time_left")? > 0))
            .transpose()
    }
}

fn server_info(row: &AnyRow) -> Result<ServerInfo, Error> {
    let state = if row.try_get::<i64, _>("silence")? >= row.try_get::<i64, _>("lease")? {
        ServerState::Offline
    } else if flag_column(row, "is_draining")? {
        ServerState::Draining
    } else {
        ServerState::Serving
    };
    Ok(ServerInfo {
        id: row.try_get("id")?,
        state,
        last_seen_at: Timestamp(row.try_get("renewed_at")?),
        running: count_column(row, "running")?,
        report: json_column(row, "report")?,
    })
}
