//! A run's environment: its image, its `setup` and `startup` hooks, and its services.
//!
//! The *startup job* runs the `startup` hook, and then stays alive with whatever the hook has left
//! running. The services and the nodes join its network. A `clean` verifier has one of its own.

mod cache;
mod hooks;
mod image;
mod programs;
mod resolved;
mod services;
mod startup;
mod trust;

use std::path::Path;
use std::sync::Arc;

use zeroshot_error::{Context, Result};
use zeroshot_sandbox::job::{Job, Role, State};

pub use self::resolved::ResolvedEnvironment;
pub use self::startup::{StartupError, StartupRequest};
pub use self::trust::Trust;
use crate::context::RunContext;
use crate::jobs::JobRunner;

#[derive(Clone)]
pub struct RunEnvironment {
    run: Arc<RunContext>,
    jobs: JobRunner,
}

impl RunEnvironment {
    pub fn new(run: Arc<RunContext>, jobs: JobRunner) -> Self {
        Self { run, jobs }
    }

    /// Returns the startup job of the run's own workspace, if the environment needs one.
    pub fn startup_job(&self, image: Option<String>) -> Option<Job> {
        let has_startup_job = self.run.has_startup_job();
        has_startup_job.then(|| self.hook_job(Role::Startup, image))
    }

    /// Returns false if there is a startup job, and it or one of its services has died.
    pub async fn is_alive(&self, startup: Option<&Job>) -> Result<bool> {
        let Some(startup) = startup else {
            return Ok(true);
        };
        Ok(self.run.sandbox().state(startup).await? == State::Running
            && self.services_are_running(startup).await?)
    }

    /// Does `work` in a directory that the startup job can write to as well. That job is paused
    /// meanwhile, since the server may have more rights, and must not follow a link that it plants.
    pub async fn with_startup_paused<T>(
        &self,
        startup: Option<&Job>,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let set_paused = async |is_paused| match startup {
            Some(startup) => self.run.sandbox().set_paused(startup, is_paused).await,
            None => Ok(()),
        };
        set_paused(true).await?;
        let result = work.await;
        set_paused(false).await?;
        result
    }

    /// Writes to a workspace while its startup job is paused, and gives the files to the jobs.
    pub async fn write_to_workspace(
        &self,
        startup: Option<&Job>,
        workspace: &Path,
        write: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let write_and_give = async {
            write.await.context("cannot restore the workspace")?;
            self.jobs.give_to_jobs(workspace.into()).await
        };
        self.with_startup_paused(startup, write_and_give).await
    }

    fn hook_job(&self, role: Role, image: Option<String>) -> Job {
        self.jobs.describe(role, role.name().into(), image)
    }
}
