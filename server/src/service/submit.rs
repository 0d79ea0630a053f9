//! Admitting a run. All that can be refused is refused here, before anything starts.

use std::sync::Arc;

use serde_json::json;
use sha2::{Digest, Sha256};
use tokio::sync::Semaphore;
use zeroshot_engine::check::{self, ValidationErrors};
use zeroshot_executor::ExecutorFactory;
use zeroshot_protocol::api::{Method, RunRef, RunSubmit};
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::graph::Graph;
use zeroshot_protocol::ids::RunId;
use zeroshot_protocol::json;
use zeroshot_protocol::location::Location;
use zeroshot_protocol::plan::RuntimePlan;
use zeroshot_protocol::source::{Address, Source};
use zeroshot_protocol::status::RunHeader;
use zeroshot_protocol::submission::{Submission, Submit};
use zeroshot_protocol::text::Label;

use super::secrets::Offer;
use super::{Service, forbidden, invalid, usage};
use crate::audit;
use crate::auth::{Authorized, Caller};
use zeroshot_store::{Definition, NewRun, ProfileUse};

/// Keeps the error within what the released client reads.
const MAX_FAULTS_SENT: usize = 20;
/// One check is bounded in time and memory. This bounds them all together.
static CHECKS: Semaphore = Semaphore::const_new(2);

impl Service {
    pub async fn submit(
        self: Arc<Self>,
        caller: Authorized<RunSubmit>,
        submit: Submit,
    ) -> Result<RunRef, Error> {
        if caller.is_held_to_profiles() {
            return Err(forbidden(
                "this key is limited to profiles, and cannot submit a graph; use `--profile`",
            ));
        }
        let digest = digest(&submit.submission);
        self.enqueue(&caller, submit, digest, None).await
    }

    pub(super) async fn check_runner(&self) -> Result<(), Error> {
        self.machine
            .check()
            .await
            .map_err(|error| Error::new(Code::RunnerUnavailable, error))
    }

    pub(super) async fn enqueue<M: Method>(
        &self,
        caller: &Authorized<M>,
        submit: Submit,
        digest: String,
        profile: Option<ProfileUse>,
    ) -> Result<RunRef, Error> {
        let offer = Offer {
            connections: submit.connections,
            git: submit.git_credentials,
            github_token: submit.github_token,
            prefers_sent: submit.prefer_sent_secrets,
        };
        let Submission {
            title,
            graph,
            initial_input,
            mut runtime,
            environment,
            source,
            budget,
            submission_key,
        } = submit.submission;
        let (run_id, has_source) = (new_run_id(submit.run_id)?, source.is_some());
        source
            .iter()
            .try_for_each(|source| self.check_source(source))?;
        check_repository(
            caller,
            source
                .as_ref()
                .and_then(|source| source.address().ok())
                .as_ref(),
        )?;
        if let Some(first) = self.earlier(caller, &submission_key, &digest).await? {
            return Ok(first);
        }
        let supply = self.supply(caller, profile.as_ref(), offer).await?;
        supply.complete(&mut runtime);
        usage::check_budget(caller, &budget, &runtime)?;
        let budget = budget.or(&runtime.budget);
        let admitted = checking(move || {
            let admitted = check::admit(graph, runtime, initial_input).map_err(rejected)?;
            check_support(admitted.graph(), admitted.plan(), has_source).map(|()| admitted)
        })
        .await?;
        let environment = environment.unwrap_or_default();
        let (secrets, taken) = supply.gather(admitted.plan(), &environment, source.as_ref())?;
        let forge_users = self.forge_users(caller, admitted.graph()).await?;
        self.check_runner().await?;
        let run = NewRun {
            team: caller.team().clone(),
            submitter: caller.name().clone(),
            submission_key: stored_key(caller, &submission_key),
            digest,
            sealed_secrets: self.cipher.seal(run_id.as_str(), &secrets),
            header: RunHeader {
                run_id: run_id.clone(),
                title,
                source,
                size: admitted.plan().size,
            },
            definition: Definition {
                admitted: Arc::new(admitted),
                environment,
                resume_state: Default::default(),
                profile,
                taken,
                branch_of: run_id.clone(),
                budget,
                key_limit: caller.grants().daily_limit,
                first_submitter: caller.name().clone(),
                forge_users,
            },
            predecessor: None,
        };
        self.check_allowance(caller, &run.definition).await?;
        self.check_delivery(caller, &run, &secrets).await?;
        if self.insert(caller, &run).await? {
            return Ok(RunRef { run_id });
        }
        self.earlier(caller, &submission_key, &run.digest)
            .await?
            .ok_or_else(|| {
                Error::new(
                    Code::RunConflict,
                    "the run id is taken; submit with a new one",
                )
                .with("existingRunId", run_id.as_str())
            })
    }

