//! The durable queue: a run waits until a server makes itself its owner.

use std::collections::BTreeSet;

use sqlx::Row;
use zeroshot_protocol::ids::RunId;
use zeroshot_protocol::status::Status;
use zeroshot_protocol::teams::Team;
use zeroshot_protocol::text::Name;

use super::cluster_events::ClusterEvent;
use super::columns::text_column;
use super::conditions::{ACTIVE, CLAIMABLE, HAS_STOP_COMMAND, UNFINISHED};
use super::error::Error;
use super::run_number::RunNumber;
use super::search::StoredRun;
use super::store::Store;

/// An unfinished run that needs a server: one that the server owns, or a queued one that needs no
/// slot.
#[derive(Debug, PartialEq)]
pub struct AssignedRun {
    pub run: RunNumber,
    pub id: RunId,
    pub is_claimed: bool,
    pub has_stop_command: bool,
    pub has_unanswered_commands: bool,
}

impl Store {
    pub async fn has_waiting_runs(&self) -> Result<bool, Error> {
        let sql = format!("SELECT number FROM runs WHERE {CLAIMABLE} LIMIT 1");
        let row = sqlx::query(&sql).fetch_optional(&self.reader).await?;
        Ok(row.is_some())
    }

    /// Claims the oldest queued run of the team whose turn it is, unless `owner` is draining or its
    /// lease has expired.
    pub async fn claim_next(&self, owner: &str) -> Result<Option<RunNumber>, Error> {
        let _timer = self.latencies.start_timer("claim");
        for team in self.teams_in_serving_order().await? {
            if team.queued > 0
                && team.running < team.max_running
                && let Some(run) = self.claim_for(&team.name, owner).await?
            {
                return Ok(Some(run));
            }
        }
        Ok(None)
    }

    async fn claim_for(&self, team: &Name, owner: &str) -> Result<Option<RunNumber>, Error> {
        let mut transaction = self.writer.begin().await?;
        // This also locks the team, so that two servers cannot both take its last slot.
        sqlx::query("UPDATE teams SET turn = (SELECT MAX(turn) + 1 FROM teams) WHERE name = $1")
            .bind(team.as_str())
            .execute(&mut *transaction)
            .await?;
        let now = self.dialect.now;
        let skip_locked = self.dialect.skip_locked;
        let sql = format!(
            "UPDATE runs SET owner = $1, has_team_slot = 1 - is_idle
             WHERE EXISTS (SELECT 1 FROM servers
                     WHERE id = $1 AND is_draining = 0 AND {now} - renewed_at < lease)
                 AND (SELECT COUNT(*) FROM runs WHERE team = $2 AND {ACTIVE})
                     < (SELECT max_running FROM teams WHERE name = $2)
                 AND number = (
                     SELECT number FROM runs WHERE team = $2 AND {CLAIMABLE}
                     ORDER BY number LIMIT 1 {skip_locked})
             RETURNING number"
        );
        let claim = sqlx::query_scalar(&sql).bind(owner).bind(team.as_str());
        let claimed = claim.fetch_all(&mut *transaction).await?.pop();
        let claimed = claimed.map(RunNumber);
        if claimed.is_some() {
            transaction.commit().await?;
        }
        Ok(claimed)
    }

    /// Sets `queue_place` on those of `runs` that are queued.
    pub async fn set_queue_positions(&self, runs: &mut [StoredRun]) -> Result<(), Error> {
        let queued = runs
            .iter()
            .filter(|run| run.summary.run.status == Status::Admitted);
        let names: BTreeSet<Name> = queued.filter_map(|run| run.summary.team.clone()).collect();
        if names.is_empty() {
            return Ok(());
        }
        let teams = self.teams_in_serving_order().await?;
        let sql =
            format!("SELECT number FROM runs WHERE team = $1 AND {CLAIMABLE} ORDER BY number");
        for team in names {
            let query = sqlx::query_scalar(&sql).bind(team.as_str());
            let waiting: Vec<i64> = query.fetch_all(&self.reader).await?;
            for run in runs.iter_mut() {
                if let Ok(ahead) = waiting.binary_search(&run.number.0) {
                    run.summary.queue_place = Some(queue_position(&teams, &team, ahead as u32));
                }
            }
        }
        Ok(())
    }

    /// Claims one queued run out of turn. Returns false if it has an owner already.
    pub async fn claim(&self, run: RunNumber, owner: &str) -> Result<bool, Error> {
        let query = sqlx::query("UPDATE runs SET owner = $1 WHERE number = $2 AND owner IS NULL");
        let query = query.bind(owner).bind(run.0);
        Ok(query.execute(&self.writer).await?.rows_affected() == 1)
    }

