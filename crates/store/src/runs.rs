//! Storing runs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sqlx::Row;
use zeroshot_engine::check::Admitted;
use zeroshot_engine::run::ResumeState;
use zeroshot_protocol::audit::AuditEvent;
use zeroshot_protocol::budget::{Budget, Quota};
use zeroshot_protocol::ids::RunId;
use zeroshot_protocol::json;
use zeroshot_protocol::location::Location;
use zeroshot_protocol::plan::ConnectionKey;
use zeroshot_protocol::profiles::ProfileRef;
use zeroshot_protocol::status::{RunHeader, Status};
use zeroshot_protocol::submission::{Environment, requirements};
use zeroshot_protocol::teams::Owner;
use zeroshot_protocol::text::{Label, Name};
use zeroshot_protocol::time::Timestamp;

use super::queue::WAITING;
use super::recovery::ERASE_SECRETS;
use super::search::reversed;
use super::{ClusterEvent, Error, Holder, Store, text_column};

/// A run's place in the order of submission. Clients never see it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RunNumber(pub(super) i64);

/// What a run is, beside its heading and its ledger.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Definition {
    pub admitted: Arc<Admitted>,
    pub environment: Environment,
    #[serde(rename = "inheritance")]
    pub resume_state: ResumeState,
    pub profile: Option<ProfileUse>,
    pub taken: StoredConnectionUse,
    /// The run whose branch and comment it has: itself, or one that it continues.
    pub branch_of: RunId,
    pub budget: Budget,
    /// The daily limit of the key that submitted it.
    pub key_limit: Quota,
    /// Who submitted the first run in its chain of resumes.
    pub first_submitter: Label,
    /// The first submitter's accounts on the forge, beside the one that has their name.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub forge_users: BTreeSet<Label>,
}

/// The stored profile that a run's graph came from.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ProfileUse {
    pub profile: ProfileRef,
    pub author: Holder,
}

/// The stored connections that a run was given: the team's, or else those of the key name.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct StoredConnectionUse {
    pub connections: BTreeMap<ConnectionKey, Option<Label>>,
    /// The one of them that fetches the source.
    pub git: Option<ConnectionKey>,
    /// Whether the submitter asked for their sent secrets in place of stored connections.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub prefers_sent: bool,
}

impl StoredConnectionUse {
    /// Whether the nodes and hooks that declare `key` get a stored connection. They never get the
    /// one that fetches the source, so values under its key were sent.
    pub fn is_stored_for_nodes(&self, key: &ConnectionKey) -> bool {
        self.connections.contains_key(key) && self.git.as_ref() != Some(key)
    }

    /// Whether the nodes and hooks that declare `key` get one of the team's connections.
    pub fn is_teams_for_nodes(&self, key: &ConnectionKey) -> bool {
        self.is_stored_for_nodes(key) && self.is_teams(key)
    }

    /// Whether the source is fetched, and delivered to, with the team's Git credentials.
    pub fn has_teams_git(&self) -> bool {
        self.git.as_ref().is_some_and(|key| self.is_teams(key))
    }

    fn is_teams(&self, key: &ConnectionKey) -> bool {
        self.connections.get(key) == Some(&None)
    }
}

pub struct NewRun {
    pub team: Name,
    pub submitter: Label,
    pub submission_key: String,
    /// Tells a repeated submission from another one under the same key.
    pub digest: String,
    pub header: RunHeader,
    pub definition: Definition,
    pub sealed_secrets: Vec<u8>,
    pub predecessor: Option<Predecessor>,
}

/// The run that a new one continues.
pub struct Predecessor {
    pub id: RunId,
    pub lineage: RunId,
}

/// The run that holds a submission key.
#[derive(Debug, PartialEq)]
pub struct Submitted {
    pub run_id: RunId,
    pub digest: String,
}

