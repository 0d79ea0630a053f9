//! Admits a run to the queue. Every check that can refuse a run is made here, before anything
//! starts.

use std::sync::Arc;

use serde_json::Value;
use sha2::{Digest, Sha256};
use zeroshot_executor::ExecutorFactory;
use zeroshot_protocol::api::{Method, RunLinks, RunRef, RunSubmit};
use zeroshot_protocol::attachments::Attachment;
use zeroshot_protocol::budget::Budget;
use zeroshot_protocol::delivery::DeliveryOptions;
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::ids::{ObjectId, RunId};
use zeroshot_protocol::json;
use zeroshot_protocol::resume::RunProcess;
use zeroshot_protocol::source::Source;
use zeroshot_protocol::status::RunHeader;
use zeroshot_protocol::submission::{SentSecrets, Submit};
use zeroshot_protocol::text::Label;
use zeroshot_store::{Definition, NewRun, ProfileUse};

use super::errors::{forbidden, invalid};
use super::graph_checks::admit;
use super::source_access::check_repository;
use super::state::Service;
use super::usage;
use crate::audit;
use crate::auth::{Authorized, Caller};

/// A request for a run, whether it comes from a graph, a profile, a merge plan or a trigger.
pub(super) struct RunRequest {
    pub run_id: RunId,
    pub title: Label,
    pub process: RunProcess,
    pub profile: Option<ProfileUse>,
    pub input: Value,
    pub source: Option<Source>,
    pub budget: Budget,
    pub delivery: DeliveryOptions,
    pub attachments: Vec<Attachment>,
    pub held_out: Vec<ObjectId>,
    pub secrets: SentSecrets,
    pub links: RunLinks,
}

/// Makes a request safe to repeat.
pub(super) struct Idempotency {
    /// The submission key, as it is stored.
    pub key: String,
    /// Tells a repeated request from a different one with the same key.
    pub digest: String,
}

impl Idempotency {
    /// Returns the key of a run that the server itself submits. No client can send a key with a tab.
    pub fn internal(name: &str) -> Self {
        Self {
            key: format!("\t{name}"),
            digest: String::new(),
        }
    }
}

impl RunRequest {
    /// Returns a request for a run of a profile that has no options.
    pub fn new(
        title: Label,
        (process, profile): (RunProcess, ProfileUse),
        input: Value,
        source: Source,
    ) -> Self {
        Self {
            run_id: RunId::generate(),
            title,
            process,
            profile: Some(profile),
            input,
            source: Some(source),
            budget: Budget::default(),
            delivery: DeliveryOptions::default(),
            attachments: Vec::new(),
            held_out: Vec::new(),
            secrets: SentSecrets::default(),
            links: RunLinks::default(),
        }
    }
}

impl Service {
    pub async fn submit(
        self: Arc<Self>,
        caller: Authorized<RunSubmit>,
        submit: Submit,
    ) -> Result<RunRef, Error> {
        check_may_submit_graph(&caller)?;
        let digest = digest(&submit.submission);
        let submission = submit.submission;
        let request = RunRequest {
            run_id: new_run_id(submit.run_id)?,
            title: submission.title,
            process: RunProcess {
                graph: submission.graph,
                runtime: submission.runtime,
                environment: submission.environment.unwrap_or_default(),
            },
            profile: None,
            input: submission.initial_input,
            source: submission.source,
            budget: submission.budget,
            delivery: submission.delivery,
            attachments: submission.attachments,
            held_out: submission.held_out,
            secrets: SentSecrets {
                connections: submit.connections,
                git_credentials: submit.git_credentials,
                github_token: submit.github_token,
                commit_identity: submit.commit_identity,
                prefer_sent_secrets: submit.prefer_sent_secrets,
            },
            links: self.links_after(&caller, submission.after).await?,
        };
        self.enqueue(&caller, request, &submission.submission_key, digest)
            .await
    }

    pub(super) async fn check_runner(&self) -> Result<(), Error> {
        self.machine
            .check()
            .await
            .map_err(|error| Error::new(Code::RunnerUnavailable, error))
    }

    /// Checks a request and queues its run. A repeated request returns the run that it started
    /// before.
    pub(super) async fn enqueue<M: Method>(
        &self,
        caller: &Authorized<M>,
        request: RunRequest,
        submission_key: &Label,
        digest: String,
    ) -> Result<RunRef, Error> {
        let run_id = request.run_id.clone();
        if let Some(first) = self.find_repeated(caller, submission_key, &digest).await? {
            if !request.attachments.is_empty() || !request.held_out.is_empty() {
                self.store.delete_uploads(caller.team(), &run_id).await?;
            }
            return Ok(first);
        }
        let key = stored_key(caller, submission_key);
        let run = self
            .admit_run(caller, request, Idempotency { key, digest })
            .await?;
        if self.insert_run(caller, &run).await? {
            return Ok(RunRef { run_id });
        }
        let first = self
            .find_repeated(caller, submission_key, &run.digest)
            .await?;
        first.ok_or_else(|| {
            let message = "the run id is taken; submit with a new one";
            Error::new(Code::RunConflict, message).with("existingRunId", run_id.as_str())
        })
    }