    /// Makes a run that has been idle count against its team's limit again. Returns false if the
    /// team is at that limit.
    pub async fn take_team_slot(&self, run: RunNumber) -> Result<bool, Error> {
        let mut transaction = self.writer.begin().await?;
        // This locks the team, so that two servers cannot both take its last slot.
        sqlx::query(
            "UPDATE teams SET turn = turn WHERE name = (SELECT team FROM runs WHERE number = $1)",
        )
        .bind(run.0)
        .execute(&mut *transaction)
        .await?;
        let sql = format!(
            "UPDATE runs SET has_team_slot = 1 WHERE number = $1 AND (has_team_slot = 1
                 OR (SELECT COUNT(*) FROM runs AS other WHERE other.team = runs.team AND {ACTIVE})
                     < (SELECT max_running FROM teams WHERE name = runs.team))"
        );
        let taken = sqlx::query(&sql)
            .bind(run.0)
            .execute(&mut *transaction)
            .await?;
        transaction.commit().await?;
        Ok(taken.rows_affected() == 1)
    }

    /// Lists the unfinished runs that `owner` has, and the queued runs that are to stop. Unless
    /// `owner` is draining, it also lists the queued runs that only wait for people.
    pub async fn assigned_runs(&self, owner: &str) -> Result<Vec<AssignedRun>, Error> {
        let sql = format!(
            "SELECT number, id, owner,
                 (SELECT COUNT(*) FROM commands WHERE run = number AND key = 'stop') AS stops,
                 (SELECT COUNT(*) FROM commands WHERE run = number AND key <> 'stop') AS others
             FROM runs WHERE {UNFINISHED} AND (owner = $1 OR owner IS NULL AND ({HAS_STOP_COMMAND}
                 OR is_idle = 1 AND EXISTS (SELECT 1 FROM servers WHERE id = $1 AND is_draining = 0)))
             ORDER BY number"
        );
        let rows = sqlx::query(&sql)
            .bind(owner)
            .fetch_all(&self.reader)
            .await?;
        let runs = rows.iter().map(|row| {
            Ok(AssignedRun {
                run: RunNumber(row.try_get("number")?),
                id: text_column(row, "id")?,
                is_claimed: row.try_get::<Option<&str>, _>("owner")?.is_some(),
                has_stop_command: row.try_get::<i64, _>("stops")? > 0,
                has_unanswered_commands: row.try_get::<i64, _>("others")? > 0,
            })
        });
        runs.collect()
    }

    /// Puts the runs of `owner` that only wait for people back in the queue, for other servers.
    pub async fn requeue_idle_runs(&self, owner: &str) -> Result<(), Error> {
        let sql = format!(
            "UPDATE runs SET owner = NULL WHERE {UNFINISHED} AND owner = $1 AND is_idle = 1"
        );
        let requeued = sqlx::query(&sql).bind(owner).execute(&self.writer).await?;
        if requeued.rows_affected() > 0 {
            self.notify(&self.writer, ClusterEvent::Command).await?;
        }
        Ok(())
    }
}

/// Returns the queue position of a run that has `ahead` runs of the team `own` before it, assuming
/// that no run ends meanwhile. `teams` must be in the order of `Store::teams`.
fn queue_position(teams: &[Team], own: &Name, ahead: u32) -> u32 {
    let own_index = teams
        .iter()
        .position(|team| team.name == *own)
        .unwrap_or_default();
    let level = teams.get(own_index).map_or(0, |team| team.running) + ahead;
    let others = teams
        .iter()
        .enumerate()
        .filter(|(index, _)| *index != own_index);
    let passing = others.map(|(index, team)| {
        let reach = (level + u32::from(index < own_index)).min(team.max_running);
        reach.saturating_sub(team.running).min(team.queued)
    });
    1 + ahead + passing.sum::<u32>()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_queue_position_counts_the_turns_of_other_teams() {
        let team = |name, running, queued, max_running| Team {
            name: Name::known(name),
            max_running,
            max_queued: 1000,
            delivery_profiles: Vec::new(),
            any_delivery: false,
            images: Vec::new(),
            fixed_network: false,
            daily_limit: Default::default(),
            used_today: Default::default(),
            running,
            queued,
        };
        let teams = [
            team("idle", 0, 1, 9),
            team("paused", 0, 5, 0),
            team("busy", 2, 500, 9),
        ];
        let position = |name, ahead| queue_position(&teams, &Name::known(name), ahead);
        assert_eq!(position("idle", 0), 1);
        assert_eq!(position("busy", 0), 2);
        assert_eq!(position("busy", 499), 501);
    }
}
