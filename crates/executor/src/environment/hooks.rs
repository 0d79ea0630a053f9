//! Runs the job of a `setup` or `startup` hook, and saves what `setup` installs.

use std::io;

use tokio_util::sync::CancellationToken;
use zeroshot_error::{Context, Result, bail};
use zeroshot_ledger::{Abort, Offsets};
use zeroshot_protocol::json;
use zeroshot_protocol::plan::Argument;
use zeroshot_protocol::script::{self, Purpose};
use zeroshot_protocol::status::{Level, Speaker};
use zeroshot_sandbox::job::{CommandSpec, Exit, Job, Role};
use zeroshot_sandbox::output::{LogLine, OutputParser, Stream};

use super::{RunEnvironment, Trust, services};
use crate::error::RunError;
use crate::jobs::{Follower, OUTPUT_LIMIT_MESSAGE, Termination};
use crate::network::PreparationStage;

/// Runs its arguments, and then installs Pi if it can.
const INSTALL_PI: &str = include_str!("install_pi.sh");

/// Logs all of a hook's output, and keeps what an error message needs.
#[derive(Default)]
pub struct HookOutput {
    last_line: String,
    /// How many services a startup job has reported as ready.
    pub ready_services: usize,
}

impl RunEnvironment {
    /// Runs the `setup` hook unless its result is cached. Returns the image for all later jobs.
    pub async fn run_setup(
        &self,
        image: Option<String>,
        trust: Trust,
    ) -> Result<Option<String>, RunError> {
        let environment = self.run.environment();
        let script = environment.definition.setup.as_ref();
        let installs_pi = environment.missing_programs.iter().any(|name| name == "pi");
        if script.is_none() && !installs_pi {
            return Ok(image);
        }
        let sandbox = self.run.sandbox();
        let job = self.hook_job(Role::Setup, image);
        let mut command = self.hook_command(&job, script, trust);
        if installs_pi {
            let wrapper = ["bash", "-e", "-c", INSTALL_PI, "setup"].map(Into::into);
            command.command.splice(..0, wrapper);
        }
        let cache_key = self.setup_cache_key(&job, &command);
        let cache_key = cache_key.as_deref();
        if let Some(cached) = sandbox.find_setup_image(&job.run, cache_key).await? {
            let message = "Using the image that this `setup` made before.";
            self.run.events.info(message).await;
            return Ok(Some(cached));
        }
        self.run.events.info("Running the `setup` hook.").await;
        let hook = async {
            self.start_hook(&job, command).await?;
            self.follow_hook(&job, &mut HookOutput::default(), &self.run.ending)
                .await
        };
        self.jobs
            .sockets
            .with_trust(&job.name, trust, PreparationStage::Setup, hook)
            .await?
            .context("the `setup` hook failed")
            .map_err(|cause| self.explain_withheld(cause, trust))
            .map_err(RunError::with_reason(Abort::EnvironmentSetupFailed))?;
        let image = sandbox.save_setup_image(&job, cache_key).await?;
        self.jobs.remove(&job.name).await?;
        Ok(image)
    }

    /// Returns `None` if the hook gets secrets. Its image may hold them, so no other run may use
    /// it.
    fn setup_cache_key(&self, job: &Job, command: &CommandSpec) -> Option<String> {
        if !self.hook_secrets().is_empty() {
            return None;
        }
        Some(json::to_string(&(
            self.cache_scope(),
            &job.image,
            &command.command,
            &command.environment,
            job.has_startup_job,
        )))
    }

    /// Returns the command for a hook. With no script, the command does nothing.
    pub(super) fn hook_command(
        &self,
        job: &Job,
        script: Option<&Argument>,
        trust: Trust,
    ) -> CommandSpec {
        // A script saved on Windows would otherwise end each command with a carriage return.
        let script = script.map_or("", Argument::as_str).replace("\r\n", "\n");
        let script = script::rewrite(&script, Purpose::Step);
        let mut variables = self.jobs.variables(&self.hook_connections(trust));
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

    /// Returns a sentence about the last host that a failed job was refused, if there is one.
    pub(super) fn refusal_note(&self, job: &str) -> String {
        let refusal = self.jobs.sockets.last_refusal(job);
        refusal.map(|text| text + " ").unwrap_or_default()
    }

    pub(super) async fn start_hook(&self, job: &Job, command: CommandSpec) -> Result<()> {
        self.run.machine.disk.check_space()?;
        self.jobs.start(job, command).await
    }

    /// Logs a hook's output until it ends, and fails unless it succeeds.
    pub(super) async fn follow_hook(
        &self,
        job: &Job,
        output: &mut HookOutput,
        cancel: &CancellationToken,
    ) -> Result<()> {
        let timeout = self.run.machine.limits.hook_timeout;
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
        let (termination, _) = follower.follow(output).await?;
        match termination {
            Termination::Exited(Exit::SUCCESS) => Ok(()),
            Termination::Exited(exit) if output.last_line.contains("sudo:") => bail!(
                "it {exit}; there is no `sudo`, so move what needs root to `setup`. {}",
                output.last_line
            ),
            Termination::Exited(exit) => {
                let refusal = self.refusal_note(&job.name);
                bail!(
                    "it {exit}; see the run's log. {refusal}{}",
                    output.last_line
                )
            }
            Termination::TimedOut | Termination::IdleTimeout => {
                bail!("it took more than {timeout:?}, the target's `--hook-timeout`")
            }
            Termination::OutputLimit => bail!("{OUTPUT_LIMIT_MESSAGE}"),
            Termination::Cancelled => bail!("it was cancelled"),
            Termination::DiskWasFull => Err(io::Error::from(rustix::io::Errno::NOSPC).into()),
        }
    }
}

impl OutputParser for HookOutput {
    fn speaker(&self) -> Speaker {
        Speaker::Hook
    }

    fn on_line(&mut self, _: Stream, line: String, log: &mut Vec<LogLine>) {
        if services::is_ready_line(&line) {
            self.ready_services += 1;
        } else if !line.trim().is_empty() {
            self.last_line.clone_from(&line);
        }
        log.push(LogLine::new(Level::Info, line));
    }
}
