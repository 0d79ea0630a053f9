//! Leases. A server keeps its runs for as long as it renews its lease, on the database's clock.

use std::time::Duration;

use sqlx::Row;
use zeroshot_protocol::audit::AuditEvent;

use super::queue::UNFINISHED;
use super::{ClusterEvent, Error, Store};

pub struct ServerLease {
    pub id: String,
    pub master_key_digest: String,
    pub lease: Duration,
}

impl Store {
    /// Enters this process as the server `member.id`, in place of any earlier one. Returns false,
    /// and does not, if the database is used with another master key.
    pub async fn join(&self, member: &ServerLease) -> Result<bool, Error> {
        let mut transaction = self.writer.begin().await?;
        let same_key = sqlx::query(
            "INSERT INTO master_key (id, digest) VALUES (1, $1)
             ON CONFLICT (id) DO UPDATE SET id = 1 WHERE master_key.digest = $1",
        );
        let same_key = same_key
            .bind(&member.master_key_digest)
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
        let lease = i64::try_from(member.lease.as_millis()).unwrap_or(i64::MAX);
        let query = sqlx::query(&sql)
            .bind(&member.id)
            .bind(&*self.instance)
            .bind(lease);
        query.execute(&mut *transaction).await?;
        transaction.commit().await?;
        Ok(true)
    }

    /// How long until every server but `id` has lost its lease, if none renews it.
    pub async fn until_alone(&self, id: &str) -> Result<Duration, Error> {
        self.others_lease(&self.reader, id).await
    }

    pub(super) async fn others_lease<'c>(
        &self,
        through: impl sqlx::AnyExecutor<'c>,
        id: &str,
    ) -> Result<Duration, Error> {
        let now = self.dialect.now;
        let sql = format!(
            "SELECT COALESCE(MAX(renewed_at + lease), 0) - {now} FROM servers WHERE id <> $1"
        );
        let left: i64 = sqlx::query_scalar(&sql).bind(id).fetch_one(through).await?;
        Ok(Duration::from_millis(left.try_into().unwrap_or(0)))
    }

    /// Returns false if another process has joined under this id since.
    pub async fn renew(&self, id: &str) -> Result<bool, Error> {
        let now = self.dialect.now;
        let sql = format!(
            "UPDATE servers SET renewed_at = {now},
                 steady_since = CASE WHEN {now} - renewed_at > lease / 2 THEN {now} ELSE steady_since END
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

    /// Puts the runs of servers whose lease has run out back in the queue, and says how many.
    ///
    /// Only a server that has itself reached the database steadily for that long may judge so. After
    /// an outage of the database, every owner thus gets a whole lease period to renew.
    pub async fn reap(&self, judge: &str) -> Result<u64, Error> {
        let (now, skip_locked) = (self.dialect.now, self.dialect.skip_locked);
        let sql = format!(
            "UPDATE runs SET owner = NULL WHERE number IN (
                 SELECT number FROM runs WHERE {UNFINISHED} AND owner IN (
                     SELECT silent.id FROM servers silent, servers judge
                     WHERE judge.id = $1 AND {now} - judge.renewed_at < judge.lease / 2
                         AND {now} - judge.steady_since > silent.lease
                         AND {now} - silent.renewed_at > silent.lease
                 ) {skip_locked})"
        );
        let reaped = sqlx::query(&sql)
            .bind(judge)
            .execute(&self.writer)
            .await?
            .rows_affected();
        if reaped > 0 {
            self.notify(&self.writer, ClusterEvent::Queue).await?;
        }
        Ok(reaped)
    }

    /// Stops the server from claiming runs until it is started again.
    pub async fn drain(&self, id: &str, audit: AuditEvent) -> Result<(), Error> {
        let mut transaction = self.begin_audited(audit).await?;
        let drain = sqlx::query("UPDATE servers SET is_draining = 1 WHERE id = $1");
        drain.bind(id).execute(&mut *transaction).await?;
        transaction.commit().await
    }

    /// Whether the server's lease holds, or `None` if it has never used this database.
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
