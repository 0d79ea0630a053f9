//! Teams, their limits, and the order in which they are served.

use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};
use zeroshot_protocol::audit::AuditEvent;
use zeroshot_protocol::json;
use zeroshot_protocol::profiles::ProfileName;
use zeroshot_protocol::teams::{SetTeam, Team};
use zeroshot_protocol::text::Name;
use zeroshot_protocol::time::Timestamp;

use super::queue::{CLAIMED, WAITING};
use super::{ClusterEvent, Error, Store, count_column, json_column, spending, text_column};

impl Store {
    /// In the order in which they are served: the fewest running first, then by turns.
    pub async fn teams(&self) -> Result<Vec<Team>, Error> {
        let sql = format!(
            "SELECT name, max_running, max_queued, delivery_profiles, any_delivery, daily_limit,
                 (SELECT CAST(COALESCE(SUM(tokens), 0) AS BIGINT) FROM spending WHERE team = name AND day = $1) AS tokens,
                 (SELECT CAST(COALESCE(SUM(cost), 0) AS BIGINT) FROM spending WHERE team = name AND day = $1) AS cost,
                 (SELECT COUNT(*) FROM runs WHERE team = name AND {CLAIMED}) AS running,
                 (SELECT COUNT(*) FROM runs WHERE team = name AND {WAITING}) AS queued
             FROM teams ORDER BY running, turn, name"
        );
        let team = |row: &AnyRow| {
            Ok(Team {
                name: text_column(row, "name")?,
                max_running: count_column(row, "max_running")?,
                max_queued: count_column(row, "max_queued")?,
                delivery_profiles: json_column(row, "delivery_profiles")?,
                any_delivery: row.try_get::<i64, _>("any_delivery")? == 1,
                daily_limit: json_column(row, "daily_limit")?,
                used_today: spending::amount(row)?,
                running: count_column(row, "running")?,
                queued: count_column(row, "queued")?,
            })
        };
        sqlx::query(&sql)
            .bind(Timestamp::now().day())
            .fetch_all(&self.reader)
            .await?
            .iter()
            .map(team)
            .collect()
    }

    pub async fn delivery_profiles(&self, team: &Name) -> Result<Vec<ProfileName>, Error> {
        let query =
            sqlx::query("SELECT delivery_profiles FROM teams WHERE name = $1").bind(team.as_str());
        let row = query.fetch_optional(&self.reader).await?;
        row.map_or(Ok(Vec::new()), |row| json_column(&row, "delivery_profiles"))
    }

    pub async fn allows_any_delivery(&self, team: &Name) -> Result<bool, Error> {
        let query = sqlx::query("SELECT name FROM teams WHERE name = $1 AND any_delivery = 1");
        Ok(query
            .bind(team.as_str())
            .fetch_optional(&self.reader)
            .await?
            .is_some())
    }

    pub async fn set_team(&self, team: &SetTeam, audit: AuditEvent) -> Result<(), Error> {
        let mut transaction = self.begin_audited_in(&team.name, audit).await?;
        sqlx::query(
            "UPDATE teams SET max_running = COALESCE(NULLIF($2, -1), max_running),
                 max_queued = COALESCE(NULLIF($3, -1), max_queued),
                 delivery_profiles = COALESCE(NULLIF($4, 'null'), delivery_profiles),
                 daily_limit = COALESCE(NULLIF($5, 'null'), daily_limit),
                 any_delivery = COALESCE(NULLIF($6, -1), any_delivery) WHERE name = $1",
        )
        .bind(team.name.as_str())
        .bind(team.max_running.map_or(-1, i64::from))
        .bind(team.max_queued.map_or(-1, i64::from))
        .bind(json::to_string(&team.delivery_profiles))
        .bind(json::to_string(&team.daily_limit))
        .bind(team.any_delivery.map_or(-1, i64::from))
        .execute(&mut *transaction)
        .await?;
        self.notify(&mut *transaction, ClusterEvent::Queue).await?;
        transaction.commit().await
    }
}

/// Makes the team if it is new. Until the transaction ends, no other counts its runs against a limit.
pub(super) async fn lock(transaction: &mut AnyConnection, team: &Name) -> Result<(), Error> {
    let query = sqlx::query(
        "INSERT INTO teams (name) VALUES ($1) ON CONFLICT (name) DO UPDATE SET turn = teams.turn",
    );
    Ok(query
        .bind(team.as_str())
        .execute(transaction)
        .await
        .map(drop)?)
}

/// The place of the run that has `ahead` of its own team's before it, if no run ended meanwhile.
/// `teams` are as `Store::teams` gives them.
pub(super) fn place(teams: &[Team], own: &Name, ahead: u32) -> u32 {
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
    fn a_place_counts_the_other_teams_turns() {
        let team = |name, running, queued, max_running| Team {
            name: Name::known(name),
            max_running,
            max_queued: 1000,
            delivery_profiles: Vec::new(),
            any_delivery: false,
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
        let place = |name, ahead| place(&teams, &Name::known(name), ahead);
        assert_eq!(
            [place("idle", 0), place("busy", 0), place("busy", 499)],
            [1, 2, 501]
        );
    }
}
