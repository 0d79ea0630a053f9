//! A run's environment: its image, its `setup` and `startup` hooks, and the services that the
//! `startup` hook leaves running.

use std::io;
use std::path::Path;
use std::sync::Arc;

use tokio_util::sync::CancellationToken;
use zeroshot_error::{Context, Result, bail};
use zeroshot_ledger::{Abort, Offsets};
use zeroshot_protocol::json;
use zeroshot_protocol::plan::Argument;
use zeroshot_protocol::script::{self, Purpose};
use zeroshot_protocol::status::{Level, Speaker};
use zeroshot_sandbox::job::{CommandSpec, Exit, Job, Role, State};
use zeroshot_sandbox::output::{LogLine, OutputParser, Stream};

use crate::context::RunContext;
use crate::error::RunError;
use crate::jobs::{Follower, JobRunner, OUTPUT_LIMIT_MESSAGE, Termination};

#[derive(Clone)]
pub struct RunEnvironment {
    run: Arc<RunContext>,
    jobs: JobRunner,
}

impl RunEnvironment {
    pub fn new(run: Arc<RunContext>, jobs: JobRunner) -> Self {
        Self { run, jobs }
    }

    /// Returns the image that the run starts from, if the sandbox uses images.
    pub async fn prepare_image(&self) -> Result<Option<String>, RunError> {
        let run = &self.run;
        let network = run.sandbox().prepare_network().await;
        network.map_err(RunError::with_reason(Abort::RunnerUnavailable))?;
        let image = run.sandbox().prepare_image(&run.spec.run, &run.events);
        let image = image.await;
        image.map_err(RunError::with_reason(Abort::ImageUnavailable))
    }

    /// Runs the `setup` hook unless its result is cached. Returns the image for all later jobs.
    pub async fn run_setup(&self, image: Option<String>) -> Result<Option<String>, RunError> {
        let Some(script) = &self.run.spec.environment.setup else {
            return Ok(image);
        };
        let sandbox = self.run.sandbox();
        let job = self.hook_job(Role::Setup, image);
        let cache_key = self.setup_cache_key(&job, script);
        let cache_key = cache_key.as_deref();
        if let Some(cached) = sandbox.find_setup_image(&job.run, cache_key).await? {
            let message = "Using the image that this `setup` made before.";
            self.run.events.info(message).await;
            return Ok(Some(cached));
        }
        self.run_hook(&job, script, &self.run.ending).await?;
        let image = sandbox.save_setup_image(&job, cache_key).await?;
        self.jobs.remove(&job.name).await?;
        Ok(image)
    }

    /// Returns `None` if the hook gets secrets. Its image may hold them, so no other run may use
    /// it.
    fn setup_cache_key(&self, job: &Job, script: &Argument) -> Option<String> {
        let spec = &self.run.spec;
        if spec.environment.connections.variables().next().is_some() {
            return None;
        }
        Some(json::to_string(&(
            &spec.team,
            &job.image,
            script,
            &spec.environment.variables,
            job.run_has_startup,
        )))
    }

    /// Runs the `startup` hook, if there is one, in the run's workspace.
    pub async fn run_startup(&self, image: Option<String>) -> Result<(), RunError> {
        let job = self.hook_job(Role::Startup, image);
        self.run_startup_as(&job, &self.run.ending).await
    }

    /// Runs the `startup` hook, if there is one, as the given job.
    pub async fn run_startup_as(
        &self,
        job: &Job,
        cancel: &CancellationToken,
    ) -> Result<(), RunError> {
        match &self.run.spec.environment.startup {
            Some(script) => self.run_hook(job, script, cancel).await,
            None => Ok(()),
        }
    }

    /// Returns the job that keeps the run's services alive, if it has a `startup` hook.
    pub fn services(&self) -> Option<Job> {
        let has_services = self.run.has_startup_hook();
        has_services.then(|| self.hook_job(Role::Startup, None))
    }

    /// Returns false if the run has services and they have died.
    pub async fn services_are_alive(&self) -> Result<bool> {
        match self.services() {
            Some(services) => Ok(self.run.sandbox().state(&services).await? == State::Running),
            None => Ok(true),
        }
    }

