//! Brings up a startup job in a fresh checkout: restores the cache, starts the services and runs
//! the `startup` hook.

use std::path::Path;

use tokio_util::sync::CancellationToken;
use zeroshot_error::{Error, Result};
use zeroshot_host::directories;
use zeroshot_ledger::Abort;
use zeroshot_protocol::ids::ObjectId;
use zeroshot_sandbox::job::{Job, Role};

use super::hooks::HookOutput;
use super::services::ServiceProblem;
use super::{RunEnvironment, Trust};
use crate::error::RunError;
use crate::network::PreparationStage;

pub struct StartupRequest<'a> {
    pub job: &'a Job,
    /// The tree that the job's workspace has, and the engine's Git index of it.
    pub tree: &'a ObjectId,
    pub index: &'a Path,
    pub trust: Trust,
    pub uses_cache: bool,
    pub cancel: &'a CancellationToken,
}

pub enum StartupError {
    /// The hook failed, which may be the fault of the files that it ran on.
    Hook(Error),
    Other(RunError),
}

impl From<Error> for StartupError {
    fn from(cause: Error) -> Self {
        Self::Other(RunError::with_reason(Abort::EnvironmentSetupFailed)(cause))
    }
}

impl From<StartupError> for RunError {
    fn from(error: StartupError) -> Self {
        match error {
            StartupError::Hook(cause) => Self::with_reason(Abort::EnvironmentSetupFailed)(cause),
            StartupError::Other(error) => error,
        }
    }
}

impl RunEnvironment {
    /// Returns the cache's key for the request's tree, if the environment can be cached.
    pub async fn start_up(
        &self,
        request: &StartupRequest<'_>,
    ) -> Result<Option<String>, StartupError> {
        let key = self.cache_key(request.tree).await?;
        let key = key.filter(|_| request.uses_cache);
        let restored_from = match &key {
            Some(key) => self.restore_cached(key, request).await?,
            None => None,
        };
        let first_try = self.run_startup_job(request).await;
        let (Err(StartupError::Hook(_)), Some(cache), Some(cache_key)) =
            (&first_try, restored_from, &key)
        else {
            return first_try.map(|()| key);
        };
        // A hook need not expect the files that it makes to be there already.
        let message = "The `startup` hook failed on the cached files, so it is tried without them.";
        self.run.events.info(message).await;
        self.check_out_afresh(request).await?;
        self.run_startup_job(request).await?;
        // On any other files, the fault may lie with changed scripts.
        if self.is_from_default_branch(request.tree).await? {
            self.mark_unusable(cache, cache_key).await;
        }
        Ok(key)
    }

    async fn run_startup_job(&self, request: &StartupRequest<'_>) -> Result<(), StartupError> {
        let stage = PreparationStage::Startup;
        let work = self.start_and_follow(request);
        self.jobs
            .sockets
            .with_trust(&request.job.name, request.trust, stage, work)
            .await?
    }

    async fn start_and_follow(&self, request: &StartupRequest<'_>) -> Result<(), StartupError> {
        let job = request.job;
        let environment = self.run.environment();
        let definition = &environment.definition;
        let what = match definition.startup {
            Some(_) => "Running the `startup` hook",
            None => "Starting the services",
        };
        let is_in_copy = job.name != Role::Startup.name();
        let place = if is_in_copy { " in a clean copy" } else { "" };
        self.run.events.info(format!("{what}{place}.")).await;

        let mut command = self.hook_command(job, definition.startup.as_ref(), request.trust);
        self.wait_for_services_first(&mut command);
        self.start_hook(job, command).await?;
        self.start_services(job).await?;
        let mut output = HookOutput::default();
        let followed = tokio::select! {
            followed = self.follow_hook(job, &mut output, request.cancel) => followed,
            ended = self.first_ended_service(job) => {
                return Err(self.service_error(job, &ended?, ServiceProblem::Ended).await.into());
            }
        };
        let Err(cause) = followed else {
            return Ok(());
        };
        if cause.kind().is_retryable() || request.cancel.is_cancelled() {
            return Err(cause.context("the `startup` hook failed").into());
        }
        match definition.services.keys().nth(output.ready_services) {
            Some(name) => Err(self
                .service_error(job, name, ServiceProblem::PortIsClosed)
                .await
                .into()),
            None => Err(StartupError::Hook(
                cause.context("the `startup` hook failed"),
            )),
        }
    }

    /// Removes the job with all that it has made, and checks the tree out again.
    async fn check_out_afresh(&self, request: &StartupRequest<'_>) -> Result<()> {
        let StartupRequest {
            job, tree, index, ..
        } = request;
        self.jobs.remove(&job.name).await?;
        for directory in [&job.workspace, &job.tools, &job.home] {
            directories::remove(directory.clone()).await?;
        }
        let repository = &self.run.repository;
        repository.check_out(tree, &job.workspace, index).await?;
        repository.record_checkout(&job.workspace, index).await?;
        directories::create_private(&job.tools.join("bin"))?;
        self.jobs.give_to_jobs(job.tools.clone()).await?;
        self.jobs.give_to_jobs(job.workspace.clone()).await
    }
}