    /// Makes every check that can refuse a run, and returns the run as it is to be stored.
    pub(super) async fn admit_run(
        &self,
        caller: &Caller,
        request: RunRequest,
        idempotency: Idempotency,
    ) -> Result<NewRun, Error> {
        let RunRequest {
            run_id,
            title,
            process,
            profile,
            input,
            source,
            budget,
            delivery,
            attachments,
            held_out,
            secrets,
            links,
        } = request;
        let RunProcess {
            graph,
            mut runtime,
            environment,
        } = process;
        let has_source = source.is_some();
        if let Some(source) = &source {
            self.check_source(source)?;
        }
        let address = source.as_ref().and_then(|source| source.address().ok());
        check_repository(caller, address.as_ref())?;
        let sources = self
            .secret_sources(caller, profile.as_ref(), secrets)
            .await?;
        sources.complete_plan(&mut runtime);
        usage::check_budget(caller, &budget, &runtime)?;
        let budget = budget.or(&runtime.budget);
        let delivery = delivery.complete_from(&runtime).map_err(invalid)?;
        let admitted = admit(graph, runtime, input, has_source).await?;
        let environment_policy = self
            .check_environment(caller, &environment, has_source)
            .await?;
        if !held_out.is_empty() && !admitted.plan().has_test_gate() {
            return Err(invalid(
                "`heldOut` needs a `tests` gate; add one to the plan",
            ));
        }
        self.check_attachments(caller, &run_id, &attachments, &held_out)
            .await?;
        let (secrets, used_connections) = sources
            .resolve_secrets(admitted.plan(), &environment, source.as_ref())
            .await?;
        let forge_users = self.forge_users(caller, &admitted).await?;
        self.check_runner().await?;
        let run = NewRun {
            team: caller.team().clone(),
            submitter: caller.user().clone(),
            submission_key: idempotency.key,
            digest: idempotency.digest,
            encrypted_secrets: self.cipher.encrypt(run_id.as_str(), &secrets),
            header: RunHeader {
                run_id: run_id.clone(),
                title,
                source,
                size: admitted.plan().size,
            },
            definition: Definition {
                admitted: Arc::new(admitted),
                environment,
                environment_policy,
                attachments,
                held_out,
                resume_state: Default::default(),
                profile,
                used_connections,
                branch_run_id: run_id.clone(),
                budget,
                delivery,
                key_limit: caller.grants().daily_limit,
                first_submitter: caller.user().clone(),
                forge_users,
                has_foreign_secrets: Some(false),
            },
            predecessor: None,
            is_blocked: !links.after.is_empty(),
            links: RunLinks {
                ci: caller.job(),
                ..links
            },
            start_by: None,
        };
        self.check_daily_limits(caller, &run.definition).await?;
        self.check_delivery(caller, &run, &secrets).await?;
        Ok(run)
    }

    /// Stores the run, and wakes the scheduler. Returns false if the run id or submission key is
    /// taken, or the previous run cannot be resumed.
    pub(super) async fn insert_run<M: Method>(
        &self,
        caller: &Authorized<M>,
        run: &NewRun,
    ) -> Result<bool, Error> {
        let event = audit::change(caller, audit_detail(run));
        let inserted = self.store.insert_run(run, event).await?;
        if inserted {
            self.scheduler.wake_for_submission();
        }
        Ok(inserted)
    }

    /// Returns the run that this same submission started before. Fails if the submission key was
    /// used with other content.
    async fn find_repeated(
        &self,
        caller: &Caller,
        key: &Label,
        digest: &str,
    ) -> Result<Option<RunRef>, Error> {
        let stored_key = stored_key(caller, key);
        match self.store.submitted(caller.team(), &stored_key).await? {
            Some(first) if first.digest != digest => {
                let message = format!(
                    "the submission key `{key}` started the run {} with other content; use a new \
                     key",
                    first.run_id
                );
                Err(Error::new(Code::IdempotencyReuse, message)
                    .with("existingRunId", first.run_id.as_str()))
            }
            first => Ok(first.map(|first| RunRef {
                run_id: first.run_id,
            })),
        }
    }
}

pub(super) fn check_may_submit_graph(caller: &Caller) -> Result<(), Error> {
    if caller.is_limited_to_profiles() {
        return Err(forbidden(
            "this key is limited to profiles, and cannot submit a graph; use `--profile`",
        ));
    }
    Ok(())
}

pub(super) fn audit_detail(run: &NewRun) -> String {
    let mut parts = vec![run.header.run_id.to_string()];
    if let Some(predecessor) = &run.predecessor {
        parts.push(format!("after {}", predecessor.id));
    }
    if let Some(source) = &run.header.source
        && let Ok(address) = source.address()
    {
        parts.push(format!("on {address}"));
    }
    if let Some(job) = &run.links.ci {
        parts.push(format!("for {job}"));
    }
    if let Some(used) = &run.definition.profile {
        parts.push(format!("with the profile {}", used.profile.name));
    }
    for key in run.definition.used_connections.connections.keys() {
        parts.push(format!("with the connection {key}"));
    }
    parts.join(", ")
}

/// Returns the submission key as it is stored. A team shares its submission keys, except that each
/// limited API key has its own, because such keys cannot see each other's runs.
pub(super) fn stored_key(caller: &Caller, key: &Label) -> String {
    if caller.grants().is_restricted() {
        format!("{}\n{key}", caller.user().as_str())
    } else {
        key.to_string()
    }
}

pub(super) fn new_run_id(proposed: Option<RunId>) -> Result<RunId, Error> {
    let id = proposed.unwrap_or_else(RunId::generate);
    if !id.is_uuid_v7() {
        return Err(invalid(
            "a new run's id must be a lower-case UUIDv7, or absent",
        ));
    }
    Ok(id)
}

pub(super) fn digest(content: &impl serde::Serialize) -> String {
    hex::encode(Sha256::digest(json::to_string(content)))
}
