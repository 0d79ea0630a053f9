//! Admitting a run. All that can be refused is refused here, before anything starts.

use std::sync::Arc;

use serde_json::json;
use sha2::{Digest, Sha256};
use tokio::sync::Semaphore;
use zeroshot_engine::check::{self, Admitted, Faults};
use zeroshot_protocol::api::{RunRef, RunSubmit};
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::ids::RunId;
use zeroshot_protocol::json;

use zeroshot_protocol::source::{Address, Source};
use zeroshot_protocol::status::Heading;
use zeroshot_protocol::submission::{Submission, Submit};
use zeroshot_protocol::text::Label;

use super::Service;
use super::secrets::Offer;
use crate::auth::{Allowed, Caller};
use crate::store::{Definition, NewRun};

/// Keeps the error within what the released client reads.
const MOST_FAULTS_SENT: usize = 20;
/// One check is bounded in time and memory. This bounds them all together.
static CHECKS: Semaphore = Semaphore::const_new(2);

impl Service {
    pub async fn submit(
        self: Arc<Self>,
        caller: Allowed<RunSubmit>,
        submit: Submit,
    ) -> Result<RunRef, Error> {
        detached(async move { self.enqueue(&caller, submit).await })
            .await
            .map(|run_id| RunRef { run_id })
    }

    pub(super) async fn check_runner(&self) -> Result<(), Error> {
        self.pool
            .crew
            .runner
            .check()
            .await
            .map_err(|error| Error::new(Code::RunnerUnavailable, error))
    }

    async fn enqueue(&self, caller: &Caller, submit: Submit) -> Result<RunId, Error> {
        let run_id = new_run_id(submit.run_id)?;
        let digest = hex::encode(Sha256::digest(json::to_string(&submit.submission)));
        let key = submit.submission.submission_key.clone();
        if let Some(first) = self.earlier(caller, &key, &digest).await? {
            return Ok(first);
        }
        let submission = submit.submission.clone();
        let turn = CHECKS.acquire().await;
        let admitted =
            tokio::task::spawn_blocking(|| admit(submission)).await.map_err(internal)??;
        drop(turn);
        let Submission { title, source, environment, .. } = submit.submission;
        source.iter().try_for_each(|source| self.check_source(source))?;
        let (size, environment) = (admitted.plan().size, environment.unwrap_or_default());
        let definition = Definition {
            admitted: Arc::new(admitted),
            environment,
            inheritance: Default::default(),
        };
        let offer = Offer {
            connections: submit.connections,
            git: submit.git_credentials,
            github_token: submit.github_token,
        };
        let secrets = offer.gather(&definition, source.as_ref(), None)?;
        self.check_runner().await?;
        let run = NewRun {
            team: caller.team().clone(),
            submitter: caller.name().clone(),
            submission_key: key,
            digest,
            sealed_secrets: self.sealer.seal(run_id.as_str(), &secrets),
            heading: Heading { run_id: run_id.clone(), title, source, size },
            definition,
            predecessor: None,
        };
        if self.store.insert_run(&run).await? {
            self.pool.notice_submission();
            return Ok(run_id);
        }
        self.earlier(caller, &run.submission_key, &run.digest).await?.ok_or_else(|| {
            Error::new(Code::RunConflict, "the run id is taken; submit with a new one")
                .with("existingRunId", run_id.as_str())
        })
    }

    /// The run that this very submission started before, if it did.
    async fn earlier(
        &self,
        caller: &Caller,
        key: &Label,
        digest: &str,
    ) -> Result<Option<RunId>, Error> {
        match self.store.submitted(caller.team(), key).await? {
            Some(first) if first.digest != digest => {
                let message = format!(
                    "the submission key `{key}` started the run {} with other content; use a new key",
                    first.run_id
                );
                Err(Error::new(Code::IdempotencyReuse, message)
                    .with("existingRunId", first.run_id.as_str()))
            }
            first => Ok(first.map(|first| first.run_id)),
        }
    }

    fn check_source(&self, source: &Source) -> Result<(), Error> {
        let refused = |cause| Error::new(Code::SourceRefused, cause);
        // Both are stored and shown, so both must be free of credentials.
        source.repository.address().map_err(refused)?;
        let address = source.address().map_err(refused)?;
        if let Address::Folder(path) = &address
            && self.authority.needs_keys()
            && !path.canonicalize().is_ok_and(|path| {
                self.source_folders.iter().any(|allowed| path.starts_with(allowed))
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

pub(super) fn new_run_id(proposed: Option<RunId>) -> Result<RunId, Error> {
    let invalid = || {
        Error::new(Code::RequestInvalid, "a new run's id must be a lower-case UUIDv7, or absent")
    };
    Some(proposed.unwrap_or_else(RunId::generate)).filter(RunId::is_uuid_v7).ok_or_else(invalid)
}

/// In a task of its own, so that a client that hangs up cannot cut a commit short.
pub(super) async fn detached<T: Send + 'static>(
    work: impl Future<Output = Result<T, Error>> + Send + 'static,
) -> Result<T, Error> {
    tokio::spawn(work).await.map_err(internal)?
}

fn admit(
    Submission { graph, mut runtime, initial_input, source, .. }: Submission,
) -> Result<Admitted, Error> {
    runtime.complete_connections(|_| false);
    let admitted = check::admit(graph, runtime, initial_input).map_err(rejected)?;
    zeroshot_runner::check_support(admitted.graph(), admitted.plan(), source.is_some())
        .map_err(|unsupported| Error::new(Code::RunUnsupported, unsupported))?;
    Ok(admitted)
}

fn rejected(faults: Faults) -> Error {
    let sent: Vec<_> = faults.0.iter().take(MOST_FAULTS_SENT).collect();
    Error::new(Code::RunRejected, &faults).with("faults", json!(sent))
}

fn internal(error: tokio::task::JoinError) -> Error {
    tracing::error!("a submission failed: {error}");
    Error::new(Code::Internal, "the target failed to handle the submission; see its log")
}
