//! Stores a new run, and loads what was stored.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sqlx::{AnyConnection, Row};
use zeroshot_engine::check::Admitted;
use zeroshot_engine::run::ResumeState;
use zeroshot_protocol::api::RunLinks;
use zeroshot_protocol::attachments::Attachment;
use zeroshot_protocol::audit::AuditEvent;
use zeroshot_protocol::budget::{Budget, Quota};
use zeroshot_protocol::delivery::DeliveryOptions;
use zeroshot_protocol::environment::Environment;
use zeroshot_protocol::ids::{Cursor, ObjectId, RunId};
use zeroshot_protocol::json;
use zeroshot_protocol::location::Location;
use zeroshot_protocol::network::RunNetwork;
use zeroshot_protocol::plan::ConnectionKey;
use zeroshot_protocol::profiles::ProfileRef;
use zeroshot_protocol::source::Source;
use zeroshot_protocol::status::{Parked, RunHeader, Status};
use zeroshot_protocol::submission::{Requirements, requirements};
use zeroshot_protocol::teams::Owner;
use zeroshot_protocol::text::{Label, Name};
use zeroshot_protocol::time::Timestamp;

use super::access_level::AccessLevel;
use super::cluster_events::ClusterEvent;
use super::columns::{cursor_column, flag_column, json_column, text_column};
use super::commands::Command;
use super::conditions::WAITING;
use super::entry::Requests;
use super::error::Error;
use super::recovery::ERASE_SECRETS;
use super::run_number::RunNumber;
use super::search::reversed;
use super::store::Store;
use super::teams::EnvironmentPolicy;
use super::user_id::UserId;
use super::{dependencies, uploads};

/// The part of a run that is fixed at submission, apart from its header.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Definition {
    pub admitted: Arc<Admitted>,
    pub environment: Environment,
    /// The team's rules for environments when the run was submitted.
    #[serde(default)]
    pub environment_policy: EnvironmentPolicy,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attachments: Vec<Attachment>,
    /// The parts of the archive of held-out tests.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub held_out: Vec<ObjectId>,
    #[serde(rename = "inheritance")]
    pub resume_state: ResumeState,
    pub profile: Option<ProfileUse>,
    #[serde(rename = "taken")]
    pub used_connections: UsedConnections,
    /// The run whose branch and comment this run uses: itself, or a run that it continues.
    #[serde(rename = "branch_of")]
    pub branch_run_id: RunId,
    pub budget: Budget,
    /// The submitter's options for the delivery, completed from the plan.
    #[serde(default, skip_serializing_if = "DeliveryOptions::is_empty")]
    pub delivery: DeliveryOptions,
    /// The daily limit of the key that submitted the run.
    pub key_limit: Quota,
    /// The user who submitted the first run in the chain of resumes, or who last replaced its
    /// process.
    pub first_submitter: UserId,
    /// The first submitter's accounts on the forge, besides the account with their name.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub forge_users: BTreeSet<Label>,
    /// Whether the run may have kept secrets that someone other than its submitter sent. Runs of
    /// format 1 do not say.
    pub has_foreign_secrets: Option<bool>,
}

impl Definition {
    /// Returns the secrets that were sent with the run, and not taken from a stored connection.
    pub fn sent_connections(&self, source: Option<&Source>) -> Requirements {
        let used = &self.used_connections;
        let source = source.filter(|_| used.git.is_none());
        let mut sent = requirements(self.admitted.plan(), Some(&self.environment), source);
        sent.retain(|key, _| !used.is_stored_for_nodes(key));
        sent
    }

    /// Returns the names and the forge accounts of those who have submitted the task. They are
    /// one list, because an account is assumed to have its owner's name.
    pub fn submitter_names(&self) -> Vec<Label> {
        let others = self.forge_users.iter();
        others
            .chain([self.first_submitter.name()])
            .cloned()
            .collect()
    }
}

impl RunRecord {
    /// Returns true if all of the run's secrets are those that `user` has given it.
    pub fn has_only_secrets_of(&self, user: &UserId) -> bool {
        let is_resumed_by_other = self.submitter != self.definition.first_submitter;
        let has_foreign = self
            .definition
            .has_foreign_secrets
            .unwrap_or(is_resumed_by_other);
        self.submitter == *user && !has_foreign
    }
}

/// The stored profile that a run's graph came from.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ProfileUse {
    pub profile: ProfileRef,
    pub author: AccessLevel,
}

/// The stored connections that a run was given.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct UsedConnections {
    /// The user who owns each connection, or `None` for one of the team's.
    pub connections: BTreeMap<ConnectionKey, Option<UserId>>,
    /// The connection that fetches the source.
    pub git: Option<ConnectionKey>,
    /// Whether the submitter asked for their sent secrets in place of stored connections.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub prefers_sent: bool,
}

