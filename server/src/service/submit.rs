//! Admits a run to the queue. Every check that can refuse a run is made here, before anything
//! starts.

use std::sync::Arc;

use sha2::{Digest, Sha256};
use zeroshot_executor::ExecutorFactory;
use zeroshot_protocol::api::{Method, RunRef, RunSubmit};
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::ids::RunId;
use zeroshot_protocol::json;
use zeroshot_protocol::status::RunHeader;
use zeroshot_protocol::submission::{SentSecrets, Submission, Submit};
use zeroshot_protocol::text::Label;
use zeroshot_store::{Definition, NewRun, ProfileUse};

use super::errors::{forbidden, invalid};
use super::graph_checks::admit;
use super::source_access::check_repository;
use super::state::Service;
use super::usage;
use crate::audit;
use crate::auth::{Authorized, Caller};

impl Service {
    pub async fn submit(
        self: Arc<Self>,
        caller: Authorized<RunSubmit>,
        submit: Submit,
    ) -> Result<RunRef, Error> {
        check_may_submit_graph(&caller)?;
        let digest = digest(&submit.submission);
        self.enqueue(&caller, submit, digest, None).await
    }

    pub(super) async fn check_runner(&self) -> Result<(), Error> {
        self.machine
            .check()
            .await
            .map_err(|error| Error::new(Code::RunnerUnavailable, error))
    }

    /// Checks a submission and queues its run. A repeated submission returns the run that it
    /// started before.
    pub(super) async fn enqueue<M: Method>(
        &self,
        caller: &Authorized<M>,
        submit: Submit,
        digest: String,
        profile: Option<ProfileUse>,
    ) -> Result<RunRef, Error> {
        let submitted = SentSecrets {
            connections: submit.connections,
            git_credentials: submit.git_credentials,
            github_token: submit.github_token,
            commit_identity: submit.commit_identity,
            prefer_sent_secrets: submit.prefer_sent_secrets,
        };
        let Submission {
            title,
            graph,
            initial_input,
            mut runtime,
            environment,
            source,
            budget,
            delivery,
            attachments,
            held_out,
            submission_key,
        } = submit.submission;
        let run_id = new_run_id(submit.run_id)?;
        let has_source = source.is_some();
        if let Some(source) = &source {
            self.check_source(source)?;
        }
        let address = source.as_ref().and_then(|source| source.address().ok());
        check_repository(caller, address.as_ref())?;
        if let Some(first) = self.find_repeated(caller, &submission_key, &digest).await? {
            if !attachments.is_empty() || !held_out.is_empty() {
                self.store.delete_uploads(caller.team(), &run_id).await?;
            }
            return Ok(first);
        }
        let sources = self
            .secret_sources(caller, profile.as_ref(), submitted)
            .await?;
        sources.complete_plan(&mut runtime);
        usage::check_budget(caller, &budget, &runtime)?;
        let budget = budget.or(&runtime.budget);
        let delivery = delivery.complete_from(&runtime).map_err(invalid)?;
        let admitted = admit(graph, runtime, initial_input, has_source).await?;
        let environment = environment.unwrap_or_default();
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
        let forge_users = self.forge_users(caller, admitted.graph()).await?;
        self.check_runner().await?;
        let run = NewRun {
            team: caller.team().clone(),
            submitter: caller.name().clone(),
            submission_key: stored_key(caller, &submission_key),
            digest,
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
                first_submitter: caller.name().clone(),
                forge_users,
                has_foreign_secrets: Some(false),
            },
            predecessor: None,
        };
        self.check_daily_limits(caller, &run.definition).await?;
        self.check_delivery(caller, &run, &secrets).await?;
        if self.insert_run(caller, &run).await? {
            return Ok(RunRef { run_id });
        }
        let first = self
            .find_repeated(caller, &submission_key, &run.digest)
            .await?;
        first.ok_or_else(|| {
            let message = "the run id is taken; submit with a new one";
            Error::new(Code::RunConflict, message).with("existingRunId", run_id.as_str())
        })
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

fn audit_detail(run: &NewRun) -> String {
    let mut parts = vec![run.header.run_id.to_string()];
    if let Some(predecessor) = &run.predecessor {
        parts.push(format!("after {}", predecessor.id));
    }
    if let Some(source) = &run.header.source
        && let Ok(address) = source.address()
    {
        parts.push(format!("on {address}"));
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
fn stored_key(caller: &Caller, key: &Label) -> String {
    if caller.grants().is_restricted() {
        format!("{}\n{key}", caller.name())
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
