//! The parts of attachments that wait for their run to be submitted.

use std::collections::HashMap;

use sqlx::{AnyConnection, Row};
use zeroshot_protocol::ids::{ObjectId, RunId};
use zeroshot_protocol::text::Name;
use zeroshot_protocol::time::Timestamp;

use super::columns::text_column;
use super::error::Error;
use super::store::Store;

impl Store {
    /// Stores a part, unless the team's waiting parts would then exceed `max_team_bytes`.
    pub async fn put_upload(
        &self,
        (team, run): (&Name, &RunId),
        id: &ObjectId,
        bytes: &[u8],
        max_team_bytes: i64,
    ) -> Result<bool, Error> {
        let query = sqlx::query(
            "INSERT INTO uploads (team, run, id, size, uploaded_at, bytes)
             SELECT $1, $2, $3, $4, $5, $6
             WHERE (SELECT COALESCE(SUM(size), 0) FROM uploads WHERE team = $1) + $4 <= $7
             ON CONFLICT (team, run, id) DO UPDATE SET uploaded_at = $5",
        );
        let query = query
            .bind(team.as_str())
            .bind(run.as_str())
            .bind(id.as_str())
            .bind(bytes.len() as i64)
            .bind(Timestamp::now().0)
            .bind(bytes)
            .bind(max_team_bytes);
        Ok(query.execute(&self.writer).await?.rows_affected() > 0)
    }

    /// Returns the size of each part that waits for a run.
    pub async fn upload_sizes(
        &self,
        team: &Name,
        run: &RunId,
    ) -> Result<HashMap<ObjectId, u64>, Error> {
        let query = sqlx::query("SELECT id, size FROM uploads WHERE team = $1 AND run = $2");
        let query = query.bind(team.as_str()).bind(run.as_str());
        let rows = query.fetch_all(&self.reader).await?;
        rows.iter()
            .map(|row| {
                Ok((
                    text_column(row, "id")?,
                    row.try_get::<i64, _>("size")?.cast_unsigned(),
                ))
            })
            .collect()
    }

    pub async fn delete_uploads(&self, team: &Name, run: &RunId) -> Result<(), Error> {
        let query = sqlx::query("DELETE FROM uploads WHERE team = $1 AND run = $2");
        let query = query.bind(team.as_str()).bind(run.as_str());
        query.execute(&self.writer).await?;
        Ok(())
    }

    pub async fn expire_uploads(&self, cutoff: Timestamp) -> Result<(), Error> {
        let query = sqlx::query("DELETE FROM uploads WHERE uploaded_at < $1");
        query.bind(cutoff.0).execute(&self.writer).await?;
        Ok(())
    }
}

/// Stores a new run's parts as packs, so that they are resumed, backed up and deleted with it.
pub(super) async fn move_to_packs(
    transaction: &mut AnyConnection,
    team: &Name,
    run: &RunId,
) -> Result<(), Error> {
    for sql in [
        "INSERT INTO packs (lineage, id, part, bytes)
         SELECT run, id, 0, bytes FROM uploads WHERE team = $1 AND run = $2",
        "DELETE FROM uploads WHERE team = $1 AND run = $2",
    ] {
        let query = sqlx::query(sql).bind(team.as_str()).bind(run.as_str());
        query.execute(&mut *transaction).await?;
    }
    Ok(())
}