    /// Returns false if the store does.
    pub(super) async fn insert<M: Method>(
        &self,
        caller: &Authorized<M>,
        run: &NewRun,
    ) -> Result<bool, Error> {
        let Definition { profile, taken, .. } = &run.definition;
        let mut facts = vec![run.header.run_id.to_string()];
        facts.extend(
            run.predecessor
                .iter()
                .map(|earlier| format!("after {}", earlier.id)),
        );
        facts.extend(
            run.header
                .source
                .iter()
                .flat_map(Source::address)
                .map(|address| format!("on {address}")),
        );
        facts.extend(
            profile
                .iter()
                .map(|used| format!("with the profile {}", used.profile.name)),
        );
        facts.extend(
            taken
                .connections
                .keys()
                .map(|key| format!("with the connection {key}")),
        );
        let inserted = self
            .store
            .insert_run(run, audit::change(caller, facts.join(", ")))
            .await?;
        if inserted {
            self.scheduler.wake_for_submission();
        }
        Ok(inserted)
    }

    /// The run that this very submission started before, if it did.
    async fn earlier(
        &self,
        caller: &Caller,
        key: &Label,
        digest: &str,
    ) -> Result<Option<RunRef>, Error> {
        match self
            .store
            .submitted(caller.team(), &stored_key(caller, key))
            .await?
        {
            Some(first) if first.digest != digest => {
                let message = format!(
                    "the submission key `{key}` started the run {} with other content; use a new key",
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

    fn check_source(&self, source: &Source) -> Result<(), Error> {
        let refused = |cause| Error::new(Code::SourceRefused, cause);
        // Both are stored and shown, so both must be free of credentials.
        let shown = source.repository.address().map_err(refused)?;
        let address = source.address().map_err(refused)?;
        // A forge's `owner/name` may be on any host.
        let is_forge_name = source
            .remote
            .as_ref()
            .is_some_and(|remote| remote.forge.is_some())
            && !source.repository.as_str().contains(':');
        if Location::of(&shown) != Location::of(&address) && !is_forge_name {
            let message =
                format!("the source is named {shown}, and fetched from {address}; make them agree");
            return Err(Error::new(Code::SourceRefused, message));
        }
        self.check_folder(&address)
    }

    pub(super) fn check_folder(&self, address: &Address) -> Result<(), Error> {
        if let Address::Directory(path) = address
            && self.authority.needs_keys()
            && !path.canonicalize().is_ok_and(|path| {
                // The storage holds every team's mirrors and snapshots.
                self.source_folders
                    .iter()
                    .any(|allowed| path.starts_with(allowed))
                    && !path.starts_with(&self.storage)
            })
        {
            let message = format!(
                "{address} is not a folder that this target reads from; use an HTTPS or SSH URL, \
                 or serve with `--allow-source-folder`"
            );
            return Err(Error::new(Code::SourceRefused, message));
        }
        Ok(())
    }
}

pub(super) fn check_repository(caller: &Caller, asked: Option<&Address>) -> Result<(), Error> {
    let allowed = &caller.grants().repositories;
    let location = asked.and_then(Location::of);
    if allowed.is_empty()
        || location.is_some_and(|location| allowed.iter().any(|outer| outer.covers(&location)))
    {
        return Ok(());
    }
    let allowed: Vec<_> = allowed.iter().map(ToString::to_string).collect();
    Err(forbidden(format!(
        "this key cannot start a run on {}; it is limited to runs on {}",
        asked.map_or("an empty folder".into(), |address| address.to_string()),
        allowed.join(", ")
    )))
}

/// A team shares its submission keys, apart from limited keys, which cannot see each other's runs.
fn stored_key(caller: &Caller, key: &Label) -> String {
    if caller.grants().is_restricted() {
        format!("{}\n{key}", caller.name())
    } else {
        key.to_string()
    }
}

pub(super) fn new_run_id(proposed: Option<RunId>) -> Result<RunId, Error> {
    let id = Some(proposed.unwrap_or_else(RunId::generate)).filter(RunId::is_uuid_v7);
    id.ok_or_else(|| invalid("a new run's id must be a lower-case UUIDv7, or absent"))
}

pub(super) fn digest(content: &impl serde::Serialize) -> String {
    hex::encode(Sha256::digest(json::to_string(content)))
}

/// Runs the checker off the async threads.
pub(super) async fn checking<T: Send + 'static>(
    check: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    let permit = CHECKS.acquire().await;
    // The closure owns the permit, since the check goes on even if this future is dropped.
    let checked = tokio::task::spawn_blocking(move || {
        let _permit = permit;
        check()
    });
    checked.await.unwrap_or_else(|error| {
        tracing::error!("the checker failed: {error}");
        Err(Error::new(
            Code::Internal,
            "the target failed to check the graph; see its log",
        ))
    })
}

pub(super) fn check_support(
    graph: &Graph,
    plan: &RuntimePlan,
    has_source: bool,
) -> Result<(), Error> {
    zeroshot_executor::check_support(graph, plan, has_source)
        .map_err(|unsupported| Error::new(Code::RunUnsupported, unsupported))
}

pub(super) fn rejected(faults: ValidationErrors) -> Error {
    let sent: Vec<_> = faults.0.iter().take(MAX_FAULTS_SENT).collect();
    Error::new(Code::RunRejected, &faults).with("faults", json!(sent))
}
