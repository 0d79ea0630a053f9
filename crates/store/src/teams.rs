//! Teams, their limits, and the order in which they are served.

use serde::{Deserialize, Serialize};
use sqlx::Row;
use sqlx::any::AnyRow;
use zeroshot_protocol::audit::AuditEvent;
use zeroshot_protocol::image::ImagePattern;
use zeroshot_protocol::json;
use zeroshot_protocol::profiles::ProfileName;
use zeroshot_protocol::teams::{SetTeam, Team};
use zeroshot_protocol::text::Name;
use zeroshot_protocol::time::Timestamp;

use super::audit::lock_team;
use super::cluster_events::ClusterEvent;
use super::columns::{count_column, json_column, text_column};
use super::conditions::{ACTIVE, CLAIMABLE};
use super::error::Error;
use super::spending;
use super::store::Store;

/// What a team's settings say about its runs' environments.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct EnvironmentPolicy {
    /// An empty list allows all images.
    pub allowed_images: Vec<ImagePattern>,
    pub cache_generation: i64,
    /// Whether the team's containers may reach only the operator's hosts.
    #[serde(default)]
    pub has_fixed_network: bool,
}

impl Store {
    /// Returns all teams in the order in which they are served: fewest running runs first, then
    /// round robin.
    pub async fn teams_in_serving_order(&self) -> Result<Vec<Team>, Error> {
        let sql = format!(
            "SELECT name, max_running, max_queued, delivery_profiles, any_delivery, images,
                 fixed_network, daily_limit,
                 (SELECT CAST(COALESCE(SUM(tokens), 0) AS BIGINT) FROM spending
                     WHERE team = name AND day = $1) AS tokens,
                 (SELECT CAST(COALESCE(SUM(cost), 0) AS BIGINT) FROM spending
                     WHERE team = name AND day = $1) AS cost,
                 (SELECT COUNT(*) FROM runs WHERE team = name AND {ACTIVE}) AS running,
                 (SELECT COUNT(*) FROM runs WHERE team = name AND {CLAIMABLE}) AS queued
             FROM teams ORDER BY running, turn, name"
        );
        let team = |row: &AnyRow| {
            Ok(Team {
                name: text_column(row, "name")?,
                max_running: count_column(row, "max_running")?,
                max_queued: count_column(row, "max_queued")?,
                delivery_profiles: json_column(row, "delivery_profiles")?,
                any_delivery: row.try_get::<i64, _>("any_delivery")? == 1,
                images: json_column(row, "images")?,
                fixed_network: row.try_get::<i64, _>("fixed_network")? == 1,
                daily_limit: json_column(row, "daily_limit")?,
                used_today: spending::amount(row)?,
                running: count_column(row, "running")?,
                queued: count_column(row, "queued")?,
            })
        };
        let query = sqlx::query(&sql).bind(Timestamp::now().day());
        let rows = query.fetch_all(&self.reader).await?;
        rows.iter().map(team).collect()
    }

    pub async fn team_names(&self) -> Result<Vec<Name>, Error> {
        let rows = sqlx::query("SELECT name FROM teams ORDER BY name")
            .fetch_all(&self.reader)
            .await?;
        rows.iter().map(|row| text_column(row, "name")).collect()
    }

    /// Creates a team that the target always has.
    pub async fn ensure_team(&self, team: &Name) -> Result<(), Error> {
        lock_team(&mut *self.writer.acquire().await?, team).await
    }

    pub async fn create_team(&self, team: &Name, audit: AuditEvent) -> Result<(), Error> {
        self.begin_audited_in(team, audit).await?.commit().await
    }

    pub async fn delivery_profiles(&self, team: &Name) -> Result<Vec<ProfileName>, Error> {
        let query =
            sqlx::query("SELECT delivery_profiles FROM teams WHERE name = $1").bind(team.as_str());
        let row = query.fetch_optional(&self.reader).await?;
        row.map_or(Ok(Vec::new()), |row| json_column(&row, "delivery_profiles"))
    }

    pub async fn allows_any_delivery(&self, team: &Name) -> Result<bool, Error> {
        let query = sqlx::query("SELECT name FROM teams WHERE name = $1 AND any_delivery = 1");
        let query = query.bind(team.as_str());
        Ok(query.fetch_optional(&self.reader).await?.is_some())
    }

    pub async fn environment_policy(&self, team: &Name) -> Result<EnvironmentPolicy, Error> {
        let query = sqlx::query(
            "SELECT images, cache_generation, fixed_network FROM teams WHERE name = $1",
        );
        let Some(row) = query
            .bind(team.as_str())
            .fetch_optional(&self.reader)
            .await?
        else {
            return Ok(EnvironmentPolicy::default());
        };
        Ok(EnvironmentPolicy {
            allowed_images: json_column(&row, "images")?,
            cache_generation: row.try_get("cache_generation")?,
            has_fixed_network: row.try_get::<i64, _>("fixed_network")? == 1,
        })
    }

    /// Keeps the team's later runs from finding anything that is cached now, and forgets the hosts
    /// that their preparation has reached.
    pub async fn advance_cache_generation(
        &self,
        team: &Name,
        audit: AuditEvent,
    ) -> Result<(), Error> {
        let mut transaction = self.begin_audited_in(team, audit).await?;
        sqlx::query("UPDATE teams SET cache_generation = cache_generation + 1 WHERE name = $1")
            .bind(team.as_str())
            .execute(&mut *transaction)
            .await?;
        sqlx::query("DELETE FROM learned_hosts WHERE team = $1")
            .bind(team.as_str())
            .execute(&mut *transaction)
            .await?;
        transaction.commit().await
    }

    pub async fn set_team(&self, team: &SetTeam, audit: AuditEvent) -> Result<(), Error> {
        let mut transaction = self.begin_audited_in(&team.name, audit).await?;
        sqlx::query(
            "UPDATE teams SET max_running = COALESCE(NULLIF($2, -1), max_running),
                 max_queued = COALESCE(NULLIF($3, -1), max_queued),
                 delivery_profiles = COALESCE(NULLIF($4, 'null'), delivery_profiles),
                 daily_limit = COALESCE(NULLIF($5, 'null'), daily_limit),
                 any_delivery = COALESCE(NULLIF($6, -1), any_delivery),
                 images = COALESCE(NULLIF($7, 'null'), images),
                 fixed_network = COALESCE(NULLIF($8, -1), fixed_network) WHERE name = $1",
        )
        .bind(team.name.as_str())
        .bind(team.max_running.map_or(-1, i64::from))
        .bind(team.max_queued.map_or(-1, i64::from))
        .bind(json::to_string(&team.delivery_profiles))
        .bind(json::to_string(&team.daily_limit))
        .bind(team.any_delivery.map_or(-1, i64::from))
        .bind(json::to_string(&team.images))
        .bind(team.fixed_network.map_or(-1, i64::from))
        .execute(&mut *transaction)
        .await?;
        self.notify(&mut *transaction, ClusterEvent::Queue).await?;
        transaction.commit().await
    }
}