impl UsedConnections {
    /// Returns true if the nodes and hooks that declare `key` get a stored connection. They never
    /// get the connection that fetches the source, so values under its key came with the request.
    pub fn is_stored_for_nodes(&self, key: &ConnectionKey) -> bool {
        self.connections.contains_key(key) && self.git.as_ref() != Some(key)
    }

    /// Returns true if the nodes and hooks that declare `key` get one of the team's connections.
    pub fn is_team_connection_for_nodes(&self, key: &ConnectionKey) -> bool {
        self.is_stored_for_nodes(key) && self.is_team_connection(key)
    }

    /// Returns true if the team's Git credentials fetch the source and deliver to it.
    pub fn uses_team_git_credentials(&self) -> bool {
        self.git
            .as_ref()
            .is_some_and(|key| self.is_team_connection(key))
    }

    fn is_team_connection(&self, key: &ConnectionKey) -> bool {
        self.connections.get(key) == Some(&None)
    }
}

pub struct NewRun {
    pub team: Name,
    pub submitter: UserId,
    pub submission_key: String,
    /// Distinguishes a repeated submission from a different one with the same key.
    pub digest: String,
    pub header: RunHeader,
    pub definition: Definition,
    pub encrypted_secrets: Vec<u8>,
    pub predecessor: Option<Predecessor>,
    pub links: RunLinks,
    /// Whether the run stays out of the queue until the runs in `links.after` have succeeded.
    pub is_blocked: bool,
    /// When the run is failed if it has not started.
    pub start_by: Option<Timestamp>,
}

impl NewRun {
    /// Returns the first run in this one's chain of resumes.
    pub fn lineage(&self) -> &RunId {
        let earlier = self.predecessor.as_ref();
        earlier.map_or(&self.header.run_id, |earlier| &earlier.lineage)
    }

    pub(super) fn has_background_task(&self) -> bool {
        self.is_blocked || self.start_by.is_some()
    }
}

/// The stored state that is needed to drive a run, or to resume it.
pub struct RunRecord {
    pub team: Name,
    pub submitter: UserId,
    pub header: RunHeader,
    pub definition: Definition,
    pub encrypted_secrets: Option<Vec<u8>>,
    /// The first run in the chain of resumes, all of which share their packs.
    pub lineage: RunId,
    pub owner: Option<String>,
    /// When the run entered the queue.
    pub queued_at: Timestamp,
    pub head: Cursor,
    pub log_bytes: u64,
    pub status: Status,
    pub parked: Vec<Parked>,
    pub requests: Requests,
    pub network: Option<RunNetwork>,
    /// The command that ends the run, if it has one.
    pub stop_command: Option<Command>,
    pub links: RunLinks,
    /// Whether the run has never left the wait for the runs in `links.after`.
    pub is_blocked: bool,
    /// Whether the run was unfinished in the backup that it comes from.
    pub is_from_backup: bool,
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
    /// Queues the run durably. Returns false, and stores nothing, if its id or submission key is
    /// taken, or its predecessor cannot be resumed.
    pub async fn insert_run(&self, run: &NewRun, audit: AuditEvent) -> Result<bool, Error> {
        let _timer = self.latencies.start_timer("submit");
        let mut transaction = self.begin_audited_in(&run.team, audit).await?;
        if !self.insert_run_in(&mut transaction, run).await? {
            return Ok(false);
        }
        transaction.commit().await?;
        if run.has_background_task() {
            self.task_woken.notify_one();
        }
        Ok(true)
    }

