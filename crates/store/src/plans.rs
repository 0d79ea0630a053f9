//! Merge plans. A plan only lists its runs, and its state follows from theirs.

use serde::{Deserialize, Serialize};
use sqlx::Row;
use zeroshot_protocol::audit::AuditEvent;
use zeroshot_protocol::ids::RunId;
use zeroshot_protocol::json;
use zeroshot_protocol::merge_plan::{PlanId, PlanSource};
use zeroshot_protocol::text::{Label, Name, ShortName};
use zeroshot_protocol::time::Timestamp;

use super::columns::{json_column, text_column};
use super::commands::Command;
use super::error::Error;
use super::run_number::RunNumber;
use super::runs::NewRun;
use super::search::{Filter, Viewer};
use super::store::Store;

#[derive(Serialize, Deserialize)]
pub struct StoredPlan {
    pub id: PlanId,
    pub title: Label,
    pub source: PlanSource,
    pub submitted_at: Timestamp,
    pub expires_at: Timestamp,
    /// Each member comes after those that it needs.
    pub members: Vec<PlanMember>,
}

#[derive(Serialize, Deserialize)]
pub struct PlanMember {
    pub name: ShortName,
    pub needs: Vec<ShortName>,
    pub run_id: RunId,
}

pub struct NewPlan {
    pub team: Name,
    pub submission_key: String,
    /// Distinguishes a repeated submission from a different one with the same key.
    pub digest: String,
    pub plan: StoredPlan,
    /// The run of each member, in the same order.
    pub runs: Vec<NewRun>,
}

impl Store {
    /// Stores a plan with all of its runs. Returns false, and stores nothing, if its submission key
    /// is taken.
    pub async fn insert_plan(&self, new: &NewPlan, audit: AuditEvent) -> Result<bool, Error> {
        let mut transaction = self.begin_audited_in(&new.team, audit).await?;
        let first_run = new.plan.members.first();
        let inserted = sqlx::query(
            "INSERT INTO plans (id, team, submission_key, digest, submitted_at, first_run, body)
             VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT DO NOTHING",
        )
        .bind(new.plan.id.as_str())
        .bind(new.team.as_str())
        .bind(&new.submission_key)
        .bind(&new.digest)
        .bind(new.plan.submitted_at.0)
        .bind(first_run.map_or("", |member| member.run_id.as_str()))
        .bind(json::to_string(&new.plan))
        .execute(&mut *transaction)
        .await?;
        if inserted.rows_affected() == 0 {
            return Ok(false);
        }
        for run in &new.runs {
            if !self.insert_run_in(&mut transaction, run).await? {
                return Ok(false);
            }
        }
        transaction.commit().await?;
        self.task_woken.notify_one();
        Ok(true)
    }

    /// Returns the id and the digest of the plan that was submitted with this key.
    pub async fn submitted_plan(
        &self,
        team: &Name,
        key: &str,
    ) -> Result<Option<(PlanId, String)>, Error> {
        let query =
            sqlx::query("SELECT id, digest FROM plans WHERE team = $1 AND submission_key = $2");
        let query = query.bind(team.as_str()).bind(key);
        let row = query.fetch_optional(&self.reader).await?;
        row.map(|row| Ok((text_column(&row, "id")?, row.try_get("digest")?)))
            .transpose()
    }

    /// Returns the newest `limit` plans whose runs the viewer may see, or only the plan `id`.
    pub async fn plans(
        &self,
        viewer: Viewer<'_>,
        id: Option<&PlanId>,
        limit: u32,
    ) -> Result<Vec<StoredPlan>, Error> {
        let mut filter = Filter::visible_to(viewer);
        let run_is_visible = std::mem::take(&mut filter.conditions).join(" AND ");
        let filter = filter.any("team = ?", viewer.team).any("id = ?", id);
        let sql = format!(
            "SELECT body FROM plans WHERE {}
                 AND EXISTS (SELECT 1 FROM runs WHERE runs.id = first_run AND {run_is_visible})
             ORDER BY submitted_at DESC LIMIT {limit}",
            filter.conditions.join(" AND ")
        );
        let texts = filter.texts.into_iter();
        let query = texts.fold(sqlx::query(&sql), |query, text| query.bind(text));
        let rows = query.fetch_all(&self.reader).await?;
        rows.iter().map(|row| json_column(row, "body")).collect()
    }

    /// Sends all the runs a stop at once, so that none starts because another has ended first.
    pub async fn stop_runs(&self, runs: &[RunNumber], audit: AuditEvent) -> Result<(), Error> {
        let mut transaction = self.begin_audited(audit).await?;
        for run in runs {
            self.insert_command(&mut transaction, *run, &Command::Stop, None)
                .await?;
        }
        transaction.commit().await
    }
}