    /// Writes to a directory that `services` can write to as well. They are paused meanwhile, since
    /// the server may have more rights than they do, and must not follow a link that they plant.
    pub async fn with_services_paused(
        &self,
        services: Option<&Job>,
        directory: &Path,
        write: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let set_paused = async |is_paused| match services {
            Some(services) => self.run.sandbox().set_paused(services, is_paused).await,
            None => Ok(()),
        };
        set_paused(true).await?;
        write.await.context("cannot restore the workspace")?;
        self.jobs.give_to_jobs(directory.into()).await?;
        set_paused(false).await
    }

    fn hook_job(&self, role: Role, image: Option<String>) -> Job {
        self.jobs.describe(role, role.name().into(), image)
    }

    async fn run_hook(
        &self,
        job: &Job,
        script: &Argument,
        cancel: &CancellationToken,
    ) -> Result<(), RunError> {
        let hook = job.role.name();
        let message = if job.name == hook {
            format!("Running the `{hook}` hook.")
        } else {
            format!("Running the `{hook}` hook in a clean copy.")
        };
        self.run.events.info(message).await;
        self.try_hook(job, script, cancel)
            .await
            .with_context(|| format!("the `{hook}` hook failed"))
            .map_err(RunError::with_reason(Abort::EnvironmentSetupFailed))
    }

    async fn try_hook(
        &self,
        job: &Job,
        script: &Argument,
        cancel: &CancellationToken,
    ) -> Result<()> {
        let timeout = self.run.machine.limits.hook_timeout;
        self.run.machine.disk.check_space()?;
        self.jobs.start(job, self.hook_command(job, script)).await?;
        let follower = Follower {
            run: &self.run,
            job,
            timeout: Some(timeout),
            idle_timeout: None,
            cancel,
            turn: None,
            agent: None,
            logged: &mut Offsets::default(),
        };
        let mut output = HookOutput::default();
        let (termination, _) = follower.follow(&mut output).await?;
        match termination {
            Termination::Exited(Exit::SUCCESS) => Ok(()),
            Termination::Exited(exit) => {
                bail!("it {exit}; see the run's log. {}", output.last_line)
            }
            Termination::TimedOut | Termination::IdleTimeout => {
                bail!("it took more than {timeout:?}, the target's `--hook-timeout`")
            }
            Termination::OutputLimit => bail!("{OUTPUT_LIMIT_MESSAGE}"),
            Termination::Cancelled => bail!("it was cancelled"),
            Termination::DiskWasFull => Err(io::Error::from(rustix::io::Errno::NOSPC).into()),
        }
    }

    fn hook_command(&self, job: &Job, script: &Argument) -> CommandSpec {
        // A script saved on Windows would otherwise end each command with a carriage return.
        let script = script::rewrite(&script.as_str().replace("\r\n", "\n"), Purpose::Step);
        let mut variables = self.jobs.variables(&self.run.spec.environment.connections);
        // A hook with a tools directory of its own still needs what `setup` installed. With an
        // image, the sandbox copies that into the directory.
        let run_tools = self.run.paths.tools();
        if job.tools != run_tools && job.image.is_none() {
            let inherited = std::env::var("PATH").unwrap_or_default();
            let path = variables.entry("PATH".into()).or_insert(inherited);
            *path = format!("{}/bin:{path}", run_tools.display());
        }
        CommandSpec {
            command: ["bash", "-e", "-c", "--", &script].map(Into::into).into(),
            environment: variables,
            ..CommandSpec::default()
        }
    }
}

/// Logs all of a hook's output, and keeps the last line for the error message.
#[derive(Default)]
struct HookOutput {
    last_line: String,
}

impl OutputParser for HookOutput {
    fn speaker(&self) -> Speaker {
        Speaker::Hook
    }

    fn on_line(&mut self, _: Stream, line: String, log: &mut Vec<LogLine>) {
        if !line.trim().is_empty() {
            self.last_line.clone_from(&line);
        }
        log.push(LogLine::new(Level::Info, line));
    }
}