    /// Does the work of `insert_run`, in a transaction that has locked the team. After false, that
    /// transaction must not be committed.
    pub(super) async fn insert_run_in(
        &self,
        transaction: &mut AnyConnection,
        run: &NewRun,
    ) -> Result<bool, Error> {
        let id = &run.header.run_id;
        let source = run.header.source.as_ref();
        let sent_connections = run.definition.sent_connections(source);
        let location = source.and_then(|source| Location::of(&source.address().ok()?));
        let profile =
            (run.definition.profile.as_ref()).filter(|used| used.profile.scope == Owner::Org);
        let inserted = sqlx::query(
            "INSERT INTO runs (id, team, submitter, submission_key, digest, heading, requirements,
                 lower_title, repository, branch, submitted_at, updated_at, status, lineage,
                 resumed_from, location, profile, reversed_id, links, is_blocked, start_by)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $11, $12, $13,
                 NULLIF($14, ''), $15, $16, $17, $18, $19, NULLIF($20, 0))
             ON CONFLICT DO NOTHING RETURNING number",
        )
        .bind(id.as_str())
        .bind(run.team.as_str())
        .bind(run.submitter.as_str())
        .bind(&run.submission_key)
        .bind(&run.digest)
        .bind(json::to_string(&run.header))
        .bind(json::to_string(&sent_connections))
        .bind(run.header.title.as_str().to_lowercase())
        .bind(source.map_or("", |source| source.repository.as_str()))
        .bind(source.map_or("", |source| source.branch.as_str()))
        .bind(Timestamp::now().0)
        .bind(json::to_string(&Status::Admitted))
        .bind(run.lineage().as_str())
        .bind(
            run.predecessor
                .as_ref()
                .map_or("", |earlier| earlier.id.as_str()),
        )
        .bind(
            location
                .as_ref()
                .map(Location::as_prefix)
                .unwrap_or_default(),
        )
        .bind(profile.map_or("", |used| used.profile.name.as_str()))
        .bind(reversed(id.as_str()))
        .bind(json::to_string(&run.links))
        .bind(i64::from(run.is_blocked))
        .bind(run.start_by.unwrap_or_default().0)
        .fetch_all(&mut *transaction)
        .await?;
        let Some(row) = inserted.first() else {
            return Ok(false);
        };
        let number: i64 = row.try_get("number")?;
        if let Some(earlier) = &run.predecessor
            && !set_successor(transaction, &earlier.id, id).await?
        {
            return Ok(false);
        }
        let exceeded_limit = format!(
            "SELECT max_queued FROM teams WHERE name = $1
                 AND max_queued < (SELECT COUNT(*) FROM runs WHERE team = $1 AND {WAITING})"
        );
        let exceeded_limit = sqlx::query_scalar(&exceeded_limit).bind(run.team.as_str());
        if let Some(limit) = exceeded_limit.fetch_optional(&mut *transaction).await? {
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
            .bind(&run.encrypted_secrets)
            .execute(&mut *transaction)
            .await?;
        let Definition {
            attachments,
            held_out,
            ..
        } = &run.definition;
        if run.predecessor.is_none() && !(attachments.is_empty() && held_out.is_empty()) {
            uploads::move_to_packs(transaction, &run.team, id).await?;
        }
        if run.has_background_task() {
            dependencies::watch(transaction, run).await?;
        }
        self.notify(transaction, ClusterEvent::Queue).await?;
        Ok(true)
    }

    pub async fn run_record(&self, run: RunNumber) -> Result<RunRecord, Error> {
        let sql =
            "SELECT team, submitter, heading, lineage, owner, seq, log_bytes, status, parked, requests,
                 is_idle, network, is_restored, links, is_blocked, body, sealed,
                 COALESCE(ready_at, submitted_at) AS queued_at,
                 COALESCE((SELECT commands.body FROM commands
                     WHERE commands.run = number AND key = 'stop'), 'null') AS stop_command
             FROM runs JOIN definitions ON definitions.run = number
                 LEFT JOIN secrets ON secrets.run = number
             WHERE number = $1";
        let row = sqlx::query(sql).bind(run.0).fetch_one(&self.reader).await?;
        Ok(RunRecord {
            team: text_column(&row, "team")?,
            submitter: text_column(&row, "submitter")?,
            header: json_column(&row, "heading")?,
            definition: json_column(&row, "body")?,
            encrypted_secrets: row.try_get("sealed")?,
            lineage: text_column(&row, "lineage")?,
            owner: row.try_get("owner")?,
            queued_at: Timestamp(row.try_get("queued_at")?),
            head: cursor_column(&row)?,
            log_bytes: row.try_get::<i64, _>("log_bytes")?.cast_unsigned(),
            status: json_column(&row, "status")?,
            parked: json_column(&row, "parked")?,
            requests: Requests {
                items: json_column(&row, "requests")?,
                is_idle: flag_column(&row, "is_idle")?,
            },
            network: json_column(&row, "network")?,
            is_from_backup: flag_column(&row, "is_restored")?,
            stop_command: json_column(&row, "stop_command")?,
            links: json_column(&row, "links")?,
            is_blocked: flag_column(&row, "is_blocked")?,
        })
    }

    /// Returns the server that drives a run, or that drove it last.
    pub async fn owner(&self, id: &RunId) -> Result<Option<String>, Error> {
        let row = sqlx::query("SELECT owner FROM runs WHERE id = $1")
            .bind(id.as_str())
            .fetch_optional(&self.reader)
            .await?;
        Ok(row.map(|row| row.try_get("owner")).transpose()?.flatten())
    }

    /// Returns the run that was submitted with this submission key.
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

/// Records a run's only successor, and erases the run's secrets, which the successor now holds.
/// Returns false if the run cannot be resumed.
async fn set_successor(
    transaction: &mut AnyConnection,
    run: &RunId,
    successor: &RunId,
) -> Result<bool, Error> {
    let query = sqlx::query(
        "UPDATE runs SET successor = $1, requests = '[]'
         WHERE id = $2 AND state IN ('succeeded', 'failed') AND successor IS NULL
             AND is_discarded = 0
         RETURNING number",
    );
    let query = query.bind(successor.as_str()).bind(run.as_str());
    let Some(row) = query.fetch_all(&mut *transaction).await?.pop() else {
        return Ok(false);
    };
    sqlx::query(ERASE_SECRETS)
        .bind(row.try_get::<i64, _>("number")?)
        .execute(transaction)
        .await?;
    Ok(true)
}