impl Store {
    /// Queues the run, durably. Returns false, and stores nothing, if its id or key is taken or its
    /// predecessor cannot be resumed.
    pub async fn insert_run(&self, run: &NewRun, audit: AuditEvent) -> Result<bool, Error> {
        let (id, source) = (&run.header.run_id, run.header.source.as_ref());
        let Definition {
            admitted,
            environment,
            profile,
            taken,
            ..
        } = &run.definition;
        let mut submitted = requirements(
            admitted.plan(),
            Some(environment),
            source.filter(|_| taken.git.is_none()),
        );
        submitted.retain(|key, _| !taken.is_stored_for_nodes(key));
        let location = source.and_then(|source| Location::of(&source.address().ok()?));
        let profile = profile
            .as_ref()
            .filter(|used| used.profile.scope == Owner::Org);
        let _timer = self.latencies.time("submit");
        let mut transaction = self.begin_audited_in(&run.team, audit).await?;
        let inserted = sqlx::query(
            "INSERT INTO runs (id, team, submitter, submission_key, digest, heading, requirements,
                 lower_title, repository, branch, submitted_at, updated_at, status, lineage, resumed_from,
                 location, profile, reversed_id)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $11, $12, $13, NULLIF($14, ''), $15, $16, $17)
             ON CONFLICT DO NOTHING RETURNING number",
        )
        .bind(id.as_str())
        .bind(run.team.as_str())
        .bind(run.submitter.as_str())
        .bind(&run.submission_key)
        .bind(&run.digest)
        .bind(json::to_string(&run.header))
        .bind(json::to_string(&submitted))
        .bind(run.header.title.as_str().to_lowercase())
        .bind(source.map_or("", |source| source.repository.as_str()))
        .bind(source.map_or("", |source| source.branch.as_str()))
        .bind(Timestamp::now().0)
        .bind(json::to_string(&Status::Admitted))
        .bind(run.predecessor.as_ref().map_or(id, |earlier| &earlier.lineage).as_str())
        .bind(run.predecessor.as_ref().map_or("", |earlier| earlier.id.as_str()))
        .bind(location.as_ref().map(Location::as_prefix).unwrap_or_default())
        .bind(profile.map_or("", |used| used.profile.name.as_str()))
        .bind(reversed(id.as_str()))
        .fetch_all(&mut *transaction)
        .await?;
        let Some(number) = inserted
            .first()
            .map(|row| row.try_get::<i64, _>("number"))
            .transpose()?
        else {
            return Ok(false);
        };
        if let Some(earlier) = &run.predecessor
            && !succeed(&mut transaction, &earlier.id, id).await?
        {
            return Ok(false);
        }
        let passed_limit = format!(
            "SELECT max_queued FROM teams
             WHERE name = $1 AND max_queued < (SELECT COUNT(*) FROM runs WHERE team = $1 AND {WAITING})"
        );
        let passed_limit = sqlx::query_scalar(&passed_limit).bind(run.team.as_str());
        if let Some(limit) = passed_limit.fetch_optional(&mut *transaction).await? {
            return Err(Error::QueueFull(limit));
        }
        let definition = sqlx::query("INSERT INTO definitions (run, body) VALUES ($1, $2)");
        definition
            .bind(number)
            .bind(json::to_string(&run.definition))
            .execute(&mut *transaction)
            .await?;
        let secrets = sqlx::query("INSERT INTO secrets (run, sealed) VALUES ($1, $2)");
        secrets
            .bind(number)
            .bind(&run.sealed_secrets)
            .execute(&mut *transaction)
            .await?;
        self.notify(&mut *transaction, ClusterEvent::Queue).await?;
        transaction.commit().await?;
        Ok(true)
    }

    /// The server that drives a run, or drove it last.
    pub async fn owner(&self, id: &RunId) -> Result<Option<String>, Error> {
        let row = sqlx::query("SELECT owner FROM runs WHERE id = $1")
            .bind(id.as_str())
            .fetch_optional(&self.reader)
            .await?;
        Ok(row.map(|row| row.try_get("owner")).transpose()?.flatten())
    }

    pub async fn submitted(&self, team: &Name, key: &str) -> Result<Option<Submitted>, Error> {
        let query =
            sqlx::query("SELECT id, digest FROM runs WHERE team = $1 AND submission_key = $2");
        let row = query
            .bind(team.as_str())
            .bind(key)
            .fetch_optional(&self.reader)
            .await?;
        row.map(|row| {
            Ok(Submitted {
                run_id: text_column(&row, "id")?,
                digest: row.try_get("digest")?,
            })
        })
        .transpose()
    }
}

/// Gives a resumable run its one successor, which has its secrets from now on.
async fn succeed(
    transaction: &mut sqlx::AnyConnection,
    run: &RunId,
    successor: &RunId,
) -> Result<bool, Error> {
    let query = sqlx::query(
        "UPDATE runs SET successor = $1
         WHERE id = $2 AND state = 'failed' AND successor IS NULL AND is_discarded = 0 RETURNING number",
    );
    let Some(row) = query
        .bind(successor.as_str())
        .bind(run.as_str())
        .fetch_all(&mut *transaction)
        .await?
        .pop()
    else {
        return Ok(false);
    };
    sqlx::query(ERASE_SECRETS)
        .bind(row.try_get::<i64, _>("number")?)
        .execute(transaction)
        .await?;
    Ok(true)
}
